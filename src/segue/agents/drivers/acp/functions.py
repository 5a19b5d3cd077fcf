"""A conversation's functions, offered to its agent as an MCP server on loopback."""

from __future__ import annotations

import json
import secrets
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from segue.agents.driver import Function, McpServer
from segue.agents.drivers import own_mcp
from segue.agents.drivers.acp.tools import mcp_name
from segue.agents.drivers.pipe import Json

CALL = "segue/call"
"""The method of the frame that carries a call to the turn's own thread."""


class Functions(ThreadingTCPServer):
    """Only who has the random token is heard, since any process or web page on the machine can reach the port."""

    daemon_threads = True

    def __init__(self, functions: Sequence[Function], deliver: Callable[[Json], None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.authorization = f"Bearer {secrets.token_urlsafe(32)}"
        url = f"http://127.0.0.1:{self.server_address[1]}/mcp"
        self.server = McpServer(own_mcp.NAME, url=url, headers=(("Authorization", self.authorization),))
        self.names = {mcp_name(own_mcp.NAME, function.name): function.name for function in functions}
        """Each function's own name, by its name as an MCP tool."""
        self._functions, self._deliver = functions, deliver
        self._waiting: dict[str, Future[tuple[str, bool]]] = {}
        threading.Thread(target=self.serve_forever, args=(0.05,), name="segue-functions", daemon=True).start()

    def answer(self, frame: Json, text: str, *, failed: bool) -> None:
        if waiting := self._waiting.pop(frame["params"]["ticket"], None):
            waiting.set_result((text, failed))

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def respond(self, request: Json) -> Json:
        match request:
            case {"method": "tools/call", "params": {"name": str(name)} as params} if name in self.names.values():
                ticket = secrets.token_hex(8)
                result = self._waiting[ticket] = Future()
                call = {"ticket": ticket, "name": name, "arguments": params.get("arguments") or {}}
                self._deliver({"method": CALL, "params": call})
                text, failed = result.result()
                reply = own_mcp.call_reply(request, text, failed)
                # Without this, Gemini parses the text to fill it, and then rejects a number or a list.
                reply["result"]["structuredContent"] = {"text": text}
                return reply
        return own_mcp.routine_reply(request, self._functions)


class _Handler(BaseHTTPRequestHandler):
    server: Functions

    def do_POST(self) -> None:
        if not secrets.compare_digest(
            self.headers.get("authorization", "").encode(), self.server.authorization.encode()
        ):
            self._send(401)
            return
        try:
            message = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))))
        except ValueError:
            self._send(400)
            return
        match message:
            case {"id": _, "method": _}:
                self._send(200, json.dumps(self.server.respond(message)).encode())
            case _:
                self._send(202)

    def do_GET(self) -> None:
        self._send(405)  # This tells a client that there is no stream of events.

    do_DELETE = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _send(self, status: int, body: bytes = b"") -> None:
        with suppress(ConnectionError):  # An interrupted agent just hangs up.
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
