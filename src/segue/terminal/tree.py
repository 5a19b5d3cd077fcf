"""One attempt's spans as a tree, built from its events."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from segue.core.usage import Usage
from segue.terminal.text import Event, one_line, usage_of

STEPS = frozenset({"step", "command", "agent"})
BRANCHES = frozenset({"branch", "node", "stage"})
TAIL = 1000
_ONE_PARALLEL = frozenset({"pipeline", "verify"})
"""Patterns that hold one `parallel` and nothing else. It would be a level that says nothing, so they take its place."""


@dataclass(slots=True, eq=False)
class Span:
    """A step or a group. A group's counts and usage cover everything inside it."""

    kind: str
    name: str
    start: Event
    parent: Span | None = None
    branch: str = ""
    """The names of the branches that it is in, itself included."""
    end: Event | None = None

    running: dict[int, Span] = field(default_factory=dict)
    finished: list[Span] = field(default_factory=list)
    troubled: list[Span] = field(default_factory=list)
    """Children that did not complete, or hold something that failed. They are not in `finished`."""
    total: int = 0
    """How many units it said to expect."""
    units: int = 0
    """Its progress: children that completed or failed. In a phase, a parallel counts as its branches."""
    children_done: int = 0
    children_failed: int = 0
    children_reused: int = 0
    child_error: object = None

    ran: int = 0
    reused: int = 0
    tokens: int = 0
    usd: float = 0.0
    unpriced: int = 0

    text: str = ""
    """The tail of what it is streaming."""
    activity: str = ""
    corrections: int = 0
    asking: bool = False
    cooldown: Event | None = None
    """The `cooldown` event that a turn is waiting out."""
    fallback: str = ""
    """The agent that has taken a turn over."""
    focus: float = 1.0
    worker: str = ""

    @property
    def status(self) -> str:
        """As in its `done` event, or `running`, or `reused` if it completed with no work done anew."""
        if self.end is None:
            return "running"
        if self.end["status"] == "completed" and (self.kept or (self.reused and not self.ran)):
            return "reused"
        return str(self.end["status"])

    @property
    def children(self) -> list[Span]:
        """Those that it remembers, in the order that they started."""
        return sorted([*self.finished, *self.troubled, *self.running.values()], key=lambda span: span.start["seq"])

    @property
    def kept(self) -> bool:
        """Whether `--keep-done` kept this branch. The run's own `kept` lists worktrees."""
        return bool(self.parent and self.end and self.end.get("kept"))

    @property
    def is_step(self) -> bool:
        return self.kind in STEPS and not self.start.get("inner")

    @property
    def step_id(self) -> int | None:
        if not self.is_step:
            return None
        return self.start.get("step_id") or self.start.get("span_id")

    @property
    def own_error(self) -> Event | None:
        """Its error, unless that only passed through on the way up from a child."""
        error = self.end.get("error") if self.end else None
        if not error or (self.children_failed and error.get("code") in ("stage_failed", "graph_failed")):
            return None
        return error if error.get("message") != self.child_error else None

    @property
    def usage(self) -> Usage:
        """Totals only: the tokens are not told apart."""
        return Usage(self.tokens, usd=None if self.unpriced else self.usd)

    def seconds(self, now: float) -> float:
        return float(self.end.get("elapsed_ms", 0) / 1000 if self.end else now - self.start.get("ts", now))

    def upwards(self) -> Iterator[Span]:
        span: Span | None = self
        while span:
            yield span
            span = span.parent


