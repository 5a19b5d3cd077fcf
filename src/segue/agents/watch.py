"""Watches one turn: journals what the agent does, judges its requests, and keeps its clocks."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from segue.agents.driver import Answer, Conversation, Position, Request, ToolCall
from segue.agents.errors import AgentError
from segue.agents.policy import Policy
from segue.agents.prices import priced
from segue.core.errors import Stopped, TimedOut
from segue.core.questions import Question
from segue.core.usage import Usage
from segue.core.work import Live

SILENCE_SECONDS = 600.0
_TICK_SECONDS = 0.1
_LONGEST_DETAIL = 4000


class Watch:
    """The `Observer` of a turn, its corrections and recoveries included."""

    def __init__(self, live: Live, policy: Policy, timeout: float) -> None:
        self.denied: str | None = None
        """The last request refused since the last message was sent."""
        self.used_tools = False
        self._live, self._policy, self._timeout = live, policy, timeout
        # A monotonic clock stands still while the machine sleeps.
        self._began = self._heard = time.monotonic()
        self._asking = False
        self._late: str | None = None
        self._tools: set[str] = set()
        self._earlier = self._this_message = Usage()
        self._unsent: list[str] = []
        self._lock = threading.Lock()
        self._approvals = itertools.count(1)

    def send(self, conversation: Conversation, request: Request) -> Answer:
        self.denied, self._heard = None, time.monotonic()
        self._earlier, self._this_message = self._live.usage, Usage()
        self._tools.clear()
        try:
            with self._timing(conversation):
                return conversation.turn(request, self)
        except AgentError:
            if self._late:
                raise TimedOut(self._late) from None
            raise

    @property
    def interrupted(self) -> bool:
        return bool(self._late) or self._live.halted

    # The Observer

    def moved(self, position: Position) -> None:
        place = {"conversation": position.conversation, "turn": position.turn}
        self._live.checkpoint((self._live.saved or {}) | place, sync=position.turn is None)

    def text(self, delta: str) -> None:
        with self._lock:
            self._unsent.append(delta)

    def tool_started(self, id: str, call: ToolCall) -> None:
        self._tools.add(id)
        self.used_tools = True
        if call.kind == "edit":
            base = self._policy.directory
            self._progress(
                "edit", paths=[str(p.relative_to(base) if p.is_relative_to(base) else p) for p in call.paths]
            )
        else:
            self._progress("tool", tool=call.name, detail=self._detail(call))

    def call(self, name: str, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        return f"There is no tool {name}.", True

    def advice(self) -> str | None:
        return None

    def using(self, model: str | None) -> None:
        pass

    def tool_ended(self, id: str, result: str = "") -> None:
        self._tools.discard(id)

    def spent(self, total: Usage, model: str | None) -> None:
        self._this_message = priced(total, self._this_message, model)
        self._live.spent(self._earlier + self._this_message)

    def notice(self, message: str) -> None:
        self._progress("notice", text=message)

    def frame(self, direction: str, frame: Mapping[str, Any]) -> None:
        if direction == "in":
            self._heard = time.monotonic()
        if self._live.branch.attempt.options.raw:
            self._live.emit("raw", {"direction": direction, "frame": frame})

    def veto(self, call: ToolCall) -> str | None:
        return self._refuse(call, self._policy.forbids(call))

    def approve(self, call: ToolCall) -> str | None:
        if (reason := self.veto(call)) or self._policy.permits(call):
            return reason
        if not self._live.branch.attempt.attended:
            return self._refuse(call, "The flow's `allow` list does not cover this, and nobody is there to approve it.")
        return self._refuse(call, None if self._ask(call) else "The user did not approve this.")

    # Private

    def _ask(self, call: ToolCall) -> bool:
        def pause(seconds: float) -> None:
            if self._live.halted:
                raise Stopped
            time.sleep(seconds)

        text = f"Let the agent use {call.name}?\n{call.detail or ', '.join(map(str, call.paths))}"
        question = Question(f"{self._live.id}.{next(self._approvals)}", text, {"type": "boolean"})
        self._asking, asked = True, time.monotonic()
        try:
            return question.put(self._live, pause, lasting=False) is True
        except Stopped:
            return False
        finally:
            self._heard = time.monotonic()
            self._began += self._heard - asked
            self._asking = False

    def _refuse(self, call: ToolCall, reason: str | None) -> str | None:
        if reason:
            self.denied = f"{call.name} {self._detail(call)}".strip()
            self._progress("denied", tool=call.name, detail=self._detail(call), reason=reason)
        return reason

    def _detail(self, call: ToolCall) -> str:
        return self._live.branch.secrets.hide(call.detail)[:_LONGEST_DETAIL]

    def _progress(self, kind: str, **fields: Any) -> None:
        self._show_text(all=True)
        self._live.emit("agent_progress", {"kind": kind} | fields)

    def _show_text(self, all: bool) -> None:
        with self._lock:
            text = "".join(self._unsent)
            cut = len(text) if all else self._live.branch.secrets.safe_cut(text)
            self._unsent = [text[cut:]]
            if cut:
                self._live.emit("agent_progress", {"kind": "text", "text": text[:cut]})

    @contextmanager
    def _timing(self, conversation: Conversation) -> Iterator[None]:
        ended = threading.Event()

        def keep_time() -> None:
            while not ended.wait(_TICK_SECONDS):
                self._show_text(all=False)
                self._late = self._overdue()
                if self.interrupted:
                    conversation.interrupt()
                    return

        keeper = threading.Thread(target=keep_time, name="segue-turn-clock", daemon=True)
        keeper.start()
        try:
            yield
        finally:
            ended.set()
            keeper.join()
            self._show_text(all=True)

    def _overdue(self) -> str | None:
        now = time.monotonic()
        if self._asking:
            return None
        if now - self._began > self._timeout:
            return f"The turn passed its limit of {self._timeout:g} s. Raise `timeout=`, and resume to continue it."
        if now - self._heard > SILENCE_SECONDS and not self._tools:
            return f"The agent was silent for {SILENCE_SECONDS:g} s with no tool running. Resume to continue the turn."
        return None
