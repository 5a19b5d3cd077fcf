"""Choosing which rows of a tree to show, when there is not room for them all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from sys import maxsize as ALL
from textwrap import wrap

from segue.terminal.text import Line, clean, dotted, one_line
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


@dataclass(frozen=True)
class Row:
    """A span, or a note under one."""

    guide: str
    span: Span | None = None
    note: Line | None = None
    lead: str = ""
    """The branch that shares the row."""


def outline(root: Span, details: Sequence[Detail], height: int, width: int) -> Iterator[Row]:
    """The rows at the first of `details` that fits, else at the last. Rows are made only when asked for."""
    for detail in details[:-1]:
        tried = list(islice(rows(root, detail, width), height + 1))
        if len(tried) <= height:
            return iter(tried)
    return rows(root, details[-1], width)


def rows(root: Span, detail: Detail, width: int) -> Iterator[Row]:
    yield Row("", root)
    yield from _children(root, detail, "", 1, width)


def _children(parent: Span, detail: Detail, guide: str, depth: int, width: int) -> Iterator[Row]:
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
