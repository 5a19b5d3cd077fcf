"""Which driver serves a name, and which agent serves a flow that names none."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from segue.agents.driver import C, Driver
from segue.agents.errors import AgentMissing
from segue.core.attempt import Attempt
from segue.core.errors import UsageError
from segue.core.span import Span
from segue.workspace import process

REAL = ("claude", "codex", "opencode", "gemini")
"""The agents that may be picked without being named, in order. Never a stand-in."""


@cache
def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group="segue.drivers")}


def check_name(name: object, profiles: Collection[str] = ()) -> None:
    if name not in REAL and name not in (known := _entry_points()):
        raise UsageError(
            f"There is no agent called {name!r}. Choose one of: {', '.join(sorted({*known, *profiles} - {'demo'}))}."
        )


@cache
def driver(name: str) -> Driver:
    check_name(name)
    made: Driver = _entry_points()[name].load()()
    return made


def default_agent(attempt: Attempt) -> str:
    """The run's own default, or else the first agent installed, which the run then keeps."""
    defaults = attempt.setup.get("defaults", {})
    if name := defaults.get("agent"):
        return str(name)
    for name in REAL:
        if driver(name).installed():
            attempt.save(defaults=defaults | {"agent": name})
            return name
    raise AgentMissing(
        "No coding agent is installed. Install Claude Code (npm install -g @anthropic-ai/claude-code) or "
        "Codex (npm install -g @openai/codex), and check it with `segue doctor`. "
        "To try the flow with placeholder answers, run it with `segue run FILE --agent mock`."
    )


class RunHost:
    """What an attempt lends to one conversation's driver."""

    def __init__(self, span: Span) -> None:
        self.span = span
        """The turn in progress."""

    def start(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> process.Process:
        started = process.start(argv, cwd=cwd, env=env, lock=self.span.branch.attempt.lock)
        self.span.emit("process_started", {"pid": started.pid, "program": argv[0]})
        return started

    def remember(self, conversation: str, entry: Any) -> None:
        self.span.branch.attempt.memory.remember(self.span, conversation, entry)

    def recall(self, conversation: str) -> list[Any]:
        return self.span.branch.attempt.memory.recall(self.span, conversation)

    def shared(self, key: Hashable, make: Callable[[], C]) -> C:
        return self.span.branch.attempt.shared(key, make)


class LoneHost:
    """A driver's host outside any run."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._shared: dict[Hashable, Any] = {}

    def start(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> process.Process:
        return self._stack.enter_context(process.start(argv, cwd=cwd, env=env))

    def remember(self, conversation: str, entry: Any) -> None:
        """There is no journal to keep it in."""

    def recall(self, conversation: str) -> list[Any]:
        return []

    def shared(self, key: Hashable, make: Callable[[], C]) -> C:
        if key not in self._shared:
            self._shared[key] = self._stack.enter_context(contextlib.closing(make()))
        made: C = self._shared[key]
        return made
