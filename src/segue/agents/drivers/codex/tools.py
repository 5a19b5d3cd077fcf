"""How a conversation's choice of tools is put to Codex, and what the calls that a hook sees would do."""

from __future__ import annotations

import json
import re
from pathlib import Path

from segue.agents.driver import McpServer, Settings, ToolCall
from segue.agents.drivers import own_mcp
from segue.agents.drivers.pipe import Json
from segue.agents.errors import Unsupported

_PATCHED_FILE = re.compile(r"^\s*\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)$", re.MULTILINE)
_PATCHER = re.compile(r"\bapply_?patch\b")
_CD = re.compile(r"""\s*cd\s+(?:'([^']+)'|"([^"$`]+)"|([^\s;&|$`<>()]+))\s*&&""")
_ONLY_A_PATCH = re.compile(r"""\s*apply_?patch\s*<<\s*(['"])(\w+)\1\n(?:(?!\2$).*\n)*\2\s*""", re.MULTILINE)


def check(settings: Settings) -> None:
    own_mcp.check_names(settings)
    if not settings.own_tools:
        raise Unsupported("Codex cannot be run without its own tools. For a plain model call, use the api agent.")


def functions(settings: Settings) -> list[Json]:
    return [{"type": "function", **own_mcp.declaration(function)} for function in settings.functions]


def check_functions_kept(settings: Settings, record: str | None) -> None:
    """A thread keeps the functions that it began with, and only the first line of its record names them."""
    if not settings.functions or not record:
        return
    try:
        with open(record, encoding="utf-8") as lines:
            kept = {tool["name"] for tool in json.loads(lines.readline())["payload"].get("dynamic_tools") or []}
    except (OSError, ValueError, KeyError):  # Behind a wrapper, the record may be on another machine.
        return
    if new := [function.name for function in settings.functions if function.name not in kept]:
        raise Unsupported(
            f"Codex cannot add a function ({', '.join(new)}) to a conversation that has begun. "
            "Give it from the first turn, or start a new conversation."
        )


def servers(settings: Settings) -> Json:
    return {server.name: _server(server) for server in settings.servers}


def hooked_calls(hook: Json, *, confined: bool) -> list[ToolCall]:
    """A shell line may hold a patch, which Codex then applies itself."""
    text, cwd = str(hook["tool_input"].get("command", "")), Path(hook["cwd"])
    if hook["tool_name"] == "apply_patch":
        return [_edit(text, cwd)]
    command = ToolCall("command", "shell", text, (cwd,), confined)
    if not (_PATCHER.search(text) and _PATCHED_FILE.search(text)):
        return [command]
    if cd := _CD.match(text):
        text, cwd = text[cd.end() :], cwd / (cd[1] or cd[2] or cd[3])
    return [_edit(text, cwd)] if _ONLY_A_PATCH.fullmatch(text) else [command, _edit(text, cwd)]


def _edit(patch: str, cwd: Path) -> ToolCall:
    paths = tuple(cwd / name.strip() for name in _PATCHED_FILE.findall(patch))
    return ToolCall("edit", "apply_patch", ", ".join(map(str, paths)), paths)


def _server(server: McpServer) -> Json:
    # Unless a server is required, a turn starts without waiting for its tools.
    always = {"required": True, "default_tools_approval_mode": "prompt"}
    if server.command:
        program, *args = server.command
        return {"command": program, "args": args, "env": dict(server.env), **always}
    return {"url": server.url, "http_headers": dict(server.headers), **always}
