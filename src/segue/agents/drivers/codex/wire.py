"""Codex's own words, and what they mean to Segue."""

from __future__ import annotations

import json
import shlex
from pathlib import Path, PureWindowsPath

from segue.agents.driver import Request, ToolCall
from segue.agents.drivers import attachments
from segue.agents.drivers.limits import limit_reached
from segue.agents.drivers.own_mcp import text_of
from segue.agents.drivers.pipe import Json
from segue.agents.drivers.program import Program
from segue.agents.errors import AgentError
from segue.core.usage import Usage

CODEX = Program(
    name="codex",
    title="Codex",
    oldest="0.173.0",
    install="npm install -g @openai/codex",
    update="npm install -g @openai/codex@latest",
    login="codex login",
)

MAX_PROMPT_CHARACTERS = 1024 * 1024

COMMAND_APPROVAL = "item/commandExecution/requestApproval"
EDIT_APPROVAL = "item/fileChange/requestApproval"
FUNCTION_CALL = "item/tool/call"
MCP_QUESTION = "mcpServer/elicitation/request"

REFUSALS: dict[str, Json] = {
    COMMAND_APPROVAL: {"decision": "decline"},
    EDIT_APPROVAL: {"decision": "decline"},
    MCP_QUESTION: {"action": "decline"},
    "item/permissions/requestApproval": {"permissions": {}},
    "item/tool/requestUserInput": {"answers": {}},
}
"""How to say no to each of Codex's requests, so that its turn goes on."""

_SHELLS = {"bash", "dash", "powershell", "pwsh", "sh", "zsh"}
_LIMITS = {
    "apiKeySpendLimitExceeded",
    "organizationSpendLimitExceeded",
    "projectSpendLimitExceeded",
    "rateLimitExceeded",
    "usageLimitExceeded",
}


def tool_call(item: Json, cwd: Path, *, confined: bool) -> ToolCall | None:
    """None for an item that is no tool call, such as a message."""
    match item:
        case {"type": "commandExecution", "command": str(command)}:
            return ToolCall("command", "shell", shell_line(command), confined=confined)
        case {"type": "fileChange", "changes": list(changes)}:
            ends = [(change["path"], change.get("kind", {}).get("move_path")) for change in changes]
            names = [name for pair in ends for name in pair if name]
            return ToolCall("edit", "apply_patch", ", ".join(names), tuple(cwd / name for name in names))
        case {"type": "mcpToolCall", "server": str(server), "tool": str(tool)}:
            return mcp_call(server, tool)
        case {"type": "webSearch" | "imageView" | "sleep" as name}:
            return ToolCall("read", name, item.get("query") or item.get("path") or "")
        case {"type": "collabAgentToolCall", "tool": str(name)}:
            return ToolCall("read", name, item.get("prompt") or "")
        case {"type": "subAgentActivity", "kind": "started"}:
            return ToolCall("read", "spawnAgent", item.get("agentPath") or "")
        case {"type": "dynamicToolCall", "tool": str(name), "arguments": arguments}:
            return ToolCall("other", name, json.dumps(arguments, ensure_ascii=False))
        case {"type": "dynamicToolCall" | "imageGeneration" as name}:
            return ToolCall("other", item.get("tool") or name)
    return None


def tool_result(item: Json) -> str:
    match item:
        case {"type": "commandExecution", "exitCode": int(code)} if code:
            return f"Exit code {code}\n{item.get('aggregatedOutput') or ''}"
        case {"type": "commandExecution", "aggregatedOutput": str(text)} | {"error": {"message": str(text)}}:
            return text
        case {"result": {"content": blocks}} | {"contentItems": blocks}:
            return text_of(blocks)
    return str(item.get("status") or "")


def user_input(request: Request) -> list[Json]:
    urls = [f"data:{file.media_type};base64,{attachments.encoded(file)}" for file in request.files]
    return [*({"type": "image", "url": url} for url in urls), {"type": "text", "text": request.prompt}]


def mcp_call(server: str, tool: str) -> ToolCall:
    return ToolCall("other", f"mcp__{server}__{tool}")


def shell_line(command: str) -> str:
    """The line that the model wrote, without the `bash -lc '...'` that Codex puts around it."""
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    match words:
        case [shell, "-c" | "-lc" | "-Command", line] | [shell, "-NoProfile", "-Command", line]:
            # The model may name the shell, and a ./bash of its own making must not pass unseen.
            path = PureWindowsPath(shell)
            if path.stem.lower() in _SHELLS and (path.root or path.name == shell):
                return line
    return command


def usage(counts: Json) -> Usage:
    cache_read, cache_write = counts.get("cachedInputTokens", 0), counts.get("cacheWriteInputTokens", 0)
    uncached = max(0, counts.get("inputTokens", 0) - cache_read - cache_write)
    return Usage(uncached, counts.get("outputTokens", 0), cache_read, cache_write, usd=None)


def failure(error: Json, resets_at: float | None) -> AgentError:
    """The meaning of a turn's error."""
    said = ": ".join(error[key] for key in ("message", "additionalDetails") if error.get(key))
    kind, status = error.get("codexErrorInfo"), None
    if isinstance(kind, dict):
        kind, details = next(iter(kind.items()), (None, None))
        status = details.get("httpStatusCode") if isinstance(details, dict) else None
    if status == 401 or kind == "unauthorized" or said.startswith("Missing environment variable"):
        return CODEX.not_logged_in(said)
    if status == 429 or kind in _LIMITS:
        return limit_reached(CODEX.title, said, resets_at)
    cause = said or "it gave no reason"
    return AgentError(f"Codex did not finish the turn: {cause}\nIt may work on another try.")
