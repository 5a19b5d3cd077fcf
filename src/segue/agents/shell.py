"""Reads a shell line strictly: what cannot be known without running it is not read at all."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

MAX_LINE_CHARACTERS = 20_000
_SEPARATORS = frozenset({";", "&&", "||", "|"})
_QUIET = re.compile(r"(?<=[ \t])(?:2>&1|[12]?>[ \t]*/dev/null)(?=[ \t;|]|$)")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\$`]|\\[^\n])*"|\\[^\n]""")
_TOKEN = re.compile(rf"""{_QUIET.pattern}|(?:{_QUOTED.pattern}|[^\s'"\\$`;&|<>(){{}}#])+|&&|\|\||[;|]|[ \t]+""")
GLOB = re.compile(r"[*?\[]")
UNNAMEABLE = re.compile(r"[\0\ud800-\udfff]")
"""Characters that reach no program as they were written."""


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    globs: set[str] = field(default_factory=set)
    """The words that the shell will replace with the names of files."""


def split(line: str) -> list[Command] | None:
    """A line's commands. None if it does more than chain them: redirects, substitutes, uses a variable."""
    line = trimmed(line)
    if len(line) > MAX_LINE_CHARACTERS or UNNAMEABLE.search(line):
        return None
    commands, at = [Command()], 0
    while at < len(line):
        if not (found := _TOKEN.match(line, at)):
            return None
        token = found[0]
        if token in _SEPARATORS:
            commands.append(Command())
        elif token.strip() and not _QUIET.match(line, at):
            word = _QUOTED.sub(_unquoted, token)
            commands[-1].words.append(word)
            if GLOB.search(_QUOTED.sub("", token)):
                commands[-1].globs.add(word)
        at = found.end()
    return [command for command in commands if command.words] or None


def trimmed(line: str) -> str:
    """To a shell, any other white space is part of a word."""
    return line.strip(" \t\n")


def _unquoted(quoted: re.Match[str]) -> str:
    text = quoted[0]
    if text[0] == '"':
        return re.sub(r"""\\([$`"\\])""", r"\1", text[1:-1])
    return text[1:-1] if text[0] == "'" else text[1:]
