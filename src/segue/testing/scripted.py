"""An agent that says what a test tells it to."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from segue.agents.driver import Observer, ToolCall
from segue.agents.drivers.mock import StandIn, StandInTurn
from segue.agents.errors import AgentError
from segue.core.usage import Usage
from segue.core.values import for_display


class Edit:
    """A reply that writes files first, by paths relative to the agent's directory, as far as its access allows."""

    def __init__(self, files: Mapping[str, str], reply: Any = "Done.") -> None:
        self.files, self.reply = files, reply


class Tries:
    """Replies for one piece of a prompt, in order, as in `Tries("I think so", True)`. The last one repeats."""

    def __init__(self, first: Any, *later: Any) -> None:
        self._replies = [first, *later]

    def take(self) -> Any:
        return self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]


class ScriptedAgent(StandIn):
    """Stands in for every agent of a run: `my_flow.run(agent=ScriptedAgent(["the plan", "the patch"]))`.

    `replies` is a list, used in order; or a dict from a piece of the prompt to a reply, for branches that run
    in any order; or a function from the prompt to a reply. A reply is a string, an `Edit`, an exception to
    raise, or any other value, which is sent as JSON. In a dict, it may be `Tries`. Each reply counts as `usage`.
    """

    model = "scripted"

    def __init__(
        self, replies: Iterable[Any] | Mapping[str, Any] | Callable[[str], Any], usage: Usage | None = None
    ) -> None:
        self.prompts: list[str] = []
        """Every message that it was sent, corrections included."""
        self._replies: Mapping[str, Any] | Callable[[str], Any] | Iterator[Any]
        self._replies = replies if isinstance(replies, Mapping) or callable(replies) else iter(replies)
        self._usage = usage
        self._pieces: dict[Observer, str] = {}
        """The piece that each turn matched. A correction does not repeat it."""
        self._lock = threading.Lock()

    def respond(self, turn: StandInTurn) -> str:
        reply = self._reply_to(turn.request.prompt, turn.observer)
        if self._usage:
            turn.observer.spent(self._usage, self.model)
        if isinstance(reply, Edit):
            for name, content in reply.files.items():
                write(turn, turn.settings.cwd / name, content)
            reply = reply.reply
        if isinstance(reply, BaseException):
            raise reply
        return reply if isinstance(reply, str) else json.dumps(for_display(reply))

    def _reply_to(self, prompt: str, turn: Observer) -> Any:
        with self._lock:
            self.prompts.append(prompt)
            if isinstance(self._replies, Iterator):
                for reply in self._replies:
                    return reply
            elif isinstance(self._replies, Mapping):
                piece = next((piece for piece in self._replies if piece in prompt), self._pieces.get(turn))
                if piece is not None:
                    self._pieces[turn], reply = piece, self._replies[piece]
                    return reply.take() if isinstance(reply, Tries) else reply
        if callable(self._replies):
            return self._replies(prompt)
        raise AgentError(f"The scripted agent has no reply for: {prompt[:200]}")


def write(turn: StandInTurn, path: Path, content: str) -> None:
    """Edit a file as a real agent would: in plain sight, and under the policy."""
    call = ToolCall("edit", "Write", path.name, (path,))
    if turn.observer.approve(call) is None:
        turn.observer.tool_started(str(path), call)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
        turn.observer.tool_ended(str(path))
