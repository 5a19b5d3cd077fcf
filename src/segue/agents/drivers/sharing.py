"""A conversation whose process may serve others too, and so outlive it."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod

from segue.agents.driver import Answer, Observer, Request
from segue.agents.drivers.inbox import Inbox
from segue.agents.drivers.turn import PATIENCE


class SharingConversation(ABC):
    def __init__(self, inbox: Inbox, title: str) -> None:
        self._inbox, self._title = inbox, title
        self._turning = threading.Lock()
        self._closed = False

    @abstractmethod
    def _take_turn(self, request: Request, observer: Observer) -> Answer: ...

    @abstractmethod
    def _let_go(self) -> None:
        """Give up the conversation's place in the process. No turn is running. It may be called again."""

    def turn(self, request: Request, observer: Observer) -> Answer:
        try:
            with self._turning:
                return self._take_turn(request, observer)
        finally:
            if self._closed:
                self.close()

    def interrupt(self) -> None:
        self._inbox.interrupt()

    def close(self) -> None:
        # The process lives on, so a running turn has to be stopped before its place is let go.
        # If that turn is held up in its observer, it will come back here when it ends.
        self._closed = True
        self._inbox.interrupt()
        if self._turning.acquire(timeout=PATIENCE):
            try:
                self._inbox.end(f"The conversation with {self._title} was closed.")
                self._let_go()
            finally:
                self._turning.release()
