"""The seam through which files follow the journal. The core calls it, and knows nothing of what is behind it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from segue.core.branch import Branch
    from segue.core.recording import Record
    from segue.core.work import Live, Work


class Site(Protocol):
    """A directory that steps work in."""

    name: str
    """Its logical name, which is an input of every step in it."""


class Rewind(Protocol):
    """What retiring some steps means for the files."""

    records: list[Record]
    """Those steps, and others that cannot stand without them."""
    patch: str
    """What would be undone in the user's checkout."""
    paths: list[str]
    """The files in that patch."""
    conflicts: list[str]
    """Files where that meets a person's edits."""
    untracked: bool
    """Whether a step may have changed the checkout unseen."""

    def carry_out(self, branch: Branch, keep_files: bool, retire: Callable[[], None]) -> None:
        """Call `retire` so that it reaches the disk together with the intent to rewind."""


class Files(Protocol):
    def doubts(self, branch: Branch, record: Record, work: Work | None) -> str | None:
        """Why the files no longer bear a finished step out, or None."""

    def ready_for(self, branch: Branch, work: Work) -> bool:
        """Whether a step can run without any directory being made or changed, as in a preview."""

    def before(self, live: Live) -> None: ...

    def after(self, live: Live) -> None:
        """However the step ended."""

    def happened(self, step_id: int, branch: Branch) -> None:
        """A writing step has taken its place in the branch's history, live or replayed."""

    def contained(self, doomed: Sequence[Record]) -> bool:
        """Whether these can be retired now, touching no other step and none of the user's files."""

    def rewind(self, branch: Branch, doomed: Sequence[Record]) -> Rewind: ...

    def close(self, finished: bool) -> dict[str, Any]:
        """At the end of an attempt. Returns fields for `run_done`."""
