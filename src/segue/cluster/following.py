"""The run's side of one workflow: hears the worker, answers it, and finds out how it ends."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from segue.cluster import channel, wire
from segue.cluster.channel import Channel, NoServer, Note
from segue.core.errors import SegueError
from segue.core.work import Live

_STOPPING_SECONDS = 6
_QUIET_SECONDS = 3


class NoWorker(SegueError):
    """No worker answers."""

    code = "no_worker"


class Listener(Protocol):
    @property
    def interrupted(self) -> bool: ...

    def queued(self) -> AbstractContextManager[object]:
        """No clock runs while a step waits for a slot."""

    def attached(self, id: str) -> None:
        """What follows is about this workflow, which may be an earlier attempt's."""

    def hear(self, name: str, arguments: list[Any], awaited: bool) -> Any:
        """One of the worker's reports. If it is `awaited`, the result goes back. Raising stops the step."""


class Following:
    def __init__(
        self, live: Live, line: Channel, listener: Listener, decode: Callable[[str], Any], encode: Callable[[Any], str]
    ) -> None:
        self.worker: str | None = None
        """Once one has begun."""
        self.raised: Exception | None = None
        """By the listener. What the worker still reports is heard all the same: it has been paid for."""
        self.on_begin: Callable[[str], None] = lambda worker: None
        self._live, self._line, self._listener, self._decode, self._encode = live, line, listener, decode, encode
        self._queue = contextlib.ExitStack()
        self._stop_by: float | None = None
        self._since, self._said = time.monotonic(), ""
        self._pinged: float | None = self._since

    def outcome(self, attaching: bool) -> wire.Json | None:
        """None if the worker was lost."""
        with self._queue, contextlib.closing(self._line):
            self._queue.enter_context(self._listener.queued())
            backlog = self._line.so_far() if attaching else []
            last_word = max((at for at, each in enumerate(backlog) if each.kind != "alive"), default=-1)
            for at, note in enumerate(backlog):
                if note.kind in ("done", "lost"):
                    return self._end(note)
                self._take(note, awaited=at == last_word)  # Earlier questions were answered, or given up on.
            if attaching:
                self._reply({"here": True})
            while not ((heard := self._line.next(0.1)) and heard.kind in ("done", "lost")):
                self._take(heard, awaited=True)
                if self._is_given_up():
                    self._line.terminate()
                    return None
            return self._end(heard)

    def _take(self, note: Note | None, awaited: bool) -> None:
        if note and note.kind == "down":
            raise NoServer(f"Temporal has stopped answering: {note.text}")
        if note and note.kind == "alive":
            self._pinged = None
        elif note and note.kind == wire.REPORT:
            self._hear(self._decode(note.text), awaited)
        if not self.worker and not note:
            self._wait_for_a_slot()

    def _end(self, note: Note) -> wire.Json | None:
        if note.kind == "lost":
            return None
        outcome: wire.Json = self._decode(note.text)
        self._hear(outcome, awaited=False)
        return outcome

    def _hear(self, report: wire.Json, awaited: bool) -> None:
        if "worker" in report and not self.worker:
            self.worker = report["worker"]
            self._queue.close()
            self.on_begin(report["worker"])
        calls, result = report.get("calls", []), None
        asking = awaited and "ask" in report
        for number, (name, *arguments) in enumerate(calls, 1):
            try:
                result = self._listener.hear(name, arguments, asking and number == len(calls) and not self.raised)
            except Exception as error:
                self.raised = self.raised or error
        if asking and not self.raised:
            self._reply({"to": report["ask"], "result": result})

    def _is_given_up(self) -> bool:
        """Asks the worker to stop when that is due, and waits a little for what it has done."""
        if not self._stop_by and (self.raised or self._listener.interrupted):
            self._stop_by = time.monotonic() + _STOPPING_SECONDS * bool(self.worker)
            self._reply({"stop": True})
        return bool(self._stop_by and time.monotonic() >= self._stop_by)

    def _wait_for_a_slot(self) -> None:
        """Any live worker handles a signal to the workflow, however busy. That tells a long queue from no worker."""
        now = time.monotonic()
        if self._pinged and now - self._pinged > channel.PATIENCE:
            raise NoWorker("No worker answers. Start one with `segue worker --temporal ADDRESS`, and resume.")
        state = "no worker has answered yet" if self._pinged and now - self._pinged > _QUIET_SECONDS else self._said
        if not self._pinged and now - self._since > _QUIET_SECONDS:
            state = "every slot is taken"
        if state != self._said:
            self._said = state
            self._live.emit("worker", {"worker": None, "state": "queued", "reason": state})
        if not self._pinged and now - self._since > channel.PATIENCE:
            self._since, self._pinged = now - _QUIET_SECONDS, now
            self._line.send(wire.REPLY, json.dumps({"here": True}))

    def _reply(self, message: wire.Json) -> None:
        self._line.send(wire.REPLY, self._encode(message))
