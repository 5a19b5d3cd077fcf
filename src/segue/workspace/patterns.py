"""File patterns as `protect` and `copy` take them: in the syntax of .gitignore, from the flow's directory."""

from __future__ import annotations

import functools
import os
import posixpath
from collections.abc import Callable, Iterable, Sequence

from segue.core.errors import UsageError

Patterns = Sequence[str | os.PathLike[str]]


def checked(option: str, patterns: Patterns) -> list[str]:
    if isinstance(patterns, str | os.PathLike):
        raise UsageError(f"`{option}` is a list. Write {option}=[{os.fspath(patterns)!r}].")
    listed = [os.fspath(each).replace(os.sep, "/") for each in patterns]
    if absolute := [os.fspath(each) for each in patterns if not isinstance(each, str) and os.path.isabs(each)]:
        raise UsageError(f"`{option}` takes paths relative to the flow's directory, not {absolute[0]}.")
    return listed


def from_root(patterns: Iterable[str], prefix: str) -> list[str]:
    """The same patterns for the repository's root, when the flow runs in the subfolder `prefix`."""
    rooted = []
    for pattern in patterns:
        sign, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
        anchored = "/" in body.rstrip("/")
        rooted.append(f"{sign}/{posixpath.normpath(posixpath.join(prefix, body.lstrip('/')))}" if anchored else pattern)
    return rooted


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Whether a relative path is one that these patterns name."""
    return _compiled(tuple(patterns))


@functools.lru_cache(64)
def _compiled(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(patterns).match_file
    except ValueError as error:
        raise UsageError(f"{error}. Patterns are written as in .gitignore, such as tests/** or *.lock") from None
