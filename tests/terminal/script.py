"""Event lists for the views' tests, written the way that a flow would produce them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

Event = dict[str, Any]

ERROR = {
    "type": "ValueError",
    "code": None,
    "message": "no such test",
    "trace": [{"file": "flow.py", "line": 12, "function": "fix", "text": "check(test)"}],
}


def usage(tokens: int, usd: float | None) -> Event:
    return {"input": tokens, "output": 0, "cache_read": 0, "cache_write": 0, "usd": usd}


def plan(**fields: Any) -> Event:
    return {
        "dropped": [{"step_id": 7, "kind": "agent", "name": "Write the plan", "usage": usage(900, 0.25)}],
        "usage": usage(900, 0.25),
        "changes": [{"name": "Write the plan", "why": "its prompt changed", "diff": "-be brief\n+be kind"}],
        "files": ["flow.py"],
        "next": ["Write the plan"],
        "unchecked": {"steps": 4, "usage": usage(5000, 1.5)},
        "flags": [],
        "keepable": True,
        **fields,
    }


class Script:
    """A run's events. A span's id is the `seq` of its start, and the run's is `root`."""

    def __init__(self, **run: Any) -> None:
        self.events: list[Event] = []
        self.attempt(**run)

    def attempt(self, attempt: int = 1, **fields: Any) -> None:
        self._inside: list[int | None] = [None]
        self.root = self.start("run", "fix_tests", attempt=attempt, **fields)
        self._inside = [self.root]

    def emit(self, type: str, span: int | None = None, /, **fields: Any) -> Event:
        seq = len(self.events) + 1
        event = {"seq": seq, "ts": 1.7e9 + seq / 10, "run_id": "r1", "type": type}
        self.events.append({**event, "span_id": span or self._inside[-1], **fields})
        return self.events[-1]

    def start(self, kind: str, name: str, parent: int | None = None, **fields: Any) -> int:
        span = len(self.events) + 1
        self.emit(f"{kind}_started", span, parent_id=parent or self._inside[-1], name=name, **fields)
        return span

    def done(self, span: int, status: str = "completed", **fields: Any) -> Event:
        start = self.events[span - 1]
        same = {key: start[key] for key in ("parent_id", "name", "reused", "step_id") if key in start}
        kind = start["type"].removesuffix("_started")
        return self.emit(f"{kind}_done", span, status=status, elapsed_ms=1500, **same, **fields)

    @contextmanager
    def group(self, kind: str, name: str, end: Event | None = None, **fields: Any) -> Iterator[int]:
        span = self.start(kind, name, **fields)
        self._inside.append(span)
        yield span
        self._inside.pop()
        self.done(span, **(end or {}))

    def step(self, name: str, kind: str = "step", **end: Any) -> int:
        self.done(span := self.start(kind, name), **end)
        return span

    def reused(self, name: str, step_id: int = 7000, kind: str = "step", **end: Any) -> None:
        self.done(self.start(kind, name, reused=True, step_id=step_id), **end)

    def start_turn(self, prompt: str, parent: int | None = None) -> int:
        return self.start("agent", prompt.partition("\n")[0], parent, agent="claude", prompt=prompt)

    def turn(self, prompt: str, answer: str) -> int:
        """A turn with a tool call, a refusal and a correction."""
        span = self.start_turn(prompt)
        self.emit("agent_progress", span, kind="tool", tool="Bash", detail="pytest -q")
        self.emit("agent_progress", span, kind="denied", tool="Bash", detail="rm x", reason="not allowed")
        self.emit("correction", span, attempt=1, errors=["expected yes or no"], answer="perhaps")
        self.emit("agent_progress", span, kind="usage", usage=usage(400, None))
        self.done(span, answer=answer, usage=usage(1200, 0.25))
        return span

    def question(self, id: str, text: str, schema: Event | None = None, **fields: Any) -> Event:
        return self.emit("question", question_id=id, text=text, schema=schema or {"type": "string"}, **fields)

    def finish(self, status: str = "completed", **fields: Any) -> Event:
        totals = {"usage": usage(1200, 0.25), "ran": 2, "reused": 0, "result": "the result", "plan": None}
        return self.done(self.root, status, **{**totals, **fields})
