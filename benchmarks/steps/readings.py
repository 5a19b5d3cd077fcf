"""The contenders on steps, and what they read on one row."""

import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import tables


@dataclass(frozen=True)
class Contender:
    library: str
    form: str

    def __str__(self) -> str:
        return f"{self.library} {self.form}"

    @property
    def is_peer(self) -> bool:
        return self.library not in ("Segue", "SQLite")

    def command(self, task: str, count: int) -> list[str]:
        script = Path(__file__).with_name(f"with_{self.library.lower()}.py")
        return [sys.executable, str(script), self.form, task, str(count)]


SEGUE = [Contender("Segue", "sync"), Contender("Segue", "async")]
FLOOR = Contender("SQLite", "bare")
COLUMNS = {
    "Segue": SEGUE[:1],
    "Segue, async": SEGUE[1:],
    "LangGraph, graph": [Contender("LangGraph", "graph-sync"), Contender("LangGraph", "graph-async")],
    "LangGraph, tasks": [Contender("LangGraph", "tasks-sync"), Contender("LangGraph", "tasks-async")],
    "DBOS": [Contender("DBOS", "sync"), Contender("DBOS", "async")],
    "Bare SQLite": [FLOOR],
}
"""A column shows the best of its forms."""


@dataclass
class Readings:
    reports: list[dict[str, Any]] = field(default_factory=list)
    problem: str = ""


def _any(_: Contender) -> bool:
    return True


@dataclass
class Row:
    title: str
    readings: dict[Contender, Readings]
    quantity: str = "seconds"
    shown: Callable[[float], str] = tables.seconds

    def values(self, contender: Contender) -> list[float]:
        return [report[self.quantity] for report in self.readings.get(contender, Readings()).reports]

    def median(self, contender: Contender) -> float:
        return statistics.median(self.values(contender) or [math.nan])

    def ours(self) -> list[float]:
        return [self.median(each) for each in SEGUE]

    def best_peer(self, among: Callable[[Contender], bool] = _any) -> float:
        peers = [each for each in self.readings if each.is_peer and among(each) and self.values(each)]
        return min(map(self.median, peers), default=math.nan)

    def speed_goal(self, what: str, times: float, among: Callable[[Contender], bool] = _any) -> tables.Goal:
        floor = self.values(FLOOR)
        doubt = "noisy: the floor varied over 2x" if floor and max(floor) > 2 * min(floor) else ""
        return tables.Goal(what, [self.best_peer(among) / each for each in self.ours()], at_least=times, doubt=doubt)

    def line(self) -> list[str]:
        cells = []
        for forms in COLUMNS.values():
            medians = [self.median(each) for each in forms if self.values(each)]
            cells.append(self.shown(min(medians)) if medians else self.readings.get(forms[0], Readings()).problem)
        return [self.title, *cells]

    def details(self) -> str:
        lines = []
        for contender, readings in self.readings.items():
            values, median = self.values(contender), self.median(contender)
            spread = f"{self.shown(min(values))} to {self.shown(max(values))}" if len(values) > 1 else ""
            lines.append([contender, self.shown(median), spread, len(values), readings.problem])
        return tables.table(self.title, ["Contender", "Median", "Range", "Readings", "Note"], lines)
