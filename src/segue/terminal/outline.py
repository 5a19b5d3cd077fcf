"""Choosing which rows of a tree to show, when there is not room for them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from sys import maxsize as ALL
from textwrap import wrap

from segue.terminal.graph import Node, nodes_of
from segue.terminal.lanes import margins
from segue.terminal.text import Line, clean, dotted, mark, one_line
from segue.terminal.tree import BRANCHES, Span
from segue.terminal.wording import error_text


@dataclass(frozen=True)
class Detail:
    """How much to show of each group. Whatever is running is always shown."""

    finished: int = ALL
    troubled: int = ALL
    depth: int = ALL
    """Finished groups are opened down to here. Those with trouble inside are always opened."""
    text: int = 0
    """The lines of streamed text and activity under a running step."""
    compact: bool = False
    """Whether a branch and the one step that it is running share a row."""
    edges: bool = False
    """Whether a graph is drawn with its edges, and with the nodes that did not run."""


@dataclass(frozen=True)
class Row:
    """A span, or a note under one."""

    guide: str
    span: Span | None = None
    note: Line | None = None
    lead: str = ""
    """The branch that shares the row."""


def outline(root: Span, details: Sequence[Detail], height: int, width: int) -> Iterator[Row]:
    return fitting(lambda detail: rows(root, detail, width), details, height)


def fitting(rows_at: Callable[[Detail], Iterator[Row]], details: Sequence[Detail], height: int) -> Iterator[Row]:
    """The rows at the first of `details` that fits, else at the last. Rows are made only when asked for."""
    for detail in details[:-1]:
        tried = list(islice(rows_at(detail), height + 1))
        if len(tried) <= height:
            return iter(tried)
    return rows_at(details[-1])


def rows(root: Span, detail: Detail, width: int) -> Iterator[Row]:
    yield Row("", root)
    yield from _children(root, detail, "", 1, width)


def _children(parent: Span, detail: Detail, guide: str, depth: int, width: int) -> Iterator[Row]:
    if detail.edges and parent.kind == "graph":
        yield from graph_rows(nodes_of(parent.start["nodes"], parent), detail, guide, depth, width)
        return
    done = _last(parent.finished, detail.finished) + _last(parent.troubled, detail.troubled)
    done.sort(key=lambda span: span.start["seq"])
    left = len(done) + len(parent.running)
    if parent.children_done > len(done) and detail.finished:
        yield Row(guide + ("├ " if left else "└ "), note=[(_folded(parent, done), "dim")])
    for span in chain(done, parent.running.values()):
        left -= 1
        head, below = (guide + "├ ", guide + "│ ") if left else (guide + "└ ", guide + "  ")
        lead = ""
        if detail.compact and span.kind in BRANCHES:
            branch = span
            while len(span.running) == 1 and (span is branch or span.kind != "parallel"):
                span, lead = next(iter(span.running.values())), branch.name
        yield Row(head, span, lead=lead)
        if not span.end or span.troubled or (depth < detail.depth and not span.end.get("kept")):
            yield from _children(span, detail, below, depth + 1, width)
        for note in _notes(span, detail.text, width - len(below) - 2):
            yield Row(below + "  ", note=note)


def graph_rows(nodes: list[Node], detail: Detail, guide: str, depth: int, width: int) -> Iterator[Row]:
    drawn = list(margins(nodes, most=max((width - len(guide)) // 8, 1)))
    shown = _worth_showing(nodes, detail)
    room = max((len(drawn[at].beside) for at in shown), default=0) + 1
    for is_shown, stretch in groupby(range(len(nodes)), shown.__contains__):
        places = list(stretch)
        if not is_shown:
            left_out = _left_out([nodes[at] for at in places])
            yield Row(guide + drawn[places[-1]].below.ljust(room - 1) + " ", note=[(left_out, "dim")])
            continue
        for node, margin in ((nodes[at], drawn[at]) for at in places):
            below = guide + margin.below.ljust(room) + "  "
            row, inside = _node_rows(node, guide + margin.beside.ljust(room), below, detail, depth, width)
            yield row
            if margin.undrawn:
                inside = chain([Row(below, note=[(f"after {', '.join(margin.undrawn[:30])}", "dim")])], inside)
            if first := next(inside, Row(below, note=[]) if margin.touches_next else None):
                yield from chain([first], inside)


def _node_rows(node: Node, head: str, below: str, detail: Detail, depth: int, width: int) -> tuple[Row, Iterator[Row]]:
    """Its own row, and those under it. A node that is one step shares that step's row."""
    span, lead = node.span, ""
    if span and not node.parts and len(steps := span.children) == 1 and not span.own_error:
        span, lead = (steps[0], node.id) if steps[0].status == span.status else (span, "")

    def inside() -> Iterator[Row]:
        parts = node.parts[-max(detail.finished // 3, 1) :] if node.kind == "loop" else node.parts
        for part in parts:
            yield Row(
                below, note=[(part.label, "dim" if part.untaken else "bold"), ("  not taken" * part.untaken, "dim")]
            )
            yield from graph_rows(part.nodes, detail, below, depth + 1, width)
        if span and not node.parts:
            yield from _children(span, detail, below, depth + 1, width)
        if span:
            yield from (Row(below, note=note) for note in _notes(span, 0, width))

    unstarted = [mark("unstarted"), (node.id, ""), (f"  {node.kind}", "dim")]
    return Row(head, span, None if span else unstarted, lead), inside()


def _worth_showing(nodes: list[Node], detail: Detail) -> set[int]:
    """The places of the first nodes, the last, and those that failed or have not ended."""
    places = range(len(nodes))
    if len(nodes) <= 3 * detail.finished:
        return set(places)
    fine = ("completed", "reused", "skipped")
    troubled = [
        at for at, node in enumerate(nodes) if node.span and (node.span.troubled or node.span.status not in fine)
    ]
    return {*places[: detail.finished], *places[-detail.finished :], *troubled}


def _left_out(nodes: list[Node]) -> str:
    statuses = Counter(node.span.status for node in nodes if node.span)
    return dotted(f"… {len(nodes):,} more", *(f"{number:,} {status}" for status, number in statuses.items()))


def _last(spans: list[Span], number: int) -> list[Span]:
    return spans[-number:] if number else []


def _folded(parent: Span, shown: list[Span]) -> str:
    reused = parent.children_reused - sum(span.status == "reused" for span in shown)
    failed = parent.children_failed - sum(span.status == "failed" for span in shown)
    return dotted(
        f"… {parent.children_done - len(shown):,} more",
        f"{reused:,} reused" if reused else None,
        f"{failed:,} failed" if failed else None,
    )


def _notes(span: Span, room: int, width: int) -> list[Line]:
    """Why a span failed, or what it is saying and doing."""
    if error := span.own_error:
        return [[(one_line(error_text(error)[:400].partition("\n")[0]), "red")]]
    if not room or span.end:
        return []
    notes: list[Line] = [[(line, "dim")] for line in _tail(span.text, room, max(width, 10))]
    if span.activity:
        notes.append([(span.activity, "cyan")])
    # A turn takes its full room from the start, so that the rows below it do not jump.
    return notes[-room:] + [[]] * (room - len(notes) if span.kind == "agent" else 0)


def _tail(text: str, room: int, width: int) -> list[str]:
    lines = [line for line in clean(text).split("\n") if line.strip()][-room:]
    return [part for line in lines for part in wrap(line, width)][-room:]
