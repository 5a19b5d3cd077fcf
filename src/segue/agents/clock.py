"""A turn's two clocks: its `timeout`, and how long the agent has been silent."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from segue.core.errors import TimedOut

SILENCE_SECONDS = 600.0


class Clock:
    """Monotonic, so it stands still while the machine sleeps."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._began = self._heard = time.monotonic()
        self._paused = False

    def heard(self) -> None:
        self._heard = time.monotonic()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._paused, since = True, time.monotonic()
        try:
            yield
        finally:
            self.heard()
            self._began += self._heard - since
            self._paused = False

    def overdue(self, tool_running: bool) -> TimedOut | None:
        now = time.monotonic()
        if self._paused:
            return None
        if now - self._began > self._timeout:
            return TimedOut(
                f"The turn passed its limit of {self._timeout:g} s. Raise `timeout=`, and resume to continue it."
            )
        if now - self._heard > SILENCE_SECONDS and not tool_running:
            return TimedOut(
                f"The agent was silent for {SILENCE_SECONDS:g} s with no tool running. Resume to continue the turn."
            )
        return None
