"""Turns one attempt's events into spans, in the GenAI semantic conventions."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from segue.core.journal import Event

_LABEL = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_TOOL = re.compile(r"[\w-]+", re.ASCII)
"""On ACP a call may be known only by its title, which can hold a path or a query."""
_NAMED_BY_CONTENT = ("agent", "command", "gate", "branch")
"""Their names are a prompt's first line, a command line, or an item's value."""
_MOMENTS = {
    "correction": ("attempt",),
    "retry": ("attempt",),
    "budget": ("measure", "mark", "spent", "limit"),
    "cooldown": ("agent", "until"),
    "fallback": ("from", "to"),
    "question": ("question_id",),
    "question_closed": ("question_id",),
    "message": ("fate",),
    "worker": ("worker", "state"),
}
"""The events that are worth a mark on their span, and those of their fields that hold no content."""
_LONGEST_CONTENT = 50_000


class Spans:
    def __init__(self, tracer: Tracer, content: bool) -> None:
        self._tracer, self._content = tracer, content
        self._open: dict[int, Span] = {}
        self._tools: dict[int, dict[int, Span]] = {}
        """Each turn's running calls, by the `seq` of their start."""

    def hear(self, event: Event) -> None:
        type, span = event["type"], self._open.get(event["span_id"])
        if "parent_id" in event and type.endswith("_started"):
            if not (event.get("reused") or event.get("minor")):  # Those did no work.
                self._begin(type.removesuffix("_started"), event)
        elif span is None:
            return
        elif "parent_id" in event:
            self._end(span, event)
        elif type == "agent_progress" and event["kind"] in ("tool", "edit"):
            self._begin_tool(span, event)
        elif type == "tool_ended" and (tool := self._tools.get(event["span_id"], {}).pop(event["call"], None)):
            tool.end(_time(event))
        elif type in _MOMENTS:
            fields = _known({f"segue.{name}": event.get(name) for name in _MOMENTS[type]})
            span.add_event(f"segue.{type}", fields, _time(event))

    def _begin(self, kind: str, event: Event) -> None:
        name = event["name"]
        label = name if kind not in _NAMED_BY_CONTENT and _LABEL.fullmatch(name) else None
        fields = {"segue.run.id": event["run_id"], "segue.span.id": event["span_id"], "segue.kind": kind}
        fields |= {"segue.name": name if self._content else label, "segue.run.attempt": event.get("attempt")}
        if kind in ("run", "flow"):
            kind = "invoke_workflow"
            fields |= {"gen_ai.operation.name": kind, "gen_ai.agent.name": label}
        elif kind == "agent":
            kind, label = "invoke_agent", event.get("agent")
            fields |= {"gen_ai.operation.name": kind, "gen_ai.agent.name": label}
            fields["gen_ai.request.model"] = event.get("model")
            fields["gen_ai.input.messages"] = self._messages("user", event.get("prompt"))
        parent = self._open.get(event["parent_id"])
        self._open[event["span_id"]] = self._start(f"{kind} {label}" if label else kind, parent, fields, event)

    def _begin_tool(self, turn: Span, event: Event) -> None:
        name, given = event.get("tool", "edit"), {key: event[key] for key in ("detail", "paths") if key in event}
        if not (self._content or _TOOL.fullmatch(name)):
            name = "tool"
        fields = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        fields["gen_ai.tool.call.arguments"] = json.dumps(given) if self._content else None
        span = self._start(f"execute_tool {name}", turn, fields, event)
        self._tools.setdefault(event["span_id"], {})[event["seq"]] = span

    def _start(self, name: str, parent: Span | None, fields: dict[str, Any], event: Event) -> Span:
        context = set_span_in_context(parent) if parent else _callers_context()
        return self._tracer.start_span(name, context, attributes=_known(fields), start_time=_time(event))

    def _end(self, span: Span, event: Event) -> None:
        del self._open[event["span_id"]]
        usage, error = event.get("usage") or {}, event.get("error")
        fields = {"segue.status": event["status"], "segue.usage.usd": usage.get("usd")}
        fields["process.exit.code"] = event.get("code")
        if event["type"] == "agent_done":
            fields |= {
                "gen_ai.conversation.id": event.get("conversation"),
                "gen_ai.response.model": event.get("model"),
                "gen_ai.output.messages": self._messages("assistant", event.get("answer"), finish_reason="stop"),
                **(_tokens(usage) if usage else {}),
            }
        if error:
            fields["error.type"] = error["code"] or error["type"]
            span.set_status(StatusCode.ERROR, error["message"][:_LONGEST_CONTENT] if self._content else None)
        span.set_attributes(_known(fields))
        for cut_short in self._tools.pop(event["span_id"], {}).values():
            cut_short.end(_time(event))
        span.end(_time(event))

    def _messages(self, role: str, text: str | None, **more: str) -> str | None:
        if not (self._content and text):
            return None
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text[:_LONGEST_CONTENT]}], **more}])


def _tokens(usage: dict[str, int]) -> dict[str, int]:
    """The conventions count cached tokens among the input, and Segue does not."""
    return {
        "gen_ai.usage.input_tokens": usage["input"] + usage["cache_read"] + usage["cache_write"],
        "gen_ai.usage.output_tokens": usage["output"],
        "gen_ai.usage.cache_read.input_tokens": usage["cache_read"],
        "gen_ai.usage.cache_write.input_tokens": usage["cache_write"],
    }


def _callers_context() -> Context:
    carrier = {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
    return TraceContextTextMapPropagator().extract(carrier, Context())


def _known(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _time(event: Event) -> int:
    return int(event["ts"] * 1e9)
