"""The ledger: it admits each turn under all the budgets around it, and ends the turn at a limit."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from segue.core.allowances import METERED, Budget, Share, amounts
from segue.core.branch import Branch
from segue.core.errors import BudgetExceeded, Stopped, UsageError
from segue.core.recording import NO_USAGE, Record, Recording
from segue.core.usage import Usage

if TYPE_CHECKING:
    from segue.core.attempt import Attempt
    from segue.core.work import Live

MARKS = (70, 85, 95, 100)
WRAP_UP = 0.85
DEFAULT_TURNS = 1000
RUN = "run"


class Meter:
    """One running turn's account with the budgets that it is under."""

    def __init__(self, ledger: Budgets, live: Live, chain: tuple[Budget, ...]) -> None:
        self._ledger, self._live, self._chain = ledger, live, chain
        self.spent = amounts(NO_USAGE)
        self.unreported = amounts(NO_USAGE)
        """A guess at a request that has been made and not yet reported, as some agents do only after its tool."""
        self._reports_late: bool | None = None

    def counts(self, measure: str) -> bool:
        return any(each.limit(measure) is not None for each in self._chain)

    def report(self, total: Usage) -> None:
        with self._ledger.lock:
            for measure, amount in amounts(total).items():
                if total.usd is None and measure == "usd":
                    continue
                more, self.spent[measure] = amount - self.spent[measure], amount
                self._ledger.request[measure] = more or self._ledger.request[measure]
                for budget in self._chain:
                    budget.add(measure, more)
            self.unreported = amounts(NO_USAGE)
            self._ledger.announce(self._live.branch, self._chain)

    def lost_count(self, *measures: str) -> None:
        """No further turn starts under a limit on these."""
        for budget in self._chain:
            budget.uncounted.update(measures)

    @property
    def is_waiting(self) -> bool:
        return self._live.branch in self._ledger.waiting

    def has_room(self) -> bool:
        with self._ledger.lock:
            return all(self._ledger.has_room(each, measure, self) for each in self._chain for measure in METERED)

    def wants_a_tool(self) -> None:
        if self._reports_late is None:
            self._reports_late = not self.spent["tokens"]
        if self._reports_late:
            self.unreported = dict(self._ledger.request)

    def is_over(self) -> bool:
        """Whether the turn may make no further request. If so, its step has been told why it ends."""
        with self._ledger.lock:
            for budget in self._chain:
                for measure in METERED:
                    if budget.fraction(measure, sum(each.unreported[measure] for each in budget.meters)) >= 1:
                        self._live.ending = self._live.ending or self._ledger.exceeded(budget, measure)
                        return True
        return False

    def should_wrap_up(self) -> bool:
        return any(budget.fraction(each) >= WRAP_UP for budget in self._chain for each in (*METERED, "seconds"))


