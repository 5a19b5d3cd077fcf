"""The MCP server that Segue itself plays to an agent, whatever carries its messages."""

from __future__ import annotations

from collections.abc import Sequence

from segue.agents.driver import Function, Settings
from segue.agents.drivers.pipe import Json
from segue.agents.errors import Unsupported

NAME = "segueflow"
"""Not `segue`, which is what people call `segue mcp` in their agent's settings. Codex would merge the two."""

WEEK = 7 * 86400
"""The timeout for whatever may wait for a person, or queue behind something that does."""


def check_names(settings: Settings) -> None:
    if any(server.name == NAME for server in settings.servers):
        raise Unsupported(f"The name {NAME!r} is taken by Segue's own MCP server. Give yours another.")


def declaration(function: Function) -> Json:
    return {"name": function.name, "description": function.description, "inputSchema": dict(function.parameters)}


def routine_reply(message: Json, functions: Sequence[Function] = ()) -> Json:
    """The reply to anything but a tool call."""
    match message:
        case {"method": "initialize", "params": {"protocolVersion": version}}:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": NAME, "version": "1"}}
            return _reply(message, result={"protocolVersion": version, **about})
        case {"method": "tools/list"}:
            return _reply(message, result={"tools": [declaration(function) for function in functions]})
        case {"id": _, "method": method} if method != "ping":
            return _reply(message, error={"code": -32601, "message": f"Segue does not support {method}."})
    return _reply(message, result={})


def call_reply(message: Json, text: str, failed: bool = False) -> Json:
    return _reply(message, result={"content": [{"type": "text", "text": text}], "isError": failed})


def text_of(content: object) -> str:
    """The text in a tool's result, which is a string or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if isinstance(block, dict) and "text" in block)
    return content if isinstance(content, str) else ""


def _reply(message: Json, **fields: Json) -> Json:
    return {"jsonrpc": "2.0", "id": message.get("id", 0), **fields}
