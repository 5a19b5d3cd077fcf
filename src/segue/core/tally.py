"""What an attempt has run, reused and spent."""

from __future__ import annotations

import itertools
import threading
from dataclasses import asdict
from typing import Any

from segue.core.recording import NO_USAGE
from segue.core.usage import Usage


class Tally:
    def __init__(self, earlier: Usage = NO_USAGE) -> None:
        self._spent, self._running = earlier, dict[int, Usage]()
        self._ran = itertools.count()  # Which any thread can advance without the lock.
        self._lock = threading.Lock()
        self.forget_reuse()

    @property
    def usage(self) -> Usage:
        """The whole run's, over all attempts."""
        with self._lock:
            return sum(self._running.values(), self._spent)

    def spending(self, step_id: int, so_far: Usage) -> None:
        with self._lock:
            self._running[step_id] = so_far

    def ended(self, step_id: int, finished: bool) -> None:
        if finished:
            next(self._ran)
        if step_id in self._running:
            with self._lock:
                self._spent += self._running.pop(step_id)

    def reused(self, saved: Usage) -> None:
        next(self._reused)
        if saved is not NO_USAGE:
            with self._lock:
                self._saved += saved

    def forget_reuse(self) -> None:
        """For a restart, which replays the same steps again."""
        self._reused, self._saved = itertools.count(), NO_USAGE

    def totals(self) -> dict[str, Any]:
        """Fields for `run_done`. Call it once."""
        counts = {"ran": next(self._ran), "reused": next(self._reused)}
        return counts | {"usage": asdict(self.usage), "saved": asdict(self._saved)}
