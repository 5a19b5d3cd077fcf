"""Claude Code's own words, and what they mean to Segue."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

from segue.agents.driver import Attachment, Request, ToolCall
from segue.agents.drivers import attachments
from segue.agents.drivers.pipe import Json
from segue.agents.drivers.program import Program
from segue.core.usage import Usage

CLAUDE = Program(
    name="claude",
    title="Claude Code",
    oldest="2.1.358",
    install="npm install -g @anthropic-ai/claude-code",
    update="claude update",
    login="claude auth login",
)

BEFORE_MODEL = "PostToolBatch"
"""The hook that runs once a message's tool calls have all ended, before the model hears of them."""

_SHELLS = {"Bash", "PowerShell"}
_EDITORS = {"Edit", "MultiEdit", "NotebookEdit", "Write"}
_SUB_AGENTS = {"Agent", "Task"}
_READERS = {
    *("Glob", "Grep", "LSP", "Read", "WebFetch", "WebSearch"),
    *("ListMcpResourcesTool", "ReadMcpResourceTool", "ReportFindings", "Skill", "ToolSearch"),
    *("TaskCreate", "TaskGet", "TaskList", "TaskOutput", "TaskStop", "TaskUpdate", "TodoWrite"),
}
_TELLING_ARGUMENTS = ("file_path", "notebook_path", "pattern", "url", "query", "skill", "description")


def tool_call(name: str, arguments: Json, cwd: Path) -> ToolCall:
    detail = next((str(arguments[key]) for key in _TELLING_ARGUMENTS if key in arguments), "")
    if name in _SHELLS:
        return ToolCall("command", name, str(arguments.get("command", "")), (cwd,))
    if name in _EDITORS and (path := arguments.get("file_path") or arguments.get("notebook_path")):
        return ToolCall("edit", name, detail, (cwd / os.path.expanduser(str(path)),))
    # An isolated sub-agent makes a git worktree, or runs in the cloud where its calls cannot be judged.
    if name in _READERS or (name in _SUB_AGENTS and not arguments.get("isolation")):
        return ToolCall("read", name, detail)
    return ToolCall("other", name, detail)


def content(request: Request) -> str | list[Json]:
    if not request.files:
        return request.prompt
    return [*map(_attached, request.files), {"type": "text", "text": request.prompt}]


def _attached(file: Attachment) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": attachments.encoded(file)}
    return {"type": "document" if file.media_type == attachments.PDF else "image", "source": source}


def control_request(subtype: str, **fields: object) -> Json:
    request = {"subtype": subtype, **fields}
    return {"type": "control_request", "request_id": str(uuid.uuid4()), "request": request}


def control_reply(frame: Json, refusal: str | None) -> Json:
    """A verdict on a tool call. Any other request gets an error, which for a hook also blocks the call."""
    verdict: Json
    match frame.get("request"):
        case {"subtype": "hook_callback"} if refusal is None:
            verdict = {}  # No opinion: the user's own rules still decide whether to allow, ask or deny.
        case {"subtype": "hook_callback", "input": {"hook_event_name": event}}:
            decision = {"permissionDecision": "deny", "permissionDecisionReason": refusal}
            verdict = {"hookSpecificOutput": {"hookEventName": event, **decision}}
        case {"subtype": "can_use_tool", "input": arguments} if refusal is None:
            verdict = {"behavior": "allow", "updatedInput": arguments}
        case {"subtype": "can_use_tool"}:
            verdict = {"behavior": "deny", "message": refusal}
        case _:
            return _control_response(frame, subtype="error", error="Segue does not support this request.")
    return control_success(frame, verdict)


def control_success(frame: Json, response: Json) -> Json:
    return _control_response(frame, subtype="success", response=response)


def _control_response(frame: Json, **fields: object) -> Json:
    return {"type": "control_response", "response": {"request_id": frame.get("request_id"), **fields}}


class Meter:
    """A turn's usage: counted from the model calls as they stream, until a result states it in full."""

    def __init__(self) -> None:
        self._stated = Usage()
        self._calls: dict[str, Usage] = {}

    @property
    def total(self) -> Usage:
        return sum(self._calls.values(), self._stated)

    def count(self, call_id: str, usage: Json) -> None:
        """A call's counts come several times over, growing, and not always in order."""
        known = self._calls.get(call_id, Usage())
        self._calls[call_id] = Usage(
            input=max(known.input, usage.get("input_tokens") or 0),
            output=max(known.output, usage.get("output_tokens") or 0),
            cache_read=max(known.cache_read, usage.get("cache_read_input_tokens") or 0),
            cache_write=max(known.cache_write, usage.get("cache_creation_input_tokens") or 0),
            usd=None,
        )

    def settle(self, result: Json) -> None:
        # Of a result's three accounts, only this one both has the sub-agents and is not cumulative.
        models = result.get("model_usage_since_last_result") or {}
        stated = sum(map(_model_usage, models.values()), Usage())
        counted = sum(self._calls.values(), Usage())
        self._stated += stated if stated.tokens >= counted.tokens else counted
        self._calls.clear()


def _model_usage(usage: Json) -> Usage:
    return Usage(
        input=usage.get("inputTokens", 0),
        output=usage.get("outputTokens", 0),
        cache_read=usage.get("cacheReadInputTokens", 0),
        cache_write=usage.get("cacheCreationInputTokens", 0),
        # For a model that it does not know, Claude Code quotes the price of another.
        usd=None if usage.get("costBasis") == "unknown" else usage.get("costUSD"),
    )
