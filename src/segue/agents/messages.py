"""What a person tells a working turn with `segue tell`. Every message ends up journalled as delivered or missed."""

from __future__ import annotations

import contextlib
import threading

from segue.core.errors import JournalError
from segue.core.work import Live

_PREFACE = "The user who is watching this work has just sent you a message. Follow it as you go on:\n"


class Messages:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._queued: list[tuple[int, str]] = []
        self._lock = threading.RLock()

    def fetch(self) -> None:
        """From any thread."""
        attempt = self._live.branch.attempt
        with self._lock, contextlib.suppress(JournalError):  # The attempt notices that by itself, and stops.
            arrived = attempt.journal.collect(attempt.run, self._live.id)
            self._queued += arrived
            self._record(arrived, "queued")

    def deliver(self) -> list[str]:
        """Call it only when the model will get what it returns."""
        return [_PREFACE + text for _, text in self._take("delivered")]

    def close(self) -> None:
        self._take("missed")

    def _take(self, fate: str) -> list[tuple[int, str]]:
        with self._lock:
            self.fetch()
            taken, self._queued = self._queued, []
            self._record(taken, fate)
            return taken

    def _record(self, messages: list[tuple[int, str]], fate: str) -> None:
        for id, text in messages:
            self._live.emit("message", {"message_id": id, "text": text, "fate": fate})
