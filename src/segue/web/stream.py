"""Tells a page when to look again, by server-sent events.

A message carries no event of the run. Pages fetch what is in sight, from the last `seq` that they have. So a busy run
costs a viewer no more than a quiet one, and a break of any length loses and doubles nothing.
"""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable

from segue.web.attendance import Attendance
from segue.web.project import Project

_HEARTBEAT_SECONDS = 1
_POLL_SECONDS = 0.03
_REST_SECONDS = 0.12


async def messages(
    project: Project, attendance: Attendance, run_id: str | None, closing: Callable[[], bool]
) -> AsyncIterator[str]:
    told, told_at = None, 0.0
    while not closing():
        state = await asyncio.to_thread(project.fingerprint, run_id)
        if state == told and time.monotonic() - told_at < _HEARTBEAT_SECONDS:
            await asyncio.sleep(_POLL_SECONDS)
            continue
        attendance.note(run_id)
        waiting = await asyncio.to_thread(project.waiting)
        yield f"event: {'heartbeat' if state == told else 'change'}\ndata: {json.dumps({'waiting': waiting})}\n\n"
        told, told_at = state, time.monotonic()
        await asyncio.sleep(_REST_SECONDS)
