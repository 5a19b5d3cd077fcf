"""The model APIs that agents call: Anthropic Messages, OpenAI Responses and Chat Completions, and Gemini."""

from __future__ import annotations

import json
import re
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Api = Literal["anthropic", "responses", "chat", "gemini"]

INPUT, CACHED, OUTPUT = 100, 40, 10
"""The tokens that every model call reports. `INPUT` leaves out the cached ones."""


class Message(NamedTuple):
    """One piece of the history. A `call` has the tool's name for its text, and a `result` its output."""

    role: Literal["user", "assistant", "call", "result"]
    text: str


@dataclass(frozen=True)
class Request:
    """One model call, in the same shape whichever API carried it."""

    api: Api
    model: str
    instructions: str
    """The system prompt and every developer message."""
    history: list[Message]
    """Oldest first. The agents add `user` messages of their own, such as the date."""
    tools: dict[str, Json]
    body: Json

    @property
    def attachments(self) -> list[str]:
        """The media type of every file sent inline, oldest first."""
        return list(_media_types(self.body.get("messages") or self.body.get("input") or self.body["contents"]))


@dataclass(frozen=True)
class Reply:
    """What the model says: text, a tool call, or text and then a call."""

    text: str | None = None
    tool: str | None = None
    args: Json | str = ""
    at_limit: bool = False
    """The text ends because the model may write no more."""


def parse(api: Api, body: Json) -> Request:
    items = body.get("messages") or body.get("input") or body.get("contents") or []
    instructions = [body.get("system"), body.get("instructions"), body.get("systemInstruction", {}).get("parts")]
    instructions += [item.get("content") for item in items if item.get("role") in ("system", "developer")]
    # Codex declares some of its tools among the messages.
    specs = [spec for holder in (body, *items) for spec in holder.get("tools") or []]
    return Request(
        api=api,
        model=body["model"],
        instructions="\n".join(_text(part) for part in instructions if part),
        history=[message for item in items for message in _messages(item)],
        tools=dict(_tools(specs)),
        body=body,
    )


def render(request: Request, reply: Reply) -> tuple[Json, list[Json]]:
    """The reply as one document, and as a stream of events."""
    renderers = {"anthropic": _anthropic, "responses": _responses, "chat": _chat, "gemini": _gemini}
    return renderers[request.api](request, reply)


def _text(content: str | list[Json] | None) -> str:
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or [])


def _messages(item: Json) -> Iterator[Message]:
    kind, role = item.get("type", ""), item.get("role")
    if kind.endswith("_call_output"):
        yield Message("result", _text(item["output"]))
    elif kind.endswith("_call"):
        yield Message("call", item.get("name") or "")
    elif role == "tool":
        yield Message("result", _text(item["content"]))
    elif role in ("user", "assistant", "model"):
        content = item.get("content") or item.get("parts") or []
        parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
        for part in parts:
            if part.get("type") == "tool_result":
                yield Message("result", _text(part.get("content")))
            elif part.get("type") == "tool_use":
                yield Message("call", part["name"])
            elif "functionResponse" in part:
                yield Message("result", "\n".join(map(str, part["functionResponse"]["response"].values())))
            elif "functionCall" in part:
                yield Message("call", part["functionCall"]["name"])
            elif "text" in part:
                yield Message("user" if role == "user" else "assistant", part["text"])
        yield from (Message("call", call["function"]["name"]) for call in item.get("tool_calls") or [])


def _media_types(value: object) -> Iterator[str]:
    """Each API nests a file differently, but it is always a data URL or an object with `data` and a type."""
    match value:
        case {"data": str(), "media_type": str(kind)} | {"data": str(), "mimeType": str(kind)}:
            yield kind
        case dict() | list():
            for part in value.values() if isinstance(value, dict) else value:
                yield from _media_types(part)
        case str() if found := re.match(r"data:([^;,]+);base64,", value):
            yield found[1]


def _tools(specs: list[Json]) -> Iterator[tuple[str, Json]]:
    for spec in specs:
        if spec.get("type") == "namespace":
            yield from ((tool["name"], {**tool, "namespace": spec["name"]}) for tool in spec["tools"])
        else:
            tools = spec.get("functionDeclarations", [spec.get("function", spec)])
            yield from ((tool.get("name") or tool.get("type") or next(iter(tool)), tool) for tool in tools)


def _id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def _halves(text: str) -> list[str]:
    """Text streams in two pieces, so that a reader that keeps only one is caught."""
    middle = len(text) // 2
    return [half for half in (text[:middle], text[middle:]) if half]


