"""Agents with no model behind them."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from segue.agents.driver import Answer, Health, Host, Observer, Position, Request, Settings
from segue.agents.errors import AgentError
from segue.core.schemas import example


@dataclass
class StandInTurn:
    """What a stand-in has to work with."""

    request: Request
    settings: Settings
    observer: Observer
    interrupted: threading.Event

    def pause(self, seconds: float) -> None:
        if self.interrupted.wait(seconds):
            raise AgentError("The turn was interrupted.")


class StandIn:
    """A driver whose answers come from `respond`. It remembers nothing, so any conversation can be taken up."""

    model = "stand-in"
    states_cost = True

    def respond(self, turn: StandInTurn) -> str:
        raise NotImplementedError

    def installed(self) -> bool:
        return True

    def health(self, settings: Settings, host: Host) -> Health:
        return Health(usable=True, pays="nobody: there is no model behind it")

    def open(self, settings: Settings, host: Host, start: Position | None) -> _Conversation:
        id = start.conversation if start and not start.turn else os.urandom(8).hex()
        return _Conversation(id, settings, self.model, self.respond)


class Mock(StandIn):
    """Placeholder answers, to try a flow for free. Checks pass, and `choose` takes the first option."""

    model = "mock"

    def respond(self, turn: StandInTurn) -> str:
        if turn.request.schema is not None:
            return json.dumps(example(turn.request.schema))
        return "(placeholder answer from the mock agent)"


@dataclass
class _Conversation:
    id: str
    settings: Settings
    model: str
    respond: Callable[[StandInTurn], str]
    pid: int | None = None
    _interrupted: threading.Event = field(default_factory=threading.Event)

    def turn(self, request: Request, observer: Observer) -> Answer:
        observer.moved(Position(self.id))
        try:
            text = self.respond(StandInTurn(request, self.settings, observer, self._interrupted))
        finally:
            self._interrupted.clear()
            observer.moved(Position(self.id, os.urandom(8).hex()))
        return Answer([text], request.model or self.model)

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        self._interrupted.set()
