"""A recorded run as a still picture, or one of its steps in full."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TextIO

from segue.core.errors import UsageError
from segue.terminal.graph import Part, nodes_of
from segue.terminal.outline import Detail, Row, fitting, graph_rows, rows
from segue.terminal.paint import Painter
from segue.terminal.rows import Layout
from segue.terminal.summary import error_lines, summary
from segue.terminal.text import Event, Line, as_text, dotted, indent, mark, one_line, quote, usage_of, write
from segue.terminal.tree import Span, Tree
from segue.terminal.wording import body, headline, title

_ROWS = 150
_WHOLE = Detail(edges=True)
_FOLDED = (
    _WHOLE,
    replace(_WHOLE, finished=30),
    replace(_WHOLE, finished=10),
    replace(_WHOLE, finished=10, depth=2),
    replace(_WHOLE, finished=5, depth=1),
)


def show(events: Iterable[Event], status: str, stream: TextIO, *, everything: bool = False) -> None:
    """Write the latest attempt's tree and summary. A huge tree is folded, but never its failures."""
    tree, now, closed = Tree(), 0.0, set()
    for event in events:
        tree.apply(event)
        now = event["ts"]
        if event["type"] == "question_closed" and tree.root.end:
            closed.add(event["question_id"])
    if not tree.root.start:
        raise UsageError("This run has not recorded anything yet.")
    if status == "running":
        now = time.time()
    painter = Painter(stream)
    lines = _picture(tree.root, status, now, painter.size[0], everything)
    write(stream, painter.lines([*lines, [], *summary(_ending(tree, status, now, closed), shown=True)]))


def show_graph(graph: Part, stream: TextIO, *, everything: bool = False) -> None:
    """Write a graph that has not run."""
    painter = Painter(stream)
    width = painter.size[0]
    shown, is_whole = _fitted(lambda detail: graph_rows(graph.nodes, detail, "", 1, width), everything)
    lines = [[(graph.label, "bold")], *map(Layout(width, 0).draw, shown)]
    write(
        stream,
        painter.lines(lines if is_whole else [*lines, [("Some nodes are folded. Add --all to see them.", "dim")]]),
    )


def graphs_in(events: Iterable[Event]) -> list[Part]:
    """Those that the latest attempt ran."""
    tree = Tree()
    for event in events:
        tree.apply(event)
    spans = [tree.root]
    for span in spans:  # It grows.
        spans += span.children
    return [Part(each.name, nodes_of(each.start["nodes"], each)) for each in spans if each.kind == "graph"]


def _fitted(rows_at: Callable[[Detail], Iterator[Row]], everything: bool) -> tuple[list[Row], bool]:
    """The rows, and whether none are folded."""
    shown = list(fitting(rows_at, [_WHOLE] if everything else _FOLDED, _ROWS))
    return shown, everything or shown == list(islice(rows_at(_WHOLE), len(shown) + 1))


def _picture(root: Span, status: str, now: float, width: int, everything: bool) -> list[Line]:
    shown, is_whole = _fitted(lambda detail: rows(root, detail, width), everything)
    ids = [str((row.span and row.span.step_id) or "") for row in shown]
    margin = max(2, *map(len, ids))
    open_mark = mark("running" if status == "running" else "interrupted")
    layout = Layout(width - margin - 2, now, open_mark, usage=bool(root.tokens))
    lines = [[(f"{id:>{margin}}  ", "dim"), *layout.draw(row)] for id, row in zip(ids, shown, strict=True)]
    if not is_whole:
        lines.append([(f"{'':{margin}}  Some steps are folded. Add --all to see them.", "dim")])
    return lines


def _ending(tree: Tree, status: str, now: float, closed: set[str]) -> Event:
    """The attempt's `run_done` event as things stand now, or a stand-in if it has none."""
    root, usage = tree.root, tree.usage
    if root.end and status not in ("running", "interrupted"):
        questions = [q for q in root.end.get("questions") or () if q["question_id"] not in closed]
        return {**root.end, "status": status, "questions": questions}
    return {
        "run_id": root.start["run_id"],
        "status": status,
        "elapsed_ms": root.seconds(now) * 1000,
        "ran": root.ran,
        "reused": root.reused,
        "usage": {"input": usage.tokens, "usd": usage.usd},
    }


def show_step(events: Iterable[Event], step_id: int | str, stream: TextIO, result: object = None) -> None:
    """Write one step with nothing clipped. Raises `UsageError` if the run has no such step."""
    tree, step, run_id = Tree(keep=0), None, "RUN"
    story: list[Line] = []
    streamed: list[str] = []
    fate: list[Line] = []
    usage = None
    for event in events:
        span, run_id = tree.apply(event), event["run_id"]
        if event is span.start and str(event.get("span_id")) == str(step_id):
            step = span
        if step and event["type"] == "retired" and step.step_id in event["steps"]:
            fate = quote("retired", f"It will not be reused: {event['why']}", None, "yellow")
        elif span is step:
            # The error is left for the end, where it has its frames.
            story += [] if event is span.end else body(event, span, verbose=True)
            usage = event.get("usage", usage)
            if event["type"] == "agent_progress":
                streamed.append(event["text"] if event["kind"] == "text" else "")
    if step is None or step.step_id is None:
        raise UsageError(f"This run has no step {one_line(step_id)}. To list its steps: segue show {run_id}")
    place = dotted(
        f"step {step.step_id}", step.branch and f"in branch {step.branch}", None if step.end else "not finished"
    )
    lines = [
        headline(step, title(step, full=True)),
        [(f"  {place}", "dim")],
        [],
        *story,
        *_result(step, "".join(streamed)),
    ]
    lines += [] if result is None else quote("result", as_text(result), None)
    if (spent := usage_of(usage)).tokens:
        counts = f"{spent.input:,} in, {spent.output:,} out"
        counts += f", {spent.cache_read:,} read from cache, {spent.cache_write:,} written to cache"
        lines += quote("tokens", counts, None)
    lines += fate
    if step.end and step.end.get("error"):
        lines += [[], *indent(error_lines(step.end["error"], None))]
    write(stream, Painter(stream).lines(lines))


def _result(step: Span, streamed: str) -> list[Line]:
    end = step.end or {}
    texts = {"answer": end.get("answer"), "output": end.get("output")}
    if texts["answer"] is None:
        texts["so far"] = streamed
    return [line for label, text in texts.items() if text for line in quote(label, as_text(text), None)]
