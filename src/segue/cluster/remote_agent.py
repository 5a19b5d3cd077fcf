"""A driver whose agent is on a worker. Budgets, clocks, people and replay stay with the run's own `Watch`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import astuple
from typing import TYPE_CHECKING, Any

from segue.agents import registry
from segue.agents.driver import Answer, Health, Host, Observer, Position, Request, Settings
from segue.agents.errors import AgentCrashed, ConversationLost
from segue.agents.watch import Watch
from segue.cluster import wire
from segue.core.usage import Usage

if TYPE_CHECKING:
    from segue.cluster.fleet import Fleet


class WorkerLost(AgentCrashed):
    """To a turn, that is its agent's death: it is continued wherever it can be."""

    def __init__(self, message: str, with_its_files: bool = False) -> None:
        super().__init__(message)
        self.with_its_files = with_its_files


class RemoteDriver:
    def __init__(self, name: str, fleet: Fleet) -> None:
        self._name, self._fleet = name, fleet
        self.states_cost = getattr(registry.driver(name), "states_cost", False)

    def installed(self) -> bool:
        return True

    def health(self, settings: Settings, host: Host) -> Health:
        return Health(usable=True, pays="each worker's own login")

    def open(self, settings: Settings, host: Host, start: Position | None) -> _Conversation:
        return _Conversation(self._name, settings, start, self._fleet)


class _Conversation:
    pid = None

    def __init__(self, agent: str, settings: Settings, start: Position | None, fleet: Fleet) -> None:
        self._agent, self._settings, self._start, self._fleet = agent, settings, start, fleet
        self._had_a_turn = self.interrupted = False
        self._watch: Watch
        self._workflow = ""

    def turn(self, request: Request, observer: Observer) -> Answer:
        assert isinstance(observer, Watch)
        self._watch = watch = observer
        job = {"agent": self._agent, "start": self._start and astuple(self._start), "rules": watch.rules}
        job |= {"settings": wire.of_settings(self._settings), "request": wire.of_request(request)}
        try:
            messages, model = self._fleet.carry(watch.live, job, self)
        except (ConversationLost, WorkerLost) as error:
            if isinstance(error, ConversationLost) and not self._had_a_turn:
                raise
            # The turn must find its way anew. An agent must not go on as if edits that are gone were there.
            if getattr(error, "with_its_files", True) or not (watch.live.saved or {}).get("conversation"):
                watch.moved(Position(_NOWHERE))
            raise WorkerLost(str(error)) from None
        self._had_a_turn = True
        return Answer(messages, model)

    def interrupt(self) -> None:
        self.interrupted = True

    def close(self) -> None:
        """The worker closes a conversation once it lies idle."""

    # The listener

    def queued(self) -> AbstractContextManager[None]:
        return self._watch.paused()

    def attached(self, id: str) -> None:
        self._workflow = id
        self._watch.counted_before = Usage(*(self._watch.live.saved or {}).get("counted", {}).get(id, ()))

    def hear(self, name: str, arguments: list[Any], awaited: bool) -> Any:
        watch = self._watch
        watch.heard()
        match name, arguments:
            case "moved", [conversation, turn]:
                self._start = Position(conversation)
                watch.moved(Position(conversation, turn))
            case "spent", [usage, model]:
                self._spent(Usage(*usage), model)
            case "tool_started", [id, call]:
                watch.tool_started(id, wire.to_call(call))
            case "judged", [call, reason, strayed]:
                watch.judged(wire.to_call(call), reason, strayed)
            case "approve", [call] if awaited:
                return watch.put_to_person(wire.to_call(call))
            case "text" | "tool_ended" | "using" | "notice" | "frame", _:
                getattr(watch, name)(*arguments)
            case "call" | "advice", _ if awaited:
                return getattr(watch, name)(*arguments)
        return None

    def _spent(self, total: Usage, model: str | None) -> None:
        """Noting how much of it is in the journal, so that a run which attaches again counts only the rest."""
        watch = self._watch
        watch.spent(total, model)
        if watch.this_message.tokens > watch.counted_before.tokens:
            saved = watch.live.saved or {}
            counted = saved.get("counted", {}) | {self._workflow: astuple(watch.this_message)}
            watch.live.checkpoint(saved | {"counted": counted})


_NOWHERE = "00000000-0000-4000-8000-000000000000"
"""A conversation that no agent has, so that the turn begins again from the last one that finished."""
