"""Which files a turn may touch: those in its `scope`, less those that another turn holds."""

from __future__ import annotations

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from segue.agents.driver import ToolCall
from segue.core.errors import UsageError
from segue.core.work import Live
from segue.workspace import patterns
from segue.workspace.tracker import track

# Claude Code writes a file under such a name, and then renames it.
_HALF_WRITTEN = re.compile(r".+\.tmp\.\d+\.[0-9a-f]{12}")


class Neighbours:
    """The turns of one attempt, as they see each other."""

    def __init__(self) -> None:
        self.holders: dict[str, Live] = {}
        self.scopes: dict[int, Callable[[Path], bool]] = {}
        self.lock = threading.Lock()

    def close(self) -> None:
        pass


class Scope:
    """With no patterns, it covers everything."""

    def __init__(self, directory: Path, wanted: Sequence[str] | None) -> None:
        self._directory, self._wanted = Path(os.path.realpath(directory)), wanted
        self._matches = None if wanted is None else patterns.matcher(patterns.from_root(wanted, "."))

    def covers(self, path: Path) -> bool:
        if not self._matches:
            return True
        real = Path(os.path.realpath(self._directory / path))
        return real.is_relative_to(self._directory) and self._matches(real.relative_to(self._directory).as_posix())

    def refuses(self, call: ToolCall) -> str | None:
        if call.kind == "edit" and (strays := [str(path) for path in call.paths if not self.covers(path)]):
            return f"{strays[0]} is outside this task's scope: {', '.join(self._wanted or ['no files'])}."
        return None


class Bounds(Scope):
    def __init__(self, live: Live, directory: Path, scope: Sequence[str] | None) -> None:
        super().__init__(directory, scope)
        self._live, self._scope = live, scope
        self._neighbours = live.branch.attempt.shared("neighbours", Neighbours)
        self._tracker = track(live.branch.attempt)
        self._held: list[str] = []
        if scope is not None:
            if live.work.mode != "read" and not self._tracker.tracks(live):
                raise UsageError("`scope` finds a shell's edits in git's diff, so it needs a git checkout.")
            self._neighbours.scopes[live.id] = self.covers

    def hold(self, paths: Sequence[Path]) -> str | None:
        """Take the files until the turn ends, or say who has one. Waiting for it could deadlock."""
        keys = [os.path.normcase(os.path.realpath(self._directory / path)) for path in paths]
        holders = self._neighbours.holders
        with self._neighbours.lock:
            for path, key in zip(paths, keys, strict=True):
                if (holder := holders.get(key, self._live)) is not self._live:
                    return (
                        f'Another agent is editing {path} just now, for "{holder.name}". '
                        "Leave that file to it, and say in your answer what it still needs."
                    )
            holders.update(dict.fromkeys(keys, self._live))
            self._held += keys
        return None

    def release(self) -> None:
        with self._neighbours.lock:
            for key in self._held:
                self._neighbours.holders.pop(key, None)

    def sweep(self) -> None:
        """Remove what a kill in the middle of a write has left, or it would be merged as the turn's work."""
        if self._live.work.mode == "read" or not self._tracker.tracks(self._live):
            return
        paths, beside = self._tracker.changed_by(self._live)
        for path in (each for each in paths if _HALF_WRITTEN.fullmatch(each.name)):
            with contextlib.suppress(FileNotFoundError):
                if not beside or time.time() - path.stat().st_mtime > 1:  # Or a neighbour may be writing it just now.
                    path.unlink()

    def changed_outside(self) -> list[str]:
        """What the turn has changed outside its scope by any means, going by the diff."""
        if self._scope is None or self._live.work.mode == "read":
            return []
        paths, beside = self._tracker.changed_by(self._live)
        outside = {path: os.path.relpath(path, self._directory) for path in paths if not self.covers(path)}
        # A step that ran beside it in the same directory may be the author. One with no scope may be, of anything.
        scopes = [self._neighbours.scopes.get(step) for step in beside]
        strays = [name for path, name in outside.items() if not any(covers and covers(path) for covers in scopes)]
        if not strays or all(scopes):
            return strays
        text = f"Changed outside the scope, by this turn or by a step beside it that has none: {', '.join(strays[:50])}"
        self._live.emit("agent_progress", {"kind": "notice", "text": text})
        return []
