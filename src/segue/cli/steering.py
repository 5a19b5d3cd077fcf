"""`segue stop` and `segue answer`. Both reach the run through its journal, wherever it was started."""

from __future__ import annotations

import click

from segue.control import steering
from segue.control.finding import find_run
from segue.core.errors import SegueError
from segue.terminal.session import GRACE_SECONDS


@click.command()
@click.argument("run_id", metavar="RUN")
def stop(run_id: str) -> None:
    """Stop a run. Its turns are interrupted, and a resume continues them."""
    with find_run(run_id) as (journal, run):
        if not steering.stop(journal, run):
            click.echo(f"Run {run.id} is not running: it is {journal.status(run)}.", err=True)
            return
        if not steering.ends_within(journal, run, GRACE_SECONDS + 10):
            raise SegueError(
                f"Run {run.id} was told to stop, and is still in a @step, in process {journal.lock(run).owner()}. "
                "It stops when that returns. Killing the process is safe too."
            )
        click.echo(
            f"Run {run.id} is {journal.status(journal.run(run.id))}. To go on: segue resume {run.id}",
            err=True,
        )


@click.command(context_settings={"ignore_unknown_options": True})  # The answer may be -1.
@click.argument("run_id", metavar="RUN")
@click.argument("value")
@click.option("--question", "question_id", metavar="ID", help="Which one, if several are open.")
@click.option("--resume", is_flag=True, help="Then resume the run.")
def answer(run_id: str, value: str, question_id: str | None, resume: bool) -> None:
    """Answer a run's question: with text, yes or no, an option or its number, or JSON."""
    with find_run(run_id) as (journal, run):
        steering.answer(journal, run, question_id, value, by_person=True)
        running = not steering.ends_within(journal, run, 0.3)
    if running:
        click.echo(f"Answered. Run {run.id} is still running; if it ends `waiting`: segue resume {run.id}", err=True)
    elif resume:
        from segue.cli.output import Output
        from segue.cli.running import resume_run
        from segue.flows import Launch

        resume_run(run.id, Launch({}), Output())
    else:
        click.echo(f"Answered. To go on: segue resume {run.id}", err=True)
