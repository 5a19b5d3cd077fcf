"""`segue fork`, `export` and `import`."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

import click

from segue.cli import options
from segue.control.finding import find_run
from segue.core import home
from segue.core.errors import SegueError
from segue.core.journal import Journal, RunRow
from segue.core.recording import Recording
from segue.terminal.text import count, one_line
from segue.workspace import copying


@click.command(
    params=[*(each for each in options.resume_options() if each.name != "from_step"), *options.shared_options()]
)
@click.argument("run_id", metavar="RUN")
@click.option("--at", "step", metavar="STEP", required=True, help="Its id or name in `segue show`.")
@click.option("--id", "new_id", metavar="ID", help="A name for the new run.")
def fork(run_id: str, step: str, new_id: str | None, **given: Any) -> None:
    """Start a new run that goes on differently from a step. The old run stays as it is.

    The new one runs that step again, and whatever depends on it. It reuses the rest.
    """
    from segue.cli.attempts import plan_launch
    from segue.cli.running import resume_run

    with find_run(run_id) as (journal, run), journal.lock(run).owning(run.id):
        at = Recording.load(journal, run, False).find(step).id
        launch, output = plan_launch(given | {"from_step": at, "yes": not given["keep_done"]})
        if not launch.options.dry_run:  # A preview is that of resuming the old run from there.
            run = copying.fork(journal, run, new_id or home.new_run_id(run.flow), at)
            click.echo(f"Forked {run_id} as {run.id}", err=True)
        folder = journal.folder
    resume_run(run.id, launch, output, folder)


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("-o", "--output", "file", type=click.Path(dir_okay=False, path_type=Path), help="[default: RUN.segue]")
@click.option("--html", is_flag=True, help="Write the dashboard's view of it, to read in a browser: RUN.html.")
def export(run_id: str, file: Path | None, html: bool) -> None:
    """Write a run to one file, to resume it in another clone.

    The file holds its prompts, answers and snapshots, and every file of the checkout that git does not ignore.
    """
    with find_run(run_id) as (journal, run), contextlib.ExitStack() as stack:
        file = file or Path(f"{run.id}.{'html' if html else 'segue'}")
        page = _page(journal, run) if html else ""  # Under our lock, a run that died would look alive.
        if owned := not (html and journal.status(run) == "running"):  # A page only reads, so it need not wait.
            stack.enter_context(journal.lock(run).owning(run.id))
        try:
            if html:
                file.write_text(page, "utf-8")
            else:
                copying.export(journal, run, file)
        except OSError as error:
            raise SegueError(f"{file} cannot be written: {error.strerror}") from None
        if owned:
            journal.update(run, setup=run.setup | {"outputs": [*run.setup.get("outputs", ()), str(file.resolve())]})
    advice = "It holds the prompts, answers and diffs." if html else f"In the other clone: segue import {file.name}"
    click.echo(f"Wrote {file}. {advice}", err=True)


def _page(journal: Journal, run: RunRow) -> str:
    from segue.web import export

    return export.page(journal, run)


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--id", "new_id", metavar="ID", help="Another name for the run.")
def import_(file: Path, new_id: str | None) -> None:
    """Bring an exported run into this project, with the edits that were uncommitted where it was.

    Resuming it executes its flow, so import only what you trust.
    """
    with Journal.here() as journal:
        run, changed = copying.bring_in(journal, file, new_id)
    if changed:
        click.echo(f"Changed {count(len(changed), 'file')} here: {one_line(', '.join(changed), 400)}", err=True)
    click.echo(f"Imported {run.id}. To go on: segue resume {run.id}", err=True)
