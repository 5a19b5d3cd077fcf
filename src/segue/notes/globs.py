"""Whether a rule's paths and a task's can mean the same file. Both sides may be patterns."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

_WILD = re.compile(r"[*?]|\[[^][]*\]")


class Paths:
    """Patterns start at the root, and a folder's covers all below it. `*.py` and a rule's bare name match anywhere."""

    def __init__(self, patterns: Iterable[str], root: Path) -> None:
        patterns = set(patterns)
        self._bare = {each.rstrip("/") for each in patterns if not _WILD.search(each)}
        self._parted = [(_fixed_start(parts), parts) for parts in {_parts(each, root) for each in patterns}]
        self._names = {name for _, parts in self._parted for name in parts}

    def meet(self, task: Paths) -> bool:
        """With these as the rule's."""
        return not self._bare.isdisjoint(task._names) or any(
            _parts_meet(ours, theirs)
            for start, ours in self._parted
            for other, theirs in task._parted
            if start.startswith(other) or other.startswith(start)
        )


def _fixed_start(parts: tuple[str, ...]) -> str:
    """Most pairs differ in it, which is quick to see."""
    return "".join(f"{name}/" for name in itertools.takewhile(lambda name: not re.search(r"[*?[]", name), parts))


def _parts_meet(ours: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """Walks both from the start, where `**` may take in any names of the other."""
    places, seen = [(0, 0)], set()
    while places:
        a, b = place = places.pop()
        left, right = ours[a : a + 1], theirs[b : b + 1]
        if not (left or right):
            return True
        if place in seen:
            continue
        seen.add(place)
        if ("**",) in (left, right):
            places += [(a + len(left), b), (a, b + len(right))]
        elif left and right and _names_meet(*left, *right):
            places.append((a + 1, b + 1))
    return False


def _parts(pattern: str, root: Path) -> tuple[str, ...]:
    pattern = pattern.replace("\\", "/").removeprefix(f"{root.as_posix()}/")
    path = PurePosixPath(pattern.lstrip("/"))
    anywhere = "/" not in pattern.rstrip("/") and _WILD.search(pattern)
    is_file = os.path.isfile(root / path) or (path.suffix and not os.path.isdir(root / path))
    return (*(["**"] if anywhere else []), *path.parts, *([] if is_file else ["**"]))


def _names_meet(one: str, other: str) -> bool:
    if one == other or fnmatchcase(one, other) or fnmatchcase(other, one):
        return True
    first, second = _WILD.split(one), _WILD.split(other)
    if len(first) == 1 or len(second) == 1:
        return False
    starts = first[0].startswith(second[0]) or second[0].startswith(first[0])
    return starts and (first[-1].endswith(second[-1]) or second[-1].endswith(first[-1]))