class Tree:
    """With `keep`, a group remembers only so many finished children, and memory stays flat."""

    def __init__(self, keep: int | None = None) -> None:
        self.root = Span("run", "", {})
        self.stopping = ""
        self.plan: Event | None = None
        """The last one that consent was asked for."""
        self.marks: dict[str, int] = {}
        """For each measure of the run's own budget, the highest percentage that was announced."""
        self._keep = keep
        self._open: dict[int | None, Span] = {}

    @property
    def usage(self) -> Usage:
        """The whole run's, earlier attempts included."""
        return usage_of(self.root.start.get("usage")) + self.root.usage

    def apply(self, event: Event) -> Span:
        """Take in an event. Returns the span that it opens, closes or happened in."""
        kind, _, edge = event["type"].rpartition("_")
        if edge == "started" and kind != "process":
            return self._start(kind, event)
        span = self._open.get(event.get("span_id"), self.root)
        if edge == "done" and kind == span.kind:
            self._finish(span, event)
        elif edge == "done":  # Of a `parallel` whose place was taken.
            self._open.pop(event.get("span_id"), None)
        else:
            self._note(span, event)
        return span

    def _start(self, kind: str, event: Event) -> Span:
        span = Span(kind, one_line(event.get("name") or kind), event)
        span.total = event.get("total") or event.get("planned") or 0
        if kind == "run":
            self.root, self.stopping, self.plan, self.marks, self._open = span, "", None, {}, {}
            return span
        span.parent = parent = self._open.get(event.get("parent_id"), self.root)
        if kind == "parallel" and (parent.kind in _ONE_PARALLEL or event.get("total") == 0):
            self._open[event["span_id"]], parent.total = parent, span.total or parent.total
            return parent
        span.branch = parent.branch
        if kind in BRANCHES:
            span.branch = f"{parent.branch} › {one_line(span.name, 48)}".removeprefix(" › ")
        self._open[event["span_id"]] = span
        if not event.get("minor"):
            parent.running[event["span_id"]] = span
        return span

    def _finish(self, span: Span, event: Event) -> None:
        span.end, span.text, span.activity, span.cooldown = event, "", "", None
        if (parent := span.parent) is None:
            return
        del self._open[event["span_id"]]
        parent.running.pop(event["span_id"], None)
        # A spawned branch may outlive the phase that opened it, and must stay in sight.
        for id in list(span.running):
            child = parent.running[id] = span.running.pop(id)
            child.parent = parent
        if span.is_step:
            reused = bool(event.get("reused"))
            for above in span.upwards():
                above.reused += reused
                above.ran += not reused and event["status"] in ("completed", "failed")
            if event.get("usage"):
                _spend(span, usage_of(event["usage"]))
        if event.get("minor"):
            return
        status = span.status
        if event["status"] in ("completed", "failed", "skipped"):
            parent.units += (parent.kind, span.kind) != ("phase", "parallel")
            if parent.kind == "parallel" and parent.parent and parent.parent.kind == "phase":
                parent.parent.units += 1
        parent.children_done += 1
        parent.children_failed += status == "failed"
        parent.children_reused += status == "reused"
        if event.get("error"):
            parent.child_error = event["error"].get("message")
        troubled = span.troubled or event["status"] not in ("completed", "cancelled")
        siblings = parent.troubled if troubled else parent.finished
        siblings.append(span)
        if self._keep is not None and len(siblings) > self._keep:
            del siblings[0]

    def _note(self, span: Span, event: Event) -> None:
        match event["type"], event.get("kind"):
            case "agent_progress", "text":
                span.text = (span.text + event["text"][-TAIL:])[-TAIL:]
                span.activity = ""
            case "agent_progress", "usage":
                _spend(span, usage_of(event["usage"]))
            case "agent_progress", "tool" | "edit" | "denied" | "notice":
                span.activity = ("Refused: " if event["kind"] == "denied" else "") + one_line(activity(event))
                span.text += "" if span.text.endswith("\n") else "\n"
            case "command_progress", _:
                span.text = event["text"][-TAIL:]
            case "correction", _:
                span.corrections += 1
                span.text = ""
            case "question" | "question_closed", _:
                span.asking = event["type"] == "question"
                self.plan = event.get("plan") or self.plan
            case "cooldown", _:
                span.cooldown = event if event["until"] else None
                span.activity = one_line(event["reason"]) if span.cooldown else ""
            case "fallback", _:
                span.fallback, span.cooldown, span.text = event["to"], None, ""
            case "worker", _:
                span.worker = "" if event["state"] == "lost" else event["worker"] or ""
                span.activity = f"Queued: {event['reason']}" if event["state"] == "queued" else ""
            case "focus", _:
                span.focus = event["score"]
            case "budget", _ if event["name"] == "the run":
                self.marks[event["measure"]] = event["mark"]
            case "restart", _:
                old, self._open = self.root, {}
                spent = {name: getattr(old, name) for name in ("ran", "tokens", "usd", "unpriced")}
                self.root = Span("run", old.name, old.start, **spent)
            case "stopping", _:
                self.stopping = one_line(event.get("reason") or "asked to")


def activity(event: Event) -> str:
    """What an `agent_progress` event says that the agent is doing."""
    if event["kind"] == "edit":
        return "Edit " + ", ".join(event["paths"])
    if event["kind"] == "notice":
        return str(event["text"])
    call = f"{event['tool']} {event.get('detail') or ''}".strip()
    return f"{call} ({event.get('reason')})" if event["kind"] == "denied" else call


def _spend(turn: Span, total: Usage) -> None:
    """A turn reports its total so far, so the groups above it get the difference."""
    tokens = total.tokens - turn.tokens
    usd = (total.usd or 0.0) - turn.usd
    unpriced = (total.usd is None) - turn.unpriced
    for span in turn.upwards():
        span.tokens += tokens
        span.usd = round(span.usd + usd, 10)
        span.unpriced += unpriced
