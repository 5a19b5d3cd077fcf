"""A process that serves several conversations, and so may outlive each."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from segue.agents.driver import Answer, Observer, Request
from segue.agents.drivers.inbox import Inbox
from segue.agents.drivers.reading import reading
from segue.agents.drivers.turn import PATIENCE


class _Server(Protocol):
    @property
    def alive(self) -> bool: ...

    def close(self) -> None: ...


S = TypeVar("S", bound=_Server)


class Shared(Generic[S]):
    """The process for equal settings. A dead one is replaced when it is next asked for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: S | None = None

    def get(self, start: Callable[[], S]) -> S:
        with self._lock:
            if self._server is None or not self._server.alive:
                self._server = start()
            return self._server

    def close(self) -> None:
        with self._lock:
            if self._server:
                self._server.close()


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
            with self._turning, reading(self._title):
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
