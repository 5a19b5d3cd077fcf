"""Tells a page when to look again, by server-sent events.

A message carries no event of the run. Pages fetch what is in sight, from the last `seq` that they have. So a busy run
costs a viewer no more than a quiet one, and a break of any length loses and doubles nothing.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator

from segue.core import presence
from segue.web.project import Project

HEARTBEAT_SECONDS = 1
ATTENDED_SECONDS = 75
"""Long enough for a reload, and for a tab in the background, which a browser may wake only once a minute."""
_POLL_SECONDS = 0.03
_REST_SECONDS = 0.12


class Streams:
    """For the event loop's thread alone."""

    def __init__(self, project: Project) -> None:
        self.closing = False
        self.last_heard = time.monotonic()
        """When a page was last known to be open."""
        self._project = project
        self._attended: dict[str, tuple[contextlib.ExitStack, asyncio.TimerHandle]] = {}

    async def messages(self, run_id: str | None) -> AsyncIterator[str]:
        told, told_at = None, -float("inf")
        while not self.closing:
            state = await asyncio.to_thread(self._project.fingerprint, run_id)
            if state == told and time.monotonic() - told_at < HEARTBEAT_SECONDS:
                await asyncio.sleep(_POLL_SECONDS)
                continue
            kind = "heartbeat" if state == told else "change"
            self.last_heard = told_at = time.monotonic()
            told, waiting = state, await asyncio.to_thread(self._project.waiting)
            if run_id:
                self.attend(run_id)
            yield f"event: {kind}\ndata: {json.dumps({'waiting': waiting})}\n\n"
            await asyncio.sleep(_REST_SECONDS)

    def attend(self, run_id: str) -> None:
        """For a while, have the run wait for its answers and approvals."""
        if run_id in self._attended:
            watch, timer = self._attended[run_id]
            timer.cancel()
        else:
            watch = contextlib.ExitStack()
            watch.enter_context(presence.watching(self._project.journal, run_id))
        self._attended[run_id] = watch, asyncio.get_running_loop().call_later(ATTENDED_SECONDS, self._leave, run_id)

    def close(self) -> None:
        self.closing = True
        for run_id in list(self._attended):
            self._leave(run_id)

    def _leave(self, run_id: str) -> None:
        watch, timer = self._attended.pop(run_id)
        timer.cancel()
        watch.close()
