"""How a conversation's choice of tools is put to Claude Code."""

from __future__ import annotations

import json

from segue.agents.driver import McpServer, Settings
from segue.agents.drivers import own_mcp
from segue.agents.drivers.pipe import Json

_WITHHELD = (
    # These wait for a person at Claude Code's own terminal,
    *("AskUserQuestion", "EnterPlanMode", "ExitPlanMode"),
    # these go on after the turn, or reach other conversations,
    *("CronCreate", "CronDelete", "CronList", "Monitor", "ScheduleWakeup", "Workflow"),
    *("ListAgents", "SendMessage"),
    # and these move the conversation out of its directory.
    *("EnterWorktree", "ExitWorktree"),
)


def arguments(settings: Settings) -> list[str]:
    withheld = _WITHHELD if settings.web_search else (*_WITHHELD, "WebSearch")
    words = [f"--disallowed-tools={','.join(withheld)}"]
    if settings.web_search:
        words.append("--allowed-tools=WebSearch")
    if not settings.own_tools:
        words += ["--strict-mcp-config", "--tools", "WebSearch" if settings.web_search else ""]
    if settings.functions:
        words.append(f"--mcp-config={json.dumps({'mcpServers': _own_server()})}")
    return words


def servers(settings: Settings) -> Json:
    """These go down the pipe, since any user of the machine can read a program's arguments."""
    own = _own_server() if settings.functions else {}
    return {server.name: _server(server) for server in settings.servers} | own


def function_names(settings: Settings) -> dict[str, str]:
    """Each function's own name, by the name that Claude Code gives it."""
    return {f"mcp__{own_mcp.NAME}__{function.name}": function.name for function in settings.functions}


def _own_server() -> Json:
    return {own_mcp.NAME: {"type": "sdk", "name": own_mcp.NAME, "alwaysLoad": True, "timeout": own_mcp.WEEK * 1000}}


def _server(server: McpServer) -> Json:
    # Without `alwaysLoad`, the model would have to search for the tools.
    if server.command:
        program, *args = server.command
        return {"type": "stdio", "command": program, "args": args, "env": dict(server.env), "alwaysLoad": True}
    return {"type": "http", "url": server.url, "headers": dict(server.headers), "alwaysLoad": True}
