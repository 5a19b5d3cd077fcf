"""One step, or group, in full."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from segue.core.errors import UsageError
from segue.terminal import wording
from segue.terminal.tree import Span
from segue.web.entries import ending, entries, entry
from segue.web.timeline import Json, Timeline
from segue.web.views import RunView

_MOST_INSIDE = 50
_CHECKING = frozenset({"gate", "merge", "step", "agent"})
"""The commands inside these are their gates, fixes and set-up, and so part of their story."""


def step(view: RunView, id: int, after: int = 0) -> Json:
    """Its `entries` are those that followed the event `after`. To go on from there, pass `seq`."""
    timeline, span = _find(view, id)
    source, origin = _find(view, span.step_id) if span.step_id else (timeline, span)
    retirement = view.records.retirements.get(span.step_id or 0)
    return timeline.row(span) | {
        "name": wording.title(span, full=True),
        "branch": span.parent.branch if span.parent else "",
        "step_id": span.step_id,
        "reused_from": source.attempt if origin is not span else None,
        "retired": retirement and retirement["why"],
        "seconds": origin.seconds(0) if origin.end else None,
        "began": origin.start["ts"],
        "usage": (origin.end or {}).get("usage"),
        "focus": origin.focus if origin in source.scored else None,
        "entries": _joined(_story(source, origin, after)),
        "inside": _inside(timeline, span),
        "seq": source.seq,
    }


def _inside(timeline: Timeline, group: Span) -> list[Json]:
    """Its last steps. From a graph's node or a task's card, these are the way to what it did."""
    found = deque((span for span, _ in timeline.inside(group) if span.is_step), _MOST_INSIDE)
    return [{"id": span.start["seq"], "name": wording.title(span), "status": timeline.status(span)} for span in found]


def _find(view: RunView, id: int) -> tuple[Timeline, Span]:
    timeline = view.timeline(view.records.attempt_at(id))
    timeline.read_until(lambda: id in timeline.spans and timeline.spans[id].end)
    if id not in timeline.spans:
        raise UsageError(f"Run {view.facts['id']} has no step {id}. Choose one in its timeline.")
    return timeline, timeline.spans[id]


def _story(timeline: Timeline, span: Span, after: int) -> Iterator[Json]:
    records, id = timeline.records, span.start["seq"]
    events = records.where(f"span = {id:d}", max(after, id - 1), span.end["seq"] - 1 if span.end else timeline.seq)
    told = [each for event in events for each in entries(event, span)]
    if span.kind in _CHECKING:
        checks = (inner for inner, _ in timeline.inside(span) if inner.kind == "command")
        told += [_check(each, each.end) for each in checks if each.end and each.end["seq"] > after]
    yield from sorted(told, key=lambda each: each["seq"])
    if span.end and span.end["seq"] > after:
        yield from ending(span.end, records.result(span.end) if span.kind == "step" else None)


def _check(command: Span, done: Json) -> Json:
    passed = done["status"] == "completed" and not done.get("code")
    text = f"{wording.title(command)}\n{done.get('output') or ''}".strip()
    return entry(done, "passed" if passed else "failed", text, "green" if passed else "red")


def _joined(told: Iterator[Json]) -> list[Json]:
    """Streamed text comes a few letters at a time."""
    joined: list[Json] = []
    for each in told:
        if joined and joined[-1]["label"] == each["label"] == "text":
            joined[-1]["text"] += each["text"]
        else:
            joined.append(each)
    return joined
