"""The worker's side of one workflow: tells the run what happens, and asks it what only it can decide."""

from __future__ import annotations

import itertools
import json
import threading
import time
from collections.abc import Callable
from typing import Any

from segue.cluster import wire
from segue.cluster.channel import Channel, NoServer

_OVER, _STOP = ("lost", "unknown", "down"), json.dumps({"stop": True})
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 120.0
_URGENT = ("spent", "moved")


class Reporter:
    """Works on while the run is away: what it says stays in the workflow's history."""

    def __init__(self, line: Channel, worker: str) -> None:
        self.stopped = threading.Event()
        self.on_stop: Callable[[], None] = lambda: None
        self.late_results: list[Any] = []
        """Answers that came after the asker had gone on."""
        self.encode: Callable[[Any], str] = json.dumps
        self.decode: Callable[[str], Any] = json.loads
        self._line, self._worker = line, worker
        self._calls: list[list[Any]] = []
        self._answers: dict[int, wire.Json] = {}
        self._awaited: set[int] = set()
        self._numbers, self._sent, self._last_sent = itertools.count(1), 0, 0.0
        self._is_alone = self._closed = False
        self._state, self._sending = threading.Condition(), threading.RLock()
        self._listener = threading.Thread(target=self._listen, name="segue-reporter", daemon=True)

    def begin(self) -> bool:
        """False if the run has given up on it already. Nothing may be done then: another worker may have the step."""
        if self._line.send(wire.REPORT, hello := json.dumps({"worker": self._worker})):
            while not ((note := self._line.next(1)) and (note.kind in _OVER or note.text == _STOP)):
                if note and note.text == hello:
                    self._listener.start()
                    return True
        return False

    def tell(self, name: str, *arguments: Any) -> None:
        with self._state:
            if name == "text" and self._calls and self._calls[-1][0] == name:
                self._calls[-1][1] += arguments[0]
            elif not (name == "heard" and self._calls):
                self._calls.append([name, *arguments])

    def ask(self, call: list[Any], patience: float, optional: bool = False, **more: Any) -> wire.Json | None:
        """None once the run has been silent for `patience` seconds. An absent run gets no `optional` question."""
        if (optional and self._is_alone) or self.stopped.is_set():
            return None
        self._awaited.add(number := next(self._numbers))
        self._flush({"ask": number, **more}, call)
        with self._state:
            while number not in self._answers and not self.stopped.is_set() and self._state.wait(patience):
                pass
            self._awaited.remove(number)
            self._is_alone = number not in self._answers
            return self._answers.pop(number, None)

    def stop(self) -> None:
        with self._state:
            self.stopped.set()
            self._state.notify_all()
        self.on_stop()

    def close(self) -> list[list[Any]]:
        """Returns what is still untold, to go with the outcome."""
        with self._sending:
            self._closed = True
            self._line.close()
            return self._calls

    def _listen(self) -> None:
        while not self._closed:
            note = self._line.next(0.05)
            try:
                if note and note.kind in _OVER:
                    self.stop()
                elif note and note.kind == wire.REPLY:
                    self._take(self.decode(note.text))
                # Ever more rarely, as a workflow takes only 10,000 signals.
                pause = min(_FIRST_PAUSE * 2 ** (self._sent / 300), _LONGEST_PAUSE)
                urgent = any(each[0] in _URGENT for each in self._calls)
                if self._calls and (urgent or time.monotonic() - self._last_sent > pause):
                    self._flush()
            except Exception:  # Whatever broke, the step must not run on where nothing can stop it.
                self.stop()

    def _take(self, reply: wire.Json) -> None:
        with self._state:
            self._is_alone = False
            if "to" in reply and reply["to"] in self._awaited:
                self._answers[reply["to"]] = reply
            elif "to" in reply:
                self.late_results.append(reply["result"])
            self._state.notify_all()
        if reply.get("stop"):
            self.stop()

    def _flush(self, ask: wire.Json | None = None, last: list[Any] | None = None) -> None:
        with self._sending:
            # While a question is open it stays the last word, which is how a run that attaches knows it.
            if self._closed or (self._awaited and not ask):
                return
            with self._state:
                calls, self._calls = [*self._calls, last] if last else self._calls, []
            self._sent, self._last_sent = self._sent + 1, time.monotonic()
            try:
                heard = self._line.send(wire.REPORT, self.encode({"calls": calls} | (ask or {})))
            except NoServer:
                heard = False
        if not heard:
            self._calls[:0] = calls
            self.stop()
