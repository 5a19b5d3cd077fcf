"""Notices a turn that is going nowhere. The first time it is nudged, and the second it is ended."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from segue.agents.config import Focus as Thresholds
from segue.agents.driver import ToolCall
from segue.agents.errors import Stuck
from segue.core.inputs import digest
from segue.core.work import Live

_NUDGES = {
    "scope": "You keep trying to change files outside your scope. Work inside it, or stop and say why you cannot.",
    "repeat": "You have made the same call several times, with the same result and no change to any file. "
    "Try something different, or stop and say what blocks you.",
    "idle": "You have worked long without changing any file. Make the change now, or stop and say what blocks you.",
}
_CAUSES = {
    "scope": "kept writing outside its scope",
    "repeat": "kept repeating a call that gave the same result",
    "idle": "kept spending without changing any file",
}


class Focus:
    def __init__(
        self, live: Live, thresholds: Thresholds, files: Callable[[], str | None], advise: Callable[[str], None]
    ) -> None:
        """`files` gives a value that changes when the files do, or None where that cannot be known."""
        self._live, self._files, self._advise = live, files, advise
        self._limits = {"scope": thresholds.out_of_scope, "repeat": thresholds.repeats, "idle": thresholds.idle_tokens}
        self._levels = dict.fromkeys(self._limits, 0)
        self._nudged: set[str] = set()
        self._commands: set[str] = set()
        self._seen: Counter[str] = Counter()
        self._tree, self._tokens_at_progress, self._score = files(), 0, 1.0

    def strayed(self) -> None:
        self._measure("scope", self._levels["scope"] + 1)

    def called(self, call: ToolCall, result: str) -> None:
        tree = self._tree if call.kind == "read" else self._files()
        # With no git to ask, any edit, and any command that is new, may have changed a file.
        guessed = tree is None and (
            call.kind == "edit" or (call.kind == "command" and call.detail not in self._commands)
        )
        self._commands.add(call.detail)
        if tree != self._tree or guessed:  # So a test run after an edit is no repeat.
            self._tree, self._tokens_at_progress = tree, self._live.usage.tokens
            self._seen.clear()
            self._nudged -= {"repeat", "idle"}
            self._levels["idle"] = 0
        self._seen[key := digest(f"{call}{result}")] += 1
        self._measure("repeat", self._seen[key] if self._seen[key] > 1 else 0)
        if self._live.work.mode != "read":
            self._measure("idle", self._live.usage.tokens - self._tokens_at_progress)

    def _measure(self, signal: str, level: int) -> None:
        self._levels[signal], action = level, None
        if level >= self._limits[signal]:
            action = "stop" if signal in self._nudged else "nudge"
        score = round(max(0, 1 - max(self._levels[each] / limit for each, limit in self._limits.items())), 1)
        if action or score != self._score:
            self._score = score
            self._live.emit("focus", {"score": score, "signal": signal if action else None, "action": action})
        if action == "stop":
            self._live.ending = Stuck(f"The agent {_CAUSES[signal]}, also after it was told so.")
        elif action:  # It gets as long again to mend its ways.
            self._nudged.add(signal)
            self._advise(_NUDGES[signal])
            self._levels[signal], self._tokens_at_progress = 0, self._live.usage.tokens
            self._seen.clear()
