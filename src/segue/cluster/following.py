"""The run's side of one workflow: hears the worker, answers it, and finds out how it ends."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

from segue.cluster import channel, wire
from segue.cluster.channel import Channel, NoServer, Note
from segue.cluster.places import Visit
from segue.core.errors import SegueError, WorkerFailed

Ending = Literal["done", "failed", "cut", "lost", "unclaimed", "left"]
"""`cut` was stopped on the worker. `unclaimed` was never begun. `left` is still stopping, for a resume to collect."""
_STOPPING_SECONDS = 6
_QUIET_SECONDS = 3
_STILL_HERE_SECONDS = 15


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
    def __init__(self, line: Channel, visit: Visit, listener: Listener, attaching: bool) -> None:
        self.worker: str | None = None
        """Once one has begun."""
        self.raised: Exception | None = None
        """By the listener. What the worker still reports is heard all the same: it has been paid for."""
        self.outcome: wire.Json = {}
        self._line, self._visit, self._listener, self._attaching = line, visit, listener, attaching
        self._queue = contextlib.ExitStack()
        self._stop_by: float | None = None
        self._since, self._said = time.monotonic(), ""
        self._pinged: float | None = self._since

    def to_its_end(self) -> Ending:
        with self._queue, contextlib.closing(self._line):
            self._queue.enter_context(self._listener.queued())
            backlog = self._line.so_far() if self._attaching else []
            last_word = max((at for at, each in enumerate(backlog) if each.kind != "alive"), default=-1)
            for at, note in enumerate(backlog):
                if ending := self._take(note, awaited=at == last_word):  # Earlier questions are over with.
                    return ending
            if self._attaching:
                self._reply({"here": True})
            while not (ending := self._take(self._line.next(0.1), awaited=True) or self._stop_if_due()):
                pass
            return ending

    def _take(self, note: Note | None, awaited: bool) -> Ending | None:
        match note.kind if note else None:
            case None if not self.worker:
                self._wait_for_a_slot()
            case "down" if note:
                raise NoServer(f"Temporal has stopped answering: {note.text}")
            case "alive":
                self._pinged = None
            case wire.REPORT if note:
                self._hear(self._visit.decode(note.text), awaited)
            case "lost":
                return "lost" if self.worker else "unclaimed"
            case "unknown":  # It was never started, or Temporal has forgotten it. Then it may well have happened.
                return "lost" if self._visit.live.work.once is not None else "unclaimed"
            case "done" if note:
                self.outcome = self._visit.decode(note.text)
                self._hear(self.outcome, awaited=False)
                return self._ending()
        return None

    def _ending(self) -> Ending:
        if "files" in self.outcome and not self._visit.receive(*self.outcome["files"]):
            self.outcome = {"why": "its changes met others to the same lines"}
            return "cut"
        if not self.worker:
            return "unclaimed"
        return "done" if "result" in self.outcome else "cut" if self.outcome.get("cut") else "failed"

    def _hear(self, report: wire.Json, awaited: bool) -> None:
        if "worker" in report and not self.worker:
            self.worker = report["worker"]
            self._queue.close()
            self._visit.began_on(report["worker"], self._attaching)
        *told, last = report.get("calls") or [None]
        for call in told:
            self._pass_on(call, awaited=False)
        if not (awaited and "ask" in report and not self.raised):
            self._pass_on(last, awaited=False)
            return
        with self._still_here():
            # One of the flow's functions works on the files here. So it gets the agent's, and the agent then its.
            if report.get("files") and not self._visit.receive(*report["files"]):
                self.raised = WorkerFailed("The agent's changes met others to the same lines in this worktree.")
            reply = {"to": report["ask"], "result": None if self.raised else self._pass_on(last, awaited=True)}
            if not self.raised:
                self._reply(reply | ({"commit": self._visit.send()} if "files" in report else {}))

    def _pass_on(self, call: list[Any] | None, awaited: bool) -> Any:
        try:
            return call and self._listener.hear(call[0], call[1:], awaited)
        except Exception as error:
            self.raised = self.raised or error
            return None

    @contextlib.contextmanager
    def _still_here(self) -> Iterator[None]:
        """A person may take hours. The worker must be able to tell that from a run that has died."""
        answered = threading.Event()

        def keep_saying_so() -> None:
            while not answered.wait(_STILL_HERE_SECONDS):
                with contextlib.suppress(NoServer):
                    self._line.send(wire.REPLY, json.dumps({"here": True}))

        threading.Thread(target=keep_saying_so, daemon=True).start()
        try:
            yield
        finally:
            answered.set()

    def _stop_if_due(self) -> Ending | None:
        """Asks the worker to stop, and waits a little for what it has done."""
        if not self._stop_by and (self.raised or self._listener.interrupted):
            self._stop_by = time.monotonic() + (_STOPPING_SECONDS if self.worker else 0)
            self._reply({"stop": True})  # A worker that has yet to begin sees this first.
        return "left" if self._stop_by and time.monotonic() >= self._stop_by else None

    def _wait_for_a_slot(self) -> None:
        """Any live worker handles a signal to the workflow, however busy. That tells a long queue from no worker."""
        now = time.monotonic()
        if self._pinged and now - self._pinged > channel.PATIENCE:
            raise NoWorker(
                f"No worker with Segue {wire.VERSION} answers. Start one with `segue worker --temporal ADDRESS`, "
                "and resume."
            )
        if now - (self._pinged or self._since) > _QUIET_SECONDS:
            reason = "no worker has answered yet" if self._pinged else "every slot is taken"
            if reason != self._said:
                self._said = reason
                self._visit.say_queued(reason)
        if not self._pinged and now - self._since > channel.PATIENCE:
            self._since, self._pinged = now - _QUIET_SECONDS, now
            self._reply({"here": True})

    def _reply(self, message: wire.Json) -> None:
        self._line.send(wire.REPLY, self._visit.encode(message))
