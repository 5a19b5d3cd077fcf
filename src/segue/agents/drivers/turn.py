"""The course of a turn, which is the same whatever the protocol."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ParamSpec

from segue.agents.driver import Answer, Observer, ToolCall
from segue.agents.drivers.inbox import Inbox
from segue.agents.drivers.pipe import Json, Pipe
from segue.agents.drivers.reading import optional_string, plausible
from segue.agents.errors import AgentCrashed
from segue.core.usage import Usage

PATIENCE = 5.0
"""Seconds that an agent has to obey an interrupt, before its process is ended."""

# An agent ignores an interrupt that overtakes the start of its turn, so it is repeated.
_REPEAT_STOP = 0.25
_LONGEST_RESULT = 8000

STOPPING = "The turn is being stopped."

P = ParamSpec("P")


class Turn(ABC):
    """A subclass speaks the protocol. However `run` ends, the agent is no longer at work."""

    def __init__(self, pipe: Pipe, inbox: Inbox, observer: Observer) -> None:
        self.pipe = pipe
        self.inbox = inbox
        self.observer = observer
        self.deadline: tuple[float, BaseException] | None = None
        """A monotonic time at which to give up, and the cause, unless this is cleared before."""
        self._cause: BaseException | None = None
        self._tools: dict[str, bool] = {}  # For each tool seen, whether it still runs.

    @abstractmethod
    def begin(self) -> None:
        """Send the prompt."""

    @abstractmethod
    def hear(self, frame: Json) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Ask the agent to end the turn. Called again and again until it has."""

    @abstractmethod
    def ended(self) -> bool: ...

    @abstractmethod
    def answer(self) -> Answer:
        """What the ended turn came to. Raises `AgentError` if that is no answer."""

    def run(self) -> Answer:
        self.inbox.check()
        with self.inbox.listening():
            for stage in (self._follow, self._wind_down):
                try:
                    stage()
                except BaseException as error:
                    self.give_up(error)
            for id in self._tools:
                self.tool_ended(id)
            if self._cause:
                raise self._cause
            return self.answer()

    @property
    def stopping(self) -> bool:
        return self.inbox.interrupted or self._cause is not None

    def give_up(self, cause: BaseException) -> None:
        """Stop the agent, and then raise `cause`. The first cause wins."""
        self._cause = self._cause or cause

    def tell(self, listener: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Call the observer. What it raises has to wait until the agent has stopped."""
        try:
            listener(*args, **kwargs)
        except BaseException as error:
            self.give_up(error)

    def judge(self, call: ToolCall, *, asked: bool) -> str | None:
        """Why the call may not run, or None. Any doubt is a refusal."""
        refusal = None
        try:
            if not self.stopping:
                refusal = self.observer.veto(call)
                if refusal is None and asked:
                    refusal = self.observer.approve(call)
        except BaseException as error:
            self.give_up(error)
        return STOPPING if self.stopping else refusal

    def tool_started(self, id: str, call: ToolCall) -> None:
        if id not in self._tools:
            self._tools[id] = True
            self.tell(self.observer.tool_started, id, call)

    def tool_ended(self, id: str, result: str = "") -> None:
        if self._tools.get(id):
            self._tools[id] = False
            self.tell(self.observer.tool_ended, id, result[:_LONGEST_RESULT])

    def call(self, name: str, arguments: Json) -> tuple[str, bool]:
        """Run one of the conversation's functions. Returns its text, and whether that is an error."""
        try:
            if not self.stopping:
                return self.observer.call(name, arguments)
        except BaseException as error:
            self.give_up(error)
        return STOPPING, True

    def advice(self) -> str | None:
        """Ask only when the model can still be told, since asking uses the advice up."""
        try:
            if not self.stopping:
                return self.observer.advice()
        except BaseException as error:
            self.give_up(error)
        return None

    def spent(self, total: Usage, model: str | None) -> None:
        self.tell(self.observer.spent, plausible(total), optional_string(model))

    def sent(self, frame: Json) -> None:
        self.tell(self.observer.frame, "out", frame)

    def _follow(self) -> None:
        self.begin()
        while not self.ended() and not self.stopping:
            frame = self.inbox.take(_REPEAT_STOP if self.deadline else None)
            self._receive(frame)
            # A frame that was waiting to be read might have cleared the deadline.
            if not frame and self.deadline and time.monotonic() > self.deadline[0]:
                self.give_up(self.deadline[1])

    def _wind_down(self) -> None:
        stop_at = time.monotonic()
        deadline = stop_at + PATIENCE
        while not self.ended():
            now = time.monotonic()
            if now > deadline:
                because = f"The agent ignored an interrupt for {PATIENCE:g} seconds, so its process was ended."
                self.pipe.end(because)
                raise AgentCrashed(because)
            if now >= stop_at:
                self.stop()
                stop_at = now + _REPEAT_STOP
            self._receive(self.inbox.take(stop_at - now))

    def _receive(self, frame: Json | None) -> None:
        if frame:
            self.tell(self.observer.frame, "in", frame)
            self.hear(frame)
