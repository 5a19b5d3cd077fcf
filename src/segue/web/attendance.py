"""Which runs a person is looking at. Those wait for answers and approvals, as they would at a terminal."""

from __future__ import annotations

import contextlib
import threading
import time

from segue.core import presence
from segue.core.journal import Journal

GRACE_SECONDS = 75
"""Long enough for a reload, and for a tab in the background, which a browser may wake only once a minute."""


class Attendance:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._watches: dict[str, contextlib.ExitStack] = {}
        self._seen: dict[str | None, float] = {None: time.monotonic()}
        self._lock = threading.Lock()

    @property
    def anybody(self) -> bool:
        return bool(self._seen)

    def note(self, run_id: str | None) -> None:
        """A page is open just now: that of a run, or another."""
        with self._lock:
            if run_id and run_id not in self._watches:
                watch = contextlib.ExitStack()
                watch.enter_context(presence.watching(self._journal, run_id))
                self._watches[run_id] = watch
            self._seen[run_id] = time.monotonic()

    def lapse(self, after: float = GRACE_SECONDS) -> None:
        """Let go of the runs whose pages have been closed for this long."""
        with self._lock:
            for run_id in [id for id, seen in self._seen.items() if time.monotonic() - seen >= after]:
                del self._seen[run_id]
                if run_id:
                    self._watches.pop(run_id).close()
