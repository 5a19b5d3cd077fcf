"""What the agent's tools have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_ai.tools import ToolDefinition

from segue.agents.driver import ToolCall

LONGEST_RESULT = 30_000
"""In characters."""


class ToolFailed(Exception):
    """Goes to the model as the call's result, so it says what to do differently."""


@dataclass(frozen=True)
class Action:
    """A call that is understood, and has yet to be judged."""

    call: ToolCall
    run: Callable[[], str]
    refusal: str | None = None
    """Why it cannot run, whatever the policy says."""
    judged: bool = True
    """False for the flow's own functions, which it may offer to a reading turn too."""


@dataclass(frozen=True)
class Tool:
    definition: ToolDefinition
    plan: Callable[[dict[str, Any]], Action]


def define(name: str, description: str, schema: Mapping[str, Any]) -> ToolDefinition:
    return ToolDefinition(name=name, description=description, parameters_json_schema=dict(schema), strict=False)
