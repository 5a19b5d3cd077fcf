"""Readings, and the Markdown that shows them. A figure that could not be measured is NaN, and so are its ratios."""

import math
import os
import platform
import sqlite3
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
from processes import FLOOR, Contender

PACKAGES = ("segue", "langgraph", "langgraph-checkpoint-sqlite", "dbos")


def _any(_: Contender) -> bool:
    return True


@dataclass
class Audit:
    syncs_per_step: float | None
    """None without strace."""
    lost: int
    """Steps that had finished before the kill, and ran again."""
    imported: list[str]
    """The modules that a resume loads lazily."""


@dataclass
class Readings:
    reports: list[dict[str, Any]] = field(default_factory=list)
    problem: str = ""


@dataclass
class Goal:
    contender: Contender
    what: str
    ratio: float
    at_least: float = 0
    at_most: float = math.inf


@dataclass
class Row:
    title: str
    readings: dict[Contender, Readings] = field(default_factory=dict)
    quantity: str = "seconds"
    goals: list[Goal] = field(default_factory=list)

    def values(self, contender: Contender) -> list[float]:
        return [report[self.quantity] for report in self.readings.get(contender, Readings()).reports]

    def median(self, contender: Contender) -> float:
        return statistics.median(self.values(contender) or [math.nan])

    def best_peer(self, among: Callable[[Contender], bool] = _any) -> float:
        peers = [each for each in self.readings if each.is_peer and among(each) and self.values(each)]
        return min(map(self.median, peers), default=math.nan)

    def speed_goals(self, times: float, that: str = "", among: Callable[[Contender], bool] = _any) -> list[Goal]:
        what = f"the speed of the best peer that {that}" if that else "the speed of the best peer"
        return [
            Goal(each, what, self.best_peer(among) / self.median(each), at_least=times)
            for each in self.readings
            if each.library == "Segue"
        ]


def results(row: Row) -> str:
    lines = []
    for contender, readings in row.readings.items():
        values, median = row.values(contender), row.median(contender)
        spread = " to ".join(_amount(end(values), row.quantity) for end in (min, max)) if len(values) > 1 else ""
        lost = max((report.get("lost", 0) for report in readings.reports), default=0)
        note = readings.problem or (f"lost {lost:,} finished steps" if lost else "")
        ratios = _ratio(row.best_peer() / median), _ratio(median / row.median(FLOOR))
        lines.append([contender, _amount(median, row.quantity), spread, len(values), *ratios, note])
    head = ["Contender", "Median", "Range", "Runs", "Best peer ÷ this", "This ÷ floor", "Note"]
    return table(row.title, head, lines)


def goals(rows: Sequence[Row]) -> str:
    lines = []
    for row in rows:
        floor = row.values(FLOOR)
        doubt = " (noisy: the floor varied over 2x)" if floor and max(floor) > 2 * min(floor) else ""
        for goal in row.goals:
            bound = f"at least {goal.at_least:g}x" if goal.at_least else f"at most {goal.at_most:g}x"
            met = "yes" if goal.at_least <= goal.ratio <= goal.at_most else "**no**"
            verdict = "unknown" if math.isnan(goal.ratio) else met + doubt
            lines.append([row.title, goal.contender, f"{bound} {goal.what}", _ratio(goal.ratio), verdict])
    return table("Goals", ["Work", "Contender", "Goal", "Measured", "Met"], lines)


def durability(audits: dict[Contender, Audit], steps: int) -> str:
    lines = [
        [each, "unchecked: no strace" if audit.syncs_per_step is None else f"{audit.syncs_per_step:.2f}", audit.lost]
        for each, audit in audits.items()
    ]
    head = ["Contender", "Syncs a step, set-up included", "Finished steps lost"]
    return table(f"Durability: a kill after {steps} steps", head, lines)


def machine(disk: str, packages: Sequence[str] = PACKAGES) -> str:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    processor = models[0].partition(": ")[2] if models else platform.machine()
    [(synchronous,)] = sqlite3.connect(":memory:").execute("PRAGMA synchronous")
    return (
        f"{processor}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB, {disk}, "
        f"Linux {platform.release()}, load {os.getloadavg()[0]:.1f} at the start.\n"
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version} "
        f"(`synchronous` defaults to {('OFF', 'NORMAL', 'FULL', 'EXTRA')[synchronous]}), "
        f"{', '.join(f'{name} {version(name)}' for name in packages)}."
    )


def file_system(folder: str) -> str:
    mounts = [
        each for each in psutil.disk_partitions(all=True) if Path(folder).resolve().is_relative_to(each.mountpoint)
    ]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype


def _amount(value: float, quantity: str) -> str:
    if math.isnan(value):
        return ""
    if quantity == "megabytes":
        return f"{value:.0f} MB"
    if value < 0.01:
        return f"{value * 1e6:,.0f} µs"
    return f"{value * 1e3:.0f} ms" if value < 1 else f"{value:.2f} s"


def _ratio(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.0f}x" if value >= 100 else f"{value:#.3g}x"


def table(title: str, head: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    body = (f"| {' | '.join(map(str, cells))} |" for cells in (head, ["---"] * len(head), *lines))
    return "\n".join([f"### {title}", "", *body])
