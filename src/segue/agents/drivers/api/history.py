"""A conversation's messages, kept in the journal as they come.

Each entry is one of:

    {"parent": conversation, "turn": turn}   first in a fork, which holds no copy of what came before
    {"add": [message]}                       a prompt, a response or one tool's result
    {"replace": [message, ...]}              all that is left after a compaction
    {"end": turn}                            a place that can be forked
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
)

from segue.agents.driver import Host, Position
from segue.agents.errors import ConversationLost


class History:
    def __init__(self, host: Host, start: Position | None) -> None:
        self._host = host
        self.id = start.conversation if start and not start.turn else uuid.uuid4().hex
        self.messages: list[ModelMessage] = []
        for entry in _entries(host, start):
            if "replace" in entry:
                self.messages = []
            self._extend(ModelMessagesTypeAdapter.validate_python(entry.get("add") or entry.get("replace") or []))
        if start and start.turn:
            host.remember(self.id, {"parent": start.conversation, "turn": start.turn})

    def tell(self, part: ModelRequestPart) -> None:
        self.add(ModelRequest([part]))

    def add(self, message: ModelMessage) -> None:
        self._remember("add", [message])
        self._extend([message])

    def replace(self, messages: list[ModelMessage]) -> None:
        self._remember("replace", messages)
        self.messages = messages

    def end_turn(self) -> Position:
        turn = uuid.uuid4().hex
        self._host.remember(self.id, {"end": turn})
        return Position(self.id, turn)

    def unanswered(self) -> list[ToolCallPart]:
        """The calls that an interrupt or a crash left with no result."""
        answered: set[str] = set()
        for message in reversed(self.messages):
            if isinstance(message, ModelResponse):
                return [call for call in message.tool_calls if call.tool_call_id not in answered]
            answered |= {part.tool_call_id for part in message.parts if isinstance(part, ToolReturnPart)}
        return []

    def _remember(self, kind: str, messages: list[ModelMessage]) -> None:
        self._host.remember(self.id, {kind: ModelMessagesTypeAdapter.dump_python(messages, mode="json")})

    def _extend(self, messages: Sequence[ModelMessage]) -> None:
        for message in messages:
            # Providers want all the results of one response in one message.
            if isinstance(message, ModelRequest) and self.messages and isinstance(self.messages[-1], ModelRequest):
                self.messages[-1] = ModelRequest([*self.messages[-1].parts, *message.parts])
            elif message.parts:
                self.messages.append(message)


def _entries(host: Host, place: Position | None) -> list[dict[str, Any]]:
    """All that leads up to a place, through any forks."""
    entries: list[dict[str, Any]] = []
    while place:
        own, end = host.recall(place.conversation), {"end": place.turn}
        if not own or (place.turn and end not in own):
            raise ConversationLost(f"The journal has no record of this place in conversation {place.conversation}.")
        entries[:0] = own[: own.index(end)] if place.turn else own
        place = Position(own[0]["parent"], own[0]["turn"]) if "parent" in own[0] else None
    return entries
