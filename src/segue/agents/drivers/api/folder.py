"""The agent's directory, which its file tools cannot leave."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from segue.agents.drivers.api.tool import ToolFailed

_Rules = list[tuple[Path, GitIgnoreSpec]]


class Folder:
    def __init__(self, root: Path, check_stop: Callable[[], None]) -> None:
        self._root = Path(os.path.realpath(root))
        self._check_stop = check_stop

    def refusal(self, path: str) -> str | None:
        if "\0" in path:
            return "A path cannot hold a NUL character."
        real = self._real(path)
        # At a loop of links `realpath` gives up, and may leave a later link in its result.
        if not real.is_relative_to(self._root) or any(map(os.path.islink, (real, *real.parents))):
            return f"{path} leads outside the working directory, {self._root}. The file tools work only inside it."
        return None

    def resolve(self, path: str) -> Path:
        """Checks anew, since a link may have changed while a person was asked."""
        if refusal := self.refusal(path):
            raise ToolFailed(refusal)
        return self._real(path)

    def file(self, path: str) -> Path:
        """An existing, ordinary file. Opening a pipe or a device could block for ever."""
        if (real := self.resolve(path)).is_file():
            return real
        problem = "is not an ordinary file" if real.exists() else "does not exist"
        raise ToolFailed(f"{path} {problem}. Use `list` to see what is there.")

    def name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def walk(self, path: str) -> Iterator[Path]:
        """The files at or below a path, less those that git ignores. Links are named but never followed."""
        start = self.resolve(path)
        if not start.is_dir():
            return iter([self.file(path)])
        above = [folder for folder in reversed(start.parents) if folder.is_relative_to(self._root)]
        rules = [rule for folder in above for rule in _rules(folder)]
        # Whoever names an ignored folder wants to see into it.
        return self._walk(start, [] if _ignored(start, rules) else rules)

    def _walk(self, folder: Path, rules: _Rules) -> Iterator[Path]:
        rules = rules + _rules(folder)
        for path in sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else ():
            self._check_stop()
            if path.name == ".git" or _ignored(path, rules):
                continue
            if path.is_dir() and not path.is_symlink():
                yield from self._walk(path, rules)
            else:
                yield path

    def _real(self, path: str) -> Path:
        return Path(os.path.realpath(self._root / path))


def _rules(folder: Path) -> _Rules:
    file = folder / ".gitignore"
    try:
        lines = file.read_text("utf-8").splitlines() if file.is_file() and not file.is_symlink() else []
        return [(folder, GitIgnoreSpec.from_lines(lines))] if lines else []
    except (OSError, ValueError):
        return []


def _ignored(path: Path, rules: _Rules) -> bool:
    for folder, spec in reversed(rules):  # The nearest file that says anything decides.
        verdict = spec.check_file(path.relative_to(folder).as_posix() + "/" * path.is_dir()).include
        if verdict is not None:
            return verdict
    return False
