"""`segue clean`."""

from __future__ import annotations

import sys
import time
from pathlib import Path

import click

from segue.cli.finding import find_run
from segue.core.errors import RunBusy
from segue.core.journal import Journal, RunRow


@click.command()
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@click.option(
    "--older-than",
    "days",
    metavar="DAYS",
    default=30.0,
    type=click.FloatRange(0),
    show_default=True,
    help="Only runs untouched for this long.",
)
@click.option("--unfinished", is_flag=True, help="Also runs that did not complete, and could be resumed.")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def clean(run_ids: tuple[str, ...], days: float, unfinished: bool, dry_run: bool, yes: bool) -> None:
    """Remove the named runs, or this project's old completed ones. It shows them and asks first."""
    chosen = [_named(id) for id in run_ids] or _old(days, unfinished)
    if not chosen:
        click.echo(
            f"Nothing to remove: no {'' if unfinished else 'completed '}run here is over {days:g} days old.",
            err=True,
        )
        return
    for _, run, status in chosen:
        click.echo(f"{run.id}  {status}, last active {time.strftime('%Y-%m-%d', time.localtime(run.updated))}")
    if dry_run:
        return
    if not (
        yes or (sys.stdin.isatty() and click.confirm("Remove these? They cannot be resumed afterwards.", err=True))
    ):
        click.echo("Nothing was removed. To remove them, add --yes.", err=True)
        sys.exit(4)
    click.echo(f"Removed {sum(_remove(folder, run) for folder, run, _ in chosen)} of {len(chosen)}.", err=True)


def _named(id: str) -> tuple[Path | None, RunRow, str]:
    with find_run(id) as (journal, run):
        return journal.folder, run, journal.status(run)


def _old(days: float, unfinished: bool) -> list[tuple[Path | None, RunRow, str]]:
    with Journal.here(create=False) as journal:
        old = [
            (journal.folder, run, journal.status(run))
            for run in journal.runs()
            if run.updated <= time.time() - days * 86400
        ]
    return [each for each in old if each[2] == "completed" or (unfinished and each[2] != "running")]


def _remove(folder: Path | None, run: RunRow) -> bool:
    with Journal(folder) as journal:
        lock = journal.lock(run)
        try:
            lock.acquire(run.id)
        except RunBusy as error:
            click.echo(error, err=True)
            return False
        try:
            journal.remove(run)
        finally:
            lock.discard()
    return True
