"""Serves the pages, their API and their stream."""

from __future__ import annotations

import mimetypes
import socket
import time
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
from segue.web.address import Address
from segue.web.api import Api
from segue.web.project import Project
from segue.web.safety import Safety, refusal
from segue.web.stream import ATTENDED_SECONDS, Streams

STATIC = Path(__file__).with_name("static")


class Server(uvicorn.Server):
    """It runs until a signal, or until it is no longer `needed` and no page has been open for a while."""

    def __init__(self, journal: Journal, address: Address, needed: Callable[[], bool]) -> None:
        project = Project(journal)
        self._streams, self._needed = Streams(project), needed
        mimetypes.add_type("text/javascript", ".js")  # The Windows registry may say otherwise.
        pages = Mount("/", StaticFiles(directory=STATIC, html=True))
        app = Starlette(
            routes=[Route("/api/stream", self._stream), *Api(project).routes(), pages],
            exception_handlers={SegueError: _explain},
        )
        super().__init__(
            uvicorn.Config(
                Safety(app, address.port, address.token),
                lifespan="off",
                ws="none",
                log_level="error",
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=2,
            )
        )

    async def on_tick(self, counter: int) -> bool:
        idle = time.monotonic() - self._streams.last_heard > ATTENDED_SECONDS
        return await super().on_tick(counter) or (idle and not self._needed())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._streams.close()
        await super().shutdown(sockets)

    async def _stream(self, request: Request) -> Response:
        run_id = request.query_params.get("run")
        messages = self._streams.messages(run_id and home.check_run_id(run_id))
        return StreamingResponse(messages, media_type="text/event-stream")


def _explain(request: Request, error: Exception) -> Response:
    assert isinstance(error, SegueError)
    status = 409 if isinstance(error, AlreadyAnswered) else 400 if isinstance(error, UsageError) else 500
    return refusal(status, str(error), error.code)
