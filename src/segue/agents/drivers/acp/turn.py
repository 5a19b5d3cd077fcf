"""One turn. It may take several prompts, since only a prompt can carry advice or the reason for a refusal."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from segue.agents.driver import Answer, Observer, ToolCall
from segue.agents.drivers.acp import wire
from segue.agents.drivers.acp.functions import CALL, Functions
from segue.agents.drivers.acp.server import Server
from segue.agents.drivers.acp.session import Session
from segue.agents.drivers.acp.tools import Tool
from segue.agents.drivers.inbox import Inbox, Interrupted
from segue.agents.drivers.limits import is_limit_notice, limit_reached
from segue.agents.drivers.pipe import Json
from segue.agents.drivers.reading import optional_string, string
from segue.agents.drivers.turn import Turn
from segue.agents.errors import AgentError
from segue.core.usage import Usage

_SECONDS_FOR_USAGE = 2.0
_GO_ON = "Go on with the request above, and end with your whole answer to it."
_PUT_OFF = "This call did not run, so that you could first be told what follows. Make it again if you still need it"
_CUT_SHORT = {
    "max_tokens": "it ran out of tokens",
    "max_turn_requests": "it made too many model calls, or went round in a loop",
    "refusal": "the model refused to go on",
}


class AcpTurn(Turn):
    def __init__(
        self,
        server: Server,
        inbox: Inbox,
        observer: Observer,
        session: Session,
        cwd: Path,
        functions: Functions | None,
        prompt: list[Json],
        model: str | None,
    ) -> None:
        super().__init__(server.pipe, inbox, observer)
        self.began = False
        self._server, self._dialect, self._session, self._cwd = server, server.dialect, session, cwd
        self._functions, self._prompt, self._model = functions, prompt, model
        self._meter = server.dialect.meter(session.id, cwd, session.cost)
        self._reported = Usage(usd=None)
        self._prompts: set[int] = set()  # Those not yet answered.
        self._outcome: Json = {}
        self._calls: dict[str, Tool] = {}
        self._questions: list[Json] = []  # Requests for permission that cannot be judged yet.
        self._untold: list[str] = []
        self._tokens_at_last_result = 0
        self._messages: list[str] = []
        self._message_id: str | None = None
        self._speaking = self._stopped = False
        self._cancel_from = 0.0

    def begin(self) -> None:
        self.began = True
        self._send_prompt(self._prompt)

    def stop(self) -> None:
        self._stopped = True
        if time.monotonic() >= self._cancel_from:
            self._cancel()
        self._answer_questions()

    def ended(self) -> bool:
        return not self._prompts

    def hear(self, frame: Json) -> None:
        self._meter.hear(frame)
        self._report_usage()
        if retry := self._dialect.retry(frame):
            self._on_retry(retry)
        match frame:
            case {"method": "session/update"}:
                self._on_update(frame["params"]["update"])
            case {"method": wire.PERMISSION, "id": _, "params": {"toolCall": {"toolCallId": str()}}}:
                self._questions.append(frame)
            case {"method": method, "params": params} if method == CALL and self._functions:
                text, failed = self.call(params["name"], params["arguments"])
                self._functions.answer(frame, text, failed=failed)
            case {"method": _}:
                self._server.dismiss(frame)
            case {"id": id} if id in self._prompts:
                self._on_reply(frame)
        self._answer_questions()

    def answer(self) -> Answer:
        title = self._server.title
        if self._stopped:  # Whatever it says: a prompt that is cancelled early may end as if it had finished.
            raise Interrupted
        if error := self._outcome.get("error"):
            raise wire.failure(self._dialect.program, error, self._meter.status)
        reason = (self._outcome.get("result") or {}).get("stopReason")
        if reason == "cancelled" or self._untold:
            raise Interrupted
        if reason != "end_turn":
            raise AgentError(f"{title} did not finish the turn: {_CUT_SHORT.get(str(reason), reason)}.")
        if self._messages and not self._reported.tokens and is_limit_notice(self._messages[-1]):
            raise limit_reached(title, self._messages[-1])
        if cause := self._meter.cut_off:
            raise AgentError(f"{title} did not finish the turn: {cause}. It may work on another try.")
        return Answer(self._messages, self._meter.model or self._model)

    # Prompts

    def _send_prompt(self, prompt: list[Json]) -> None:
        params = {"sessionId": self._session.id, "prompt": prompt}
        frame = self._server.rpc.request("session/prompt", params, self.inbox.put)
        self._prompts.add(frame["id"])
        self.sent(frame)

    def _go_on(self) -> None:
        notes, self._untold = self._untold, []
        self._send_prompt([wire.text("\n\n".join([*notes, _GO_ON]))])

    def _cancel(self) -> None:
        self.sent(self._server.rpc.notify("session/cancel", {"sessionId": self._session.id}))

    def _on_reply(self, reply: Json) -> None:
        self._prompts.remove(reply["id"])
        self._outcome, self._speaking = reply, False
        if self._prompts:
            return
        self._answer_questions()
        if self._untold and not self.stopping and "error" not in reply:
            self._go_on()
        elif self._meter.warning:
            self.tell(self.observer.notice, self._meter.warning)

    def _report_usage(self) -> None:
        self._session.cost = self._meter.cost
        if (total := self._meter.total) != self._reported and (total.tokens or total.usd):
            self._reported = total
            self.spent(total, self._meter.model or self._model)

    def _on_retry(self, retry: wire.Retry) -> None:
        if limit := retry.limit(self._server.title):
            self.give_up(limit)
        else:
            self.tell(self.observer.notice, f"{self._server.title} is trying its model again ({retry.cause}).")
        if self._speaking:  # The model starts that message afresh.
            self._messages.pop()
            self._speaking = False

    # Updates

    def _on_update(self, update: Json) -> None:
        match kind := string(update["sessionUpdate"]):
            case "agent_message_chunk" if string(update["content"]["type"]) == "text":
                self._on_text(string(update["content"]["text"]), optional_string(update.get("messageId")))
            case "tool_call" | "tool_call_update":
                id = string(update["toolCallId"])
                if kind == "tool_call":
                    self._speaking = False
                    if id in self._calls and self._calls[id].finished:  # Some models number each reply's calls anew.
                        del self._calls[id]
                if not (tool := self._tool(id)).finished:
                    tool.update(update)
                    self._on_tool(tool)

    def _on_text(self, text: str, message: str | None) -> None:
        if not text:
            return
        # An id is optional for each piece, so only two that differ part one message from the next.
        if not self._speaking or (message and self._message_id and message != self._message_id):
            self._messages.append("")
        self._speaking, self._message_id = True, message
        self._messages[-1] += text
        self.tell(self.observer.text, text)

    def _tool(self, id: str) -> Tool:
        return self._calls.setdefault(id, Tool(id))

    def _describe(self, tool: Tool) -> tuple[ToolCall, bool]:
        """The call, and whether it is of one of the conversation's functions."""
        call = self._dialect.describe(tool, self._cwd)
        if self._functions and call.kind == "other" and (name := self._functions.names.get(call.name)):
            return replace(call, name=name), True
        return call, False

    def _on_tool(self, tool: Tool) -> None:
        call, _ = self._describe(tool)
        if tool.finished or (tool.status == "in_progress" and (call.kind != "edit" or call.paths)):
            self.tool_started(tool.key, call)
        if not tool.finished:
            return
        self.tool_ended(tool.key, tool.text)
        unasked = tool.status == "completed" and not tool.verdicts and call.kind in ("edit", "command")
        if unasked and not self._dialect.held_back(tool):
            self._judge_late(call)
        self._tokens_at_last_result = self._reported.tokens
        if all(other.finished for other in self._calls.values()):
            self._advise()

    def _judge_late(self, call: ToolCall) -> None:
        """It is too late to prevent the call, but the turn must not pass for one that kept to the rules."""
        unasked = f"{self._server.title} did not ask before its last {call.kind}."
        if not (refusal := self.judge(call, asked=False)):
            self.tell(self.observer.notice, unasked)
        elif not self.stopping:
            self.give_up(AgentError(f"{unasked} {refusal}"))

    def _advise(self) -> None:
        """After a call, the next model request may be under way. A cancel would leave that one uncounted."""
        prompt_is_due = bool(self._untold)
        if (prompt_is_due or self._dialect.advice_by == "prompt") and (advice := self.advice()):
            self._untold.append(advice)
            if not prompt_is_due:
                self._go_on()

    # Permission

    def _answer_questions(self) -> None:
        questions, self._questions = self._questions, []
        for question in questions:
            fields = question["params"]["toolCall"]
            tool = self._tool(fields["toolCallId"])
            if self.stopping or self.ended() or tool.finished:
                self.sent(self._server.rpc.reply(question, wire.CANCELLED))
            elif self._dialect.can_judge(tool):
                tool.update(fields)
                reply = wire.choice(question["params"].get("options") or [], allow=self._allows(tool))
                self.sent(self._server.rpc.reply(question, reply))
            else:
                self._questions.append(question)
                continue
            if self.stopping and self._dialect.stops_at_refusal and len(self._prompts) == 1 and not self._stopped:
                # The refusal ends the prompt by itself. A cancel would lose the last request's usage.
                self._cancel_from = time.monotonic() + _SECONDS_FOR_USAGE

    def _allows(self, tool: Tool) -> bool:
        call, is_function = self._describe(tool)
        self.tool_started(tool.key, call)
        if call not in tool.verdicts:
            if self._can_put_off(tool) and (advice := self.advice()):
                self._untold += [f"{_PUT_OFF}: {call.name} {call.detail[:500]}", advice]
                self._cancel()
                return False
            tool.verdicts[call] = None if is_function else self.judge(call, asked=self._dialect.needs_approval(tool))
        if refusal := tool.verdicts[call]:
            self._untold.append(f"This call was refused, and did not run: {call.name} {call.detail[:500]}\n{refusal}")
            if not self._dialect.stops_at_refusal:
                self._cancel()
        if refusal or self.stopping:
            return False
        self._dialect.allowed(tool)
        return True

    def _can_put_off(self, tool: Tool) -> bool:
        """While the agent waits for permission, no model request is under way. A cancel must lose nothing else."""
        if self._dialect.advice_by != "refusal" or tool.verdicts:
            return False
        if self._dialect.reports_each_request and 0 < self._tokens_at_last_result == self._reported.tokens:
            return False  # The model has yet to see the result of an earlier call of the same response.
        return all(other.finished or other is tool for other in self._calls.values())
