"""`segue ls`, `show` and `logs`. They only read the journal."""

from __future__ import annotations

import contextlib
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import click

from segue.control.finding import every_journal, find_run
from segue.control.runs import facts, state
from segue.core.journal import Event, Journal, RunRow
from segue.terminal import text

_COLOURS = {"completed": "green", "failed": "red", "running": "cyan"}


@click.command()
@click.option("--all", "everywhere", is_flag=True, help="In every project.")
@click.option("-n", "--limit", default=20, type=click.IntRange(0), help="How many, the latest first. 0 for all.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
def ls(everywhere: bool, limit: int, as_json: bool) -> None:
    """List this project's runs."""
    with Journal.here(create=False) as here:
        runs = [
            facts(journal, run)
            for journal in (every_journal() if everywhere else [here])
            for run in journal.runs(limit + 1 if limit else -1)
        ]
    runs.sort(key=lambda run: -run["updated"])
    more, runs = 0 < limit < len(runs), runs[: limit or None]
    if as_json:
        click.echo("".join(json.dumps(run) + "\n" for run in runs), nl=False)
    elif not runs:
        click.echo("No runs here yet. Start one with `segue run FILE`, or try `segue demo`.", err=True)
    else:
        _table(runs, everywhere)
        if more:
            click.echo("There are more: segue ls -n 0", err=True)


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.argument("step", metavar="[STEP]", required=False)
@click.option("--all", "everything", is_flag=True, help="Fold nothing.")
@click.option("--json", "as_json", is_flag=True, help="The run's state and how it last ended, as one JSON object.")
def show(run_id: str | None, step: str | None, everything: bool, as_json: bool) -> None:
    """Show a run's steps and where it stands, or one step in full, by its id or name."""
    from segue.core.recording import Recording
    from segue.terminal import show as pictures

    with find_run(run_id) as (journal, run):
        if as_json:
            click.echo(json.dumps(state(journal, run)))
        elif step is not None:
            # An id also finds a step that was dropped.
            step_id = int(step) if step.isdecimal() else Recording.load(journal, run, False).find(step).id
            pictures.show_step(journal.events(run), step_id, sys.stdout, journal.result(run, step_id))
        else:
            pictures.show(journal.events(run), journal.status(run), sys.stdout, everything=everything)


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends.")
@click.option("-v", "--verbose", is_flag=True, help="Clip nothing.")
@click.option("--json", "as_json", is_flag=True, help="The events, one JSON object a line.")
def logs(run_id: str | None, follow: bool, verbose: bool, as_json: bool) -> None:
    """Print all that happened in a run, over all its attempts."""
    from segue.cli.output import JsonLines
    from segue.terminal.lines import Lines

    with find_run(run_id) as (journal, run), contextlib.closing(Lines(sys.stdout, verbose=verbose)) as lines:
        write = JsonLines(sys.stdout) if as_json else lines
        for event in _following(journal, run) if follow else journal.events(run):
            write(event)
        interrupted = journal.status(journal.run(run.id)) == "interrupted"
    if interrupted:
        click.echo(f"Run {run.id} was interrupted: its process died. To go on: segue resume {run.id}", err=True)


def _following(journal: Journal, run: RunRow) -> Iterator[Event]:
    seq, running = 0, True
    while running:
        running = journal.lock(run).is_held()  # Before reading, so that its last events are not missed.
        for event in journal.events(run, after=seq):
            seq = event["seq"]
            yield event
        time.sleep(0.1 * running)


def _table(runs: list[dict[str, Any]], with_folder: bool) -> None:
    rows = [["RUN", "STATUS", "FLOW", "UPDATED", "USAGE", "FOLDER"]]
    for run in runs:
        ago = text.duration(max(1, round(time.time() - run["updated"])))
        rows.append(
            [
                run["id"],
                run["status"],
                run["flow"],
                f"{ago} ago",
                text.cost(run["usage"]),
                text.one_line(run["cwd"]),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)][: 5 + with_folder]
        if number:
            cells[1] = click.style(cells[1], fg=_COLOURS.get(row[1], "yellow"))
        click.secho("  ".join(cells).rstrip(), bold=not number or None)
