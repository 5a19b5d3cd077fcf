"""`segue stop`, `answer`, `tell` and `attach`. They reach the run through its journal, wherever it was started."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from typing import Any

import click

from segue.control import steering
from segue.control.finding import find_run
from segue.core.errors import SegueError, UsageError


class _TakesText(click.Command):
    """Its text may start with a dash, as in -1 or "- the lexer". Click would pick short options out of that."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {flag: each for each in self.get_params(ctx) if isinstance(each, click.Option) for flag in each.opts}
        options, operands, words = list[str](), list[str](), iter(args)
        for word in words:
            if word == "--":
                operands += words
            elif word in known and not known[word].is_flag:
                if (value := next(words, None)) is None:
                    return super().parse_args(ctx, [word])  # It says what is missing.
                options += [word, value]
            else:
                (options if word in known or re.fullmatch(r"--[a-z][\w-]*(=\S*)?", word) else operands).append(word)
        return super().parse_args(ctx, [*options, "--", *operands])


@click.command()
@click.argument("run_id", metavar="RUN")
def stop(run_id: str) -> None:
    """Stop a run. Its turns are interrupted, and a resume continues them."""
    from segue.cluster.joining import stop_orphans
    from segue.terminal.session import GRACE_SECONDS

    with find_run(run_id) as (journal, run):
        if not steering.stop(journal, run):
            click.echo(f"Run {run.id} is not running: it is {journal.status(run)}.", err=True)
            if count := stop_orphans(journal, run):
                click.echo(f"Its workers were still at {count} of its steps, and are stopping them.", err=True)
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


@click.command(cls=_TakesText)
@click.argument("run_id", metavar="RUN")
@click.argument("value")
@click.option("--question", "question_id", metavar="ID", help="Which one, if several are open.")
@click.option("--resume", is_flag=True, help="Then resume the run.")
@click.option("--json", "as_json", is_flag=True, help="With --resume: print only events on stdout.")
@click.option("-v", "--verbose", is_flag=True, help="With --resume: plain lines, with nothing clipped.")
@click.option("-q", "--quiet", is_flag=True, help="With --resume: no progress, only the closing summary.")
def answer(run_id: str, value: str, question_id: str | None, resume: bool, **shown: Any) -> None:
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

        resume_run(run.id, Launch({}), Output(**shown), journal.folder)
    else:
        click.echo(f"Answered. To go on: segue resume {run.id}", err=True)


@click.command(cls=_TakesText)
@click.argument("run_id", metavar="RUN")
@click.argument("step")
@click.argument("text")
@click.option(
    "--wait", default=60, type=click.IntRange(0), metavar="SECONDS", show_default=True, help="For the agent to get it."
)
def tell(run_id: str, step: str, text: str, wait: int) -> None:
    """Tell a working agent something. It gets the text after its next tool call.

    STEP is the turn's id or name in `segue show`.
    """
    with find_run(run_id) as (journal, run):
        fate = steering.tell(journal, run, step, text, wait=wait)
    if fate == "missed":
        raise SegueError(
            "The agent did not get it: its turn ended with no further tool call that could carry a message. "
            f"`segue show {run.id}` lists the turns that are working now."
        )
    queued = f"Queued for the agent's next tool call. `segue logs {run.id} -f` will say whether it got it."
    click.echo("The agent has it." if fate == "delivered" else queued, err=True)


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("step")
def attach(run_id: str, step: str) -> None:
    """Open a fork of a turn's conversation in the agent's own terminal program.

    The run's conversation is left as it is. STEP is the turn's id or name in `segue show`.
    """
    from segue.control.attaching import fork_of

    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError(f"`segue attach` needs a terminal. To read the turn instead: segue show {run_id} {step}")
    with find_run(run_id) as (journal, run):
        argv, cwd, env, moved = fork_of(journal, run, step)
    where = f"{cwd}, as the turn's own directory is gone" if moved else cwd
    click.echo(f"Opening a fork in {where}. The run will not hear it, but files changed there are changed.", err=True)
    if sys.platform == "win32":  # There, `exec` would return to the shell at once.
        sys.exit(subprocess.call(argv, cwd=cwd, env=env))
    os.chdir(cwd)
    os.execve(argv[0], argv, env | {"PWD": str(cwd)})
