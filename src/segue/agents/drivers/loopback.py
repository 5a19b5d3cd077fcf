"""Carries the messages of Segue's own MCP server over HTTP, for agents whose pipe cannot."""

from __future__ import annotations

import json
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from segue.agents.drivers.pipe import Json


class Loopback:
    """Only who has the random token is heard, since any process or web page on the machine can reach the port."""

    def __init__(self, respond: Callable[[Json], Json]) -> None:
        """`respond` gets each request on a thread of its own, and may block."""
        self.respond = respond
        self.authorization = f"Bearer {secrets.token_urlsafe(32)}"
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address: tuple[str, int] = self._listener.getsockname()
        self.url = f"http://127.0.0.1:{self.address[1]}/mcp"
        threading.Thread(target=self._accept, name="segue-loopback", daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # Wakes the thread that accepts.
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._handle, args=self._listener.accept(), daemon=True).start()

    def _handle(self, connection: socket.socket, address: tuple[str, int]) -> None:
        with connection, suppress(OSError):  # An interrupted agent just hangs up.
            _Handler(self, connection, address)


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def __init__(self, loopback: Loopback, connection: socket.socket, address: tuple[str, int]) -> None:
        self._loopback = loopback
        super().__init__(connection, address, None)  # type: ignore[arg-type]  # It has no use for a server.

    def do_POST(self) -> None:
        given = self.headers.get("authorization", "")
        if not secrets.compare_digest(given.encode(), self._loopback.authorization.encode()):
            self._send(403)
            return
        try:
            message = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))))
        except (ValueError, RecursionError):
            self._send(400)
            return
        match message:
            case {"id": _, "method": _}:
                self._send(200, json.dumps(self._loopback.respond(message)).encode())
            case _:
                self._send(202)

    def do_GET(self) -> None:
        self._send(405)  # This tells a client that there is no stream of events.

    do_DELETE = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _send(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
