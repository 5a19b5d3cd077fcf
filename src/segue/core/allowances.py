"""One limit on dollars, tokens, seconds and turns, and what was spent of it: a run's, a block's, or a share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from segue.core.branch import Branch
from segue.core.errors import UsageError
from segue.core.recording import Record
from segue.core.usage import Usage

if TYPE_CHECKING:
    from segue.core.budgets import Meter

MEASURES = ("usd", "tokens", "seconds", "turns")
METERED = ("usd", "tokens")


class Budget:
    def __init__(self, id: str, name: str, limits: Mapping[str, float]) -> None:
        self.id, self.name, self.limits = id, name, limits
        self.spent = dict.fromkeys(MEASURES, 0.0)
        self.uncounted: set[str] = set()
        """The measures of which some turn spent an unknown amount."""
        self.meters: set[Meter] = set()
        """Its running turns."""
        self.told: dict[str, int] = {}

    def limit(self, measure: str) -> float | None:
        return self.limits.get(measure)

    def add(self, measure: str, amount: float) -> None:
        self.spent[measure] += amount

    def source(self, measure: str) -> Budget:
        """Whose limit this is."""
        return self

    def fraction(self, measure: str, also: float = 0) -> float:
        limit = self.limit(measure)
        return 0 if limit is None else (self.spent[measure] + also) / limit if limit > 0 else 1

    def used(self, measure: str) -> str:
        spent, limit = (_shown(measure, each or 0) for each in (self.spent[measure], self.limit(measure)))
        unit = "" if measure == "usd" else f" {measure}"
        return f"{self.name[0].upper()}{self.name[1:]} has used {spent} of {limit}{unit}"

    def recall(self, record: Record, counts_as_turn: bool) -> None:
        if record.usage.usd is None:
            self.uncounted.add("usd")
        for measure, amount in (amounts(record.usage) | {"turns": counts_as_turn}).items():
            self.add(measure, amount)


class Share(Budget):
    """A branch's part, by weight, of what the budgets around it have left for the branches still working."""

    def __init__(self, branch: Branch, weight: float, group: Shares) -> None:
        super().__init__(branch.id, f"the share of {branch.name}", {})
        self.weight, self._group = weight, group
        group.weight += weight

    def limit(self, measure: str) -> float | None:
        group = self._group
        if measure not in METERED or not (left := group.left(measure)):
            return None
        return (min(left.values()) + group.spent[measure]) * self.weight / max(group.weight, self.weight)

    def source(self, measure: str) -> Budget:
        left = self._group.left(measure)
        return min(left, key=left.__getitem__).source(measure)

    def add(self, measure: str, amount: float) -> None:
        super().add(measure, amount)
        self._group.spent[measure] += amount

    def leave(self) -> None:
        self._group.weight -= self.weight
        for measure in METERED:
            self._group.spent[measure] -= self.spent[measure]


class Shares:
    """The weights and spending of a group's unfinished branches. They never get the fraction in `reserve`."""

    def __init__(self, parent: Branch, reserve: float = 0) -> None:
        self._budgets, self._reserve = parent.attempt.budgets, reserve
        self.around, self.weight, self.spent = self._budgets.chain(parent), 0.0, dict.fromkeys(MEASURES, 0.0)

    def admit(self, branch: Branch, weight: float) -> None:
        with self._budgets.lock:
            self._budgets.open(branch, Share(branch, weight, self))
        branch.on_close.append(lambda: self._budgets.close(branch))

    def left(self, measure: str) -> dict[Budget, float]:
        limits = ((each, each.limit(measure)) for each in self.around)
        return {each: limit * (1 - self._reserve) - each.spent[measure] for each, limit in limits if limit is not None}


def checked_limits(limits: Mapping[str, float | None]) -> dict[str, float]:
    for measure, limit in limits.items():
        if limit is not None and (
            isinstance(limit, bool) or not isinstance(limit, int | float) or not 0 < limit < 1e18
        ):
            raise UsageError(f"A limit on {measure} is a number above 0, not {limit!r}.")
    return {measure: limit for measure, limit in limits.items() if limit is not None}


def amounts(usage: Usage) -> dict[str, float]:
    return {"usd": usage.usd or 0, "tokens": usage.tokens}


def _shown(measure: str, amount: float) -> str:
    return (
        f"${amount:,.{4 if amount < 0.1 else 2}f}"
        if measure == "usd"
        else f"{amount:,.{1 if amount < 10 and measure == 'seconds' else 0}f}"
    )
