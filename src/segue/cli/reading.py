"""`segue ls`, `show` and `logs`. They only read the journal."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import click

from segue.control.finding import every_journal, find_run
from segue.control.runs import around_step, facts, latest_attempt, state
from segue.core.errors import UsageError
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
@click.argument("run_id", metavar="[RUN|FILE]", required=False)
@click.argument("step", metavar="[STEP]", required=False)
@click.option("--all", "everything", is_flag=True, help="Fold nothing.")
@click.option("--json", "as_json", is_flag=True, help="The run's state and how it last ended, as one JSON object.")
@click.option("--mermaid", is_flag=True, help="The graph, as a Mermaid flowchart.")
def show(run_id: str | None, step: str | None, everything: bool, as_json: bool, mermaid: bool) -> None:
    """Show a run's steps and where it stands, or one step in full, by its id or name. Or draw a graph's FILE."""
    from segue.terminal import show as pictures
    from segue.terminal.mermaid import flowchart

    if mermaid and (as_json or step):
        raise UsageError("--mermaid draws a whole graph, so it takes neither --json nor a STEP. Leave one out.")
    if run_id and _is_graph_file(run_id):
        if step:
            raise UsageError(f"{run_id} is a file, and only a run has steps. `segue ls` lists the runs.")
        _show_file(run_id, everything, as_json, mermaid)
        return
    with find_run(run_id) as (journal, run):
        if mermaid:
            if not (graphs := pictures.graphs_in(latest_attempt(journal, run))):
                raise UsageError(f"Run {run.id} has run no graph. To see its steps: segue show {run.id}")
            click.echo(flowchart(graphs, journal.status(run)), nl=False)
        elif as_json:
            click.echo(json.dumps(state(journal, run)))
        elif step is not None:
            # An id also finds a step that was dropped.
            step_id = int(step) if step.isdecimal() else _named(journal, run, step)
            pictures.show_step(around_step(journal, run, step_id), step_id, sys.stdout, journal.result(run, step_id))
        else:
            pictures.show(latest_attempt(journal, run), journal.status(run), sys.stdout, everything=everything)


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends.")
@click.option("-v", "--verbose", is_flag=True, help="Clip nothing.")
@click.option("--json", "as_json", is_flag=True, help="The events, one JSON object a line.")
def logs(run_id: str | None, follow: bool, verbose: bool, as_json: bool) -> None:
    """Print all that happened in a run, over all its attempts."""
    from segue.terminal.lines import Lines

    with find_run(run_id) as (journal, run), contextlib.closing(Lines(sys.stdout, verbose=verbose)) as lines:
        for event in _following(journal, run) if follow else journal.events(run):
            if as_json:
                print(json.dumps(event), flush=follow)
            else:
                lines(event)
        sys.stdout.flush()
        interrupted = journal.status(journal.run(run.id)) == "interrupted"
    if interrupted:
        click.echo(f"Run {run.id} was interrupted: its process died. To go on: segue resume {run.id}", err=True)


def _named(journal: Journal, run: RunRow, step: str) -> int:
    from segue.core.recording import Recording

    return Recording.load(journal, run, False).find(step).id


def _is_graph_file(target: str) -> bool:
    """A run's id may end as a file's name does. The file wins if there is one."""
    if "." not in target:  # Most ids, for which the loader need not be imported.
        return target.startswith("example:")
    from segue.cli.loader import GRAPHS

    if not target.lower().endswith(GRAPHS):
        return target.startswith("example:")
    with Journal.here(create=False) as journal:
        return os.path.exists(target) or not journal.find(target)


def _show_file(target: str, everything: bool, as_json: bool, mermaid: bool) -> None:
    from segue.cli.loader import GRAPHS, split_target
    from segue.patterns.graph import Graph
    from segue.terminal.graph import Part, nodes_of
    from segue.terminal.mermaid import flowchart
    from segue.terminal.show import show_graph

    path, _ = split_target(target)
    if path.suffix.lower() not in GRAPHS:
        raise UsageError(
            f"{path.name} is no graph, so it has no shape until it runs. Try: segue run {target} --dry-run"
        )
    outline = Graph.load(path).outline()
    graph = Part(text.one_line(path.name), nodes_of(outline))
    if as_json:
        click.echo(json.dumps({"nodes": outline}))
    elif mermaid:
        click.echo(flowchart([graph]), nl=False)
    else:
        show_graph(graph, sys.stdout, everything=everything)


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
