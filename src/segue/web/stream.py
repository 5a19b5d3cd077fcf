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
from segue.web.project import Project, Pulse

_HEARTBEAT_SECONDS = 1
_POLL_SECONDS = 0.04
_REST_SECONDS = 0.16
_TORRENT = 2000
"""Events a second. Nobody can read so many, and drawing them would take time from the run, so heartbeats do."""


async def messages(
    project: Project, attendance: Attendance, run_id: str | None, closing: Callable[[], bool]
) -> AsyncIterator[str]:
    told, told_at = Pulse(0, None), 0.0
    while not closing():
        pulse, since = await asyncio.to_thread(project.pulse, run_id), time.monotonic() - told_at
        is_news = pulse.standing != told.standing or 0 < pulse.events - told.events < _TORRENT * since
        if not is_news and since < _HEARTBEAT_SECONDS:
            await asyncio.sleep(_POLL_SECONDS)
            continue
        attendance.note(run_id)
        waiting = await asyncio.to_thread(project.waiting)
        yield f"event: {'change' if is_news else 'heartbeat'}\ndata: {json.dumps({'waiting': waiting})}\n\n"
        told, told_at = pulse, time.monotonic()
        await asyncio.sleep(_REST_SECONDS)
