"""One policy for every tool request from every agent."""

from __future__ import annotations

import fnmatch
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from segue.agents.driver import Access, ToolCall

_SEPARATORS = frozenset({";", "&&", "||", "|"})
_QUIET = re.compile(r"(?<=\s)(2>&1|[12]?>\s*/dev/null)(?=\s|;|\||$)")
_WORD = re.compile(r"""(?:'[^']*'|"(?:[^"\\$`]|\\[^\n])*"|\\[^\n]|[^\s'"\\$`;&|<>(){}#])+|&&|\|\||[;|]|[ \t]+""")

# Programs that only look, and the options that would make them do more.
_LOOKING = dict.fromkeys(("basename", "cat", "cd", "cut", "diff", "du", "echo", "grep", "head", "ls"), "")
_LOOKING |= dict.fromkeys(("nl", "pwd", "stat", "tail", "true", "wc", "which"), "")
_LOOKING |= {"find": r"-(delete|exec|ok|fprint|fls)", "rg": r"--(pre|hostname-bin|search-zip)|-\w*z"}
_GIT_LOOKING = frozenset({"blame", "diff", "log", "ls-files", "rev-parse", "show", "status"})

# Files through which an edit would become a command that nobody approved.
_CONTROL_FOLDERS = frozenset({".git", ".claude", ".codex"})

_START = r"(?:^|[;&|(\n`])\s*(?:(?:sudo|command|exec|env)\s+)*(?:\S*/)?"
_ARGUMENTS = r"[^;&|\n]{0,500}"
_EVERYTHING = r"""["']?(/|~|\$HOME|\$\{HOME\})["']?/?\*?"""
_GIT = rf"{_START}git\s{_ARGUMENTS}\b"
_DESTRUCTIVE = {
    "removes the whole disk or home folder": rf"{_START}rm\s{_ARGUMENTS}(?<=\s){_EVERYTHING}(?=[\s;&|)]|$)",
    "overwrites a disk": rf"{_START}(mkfs\b|dd\s{_ARGUMENTS}of=/dev/(?!null|std))|>\s*/dev/(sd|nvme|vd|disk)",
    "turns the machine off": rf"{_START}(shutdown|reboot|poweroff|halt)(?=\s|$)",
    "rewrites a remote's history": rf"{_GIT}push\b{_ARGUMENTS}\s(--force|-f|--mirror)(?=\s|$)",
    "discards uncommitted work": rf"{_GIT}(reset\s{_ARGUMENTS}--hard|clean\s{_ARGUMENTS}(?<=\s)(-\w*f|--force))",
}


@dataclass(frozen=True)
class Policy:
    access: Access
    directory: Path
    allow: Sequence[str] = ()

    def forbids(self, call: ToolCall) -> str | None:
        """Why nobody may permit this call: not a person, and not the user's own agent settings."""
        if self.access == "read":
            if call.kind == "read" or (call.kind == "command" and (call.confined or only_looks(call.detail))):
                return None
            return "This turn may only read."
        if call.kind == "command" and not self._allowed(call.detail):
            for harm, pattern in _DESTRUCTIVE.items():
                if re.search(pattern, call.detail):
                    return f"This command {harm}."
        if call.kind == "edit" and self.access == "edit":
            for path in call.paths:
                if self._inside(path) is None:
                    return f"{path} is outside the working directory, {self.directory}."
        return None

    def permits(self, call: ToolCall) -> bool:
        """Whether a call that is not forbidden goes ahead without a person."""
        if self.access != "edit" or call.kind == "read":
            return True
        if call.kind == "edit":
            inside = [self._inside(path) for path in call.paths]
            return bool(inside) and all(path and _CONTROL_FOLDERS.isdisjoint(path.parts) for path in inside)
        if call.kind == "command":
            return call.confined or self._allowed(call.detail)
        return any(fnmatch.fnmatchcase(call.name, pattern) for pattern in self.allow if pattern != "*")

    def _inside(self, path: Path) -> Path | None:
        real, base = Path(os.path.realpath(self.directory / path)), os.path.realpath(self.directory)
        return real.relative_to(base) if real.is_relative_to(base) else None

    def _allowed(self, line: str) -> bool:
        """Whether `allow` covers all of the line: each of its commands matches, or only looks."""
        if line.strip() in self.allow:
            return True
        commands = split(line)
        return bool(commands) and all(self._covers(words) for words in commands or ())

    def _covers(self, words: list[str]) -> bool:
        if words[0] == "cd":  # What `allow` names is allowed here, not anywhere.
            return len(words) == 2 and words[1][:1] not in "~-" and self._inside(Path(words[1])) is not None
        return _looks(words) or any(_matches(words, shlex.split(pattern)) for pattern in self.allow)


def split(line: str) -> list[list[str]] | None:
    """A shell line's commands, as words. None if it does more than chain them: redirects, substitutes, expands."""
    line = _QUIET.sub("", line.strip())
    tokens = _WORD.findall(line) if len(line) < 20_000 else []
    if "".join(tokens) != line:
        return None
    commands: list[list[str]] = [[]]
    for token in tokens:
        if token in _SEPARATORS:
            commands.append([])
        elif token.strip():
            commands[-1].append("".join(shlex.split(token)))
    return [words for words in commands if words] or None


def only_looks(line: str) -> bool:
    commands = split(line)
    return commands is not None and all(map(_looks, commands))


def _looks(words: list[str]) -> bool:
    program, *arguments = words
    if program == "git":
        risky: str | None = r"--(ou|ext)" if arguments and arguments[0] in _GIT_LOOKING else None
    else:
        risky = _LOOKING.get(program)
    return risky is not None and not (risky and any(re.match(risky, word) for word in arguments))


def _matches(words: list[str], pattern: list[str]) -> bool:
    """Word by word. A last `*` stands for any further words, or none."""
    if pattern[-1:] == ["*"]:
        pattern = pattern[:-1]
        words = words[: len(pattern)]
    return len(words) == len(pattern) and all(map(fnmatch.fnmatchcase, words, pattern))
