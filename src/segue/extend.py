"""For those who write patterns and drivers. Segue's own patterns use nothing but this and the public API."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from segue.agents.driver import (
    Answer,
    Conversation,
    Driver,
    Health,
    Host,
    Observer,
    Position,
    Request,
    Settings,
    ToolCall,
)
from segue.core.branch import anywhere, current
from segue.core.narration import Group
from segue.core.steps import perform
from segue.core.values import dumps
from segue.core.work import Live, Work

__all__ = [
    "Answer",
    "Conversation",
    "Driver",
    "Health",
    "Host",
    "Observer",
    "Position",
    "Request",
    "Settings",
    "ToolCall",
    "call",
    "give_up",
    "now",
    "span",
]


def span(kind: str, name: str, **fields: Any) -> Group:
    """Bracket a `with` block by `<kind>_started` and `<kind>_done` events."""
    return Group(kind, name, **fields)


def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call the user's function, and await it if the flow is async. So one pattern serves both styles."""
    return anywhere("call").attempt.style.call(function, args, kwargs)


def now() -> float:
    """The Unix time at which this point was first reached."""
    seconds: float = perform(_Reading("now", lambda live: time.time()), current("now"))
    return seconds


def give_up(error: Exception) -> None:
    """Raise the error, as a step. If it escapes the flow, then on resume this returns: time for a fresh round."""

    def fail_first(live: Live) -> None:
        if not (live.previous and live.previous.form == "retry"):
            raise error

    perform(_Reading("out of attempts", fail_first), current("give_up"))


class _Reading(Work):
    mode = "read"
    harmless = True

    def __init__(self, name: str, read: Callable[[Live], Any]) -> None:
        self.name, self.inputs, self._read = name, dumps({"step": f"segue: {name}"}), read

    def run(self, live: Live) -> Any:
        return self._read(live)
