"""A conversation's functions, offered to its agent as an MCP server on loopback."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from segue.agents.driver import Function, McpServer
from segue.agents.drivers import own_mcp
from segue.agents.drivers.acp.tools import mcp_name
from segue.agents.drivers.loopback import Loopback
from segue.agents.drivers.pipe import Json

CALL = "segue/call"
"""The method of the frame that carries a call to the turn's own thread."""


class Functions(Loopback):
    def __init__(self, functions: Sequence[Function], deliver: Callable[[Json], None]) -> None:
        super().__init__(self._respond)
        self.server = McpServer(own_mcp.NAME, url=self.url, headers=(("Authorization", self.authorization),))
        self.names = {mcp_name(own_mcp.NAME, function.name): function.name for function in functions}
        """Each function's own name, by its name as an MCP tool."""
        self._functions, self._deliver = functions, deliver
        self._waiting: dict[str, Future[tuple[str, bool]]] = {}

    def answer(self, frame: Json, text: str, *, failed: bool) -> None:
        if waiting := self._waiting.pop(frame["params"]["ticket"], None):
            waiting.set_result((text, failed))

    def _respond(self, request: Json) -> Json:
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
