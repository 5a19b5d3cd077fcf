"""Commands that only look, and what they look at."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from pathlib import Path

from segue.agents.shell import GLOB, Command

# Programs that only look, and the options that would make them do more.
_LOOKING = dict.fromkeys(("basename", "cat", "cd", "cut", "diff", "du", "echo", "grep", "head", "ls"), "")
_LOOKING |= dict.fromkeys(("nl", "pwd", "stat", "tail", "true", "wc", "which"), "")
_LOOKING |= {"find": r"-(delete|exec|ok|fprint|fls)", "rg": r"--(pre|hostname-bin|search-zip)|-\w*z"}
_GIT_LOOKING = frozenset({"blame", "diff", "log", "ls-files", "rev-parse", "show", "status"})

# Options that reach files which no argument names: they follow links, or take names from a file.
_WANDERING = {
    "diff": r"-\w*X|--(fr|to)",
    "du": r"-\w*[LX]|--(de|f)",
    "find": r"-(L|follow|files0)",
    "grep": r"-\w*[RSf]|--der",
    "ls": r"-\w*L|--de",
    "rg": r"-\w*[Lf]|--follow",
    "wc": r"--f",
}
_MOST_GLOB_LEVELS = 3


def only_looks(command: Command) -> bool:
    program, *arguments = command.words
    if program == "git":
        risky: str | None = r"--(ou|ext)" if arguments and arguments[0] in _GIT_LOOKING else None
    else:
        risky = _LOOKING.get(program)
    if not risky:
        return risky is not None
    # A glob can become any option, given a file of that name.
    return not command.globs and not any(re.match(risky, word) for word in arguments)


def looks_at(command: Command, place: Path) -> list[Path] | None:
    """Every path that a looking command may read if it runs in `place`. None if that cannot be told."""
    program, *arguments = command.words
    for pattern in command.globs:
        if (names := expand(pattern, place)) is None:
            return None
        arguments += names
    wandering = _WANDERING.get(program)
    paths = [place]
    for word in arguments:
        if word.startswith("~") or (wandering and re.match(wandering, word)) or re.match(r"-[^-/][^/]*/", word):
            return None
        paths.append(place / word)
        if word.startswith("--"):
            paths.append(place / word.partition("=")[2])
    if program == "diff" and any(os.path.isdir(place / word) for word in arguments if word[:2] != "--"):
        return None  # It follows the links in a folder.
    return paths


def expand(pattern: str, place: Path) -> list[str] | None:
    """At least the names that a shell would find."""
    # Shells differ over what brackets match, so here they match anything.
    parts = [part.partition("[")[0].rstrip("*") + "*" if "[" in part else part for part in pattern.split("/")]
    wild = [part for part in parts if GLOB.search(part)]
    climbs = any(part.startswith(".") and fnmatch.fnmatchcase("..", part) for part in parts)
    if climbs or "**" in pattern or len(wild) > _MOST_GLOB_LEVELS:
        return None
    return glob.glob("/".join(parts), root_dir=place)
