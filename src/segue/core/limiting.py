"""`budget`: a block with limits of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from segue.core.allowances import MEASURES, Budget, checked_limits
from segue.core.branch import anywhere
from segue.core.errors import BudgetExceeded, UsageError
from segue.core.inputs import digest


class Block:
    """A `with` block that may use so many dollars, tokens, seconds or turns, over all attempts. Blocks nest.

    At a limit its turns end, and `BudgetExceeded` is raised. If the flow does not catch that, the run ends `stopped`,
    and resuming under a higher limit continues what was cut short.
    """

    def __init__(
        self,
        *,
        usd: float | None = None,
        tokens: int | None = None,
        seconds: float | None = None,
        turns: int | None = None,
    ) -> None:
        self._limits = checked_limits({"usd": usd, "tokens": tokens, "seconds": seconds, "turns": turns})
        if not self._limits:
            raise UsageError("`budget` needs a limit, as in budget(usd=2) or budget(tokens=500_000, seconds=600).")
        self._budget = Budget("", "the budget", self._limits)

    @property
    def spent(self) -> dict[str, float]:
        """So far, for each measure. It differs between attempts, so show it and do not decide by it."""
        return dict(self._budget.spent)

    def __enter__(self) -> Self:
        branch = anywhere("budget")
        self._budget = Budget(digest(branch.key("budget")), "the budget", self._limits)
        branch.attempt.budgets.open(branch, self._budget)
        return self

    def __exit__(self, *_: object) -> None:
        branch = anywhere("budget")
        branch.attempt.budgets.close(branch)

    # It never waits, so both forms are one.
    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


budget = Block


def budget_used() -> float:
    """The fraction that is spent of the tightest limit around the caller. It differs between attempts."""
    branch = anywhere("budget_used")
    return max(each.fraction(measure) for each in branch.attempt.budgets.chain(branch) for measure in MEASURES)


def raise_if_cut_short(errors: Sequence[Exception]) -> None:
    """Branches that a `budget` block around the caller has ended did not fail. Its owner must hear of that."""
    around = {each.id for each in anywhere("budget").budgets}

    def cut(error: BaseException) -> BudgetExceeded | None:
        if isinstance(error, BudgetExceeded) and error.budget in around:
            return error
        return next(filter(None, map(cut, getattr(error, "exceptions", ()))), None)

    if first := next(filter(None, map(cut, errors)), None):
        exceeded = BudgetExceeded(str(first))
        exceeded.budget, exceeded.exceptions = first.budget, list(errors)
        raise exceeded
