"""Figures and goals as Markdown. A figure that could not be measured is NaN, and so are its ratios."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass


@dataclass
class Goal:
    what: str
    measured: Sequence[float]
    """In the plain style, and then in the async one if that was measured."""
    at_least: float = -math.inf
    at_most: float = math.inf
    unit: str = "x"
    doubt: str = ""

    def is_met(self, figure: float) -> bool:
        return self.at_least <= figure <= self.at_most

    def verdict(self) -> str:
        if any(map(math.isnan, self.measured)):
            return "unknown"
        met = [self.is_met(each) for each in self.measured]
        return "met" if all(met) else "**missed**" if not any(met) else f"**missed** in {('plain', 'async')[met[0]]}"


Pieces = Iterator[str | Goal]


def goals(listed: Iterable[Goal], judged: bool) -> str:
    lines = []
    for goal in listed:
        side, bound = ("at least", goal.at_least) if goal.at_most == math.inf else ("at most", goal.at_most)
        figures = [ratio(each) if goal.unit == "x" else f"{each:.3g}{goal.unit}" for each in goal.measured]
        verdict = goal.verdict() + (f" ({goal.doubt})" if goal.doubt else "") if judged else ""
        lines.append([goal.what, f"{side} {bound:.3g}{goal.unit}", *[*figures, ""][:2], verdict])
    return table("Goals", ["What", "Goal", "Segue", "Segue, async", "Verdict"], lines)


def seconds(value: float) -> str:
    if math.isnan(value):
        return ""
    if value < 0.001:
        return f"{value * 1e6:.0f} µs"
    return f"{value * 1e3:.{int(value < 0.01)}f} ms" if value < 1 else f"{value:.2f} s"


def megabytes(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.0f} MB"


def ratio(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.0f}x" if value >= 100 else f"{value:.3f}x" if 1 <= value < 1.1 else f"{value:#.3g}x"


def table(title: str, head: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    rows = [f"| {' | '.join(map(str, cells))} |" for cells in (head, *lines)]
    return "\n".join([f"### {title}", "", rows[0], "|---" * len(head) + "|", *rows[1:]])
