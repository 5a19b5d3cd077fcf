"""One policy for every tool request from every agent."""

from __future__ import annotations

import fnmatch
import itertools
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from segue.agents.destructive import harm
from segue.agents.driver import Access, ToolCall
from segue.agents.looking import expand, looks_at, only_looks
from segue.agents.shell import UNNAMEABLE, Command, split, trimmed

# Through these, an edit would become a command, or a note for later agents, that nobody approved.
# In a linked worktree, `.git` is a file.
CONTROL_NAMES = (
    ".git",
    ".claude",
    ".codex",
    ".gemini",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
    "segue.toml",
    ".segue",
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(\[.*\])?\+?=")


@dataclass(frozen=True)
class Policy:
    access: Access
    directory: Path
    allow: Sequence[str] = ()

    def forbids(self, call: ToolCall) -> str | None:
        """Why nobody may permit this call: not a person, and not the user's own agent settings."""
        if any(UNNAMEABLE.search(str(path)) for path in call.paths if not os.path.lexists(path)):
            return "No file can have such a name."
        if self.access == "read":
            if call.kind == "read" or (call.kind == "command" and (call.confined or self._changes_nothing(call))):
                return None
            return "This turn may only read."
        if call.kind == "command" and trimmed(call.detail) not in self.allow and (found := harm(call.detail)):
            return f"This command {found}."
        if call.kind == "edit" and self.access == "edit":
            for path in call.paths:
                if self._inside(path) is None:
                    return f"{path} is outside the working directory, {self.directory}."
        return None

    def permits(self, call: ToolCall) -> bool:
        """Whether a call that the agent asks about, and that is not forbidden, goes ahead without a person."""
        if self.access == "full":
            return True
        if call.kind == "edit":
            return bool(call.paths) and all(map(self._is_plain_file, call.paths))
        if call.kind == "command":
            return call.confined or self._allowed(call)
        # An agent asks about reading only when it would reach further: outside its directory, or to the web.
        return any(fnmatch.fnmatchcase(call.name, pattern) for pattern in self.allow if pattern != "*")

    def _inside(self, path: Path) -> Path | None:
        real, base = Path(os.path.realpath(self.directory / path)), os.path.realpath(self.directory)
        return real.relative_to(base) if real.is_relative_to(base) else None

    def _is_plain_file(self, path: Path) -> bool:
        if (real := self._inside(path)) is None:
            return False
        written = path.relative_to(self.directory) if path.is_relative_to(self.directory) else real
        # Some file systems ignore case, and dots or spaces at the end of a name.
        return not any(part.casefold().rstrip(". ") in CONTROL_NAMES for part in real.parts + written.parts)

    def _changes_nothing(self, call: ToolCall) -> bool:
        commands = split(call.detail)
        if not commands:
            return False
        places = self._places(call, commands)
        return all(self._looks(command, places) for command in commands)

    def _allowed(self, call: ToolCall) -> bool:
        """Whether the line stays inside, and each of its commands matches `allow` or only looks inside."""
        if trimmed(call.detail) in self.allow:
            return self._places(call, []) is not None
        commands = split(call.detail)
        if not commands or not (places := self._places(call, commands)):
            return False
        patterns = [shlex.split(pattern) for pattern in self.allow]
        return all(
            command.words[0] == "cd"
            or any(_matches(command, pattern, places) for pattern in patterns)
            or (self._looks(command, places) and all(self._reads_inside(command, place) for place in places))
            for command in commands
        )

    def _places(self, call: ToolCall, commands: list[Command]) -> list[Path] | None:
        """Where the commands may run, given that a `cd` can fail. None unless that is surely inside."""
        start = self.directory / (call.paths[0] if call.paths else "")
        match [command for command in commands if command.words[0] == "cd"]:
            case []:
                places = [start]
            case [Command(["cd", target], globs)] if not globs and target[:1] not in "~-":
                # After a link, `..` means one thing to a shell and another to the OS.
                places = [start, start / target, Path(os.path.normpath(start / target))]
            case _:
                return None
        return places if all(self._inside(place) is not None for place in places) else None

    def _looks(self, command: Command, places: list[Path] | None) -> bool:
        if command.words[0] == "git":
            # Git runs programs that its repository's config names, so that must not be one the agent wrote:
            # one in a subfolder, or the directory itself laid out as a bare repository.
            at_top = places is not None and all(self._inside(place) == Path() for place in places)
            if not at_top or os.path.isfile(self.directory / "HEAD"):
                return False
        return only_looks(command)

    def _reads_inside(self, command: Command, place: Path) -> bool:
        paths = looks_at(command, place)
        return paths is not None and all(self._inside(path) is not None for path in paths)


def _matches(command: Command, pattern: list[str], places: list[Path]) -> bool:
    """Word by word. A last `*` stands for any further words, or none."""
    words = command.words
    if pattern[-1:] == ["*"]:
        pattern = pattern[:-1]
        words = words[: len(pattern)]
    if len(words) != len(pattern):
        return False
    for word, wanted in zip(itertools.takewhile(_ASSIGNMENT.match, words), pattern, strict=False):
        if word.partition("=")[0] != wanted.partition("=")[0]:  # `*.sh *` is not `A=x.sh rm y`.
            return False
    for word, wanted in zip(words, pattern, strict=True):
        # The program gets the names that a glob finds, so those must match too.
        found = [expand(word, place) for place in places] if word in command.globs and word != wanted else []
        if not all(
            names is not None and all(_matches_word(name, wanted) for name in names) for names in [[word], *found]
        ):
            return False
    return True


def _matches_word(word: str, pattern: str) -> bool:
    climbs = word.split("/").count("..") > pattern.split("/").count("..")  # `tests/*` is not `tests/../../x`.
    return not climbs and fnmatch.fnmatchcase(word, pattern)
