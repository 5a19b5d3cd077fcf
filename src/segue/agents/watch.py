"""Watches one turn: journals what the agent does, judges its requests, and ends it when it must end."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from segue.agents.bounds import Bounds
from segue.agents.clock import Clock
from segue.agents.config import Config
from segue.agents.driver import Answer, Conversation, Position, Request, ToolCall
from segue.agents.errors import AgentError, Stuck, TooManyToolCalls
from segue.agents.focus import Focus
from segue.agents.messages import Messages
from segue.agents.person import Person
from segue.agents.policy import Policy
from segue.agents.prices import Prices
from segue.agents.tools import ASK, Toolbox
from segue.core.budgets import Meter
from segue.core.errors import UsageError, Waiting
from segue.core.usage import Usage
from segue.core.work import Live
from segue.workspace.tracker import track

if TYPE_CHECKING:
    from segue.agents.dialogue import Target
    from segue.agents.options import Options

MAX_TEXT_CHARACTERS = 64_000_000
"""For a whole turn. It keeps a runaway agent from filling the memory and the journal."""
_TICK_SECONDS = 0.1
_LONGEST_DETAIL = 4000
_WRAP_UP = "The budget for this work is nearly spent. Start nothing new: finish what you can, and give your answer now."


class Watch:
    """The `Observer` of a turn, its corrections and recoveries included."""

    def __init__(
        self, live: Live, policy: Policy, options: Options, tools: Toolbox, meter: Meter, config: Config
    ) -> None:
        self.denied: str | None = None
        """The last request refused since the last message was sent."""
        self.calls = self._characters = 0
        self.bounds, self.person = Bounds(live, policy.directory, options.scope), Person(live, self.paused)
        self.live, self._policy, self._options, self._tools, self._meter = live, policy, options, tools, meter
        self._clock, self._prices = Clock(options.timeout), Prices(config.prices)
        self._states_cost = False
        self._messages = Messages(live)
        self._running: dict[str, tuple[ToolCall, int]] = {}
        """Each call, with the `seq` of the event that told of it."""
        self._earlier = self.this_message = Usage()
        self.counted_before = Usage()
        """The part of `this_message` that an earlier attempt has journalled, where a worker went on without it."""
        self._unsent: list[str] = []
        self._advice: list[str] = []
        self._told_to_wrap_up = False
        self._lock = threading.Lock()
        tracker = track(live.branch.attempt)
        self._focus = (
            Focus(live, config.focus, lambda: tracker.glance(live), self._advice.append) if options.focus else None
        )

    def serve(self, target: Target) -> None:
        """The next message goes to this agent."""
        self._states_cost = getattr(target.driver, "states_cost", False)
        self.using(target.model)

    def send(self, conversation: Conversation, request: Request) -> Answer:
        self._end_if_due()
        self.denied, self._earlier, self.this_message = None, self.live.usage, Usage()
        self._clock.heard()
        self._running.clear()
        with self._timing(conversation):
            answer = conversation.turn(request, self)
        # Whatever it said last, that is no success.
        if isinstance(self.live.ending, Stuck | TooManyToolCalls | Waiting):
            raise self.live.ending
        self._check_counted(answer.model)
        return answer

    def close(self) -> None:
        self._messages.close()
        self.bounds.release()

    @property
    def interrupted(self) -> bool:
        return self.live.halted

    def has_room(self) -> bool:
        return self._meter.has_room()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self._clock.paused(), self.live.branch.attempt.budgets.not_counting(self.live.branch):
            yield

    # The Observer

    def moved(self, position: Position) -> None:
        place = {"conversation": position.conversation, "turn": position.turn, "directory": str(self._policy.directory)}
        self.live.checkpoint((self.live.saved or {}) | place, sync=position.turn is None)

    def using(self, model: str | None) -> None:
        if model and not self._states_cost and self._meter.counts("usd") and not self._prices.knows(model):
            raise _unpriced(model)

    def text(self, delta: str) -> None:
        self._characters += len(delta)
        if self._characters > MAX_TEXT_CHARACTERS:
            raise AgentError(f"The agent said over {MAX_TEXT_CHARACTERS:,} characters. Ask for large results as files.")
        with self._lock:
            self._unsent.append(delta)

    def tool_started(self, id: str, call: ToolCall) -> None:
        self.calls += 1
        if self._options.max_tool_calls is not None and self.calls > self._options.max_tool_calls:
            self.live.ending = TooManyToolCalls(f"The turn has made its {self._options.max_tool_calls} tool calls.")
        self._meter.wants_a_tool()
        self._end_if_due()
        if call.kind == "edit":
            base = self._policy.directory
            seq = self._progress(
                "edit", paths=[str(p.relative_to(base) if p.is_relative_to(base) else p) for p in call.paths]
            )
        else:
            seq = self._progress("tool", tool=call.name, detail=self._detail(call))
        self._running[id] = call, seq

    def tool_ended(self, id: str, result: str = "") -> None:
        if id not in self._running:
            return
        call, seq = self._running.pop(id)
        self.live.emit("tool_ended", {"call": seq})
        if self._focus:
            self._focus.called(call, result)

    def call(self, name: str, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        self._end_if_due()
        if name != ASK.name or not self._tools.asks:
            return self._tools.call(self.live.branch.attempt, name, arguments)
        if not (question := str(arguments.get("question", "")).strip()):
            return "The question is empty.", True
        if (answer := self.person.answers(question)) is None:
            raise AgentError("The turn waits for a person.")
        return answer, False

    def advice(self) -> str | None:
        if self._meter.should_wrap_up() and not self._told_to_wrap_up:
            self._told_to_wrap_up = True
            self._advice.append(_WRAP_UP)
        text, self._advice[:] = "\n".join(self._advice), []
        if text:
            self.live.emit("advice", {"text": text})
        return "\n\n".join(filter(None, [text, *self._messages.deliver()])) or None

    def spent(self, total: Usage, model: str | None) -> None:
        self.this_message = self._prices.of(total, self.this_message, model)
        self.live.spent(self._earlier + self.this_message.beyond(self.counted_before))
        self._meter.report(self.live.usage)
        if self.this_message.usd is None and model and not self._states_cost and self._meter.counts("usd"):
            self._meter.lost_count("usd")
            self.live.ending = self.live.ending or _unpriced(model)

    def notice(self, message: str) -> None:
        self._progress("notice", text=message)

    def frame(self, direction: str, frame: Mapping[str, Any]) -> None:
        if direction == "in":
            self._clock.heard()
        if self.live.branch.attempt.options.raw:
            self.live.emit("raw", {"direction": direction, "frame": frame})

    def veto(self, call: ToolCall) -> str | None:
        forbidden = self._policy.forbids(call)
        strayed = None if forbidden else self.bounds.refuses(call)
        if reason := self.judged(call, forbidden or strayed, bool(strayed)):
            return reason
        return self._refuse(call, self.bounds.hold(call.paths) if call.kind == "edit" else None)

    def approve(self, call: ToolCall) -> str | None:
        if (reason := self.veto(call)) or self._policy.permits(call):
            return reason
        return self.put_to_person(call)

    # The parts of that, for an agent on another machine, which judges by the files that are there

    @property
    def rules(self) -> dict[str, Any]:
        """Under `strict`, each call must wait until `judged` and `tool_started` have let the turn go on."""
        strict = self._meter.counts("usd") or self._meter.counts("tokens") or self._options.max_tool_calls is not None
        policy = {"access": self._policy.access, "allow": self._policy.allow, "scope": self._options.scope}
        return policy | {"strict": strict, "raw": self.live.branch.attempt.options.raw}

    def heard(self) -> None:
        self._clock.heard()

    def judged(self, call: ToolCall, reason: str | None, strayed: bool) -> str | None:
        self._meter.wants_a_tool()
        self._end_if_due()
        if strayed and self._focus:
            self._focus.strayed()
        return self._refuse(call, reason)

    def put_to_person(self, call: ToolCall) -> str | None:
        return self._refuse(call, self.person.approves(call))

    # Private

    def _end_if_due(self) -> None:
        """Only between requests. One that is under way is paid for, and may be the one with the answer."""
        if self.live.ending or self._meter.is_over():
            raise AgentError("The turn was ended.")  # The step puts `ending` in its place.

    def _check_counted(self, model: str | None) -> None:
        """Unknown is not zero. Where that shows only after a turn, no second one goes uncounted."""
        usage, limited = self.this_message, self._meter.counts("usd") or self._meter.counts("tokens")
        if limited and not usage.tokens and not self._states_cost:
            self._meter.lost_count("usd", "tokens")
            raise UsageError(
                "This agent reports no usage, so dollars and tokens cannot be limited. Limit turns or seconds."
            )
        if usage.usd is None and self._meter.counts("usd"):
            self._meter.lost_count("usd")
            raise _unpriced(model or "the agent's model")

    def _refuse(self, call: ToolCall, reason: str | None) -> str | None:
        if reason:
            self.denied = f"{call.name} {self._detail(call)}".strip()
            self._progress("denied", tool=call.name, detail=self._detail(call), reason=reason)
        return reason

    def _detail(self, call: ToolCall) -> str:
        return self.live.branch.secrets.hide(call.detail)[:_LONGEST_DETAIL]

    def _progress(self, kind: str, **fields: Any) -> int:
        self._show_text(all=True)
        return self.live.emit("agent_progress", {"kind": kind} | fields)

    def _show_text(self, all: bool) -> None:
        with self._lock:
            text = "".join(self._unsent)
            cut = len(text) if all else self.live.branch.secrets.safe_cut(text)
            self._unsent = [text[cut:]]
            if cut:
                self.live.emit("agent_progress", {"kind": "text", "text": text[:cut]})

    @contextlib.contextmanager
    def _timing(self, conversation: Conversation) -> Iterator[None]:
        ended = threading.Event()

        def keep_time() -> None:
            while not ended.wait(_TICK_SECONDS):
                self._show_text(all=False)
                self._messages.fetch()
                if late := self._clock.overdue(bool(self._running)):
                    self.live.ending = self.live.ending or late
                if self.interrupted or (self._running and self._meter.is_over()):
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


def _unpriced(model: str) -> UsageError:
    return UsageError(
        f"The price of {model} is unknown, so a limit in dollars cannot be kept. Give its price in segue.toml, "
        f'under [prices."{model}"], or limit tokens instead: --max-usd none --max-tokens N'
    )