def _anthropic(request: Request, reply: Reply) -> tuple[Json, list[Json]]:
    content: list[Json] = []
    events: list[Json] = []

    def add(block: Json, empty: Json, deltas: list[Json]) -> None:
        at = {"index": len(content)}
        content.append(block)
        events.append({"type": "content_block_start", **at, "content_block": block | empty})
        events.extend({"type": "content_block_delta", **at, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", **at})

    if reply.text is not None:
        deltas = [{"type": "text_delta", "text": half} for half in _halves(reply.text)]
        add({"type": "text", "text": reply.text}, {"text": ""}, deltas)
    if reply.tool:
        call = {"type": "tool_use", "id": _id("toolu"), "name": reply.tool, "input": reply.args}
        add(call, {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(reply.args)}])

    usage = {
        "input_tokens": INPUT,
        "cache_read_input_tokens": CACHED,
        "cache_creation_input_tokens": 0,
        "output_tokens": OUTPUT,
    }
    head = {"id": _id("msg"), "type": "message", "role": "assistant", "model": request.model}
    reason = "tool_use" if reply.tool else "max_tokens" if reply.at_limit else "end_turn"
    stop = {"stop_reason": reason, "stop_sequence": None}
    opened: Json = {**head, "content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    return {**head, **stop, "content": content, "usage": usage}, [
        {"type": "message_start", "message": opened},
        *events,
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(request: Request, reply: Reply) -> tuple[Json, list[Json]]:
    output: list[Json] = []
    events: list[Json] = []

    def add(item: Json, empty: Json, deltas: list[str]) -> None:
        at = {"output_index": len(output)}
        part = {**at, "item_id": item["id"], "content_index": 0}
        output.append(item)
        events.append({"type": "response.output_item.added", **at, "item": item | empty})
        events.extend({"type": "response.output_text.delta", **part, "delta": delta} for delta in deltas)
        events.append({"type": "response.output_item.done", **at, "item": item})

    if reply.text is not None:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "id": _id("msg"), "role": "assistant", "content": content}
        add({**message, "status": "completed"}, {"content": []}, _halves(reply.text))
    if reply.tool:
        call: Json = {"id": _id("fc"), "call_id": _id("call"), "name": reply.tool, "status": "completed"}
        if isinstance(reply.args, str):
            call |= {"type": "custom_tool_call", "input": reply.args}
        else:
            call |= {"type": "function_call", "arguments": json.dumps(reply.args)}
        if namespace := request.tools[reply.tool].get("namespace"):
            call["namespace"] = namespace
        add(call, {}, [])

    usage = {
        "input_tokens": INPUT + CACHED,
        "input_tokens_details": {"cached_tokens": CACHED},
        "output_tokens": OUTPUT,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": INPUT + CACHED + OUTPUT,
    }
    head = {"id": _id("resp"), "object": "response", "created_at": int(time.time()), "model": request.model}
    whole = {**head, "status": "completed", "output": output, "usage": usage}
    if reply.at_limit:
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return whole, [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        *events,
        {"type": f"response.{whole['status']}", "response": whole},
    ]


def _chat(request: Request, reply: Reply) -> tuple[Json, list[Json]]:
    message: Json = {"role": "assistant", "content": reply.text}
    deltas: list[Json] = [{"role": "assistant"}, *({"content": half} for half in _halves(reply.text or ""))]
    if reply.tool:
        function = {"name": reply.tool, "arguments": json.dumps(reply.args)}
        message["tool_calls"] = [{"index": 0, "id": _id("call"), "type": "function", "function": function}]
        deltas.append({"tool_calls": message["tool_calls"]})

    usage = {
        "prompt_tokens": INPUT + CACHED,
        "prompt_tokens_details": {"cached_tokens": CACHED},
        "completion_tokens": OUTPUT,
        "total_tokens": INPUT + CACHED + OUTPUT,
    }
    head = {"id": _id("chatcmpl"), "created": int(time.time()), "model": request.model}
    chunk = {**head, "object": "chat.completion.chunk"}
    stop = {"index": 0, "finish_reason": "tool_calls" if reply.tool else "length" if reply.at_limit else "stop"}
    return {**head, "object": "chat.completion", "choices": [{**stop, "message": message}], "usage": usage}, [
        *({**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
        {**chunk, "choices": [{**stop, "delta": {}}], "usage": usage},
    ]


def _gemini(request: Request, reply: Reply) -> tuple[Json, list[Json]]:
    parts: list[Json] = [{"text": half} for half in _halves(reply.text or "")]
    if reply.tool:
        parts.append({"functionCall": {"name": reply.tool, "args": reply.args}})

    usage = {
        "promptTokenCount": INPUT + CACHED,
        "cachedContentTokenCount": CACHED,
        "candidatesTokenCount": OUTPUT,
        "totalTokenCount": INPUT + CACHED + OUTPUT,
    }

    def piece(parts: list[Json], *, last: bool) -> Json:
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
        if not last:
            return {"candidates": [candidate]}
        stopped = candidate | {"finishReason": "MAX_TOKENS" if reply.at_limit else "STOP"}
        return {"candidates": [stopped], "usageMetadata": usage, "modelVersion": request.model}

    return piece(parts, last=True), [*(piece([part], last=False) for part in parts[:-1]), piece(parts[-1:], last=True)]
