"""Where a worktree's turns and commands run, if not on this machine."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from segue.workspace.ledger import PROJECT
from segue.workspace.site import Site

if TYPE_CHECKING:
    from segue.core.work import Live
    from segue.workspace.commands import Completed


class Executor(Protocol):
    """When a call returns or raises, the worktree's files are as the work left them. So replay need not know of it."""

    def execute(
        self, live: Live, command: str | list[str], folder: Path, env: Mapping[str, str], timeout: float | None
    ) -> Completed: ...

    def has_in_hand(self, live: Live) -> bool:
        """Whether an interrupted step has gone on there, so that its outcome can be found out."""

    def driver(self, name: str) -> Any:
        """A `Driver` for that agent."""


def executor_for(live: Live) -> Executor | None:
    executor: Executor | None = live.branch.attempt.executor
    site = live.work.site
    if not (executor and isinstance(site, Site) and live.work.kind in ("command", "agent")):
        return None
    # A service listens on this machine, and another repository must not end up on this one's remote.
    return executor if site.past.is_worktree and site.past.checkout == PROJECT and not live.branch.needs else None
