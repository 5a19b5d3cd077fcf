"""One attempt as rows: the terminal's tree, with every span kept in the order that it began."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

from segue.core.journal import Event
from segue.terminal import wording
from segue.terminal.text import count, dotted, one_line
from segue.terminal.tree import Span, Tree
from segue.web.records import Records

Json = dict[str, Any]
Placed = tuple[Span, int]
"""A span and its depth."""

FILTERS: dict[str, Callable[[Span], bool]] = {
    "running": lambda span: span.end is None,
    "turns": lambda span: span.kind == "agent",
    "trouble": lambda span: span.status in ("failed", "waiting", "stopped") or _is_flawed(span),
}
_FIRST_READ = 300
_LONGEST_READ = 20_000


class Timeline:
    """It reads a little at first and then more at a time, so that a long run shows as soon as a short one."""

    def __init__(self, records: Records, attempt: int) -> None:
        self.records, self.attempt = records, attempt
        self.first = records.bounds(attempt)[0]
        self.seq = self.first - 1
        """The last event that it has read."""
        self.tree = Tree(keep=0)
        self.spans: dict[int, Span] = {}
        self.graphs: list[Span] = []
        self.scored: set[Span] = set()
        """The turns whose focus is measured."""
        self.children: dict[Span, dict[int, Span]] = defaultdict(dict)
        self.alive = False
        """Whether the attempt is running now."""

    @property
    def loading(self) -> bool:
        return self.seq < self.records.bounds(self.attempt)[1]

    def read_on(self) -> None:
        more = min(_FIRST_READ + 4 * (self.seq + 1 - self.first), _LONGEST_READ)
        through = min(self.seq + more, self.records.bounds(self.attempt)[1])
        for event in self.records.where("1", self.seq, through):
            self._take(event)
        self.seq = through

    def read_until(self, enough: Callable[[], object] = bool) -> None:
        while self.loading and not enough():
            self.read_on()

    def outline(self, folded: Collection[int] = (), only: str = "", search: str = "") -> list[Placed]:
        """The rows in order. Those that a filter or a search picks come with the groups that they are in."""
        if not (only or search):
            return list(self.inside(self.tree.root, folded))
        wanted, words = FILTERS.get(only, bool), search.casefold()
        picked: list[Placed] = []
        above: list[Placed | None] = []
        for span, depth in self.inside(self.tree.root):
            above[depth:] = [(span, depth)]
            if wanted(span) and words in span.name.casefold():
                picked += filter(None, above)
                above = [None] * len(above)
        shown = {span for span, _ in self.inside(self.tree.root, folded)}
        return [placed for placed in picked if placed[0] in shown]

    def inside(self, group: Span, folded: Collection[int] = ()) -> Iterator[Placed]:
        levels = [iter(self.children.get(group, {}).items())]
        while levels:
            for id, span in levels[-1]:
                yield span, len(levels) - 1
                if span in self.children and id not in folded:
                    levels.append(iter(self.children[span].items()))
                    break
            else:
                levels.pop()

    def row(self, span: Span, depth: int = 0) -> Json:
        status, origin = self.status(span), self.tree.root.start["ts"]
        facts = wording.facts(span).removesuffix("reused").removesuffix(span.status).removesuffix(" · ")
        began = span.start["ts"] - origin
        return {
            "id": span.start["seq"],
            "depth": depth,
            "kind": span.kind,
            "name": wording.title(span),
            "status": status,
            "facts": dotted(wording.failures(span), facts),
            "doing": _doing(span) if status == "running" else "",
            "worker": one_line(span.worker) if span.end is None else "",
            "group": bool(self.children.get(span)),
            "progress": wording.progress(span),
            "from": round(began, 4),
            "to": round(span.end["ts"] - origin, 4) if span.end else None,
            "tokens": span.tokens,
            "usd": span.usage.usd,
        }

    def status(self, span: Span) -> str:
        if span.step_id in self.records.retirements:
            return "retired"
        if span.end:
            return "partial" if _is_flawed(span) else span.status
        if not self.alive:
            return "loading" if self.loading else "interrupted"
        return "waiting" if span.asking else "running"

    def progress(self) -> tuple[int, int] | None:
        """That of the outermost open group which said how much it has to do."""
        level = [self.tree.root]
        while level := [child for span in level for child in span.running.values()]:
            if found := next(filter(None, map(wording.progress, level)), None):
                return found
        return None

    def _take(self, event: Event) -> None:
        span = self.tree.apply(event)
        if event is span.start and span.parent:
            self.spans[event["seq"]] = self.children[span.parent][event["seq"]] = span
            self.graphs += [span] if span.kind == "graph" else []
        elif event is span.end and span.parent and event.get("minor"):
            self.children[span.parent].pop(event["span_id"], None)
        elif event["type"] == "retired":
            self._show_retired(span, event)
        elif event["type"] == "focus":
            self.scored.add(span)
        elif event["type"] == "restart":
            self.graphs = []

    def _show_retired(self, branch: Span, event: Event) -> None:
        """They ran in another attempt, and get a row here at the moment that they were dropped."""
        ended = {"ts": event["ts"], "status": "retired"}
        name = f"{count(len(event['steps']), 'earlier step')} retired"
        group = Span("retired", name, event, branch, end=ended | {"outcome": event["why"]})
        self.children[branch][event["seq"]] = group
        for started in map(self.records.at, event["steps"]):
            kind = started["type"].removesuffix("_started")
            ghost = Span(kind, one_line(started["name"]), started | {"ts": event["ts"]}, group, end=ended)
            self.children[group][started["seq"]] = ghost


def newest_work(span: Span) -> Span:
    """The innermost span that is open in it, following the last to begin."""
    while span.running:
        span = next(reversed(span.running.values()))
    return span


def _is_flawed(span: Span) -> bool:
    return wording.is_flawed(span) or span.status == "partial"


def _doing(span: Span) -> str:
    return span.activity or one_line(span.text.strip().rpartition("\n")[2][-160:])
