"""Removes the empty folders that Codex's Linux sandbox leaves when one of its commands is ended.

To keep a command from making `.git` and the like, the sandbox makes each as an empty folder and mounts over it.
"""

from __future__ import annotations

import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

_NAMES = (".agents", ".aws", ".codex", ".git")
_SECONDS_TO_DIE = 1.0


class Leftovers:
    """Made before a turn, so that what was there already is never touched."""

    def __init__(self, *writable: Path) -> None:
        paths = [Path(os.path.realpath(folder), name) for folder in writable for name in _NAMES]
        self._absent = [path for path in paths if sys.platform == "linux" and not os.path.lexists(path)]

    def remove(self) -> None:
        found = {path for path in self._absent if _is_empty_folder(path)}
        deadline = time.monotonic() + _SECONDS_TO_DIE
        while found:
            # Removing a folder that a live sandbox has mounted would lift its protection.
            for path in found - _mount_points():
                found.remove(path)
                with suppress(OSError):
                    path.rmdir()
            if not found or time.monotonic() > deadline:
                return
            time.sleep(0.05)


def _is_empty_folder(path: Path) -> bool:
    try:
        return not os.listdir(path)
    except OSError:
        return False


def _mount_points() -> set[Path]:
    """Those of every process, as another run or the user's own Codex may work in the same folder."""
    points: set[bytes] = set()
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            points.update(line.split()[4] for line in Path("/proc", process, "mountinfo").read_bytes().splitlines())
    unescaped = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point) for point in points)
    return {Path(os.fsdecode(point)) for point in unescaped}
