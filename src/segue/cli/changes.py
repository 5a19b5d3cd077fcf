"""`segue diff`."""

from __future__ import annotations

import sys

import click

from segue.control.finding import find_run
from segue.terminal.text import clean, one_line
from segue.workspace.ledger import PROJECT
from segue.workspace.stored import StoredRun

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.argument("step", metavar="[STEP]", required=False)
@click.option("--stat", is_flag=True, help="Only the files, and how much changed in each.")
def diff(run_id: str | None, step: str | None, stat: bool) -> None:
    """Show what a run did to your checkout, and its unmerged work. Or what one step did, by its id or name."""
    options = ["--stat"] if stat else ["-p"] if sys.stdout.isatty() else ["-p", "--binary"]  # Fit for `git apply`.
    with find_run(run_id) as (journal, run):
        stored = StoredRun(journal, run)
    if step is not None:
        known = step.isdecimal() and int(step) in stored.recording.by_id  # Retired ones too.
        patches = [("", stored.step_diff(int(step) if known else stored.recording.find(step).id, *options))]
    else:
        patches = [("" if past.id == PROJECT else stored.title(past), patch) for past, patch in stored.diffs(*options)]
    if not any(patch for _, patch in patches):
        click.echo(f"No changes to files. {stored.why_no_diffs()}".rstrip(), err=True)
    for title, patch in patches:
        if title:
            click.secho(f"# {one_line(title)}", bold=True)
        _write(patch)


def _write(patch: str) -> None:
    if not sys.stdout.isatty():
        click.echo(patch.encode(errors="surrogateescape"), nl=False)
        return
    for line in clean(patch.encode(errors="replace").decode()).splitlines():
        heading = line.startswith(("diff ", "--- ", "+++ ", "index "))
        click.secho(line, fg=None if heading else _COLOURS.get(line[:1]), bold=heading or None)
