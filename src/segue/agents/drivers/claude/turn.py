"""One turn of Claude Code, from the prompt to its result."""

from __future__ import annotations

import json
import time
import uuid
from pathlib import Path

from segue.agents.driver import Answer, Observer, Position, Request, Settings, ToolCall
from segue.agents.drivers import own_mcp
from segue.agents.drivers.claude import tools
from segue.agents.drivers.claude.wire import (
    BEFORE_MODEL,
    CLAUDE,
    Meter,
    content,
    control_reply,
    control_request,
    control_success,
    tool_call,
)
from segue.agents.drivers.inbox import Inbox, Interrupted
from segue.agents.drivers.limits import BRIEF_SECONDS, is_limit_notice, limit_reached
from segue.agents.drivers.pipe import Json, Pipe
from segue.agents.drivers.reading import optional_string
from segue.agents.drivers.turn import Turn
from segue.agents.errors import AgentError
from segue.core.usage import Usage

_CUT_SHORT = {"max_tokens": "the answer was cut off at the model's limit", "refusal": "the model refused to go on"}


class ClaudeTurn(Turn):
    def __init__(
        self, pipe: Pipe, inbox: Inbox, observer: Observer, *, session: str, settings: Settings, request: Request
    ) -> None:
        super().__init__(pipe, inbox, observer)
        self._session = session
        self._cwd = settings.cwd
        self._functions = tools.function_names(settings)
        self._places: dict[object, Path] = {}  # Where each tool call starts. Only its hook is told.
        self._request = request
        self._id = str(uuid.uuid4())
        self._meter = Meter()
        self._reported = Usage()
        self._model: str | None = None
        self._messages: dict[str, str] = {}
        self._streaming = ""  # The id of the message that deltas now belong to.
        self._streamed: set[str] = set()
        self._cut_off: str | None = None  # The id of a message that reached the limit on output.
        self._last_said: Json = {}
        self._last_line: str | None = None
        self._refused_logins = 0
        self._limited_for = 0.0  # The seconds of waiting that rate limits have cost since the model last spoke.
        self._resets_at: float | None = None
        self._result: Json = {}

    def begin(self) -> None:
        # Without `client_composed`, a leading slash would run a command and @path would attach a file.
        message = {"role": "user", "content": content(self._request)}
        self._send({"type": "user", "message": message, "uuid": self._id, "client_composed": True})

    def stop(self) -> None:
        self._send(control_request("interrupt"))

    def ended(self) -> bool:
        return bool(self._result)

    def hear(self, frame: Json) -> None:
        own = not frame.get("parent_tool_use_id")
        match frame:
            case {"type": "stream_event", "event": dict(event)} if own:
                self._on_stream(event)
            case {"type": "assistant", "message": {"content": list()}}:
                self._on_assistant(frame, own)
            case {"type": "user", "message": {"content": list(blocks)}}:
                self._on_user(frame, blocks, own)
            case {"type": "control_request"}:
                self._on_request(frame)
            case {"type": "system", "subtype": "api_retry"}:
                self._on_retry(frame)
            case {"type": "system", "subtype": "compact_boundary"}:
                self.tell(self.observer.notice, "Claude Code summarised the conversation to make room.")
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": at}}:
                self._resets_at = at if isinstance(at, int | float) else None
            case {"type": "result"}:
                self._on_result(frame)

    def answer(self) -> Answer:
        result, last = self._result, self._last_said
        if str(result.get("terminal_reason")).startswith("aborted"):
            raise Interrupted
        said = result_text(result) or _text(last.get("message", {}))
        status, error = result.get("api_error_status"), last.get("error")
        # Claude Code puts its own notices in the model's mouth, and may still call the turn a success.
        failed = result.get("is_error") or result.get("subtype") != "success" or _is_notice(last)
        free = not self._reported.tokens
        if status == 401 or error == "authentication_failed":
            raise CLAUDE.not_logged_in(said)
        limited = status == 429 or error in ("rate_limit", "billing_error")
        if limited or ((failed or free) and is_limit_notice(said)):
            raise limit_reached(CLAUDE.title, said, self._resets_at)
        if failed or (free and not last):
            cause = said or "it gave no reason"
            raise AgentError(f"Claude Code did not finish the turn: {cause}\nIt may work on another try.")
        if why := _CUT_SHORT.get(str(result.get("stop_reason"))):
            raise AgentError(f"Claude Code did not finish the turn: {why}.")
        messages = list(self._messages.values())
        if isinstance(stated := result.get("result"), str) and stated.strip() not in "".join(messages[-1:]):
            messages.append(stated)  # Or an earlier message would pass for the last.
        return Answer(messages, optional_string(self._model))

    def _on_stream(self, event: Json) -> None:
        match event:
            case {"type": "message_start", "message": {"id": str(id)} as message}:
                self._streaming = id
                self._model = message.get("model") or self._model
                self._count(id, message.get("usage"))
            case {"type": "content_block_delta", "delta": {"type": "text_delta", "text": str(text)}}:
                self._streamed.add(self._streaming)
                self.tell(self.observer.text, text)
            case {"type": "message_delta", "usage": usage}:
                self._count(self._streaming, usage)
                self._cut_off = self._streaming if event["delta"].get("stop_reason") == "max_tokens" else None

    def _on_assistant(self, frame: Json, own: bool) -> None:
        """A message comes as one such frame for each of its blocks."""
        message = frame["message"]
        id = message.get("id", "")
        if own:
            self._last_said = frame
            self._last_line = frame.get("uuid")
        if _is_notice(frame):
            return
        self._limited_for = 0.0
        if own:
            self._refused_logins = 0
            self._model = message.get("model") or self._model
        if own and (text := _text(message)):
            # Claude Code has the model go on from where the limit cut it off, so the two are one message.
            begun = self._messages.pop(self._cut_off or id, "") + self._messages.pop(id, "")
            self._messages[id] = begun + text
            if id not in self._streamed:
                self.tell(self.observer.text, text)
        self._count(id, message.get("usage"))
        for block in message["content"]:
            match block:
                case {"type": "tool_use", "id": str(tool_id), "name": str(name), "input": dict(arguments)}:
                    self.tool_started(tool_id, self._tool_call(name, arguments))

    def _on_user(self, frame: Json, blocks: list[Json], own: bool) -> None:
        if own and not frame.get("isReplay"):
            self._last_line = frame.get("uuid")
        for block in blocks:
            match block:
                case {"type": "tool_result", "tool_use_id": str(id)}:
                    self.tool_ended(id, own_mcp.text_of(block.get("content")))

    def _tool_call(self, name: str, arguments: Json) -> ToolCall:
        if name in self._functions:
            return ToolCall("other", self._functions[name], json.dumps(arguments, ensure_ascii=False))
        return tool_call(name, arguments, self._cwd)

    def _on_request(self, frame: Json) -> None:
        match request := frame.get("request") or {}:
            case {"subtype": "mcp_message", "message": {"params": {"name": str(name)} as params} as message}:
                result = own_mcp.call_reply(message, *self.call(name, params.get("arguments") or {}))
                reply = control_success(frame, {"mcp_response": result})
            case {"subtype": "hook_callback", "input": dict(at)} if at.get("hook_event_name") == BEFORE_MODEL:
                reply = control_success(frame, self._before_model(at.get("tool_calls") or []))
            case _:
                reply = control_reply(frame, self._refusal(request))
        if self.stopping:
            self.stop()  # Ahead of the reply, which would set off the next model request.
        self._send(reply)

    def _before_model(self, calls: list[Json]) -> Json:
        # The hook can overtake the results, and the advice may depend on them.
        for call in calls:
            self.tool_ended(call.get("tool_use_id", ""), own_mcp.text_of(call.get("tool_response")))
        if advice := self.advice():
            return {"hookSpecificOutput": {"hookEventName": BEFORE_MODEL, "additionalContext": advice}}
        return {}

    def _refusal(self, request: Json) -> str | None:
        match request:
            case {"tool_name": str(name)} | {"input": {"tool_name": str(name)}} if name in self._functions:
                return None
            case {
                "subtype": "hook_callback",
                "input": {"tool_name": str(name), "tool_input": dict(args)} as at,
            }:
                # The shell may have changed directory, and a relative path follows it.
                place = self._places[at.get("tool_use_id")] = Path(at.get("cwd") or self._cwd)
                return self.judge(tool_call(name, args, place), asked=False)
            case {"subtype": "can_use_tool", "tool_name": str(name), "input": dict(args)}:
                place = self._places.get(request.get("tool_use_id"), self._cwd)
                return self.judge(tool_call(name, args, place), asked=True)
        return "Segue could not read this tool call."

    def _on_retry(self, frame: Json) -> None:
        status = frame.get("error_status")
        cause = f"HTTP {status}" if status else "no connection"
        self.tell(self.observer.notice, f"Claude Code is trying its model again ({cause}).")
        if status == 401 or frame.get("error") == "authentication_failed":
            # One retry may renew an expired token. The rest would go on for minutes.
            self._refused_logins += 1
            if self._refused_logins > 1:
                self.give_up(CLAUDE.not_logged_in(f"its provider answered {cause}."))
        elif status == 429:
            self._on_rate_limit((frame.get("retry_delay_ms") or 0) / 1000)

    def _on_rate_limit(self, delay: float) -> None:
        self._limited_for += delay
        if self._limited_for > BRIEF_SECONDS:
            # Its own delays are still short by now, so a long one is the provider's.
            stated = time.time() + delay if delay > BRIEF_SECONDS + 1 else None
            self.give_up(limit_reached(CLAUDE.title, "HTTP 429, too many requests.", self._resets_at or stated))

    def _on_result(self, result: Json) -> None:
        self._meter.settle(result)
        self._report_usage()
        if self._id not in (result.get("user_message_uuids") or [result.get("user_message_uuid")]):
            # Some other turn ran ahead of this one, and all that was said so far is its own.
            self._messages.clear()
            self._last_said = {}
            return
        self._result = result
        self.tell(self.observer.moved, Position(self._session, optional_string(self._last_line)))

    def _count(self, message_id: str, usage: object) -> None:
        if isinstance(usage, dict):
            self._meter.count(message_id, usage)
            self._report_usage()

    def _report_usage(self) -> None:
        total = self._meter.total
        if total.tokens and total != self._reported:
            self._reported = total
            self.spent(total, self._model)

    def _send(self, frame: Json) -> None:
        self.pipe.send(frame)
        self.sent(frame)


def result_text(result: Json) -> str:
    return "; ".join(map(str, result.get("errors") or [])) or str(result.get("result") or "")


def _is_notice(frame: Json) -> bool:
    return bool(frame.get("error")) or frame.get("message", {}).get("model") == "<synthetic>"


def _text(message: Json) -> str:
    return "".join(block["text"] for block in message.get("content", []) if block.get("type") == "text")
