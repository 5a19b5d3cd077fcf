"""What a run has said and been told, over all its attempts, a page at a time."""

from __future__ import annotations

from segue.terminal.tree import Span
from segue.web.entries import entries
from segue.web.records import Records
from segue.web.timeline import Json

PAGE = 200
_TYPES = (
    *("run_started", "run_done", "restart", "stopping", "retired", "rewound", "log", "budget"),
    *("question", "question_closed", "advice", "message", "correction", "retry", "cooldown", "fallback", "worker"),
)


def activity(records: Records, after: int = 0, before: int | None = None, size: int = PAGE) -> Json:
    """The newest entries between two events. `earlier` is where to go on from, if that was not all of them."""
    events = records.where(f"type IN {_TYPES}", after, before and before - 1, f"ORDER BY id DESC LIMIT {size:d}")
    found = []
    for event in events:
        started = records.at(event["span_id"])
        span = Span("", started.get("name", ""), {})
        place = {"span": started["seq"], "place": span.name} if started.get("parent_id") else {}
        found += [each | place for each in entries(event, span)]
    return {"entries": found, "seq": records.seq, "earlier": events[-1]["seq"] if len(events) == size else None}
