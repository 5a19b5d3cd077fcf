"""A conversation has one order of turns, so branches that could run at once may not share it."""

from __future__ import annotations

import threading

from segue.core.branch import Moment, active, current
from segue.core.errors import UsageError

_claiming = threading.Lock()


class Claim:
    """Make one beside the history that it guards, and `take` it before each addition to that."""

    def __init__(self, used: Moment | None = None) -> None:
        self._maker, self._used = active.get(), used

    def take(self) -> bool:
        """Returns whether the history so far belongs to this run. One made outside a flow may outlive several."""
        branch = current("agent")
        with _claiming:
            used = self._used
            in_order = not used or branch.comes_after(used)
            if used and not in_order and not [used[0], *used[0].ancestors()][-1].closing:
                raise UsageError(
                    f"This agent was used by the branches {used[0].name!r} and {branch.name!r}, and neither comes "
                    "after the other. Give each branch its own, with `.fork()` or `agent()`."
                )
            self._used = branch, branch.clock
        for each in (branch, *branch.ancestors()):
            if each is self._maker:
                break
            each.keepable = False  # Skipping it would take this turn out of a conversation that goes on.
        return in_order
