"""How other threads end a turn. Every wait of the turn's own thread looks here."""

from __future__ import annotations

import concurrent.futures
import threading
from typing import TypeVar

from segue.agents.drivers.inbox import Interrupted
from segue.agents.errors import AgentError

POLL_SECONDS = 0.05

T = TypeVar("T")


class Stop:
    def __init__(self) -> None:
        self._asked = threading.Event()
        self._closed = False

    def interrupt(self) -> None:
        self._asked.set()

    def close(self) -> None:
        self._closed = True
        self._asked.set()

    def clear(self) -> None:
        self._asked.clear()

    def check(self) -> None:
        if self._closed:
            raise AgentError("The conversation was closed.")
        if self._asked.is_set():
            raise Interrupted

    def sleep(self, seconds: float) -> None:
        self._asked.wait(seconds)
        self.check()

    def wait(self, future: concurrent.futures.Future[T], seconds: float) -> T:
        """Raises `TimeoutError` after `seconds`."""
        for _ in range(round(seconds / POLL_SECONDS)):
            self.check()
            if concurrent.futures.wait([future], POLL_SECONDS).done:
                return future.result()
        raise TimeoutError
