"""Counts what one turn uses, from what the protocol itself reports."""

from __future__ import annotations

from dataclasses import replace

from segue.agents.drivers.pipe import Json
from segue.core.usage import Usage

STREAM_ENDED = "its model's stream ended before the answer was whole"


class Meter:
    """Tokens come with the end of each prompt. Dollars, if at all, come as a running total for the session."""

    def __init__(self, cost: float | None) -> None:
        self.cost = self._cost_before = cost
        """The session's running total."""
        self.model: str | None = None
        """The model that did serve the turn, where the agent tells only afterwards."""
        self.status: int | None = None
        """The HTTP status of the model call that failed, where the agent's error leaves it out."""
        self.warning: str | None = None
        self._tokens = Usage()

    @property
    def total(self) -> Usage:
        spent = None if self.cost is None or self._cost_before is None else round(self.cost - self._cost_before, 10)
        return replace(self._tokens, usd=spent or None)  # An agent says 0 for a model whose price it lacks.

    @property
    def cut_off(self) -> str | None:
        """Why the answer is not whole, where an agent calls the turn finished and only its accounts show otherwise."""
        return None

    def hear(self, frame: Json) -> None:
        match frame:
            case {"params": {"update": {"cost": {"amount": int(cost) | float(cost), "currency": "USD"}}}}:
                self.cost = cost
            case {"result": {"usage": dict(usage)}}:
                self._tokens += _tokens(usage)


def _tokens(usage: Json) -> Usage:
    names = ("input", "output", "thought", "cachedRead", "cachedWrite", "total")
    input, output, thought, read, written, total = (usage.get(f"{name}Tokens") or 0 for name in names)
    if total in (input + output, input + output + thought):  # Then the cached tokens are among the input.
        input = max(0, input - read - written)
    return Usage(input, output + thought, read, written)
