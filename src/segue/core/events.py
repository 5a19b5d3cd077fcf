"""The writer of one attempt's events. Rows gather in memory and reach the disk in groups."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Callable

from segue.core.journal import SEQ_BITS, Event, Journal, Row, RunRow, to_event

Listener = Callable[[Event], object]


class EventLog:
    def __init__(self, journal: Journal, run: RunRow, seq: int) -> None:
        self.seq = seq
        self._journal = journal
        self._run = run
        self._base = run.number << SEQ_BITS
        self._listeners: list[Listener] = []
        self._rows: list[Row] = []
        self._written = seq
        self._closed = False
        self._adding = threading.Lock()
        self._writing = threading.Lock()

    def listen(self, listener: Listener) -> None:
        """Pass it each event once that is on disk, in order, from whichever thread wrote it."""
        self._listeners.append(listener)

    def add(
        self,
        type: str,
        span: int,
        parent: int = 0,
        name: str = "",
        data: str = "",
        key: str = "",
        branch: str = "",
        form: str = "",
        body: str = "",
    ) -> int:
        """Queue one event and return its `seq`. A `span` of 0 opens a span with that number."""
        with self._adding:
            seq = self.seq = self.seq + 1
            if not self._closed:
                row = (
                    self._base + seq,
                    time.time(),
                    type,
                    span or seq,
                    parent,
                    name,
                    data,
                    key,
                    branch,
                    form,
                    body,
                )
                self._rows.append(row)
                self._closed = type == "run_done"  # Even if an abandoned thread has more to say.
        return seq

    def together(self) -> threading.Lock:
        """What is added inside this block reaches the disk in one commit."""
        return self._writing

    def flush(self, through: int = 0) -> None:
        """Put the events up to a `seq`, or all so far, on disk. Those who arrive together share one commit."""
        needed = through or self.seq
        with self._writing:
            if self._written >= needed or not self._rows:
                return
            rows = self._rows[:]
            self._journal.append(rows)  # If this fails, the rows stay queued for the next try.
            del self._rows[: len(rows)]
            self._written = rows[-1][0] - self._base
            if self._listeners:
                self._tell(rows)

    def _tell(self, rows: list[Row]) -> None:
        for row in rows:
            event = to_event(self._run.id, row)
            for listener in self._listeners:
                try:
                    listener(event)
                except Exception as error:  # A broken display must not end paid work.
                    self._listeners = [each for each in self._listeners if each is not listener]
                    if not isinstance(error, BrokenPipeError):
                        warnings.warn(f"An event listener failed, and gets no more events: {error!r}", stacklevel=1)