class Budgets:
    """One ledger for all agents, corrections and attempts."""

    def __init__(self, attempt: Attempt, limits: Mapping[str, float]) -> None:
        self.lock = threading.RLock()
        self.run = Budget(RUN, "the run", limits)
        self.run.spent["seconds"] = attempt.setup.get("clocks", {}).get(RUN, 0)
        self.waiting: set[Branch] = set()
        """Branches that wait for a person or for a limit to lift. No clock counts that."""
        self.reached: str | None = None
        """The measure at which the run's own budget, or a share of it, stopped a branch."""
        self.reached_by = ""
        """If that was a share, more words for the reason."""
        self.request = amounts(NO_USAGE)
        """What the latest model request cost."""
        self._attempt = attempt
        self._timed: dict[Budget, Branch] = {}
        self._recorded: dict[str, list[tuple[Record, bool]]] = {}
        self._ended = Budget("", "", {})
        """The turns that have ended in this attempt, which say what one costs."""

    def load(self, recording: Recording, first: bool) -> None:
        self._recorded = {}
        for record in recording.by_id.values():
            if record.kind == "agent" and record.checkpoint and "budgets" in record.checkpoint:
                counts = record.finished or record.id not in recording.heirs  # A continued turn is one turn.
                for id in record.checkpoint["budgets"]:
                    self._recorded.setdefault(id, []).append((record, counts))
                if first:
                    self.run.recall(record, counts)

    def chain(self, branch: Branch) -> tuple[Budget, ...]:
        return *reversed(branch.budgets), self.run

    def open(self, branch: Branch, budget: Budget) -> None:
        """Put the branch under a budget, with what earlier attempts spent under it."""
        with self.lock:
            for record, counts in self._recorded.get(budget.id, ()):
                budget.recall(record, counts)
            if "seconds" in budget.limits:
                budget.spent["seconds"] = self._attempt.setup.get("clocks", {}).get(budget.id, 0)
                self._timed[budget] = branch
            branch.budgets = (*branch.budgets, budget)

    def close(self, branch: Branch) -> None:
        with self.lock:
            budget, branch.budgets = branch.budgets[-1], branch.budgets[:-1]
            if isinstance(budget, Share):
                budget.leave()
            elif budget in self._timed:
                self.note_clocks()
                del self._timed[budget]

    @contextlib.contextmanager
    def turn(self, live: Live) -> Iterator[Meter]:
        """Wait until the budgets have room for a turn beside those that are running."""
        chain, is_new = self.chain(live.branch), "budgets" not in (live.saved or {})
        meter = Meter(self, live, chain)
        while not self._admit(live, meter, chain, is_new):
            with self.not_counting(live.branch):
                live.branch.pause(0.02)
        live.checkpoint((live.saved or {}) | {"budgets": [each.id for each in live.branch.budgets]}, sync=False)
        try:
            yield meter
        finally:
            with self.lock:
                for measure, amount in (meter.spent | {"turns": 1}).items():
                    self._ended.add(measure, amount)
                for budget in chain:
                    budget.meters.discard(meter)

    @contextlib.contextmanager
    def not_counting(self, branch: Branch) -> Iterator[None]:
        self.waiting.add(branch)
        try:
            yield
        finally:
            self.waiting.discard(branch)

    def check_time(self, live: Live) -> None:
        for budget in live.branch.budgets:
            if budget.fraction("seconds") >= 1:
                raise self.exceeded(budget, "seconds")

    def tick(self, seconds: float) -> None:
        with self.lock:
            for budget, top in [(self.run, self._attempt.root), *self._timed.items()]:
                if not self.waiting or any(each.live and each not in self.waiting for each in _below(top)):
                    budget.add("seconds", seconds)
                if "seconds" in budget.limits:
                    self.announce(top, (budget,))
                if budget is self.run and budget.fraction("seconds") >= 1:
                    self._attempt.stop(str(self.exceeded(budget, "seconds")))
                elif budget.fraction("seconds") >= 1:
                    for branch in _below(top):
                        if (live := branch.live) and budget in branch.budgets and not live.ending:
                            live.ending = self.exceeded(budget, "seconds")

    @property
    def is_timed(self) -> bool:
        return bool(self._timed) or "seconds" in self.run.limits

    def note_clocks(self) -> None:
        with self.lock:
            clocks = {each.id: round(each.spent["seconds"], 2) for each in (self.run, *self._timed)}
            self._attempt.setup["clocks"] = self._attempt.setup.get("clocks", {}) | clocks

    def announce(self, branch: Branch, chain: tuple[Budget, ...]) -> None:
        for budget in (each for each in chain if not isinstance(each, Share)):
            for measure, limit in budget.limits.items():
                for mark in MARKS:
                    if budget.told.get(measure, 0) < mark <= 100 * budget.fraction(measure):
                        budget.told[measure] = mark
                        facts = {"spent": round(budget.spent[measure], 6), "limit": limit}
                        branch.span.emit("budget", {"name": budget.name, "measure": measure, "mark": mark} | facts)

    def exceeded(self, budget: Budget, measure: str) -> BaseException:
        if budget.source(measure) is not self.run:
            error = BudgetExceeded(budget.used(measure))
            error.budget = budget.id
            return error
        self.reached = self.reached or measure
        self.reached_by = self.reached_by or ("" if budget is self.run else f". {budget.used(measure)}")
        return Stopped(budget.used(measure))

    def _admit(self, live: Live, meter: Meter, chain: tuple[Budget, ...], is_new: bool) -> bool:
        with self.lock:
            for budget in chain:
                if "tokens" in budget.uncounted and any(budget.limit(each) is not None for each in METERED):
                    raise UsageError(f"A turn under {budget.name} reported no usage. Limit turns or seconds instead.")
                if "usd" in budget.uncounted and budget.limit("usd") is not None:
                    raise UsageError(
                        f"Dollars cannot be counted for {budget.name}: some of its turns had no known price. "
                        "Limit tokens instead (--max-usd none --max-tokens N), or give the price and start a new run."
                    )
                for measure in (*METERED, "turns") if is_new else METERED:
                    if budget.fraction(measure) >= 1:
                        live.ending = self.exceeded(budget, measure)
                        raise live.ending
            if not meter.has_room():
                return False
            for budget in chain:
                budget.meters.add(meter)
                budget.add("turns", is_new)
            self.announce(live.branch, chain)
            return True

    def has_room(self, budget: Budget, measure: str, meter: Meter) -> bool:
        """A turn that waits, perhaps for days, takes up none. It asks again when it is done waiting."""
        if (limit := budget.limit(measure)) is None:
            return True
        if not (running := [each.spent[measure] for each in budget.meters if not (each is meter or each.is_waiting)]):
            return True
        count = self._ended.spent["turns"]
        expected = max(self._ended.spent[measure] / max(count, 1), *running)
        if not (expected or count):  # Nothing says yet what a turn costs. The first one's first request will.
            return False
        return bool(budget.spent[measure] + sum(expected - each for each in running) + expected <= limit)


def _below(branch: Branch) -> Iterator[Branch]:
    yield branch
    for child in list(branch.children):
        yield from _below(child)
