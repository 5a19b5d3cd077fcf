"""Serves the pages, their API and their stream."""

from __future__ import annotations

import mimetypes
import socket
from collections.abc import Callable
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from segue.core import home
from segue.core.errors import AlreadyAnswered, SegueError, UsageError
from segue.core.journal import Journal
from segue.web import stream
from segue.web.address import Address
from segue.web.api import Api
from segue.web.attendance import Attendance
from segue.web.project import Project
from segue.web.safety import Safety, refusal

STATIC = Path(__file__).with_name("static")


class Server(uvicorn.Server):
    """It runs until a signal, or until it is no longer `needed` and no page has been open for a while."""

    def __init__(self, journal: Journal, address: Address, needed: Callable[[], bool]) -> None:
        self._project, self._attendance, self._needed = Project(journal), Attendance(journal), needed
        mimetypes.add_type("text/javascript", ".js")  # The Windows registry may say otherwise.
        pages = Mount("/", StaticFiles(directory=STATIC, html=True))
        app = Starlette(
            routes=[Route("/api/stream", self._stream), *Api(self._project, self._attendance).routes(), pages],
            exception_handlers={SegueError: _explain},
        )
        super().__init__(
            uvicorn.Config(
                Safety(app, address),
                lifespan="off",
                ws="none",
                log_level="error",
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=2,
            )
        )

    async def on_tick(self, counter: int) -> bool:
        self._attendance.lapse()
        self.should_exit |= not (self._attendance.anybody or self._needed())
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        self._attendance.lapse(after=0)

    async def _stream(self, request: Request) -> Response:
        run_id = home.check_run_id(asked) if (asked := request.query_params.get("run")) else None
        messages = stream.messages(self._project, self._attendance, run_id, lambda: self.should_exit)
        return StreamingResponse(messages, media_type="text/event-stream")


def _explain(request: Request, error: Exception) -> Response:
    assert isinstance(error, SegueError)
    status = 409 if isinstance(error, AlreadyAnswered) else 400 if isinstance(error, UsageError) else 500
    return refusal(status, str(error), error.code)
