"""`segue fork`, `export` and `import`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from segue.cli import running
from segue.control.finding import find_run
from segue.core import home
from segue.core.errors import SegueError
from segue.core.journal import Journal
from segue.core.recording import Recording
from segue.terminal.text import count, one_line
from segue.workspace import copying


@click.command(
    params=[*(each for each in running.resume_options() if each.name != "from_step"), *running.shared_options()]
)
@click.argument("run_id", metavar="RUN")
@click.option("--at", "step", metavar="STEP", required=True, help="Its id or name in `segue show`.")
@click.option("--id", "new_id", metavar="ID", help="A name for the new run.")
def fork(run_id: str, step: str, new_id: str | None, **given: Any) -> None:
    """Start a new run that goes on differently from a step. The old run stays as it is.

    The new one runs that step again, and whatever depends on it. It reuses the rest.
    """
    with find_run(run_id) as (journal, run), journal.lock(run).owning(run.id):
        at = Recording.load(journal, run, False).find(step).id
        launch, output = running.plan_launch(given | {"from_step": at, "yes": not given["keep_done"]})
        if not launch.options.dry_run:  # A preview is that of resuming the old run from there.
            run = copying.fork(journal, run, new_id or home.new_run_id(run.flow), at)
            click.echo(f"Forked {run_id} as {run.id}", err=True)
        folder = journal.folder
    running.resume_run(run.id, launch, output, folder)


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("-o", "--output", "file", type=click.Path(dir_okay=False, path_type=Path), help="[default: RUN.segue]")
def export(run_id: str, file: Path | None) -> None:
    """Write a run to one file, to resume it in another clone.

    The file holds its prompts, answers and snapshots, and every file of the checkout that git does not ignore.
    """
    with find_run(run_id) as (journal, run), journal.lock(run).owning(run.id):
        file = file or Path(f"{run.id}.segue")
        try:
            copying.export(journal, run, file)
        except OSError as error:
            raise SegueError(f"{file} cannot be written: {error.strerror}") from None
        journal.update(run, setup=run.setup | {"outputs": [*run.setup.get("outputs", ()), str(file.resolve())]})
    click.echo(f"Wrote {file}. In the other clone: segue import {file.name}", err=True)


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
