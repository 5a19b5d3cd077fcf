"""`as_agent`: a graph or a flow as a conversation."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from segue import UsageError
from segue.extend import Claim, call, this_run
from segue.patterns.common import as_text


class Exchange(NamedTuple):
    text: str
    reply: str


class Conversation:
    """Call it with text, as you would an agent. So it can be a gate's `fix`, or a loop's `work`.

    Outside a flow, each call is a run of its own.

    A graph gets the text as `{input}`, and the transcript so far as `{history}`. A flow gets the text as its first
    argument, and the transcript as `history` if it has that parameter.

    before: Is given the text, and may return other text to use.
    after: Is given the text and the reply, and may return another reply.
    """

    def __init__(
        self,
        target: Any,
        *,
        before: Callable[[str], str | None] | None = None,
        after: Callable[[str, str], str | None] | None = None,
    ) -> None:
        self._flow = target.as_flow() if hasattr(target, "as_flow") else target
        if not (callable(self._flow) and inspect.signature(self._flow).parameters):
            raise UsageError(f"`as_agent` takes a Graph, or a flow whose first parameter is text, not {target!r:.60}.")
        self._before, self._after, self._claim = before, after, Claim()
        self.history: list[Exchange] = []

    def __call__(self, text: str) -> str:
        if this_run() and not self._claim.take():
            self.history = []
        text = _unless_none(self._before and call(self._before, text), text)
        remembers = "history" in inspect.signature(self._flow).parameters
        result = call(self._flow, text, **({"history": self.transcript} if remembers else {}))
        reply = as_text(result)
        reply = _unless_none(self._after and call(self._after, text, reply), reply)
        self.history.append(Exchange(text, reply))
        return reply

    @property
    def transcript(self) -> str:
        return "\n\n".join(f"User: {text}\n\nAssistant: {reply}" for text, reply in self.history)

    def fork(self) -> Self:
        """A new conversation that shares this one's history so far."""
        twin = copy.copy(self)
        twin.history, twin._claim = list(self.history), Claim()
        return twin


def _unless_none(value: Any, otherwise: str) -> str:
    return otherwise if value is None else str(value)


as_agent = Conversation
