"""Where a conversation's thread waits: for a frame, a reply, an interrupt or the end of the process."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from segue.agents.drivers.pipe import Json
from segue.agents.errors import AgentCrashed, AgentError


class Interrupted(AgentError):
    """The turn was cut short on request. The conversation can go on."""

    def __init__(self, message: str = "The turn was interrupted.") -> None:
        super().__init__(message)


class Inbox:
    """Filled by the reading thread, which it never blocks, and emptied by the thread that takes a turn."""

    def __init__(self, on_stray: Callable[[Json], object]) -> None:
        """`on_stray` gets each frame that no turn will read, since the agent may be waiting for a reply."""
        self.interrupted = False
        self._on_stray = on_stray
        self._changed = threading.Condition()
        self._frames: deque[Json] = deque()
        self._listening = False
        self._ended_because: str | None = None

    def put(self, frame: Json) -> None:
        with self._changed:
            if self._listening:
                self._frames.append(frame)
                self._changed.notify_all()
            else:
                self._on_stray(frame)

    def interrupt(self) -> None:
        with self._changed:
            self.interrupted = True
            self._changed.notify_all()

    def end(self, because: str) -> None:
        with self._changed:
            self._ended_because = self._ended_because or because
            self._changed.notify_all()

    def check(self) -> None:
        """Raise if no turn should begin. That uses up an interrupt."""
        with self._changed:
            if self._ended_because:
                raise AgentCrashed(self._ended_because)
            if self.interrupted:
                self.interrupted = False
                raise Interrupted

    def wait(self, reply: Future[Json], timeout: float | None = None) -> Json:
        """Wait for a reply while no turn is running, when an interrupt has nothing to stop."""
        reply.add_done_callback(self._wake)
        with self._changed:
            self._changed.wait_for(lambda: reply.done() or self.interrupted or self._ended_because, timeout)
            if reply.done():
                return reply.result()
            self.check()
        raise AgentError(f"The agent did not reply in {timeout} seconds. Check that it starts in a terminal.")

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Keep frames for one turn."""
        self._listening = True
        try:
            yield
        finally:
            with self._changed:
                self._listening = self.interrupted = False
                while self._frames:
                    self._on_stray(self._frames.popleft())

    def take(self, timeout: float | None = None) -> Json | None:
        """The next frame. None at the timeout or, if there is no timeout, at an interrupt."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._frames or self._ended_because or (self.interrupted and timeout is None), timeout
            )
            if self._frames:
                return self._frames.popleft()
            if self._ended_because:
                raise AgentCrashed(self._ended_because)
            return None

    def _wake(self, _: object) -> None:
        with self._changed:
            self._changed.notify_all()
