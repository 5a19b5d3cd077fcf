"""For those who write patterns and drivers. Segue's own patterns use nothing but this and the public API."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from segue.agents.driver import (
    Answer,
    Attachment,
    Conversation,
    Driver,
    Function,
    Health,
    Host,
    McpServer,
    Observer,
    Position,
    Request,
    Settings,
    ToolCall,
)
from segue.core.branch import anywhere, current
from segue.core.narration import Group
from segue.core.steps import give_up, perform
from segue.core.work import Reading
from segue.workspace.protection import left_behind, protected_changes

__all__ = [
    "Answer",
    "Attachment",
    "Conversation",
    "Driver",
    "Function",
    "Health",
    "Host",
    "McpServer",
    "Observer",
    "Position",
    "Request",
    "Settings",
    "ToolCall",
    "call",
    "give_up",
    "left_behind",
    "now",
    "protected_changes",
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
    seconds: float = perform(Reading("now", lambda live: time.time()), current("now"))
    return seconds
