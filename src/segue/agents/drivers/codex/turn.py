"""One turn of Codex, from the prompt until it and all that it started are at rest."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path

from segue.agents.driver import Access, Answer, Observer, Position, Request, ToolCall
from segue.agents.drivers.codex import hooks, tools, wire
from segue.agents.drivers.codex.access import Permissions
from segue.agents.drivers.codex.server import Server
from segue.agents.drivers.inbox import Inbox, Interrupted
from segue.agents.drivers.limits import BRIEF_SECONDS, is_limit_notice, limit_reached
from segue.agents.drivers.pipe import Json
from segue.agents.drivers.turn import Turn
from segue.agents.errors import AgentError, LimitReached, NotLoggedIn
from segue.core.usage import Usage

_SECONDS_FOR_USAGE = 1.0


@dataclass
class Thread:
    """A conversation that is loaded in a server."""

    id: str
    cwd: Path
    default_model: str | None
    permissions: Permissions
    hooked: bool
    totals: dict[str, Json] = field(default_factory=dict)
    """The last running total of tokens, for this thread and those of its sub-agents."""


class CodexTurn(Turn):
    def __init__(
        self,
        server: Server,
        inbox: Inbox,
        observer: Observer,
        *,
        thread: Thread,
        request: Request,
        access: Access,
    ) -> None:
        super().__init__(server.pipe, inbox, observer)
        self.id: str | None = None
        """Set once Codex has taken the prompt."""
        self._server = server
        self._thread = thread
        self._request = request
        self._model = request.model or thread.default_model
        self._access = access
        self._start_request: int | None = None
        self._early: list[Json] = []  # What came before the reply that names this turn.
        self._running: dict[str, str] = {}  # The turn of each thread at work, sub-agents included.
        self._items: dict[str, Json] = {}  # Those started and not yet completed.
        self._ran_commands: set[str] = set()
        self._left_commands = False
        self._cleaning: set[int] = set()
        self._messages: list[str] = []
        self._parts: list[str] = []  # The answer so far, where the model has said that more may follow.
        self._streamed: set[str] = set()
        self._unfinished: str | None = None  # The id of the newest message, until all of it has come.
        self._used = Usage(usd=None)
        # At a limit, Codex repeats the figures of the call before. With no earlier total to tell that by,
        # they are held back until something shows that the model did answer.
        self._usage_is_sure = thread.id in thread.totals
        self._refused_logins = 0
        self._outcome: Json = {}
        self._promised: dict[str, str] = {}  # The thread of each call that passed the hook, until it has an item.
        self._called: set[str] = set()  # The threads that have called a tool since advice was last asked for.
        self._held: list[Json] = []  # The model requests that are never to be made.
        self._stop_from = 0.0
        self._limited_since: float | None = None

    def run(self) -> Answer:
        try:
            return super().run()
        finally:
            for frame in self._held:
                self._server.dismiss(frame)

    @property
    def cut_commands_short(self) -> bool:
        """Whether a command may have been ended from outside, with no chance to tidy up."""
        return self._left_commands or self._outcome.get("status") != "completed"

    def begin(self) -> None:
        params = {
            "threadId": self._thread.id,
            "input": wire.user_input(self._request),
            "model": self._model,
            **self._thread.permissions.for_turn(self._access),
        }
        frame = self._server.rpc.request("turn/start", params, self.inbox.put)
        self._start_request = frame["id"]
        self.sent(frame)

    def stop(self) -> None:
        if time.monotonic() < self._stop_from and not self._outcome:
            return
        for thread, turn in self._running.items():
            self.sent(self._server.rpc.request("turn/interrupt", {"threadId": thread, "turnId": turn}))

    def ended(self) -> bool:
        return bool(self._outcome) and not self._running and not self._cleaning

    def hear(self, frame: Json) -> None:
        if "method" not in frame:
            self._on_reply(frame)
        elif self.id is None:
            self._early.append(frame)
        elif not self._concerns_this_turn(frame):
            self._server.dismiss(frame)
        elif frame["method"] == hooks.HOOK:
            self._on_hook(frame)
        elif "id" in frame:
            self.sent(self._server.rpc.reply(frame, self._decide(frame["method"], frame["params"])))
        else:
            self._on_event(frame["method"], frame["params"])

    def answer(self) -> Answer:
        if self._outcome.get("status") == "interrupted":
            raise Interrupted
        if self._outcome.get("status") != "completed":
            raise wire.failure(self._outcome.get("error") or {}, self._server.resets_at)
        if self._unfinished:
            raise AgentError("Codex ended the turn in the middle of a message. It may work on another try.")
        if self._messages and not self._used.tokens and is_limit_notice(self._messages[-1]):
            raise limit_reached(wire.CODEX.title, self._messages[-1], self._server.resets_at)
        return Answer(self._messages + [text for text in self._parts if text != self._messages[-1]], self._model)

    def _on_reply(self, reply: Json) -> None:
        self._cleaning.discard(reply["id"])
        if reply["id"] != self._start_request:
            return
        match reply:
            case {"result": {"turn": {"id": str(id)}}}:
                self.id = self._running[self._thread.id] = id
                for frame in self._early:
                    self.hear(frame)
            case _:
                self._outcome = {"status": "failed", "error": reply.get("error")}
                for frame in self._early:
                    self._server.dismiss(frame)

    def _concerns_this_turn(self, frame: Json) -> bool:
        params = frame["params"]
        turn = params.get("turnId") or params.get("turn", {}).get("id")
        return params["threadId"] != self._thread.id or turn in (None, self.id)

    def _on_hook(self, frame: Json) -> None:
        hook = frame["params"]
        match hook["hook_event_name"]:
            case hooks.BEFORE_TOOL:
                self._server.hooks.reply(frame, self._before_tool(hook))
            case hooks.AFTER_TOOL:
                self._server.hooks.reply(frame, hooks.context(self._advice_for(hook["threadId"])))
            case _:
                self._before_model(frame, hook["threadId"])

    def _before_tool(self, hook: Json) -> Json:
        id, calls = hook["tool_use_id"], tools.hooked_calls(hook, confined=self._access != "full")
        self._model_answered()
        self._called.add(hook["threadId"])
        self.tool_started(id, calls[0])
        for call in calls:
            if refusal := self.judge(call, asked=False):
                self.tool_ended(id, refusal)
                advice = self._advice_for(hook["threadId"])
                self._wait_for_usage()
                return hooks.denial(f"{refusal}\n{advice}" if advice else refusal)
        self._promised[id] = hook["threadId"]
        return {}

    def _before_model(self, frame: Json, thread: str) -> None:
        self.deadline = None  # Any wait for a rate limit is over.
        for id in [id for id, owner in self._promised.items() if owner == thread]:
            del self._promised[id]
            self.tool_ended(id, "failed")  # Such as a patch that does not fit.
        advice = self._advice_for(thread)
        if self.stopping:
            self._stop_from = 0.0
            self._held.append(frame)
        elif advice:
            # No hook follows a patch in a shell line, or a call that failed. Steering takes one request longer.
            said = [{"type": "text", "text": advice}]
            params = {"threadId": thread, "expectedTurnId": frame["params"]["turnId"], "input": said}
            self.sent(self._server.rpc.request("turn/steer", params, lambda _: self._server.hooks.reply(frame, {})))
        else:
            self._server.hooks.reply(frame, {})

    def _advice_for(self, thread: str) -> str | None:
        if thread not in self._called:
            return None
        self._called.remove(thread)
        return self.advice()

    def _wait_for_usage(self) -> None:
        """Codex tells a request's usage once its tools have ended. The hook holds back the next request meanwhile."""
        if self.stopping and self._thread.hooked and not self._stop_from:
            self._stop_from = time.monotonic() + _SECONDS_FOR_USAGE

    def _on_event(self, method: str, params: Json) -> None:
        thread = params["threadId"]
        own = thread == self._thread.id
        match method, params:
            case "turn/started", {"turn": {"id": str(id)}}:
                self._running[thread] = id
                if not own and self._access != "read":
                    self._server.threads_with_writers.add(self._thread.id)
                if self._outcome:
                    self.stop()
            case "turn/completed", {"turn": dict(turn)}:
                self._on_completed(thread, turn)
            case "item/agentMessage/delta", {"itemId": str(id), "delta": str(delta)} if own:
                self._streamed.add(id)
                self.tell(self.observer.text, delta)
            case "item/started", {"item": {"id": str()} as item}:
                self._on_item_started(thread, item)
            case "item/completed", {"item": {"id": str()} as item}:
                self._on_item_completed(item, own)
            case "thread/tokenUsage/updated", {"tokenUsage": {"total": dict(total), "last": dict(last)}}:
                self._on_usage(thread, total, last)
            case "error", {"willRetry": True, "error": dict(error)}:
                self._on_retry(error)
            case "model/rerouted", {"toModel": str(model)} if own:
                self._model = model
                self.tell(self.observer.notice, f"Codex's provider switched the turn to {model}.")

    def _on_item_started(self, thread: str, item: Json) -> None:
        self._items[item["id"]] = item
        self._promised.pop(item["id"], None)
        if item.get("type") != "userMessage":
            self._model_answered()
        if item.get("type") == "agentMessage" and thread == self._thread.id:
            self._unfinished = item["id"]
        if item.get("type") == "commandExecution":
            self._ran_commands.add(thread)
        # An item comes from the source "agent" while Codex is still asking whether to run it.
        confined = self._access == "read" or (self._access == "edit" and item.get("source") != "agent")
        if call := wire.tool_call(item, self._thread.cwd, confined=confined):
            self._called.add(thread)
            self.tool_started(item["id"], call)

    def _on_item_completed(self, item: Json, own: bool) -> None:
        self._items.pop(item["id"], None)
        self._refused_logins = 0
        self.tool_ended(item["id"], wire.tool_result(item))
        match item:
            case {"type": "agentMessage", "text": str(text)} if own:
                self._unfinished = None
                self._keep(text, item.get("phase"))
                if item["id"] not in self._streamed:
                    self.tell(self.observer.text, text)
            case {"type": "contextCompaction"} if own:
                self.tell(self.observer.notice, "Codex summarised the conversation to make room.")

    def _keep(self, text: str, phase: str | None) -> None:
        """An answer may come in parts, with commentary and tools between them."""
        if not text:
            return
        if phase != "commentary":
            text = "\n\n".join([*self._parts, text])
            self._parts = [text] if phase == "partial_answer" else []
        self._messages.append(text)

    def _on_usage(self, thread: str, total: Json, last: Json) -> None:
        if total != self._thread.totals.get(thread):
            self._thread.totals[thread] = total
            self._used += wire.usage(last)
            self._report_usage()

    def _model_answered(self) -> None:
        self.deadline = self._limited_since = None
        self._trust_usage()

    def _trust_usage(self) -> None:
        if not self._usage_is_sure:
            self._usage_is_sure = True
            self._report_usage()

    def _report_usage(self) -> None:
        if self._usage_is_sure and self._used.tokens:
            self.spent(self._used, self._model)

    def _on_retry(self, error: Json) -> None:
        self._unfinished = None  # The model starts afresh.
        self.tell(self.observer.notice, f"Codex is trying its model again ({error.get('message')}).")
        if isinstance(cause := wire.failure(error, self._server.resets_at), LimitReached):
            # Codex does not say how long it means to wait.
            self._limited_since = self._limited_since or time.monotonic()
            self.deadline = (self._limited_since + BRIEF_SECONDS, cause)
        elif isinstance(cause, NotLoggedIn):
            # One retry may renew an expired token. The rest would only use up time.
            self._refused_logins += 1
            if self._refused_logins > 1:
                self.give_up(cause)

    def _on_completed(self, thread: str, turn: Json) -> None:
        self._running.pop(thread, None)
        if thread == self._thread.id:
            self._outcome = turn
            if not isinstance(wire.failure(turn.get("error") or {}, None), LimitReached):
                self._trust_usage()
            self.tell(self.observer.moved, Position(thread, self.id))
            self.stop()  # Sub-agents would work on, unwatched.
        if self._outcome and not self._running:
            self._end_commands()

    def _end_commands(self) -> None:
        """Codex leaves commands running, even after an interrupt. They must not edit files after the turn."""
        self._left_commands |= any(item.get("type") == "commandExecution" for item in self._items.values())
        if self._outcome.get("status") != "completed":
            self._ran_commands.add(self._thread.id)  # One may have started and not yet been announced.
        while self._ran_commands:
            params = {"threadId": self._ran_commands.pop()}
            frame = self._server.rpc.request("thread/backgroundTerminals/clean", params, self.inbox.put)
            self._cleaning.add(frame["id"])
            self.sent(frame)

    def _decide(self, method: str, params: Json) -> Json | None:
        match method, params:
            case wire.FUNCTION_CALL, {"tool": str(name)}:
                text, failed = self.call(name, params.get("arguments") or {})
                self._wait_for_usage()
                return {"success": not failed, "contentItems": [{"type": "inputText", "text": text}]}
            case wire.COMMAND_APPROVAL, _ if self._allows(self._command_to_approve(params)):
                return {"decision": "accept"}
            case wire.EDIT_APPROVAL, {"itemId": str(id)} if self._allows_edit(id):
                return {"decision": "accept"}
            case wire.MCP_QUESTION, {"_meta": {"codex_approval_kind": "mcp_tool_call", "tool_name": tool}}:
                if self._allows_mcp(params.get("serverName", ""), str(tool)):
                    return {"action": "accept", "content": {}}
        return wire.REFUSALS.get(method)

    def _command_to_approve(self, params: Json) -> ToolCall:
        match params:
            case {"networkApprovalContext": {"host": str(host)}}:
                return ToolCall("other", "network", host)
            case {"kind": str(kind)} if kind != "command":  # Such as typing into a terminal: `allow` cannot cover it.
                return ToolCall("other", kind, params.get("command") or params.get("reason") or "")
            case {"command": str(command)}:
                # The request does not say whether the command will leave the sandbox, so assume that it
                # will. Only when reading is there no way out.
                place = self._thread.cwd / (params.get("cwd") or "")
                return ToolCall("command", "shell", wire.shell_line(command), (place,), confined=self._access == "read")
        return ToolCall("other", "shell", params.get("reason") or "")

    def _allows_edit(self, item_id: str) -> bool:
        call = wire.tool_call(self._items.get(item_id, {}), self._thread.cwd, confined=False)
        return call is not None and self._access != "read" and self._allows(call)

    def _allows_mcp(self, server: str, tool: str) -> bool:
        items = [item for item in self._items.values() if (item.get("server"), item.get("tool")) == (server, tool)]
        read_only = any(item.get("readOnlyHint") for item in items)
        allowed = self._thread.permissions.user_allows(server, tool, claims_read_only=read_only)
        return self.judge(wire.mcp_call(server, tool), asked=not allowed) is None

    def _allows(self, call: ToolCall) -> bool:
        return self.judge(call, asked=True) is None
