"""`budget`: a block with limits of its own."""

from __future__ import annotations

from typing import Self

from segue.core.branch import anywhere
from segue.core.budgets import Budget, checked_limits
from segue.core.errors import UsageError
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
