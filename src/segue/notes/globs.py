"""Whether a rule's paths and a task's can mean the same file. Both sides may be patterns."""

from __future__ import annotations

import functools
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

_WILD = re.compile(r"[*?]|\[.*?\]")


def overlap(rule: str, task: str, root: Path) -> bool:
    """Patterns start at the root, and a folder's covers all below it. `*.py` and a rule's bare name match anywhere."""
    ours, theirs = _parts(rule, root), _parts(task, root)

    @functools.cache
    def meet(a: int, b: int) -> bool:
        """From these places on."""
        left, right = ours[a : a + 1], theirs[b : b + 1]
        if ("**",) in (left, right):
            return bool(left and meet(a + 1, b)) or bool(right and meet(a, b + 1))
        return _names_meet(*left, *right) and meet(a + 1, b + 1) if left and right else left == right

    return meet(0, 0) or (not _WILD.search(rule) and rule.rstrip("/") in theirs)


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
