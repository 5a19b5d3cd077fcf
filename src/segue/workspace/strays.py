"""Stops Python code in a worktree's block from writing to the user's checkout.

The process has one working directory and many worktrees, so a relative path there still means the checkout.
"""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType
from typing import Any

from segue.core import source
from segue.core.branch import active
from segue.core.errors import UsageError
from segue.workspace.site import Site

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
# For each audit event, where its paths are among the arguments, and where the directory that each is relative to.
_PATHS: dict[str, tuple[tuple[int, int | None], ...]] = {
    "open": ((0, None),),
    "os.chmod": ((0, 2),),
    "os.link": ((1, 3),),
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.rmdir": ((0, 1),),
    "os.symlink": ((1, 2),),
    "os.truncate": ((0, None),),
    "os.utime": ((0, 3),),
    "shutil.rmtree": ((0, 1),),
    "subprocess.Popen": (),
    "os.system": (),
    "os.chdir": (),
}


_STANDARD = frozenset(
    {"contextlib", "os", "pathlib", "pathlib._abc", "pathlib._local", "shutil", "subprocess", "tempfile"}
)


@functools.cache
def watch() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _PATHS or not ((branch := active.get()) and branch.site):
        return
    if event == "open" and not arguments[2] & _WRITING:
        return
    if isinstance(branch.site, Site) and not branch.live and not _caller(sys._getframe(1)).startswith(source.SEGUE):
        branch.site.exposed = True  # It has learnt the path from a step.
    for at, folder in _PATHS[event]:
        path = arguments[at]
        if (
            not isinstance(path, int)
            and not os.path.isabs(path)
            and (folder is None or arguments[folder] in (None, -1))
        ):
            name = os.fsdecode(path)
            raise UsageError(f"Inside a worktree, {name!r} would be written in your checkout. Write cwd() / {name!r}.")
    elsewhere = event == "subprocess.Popen" and arguments[2] is not None and os.path.isabs(arguments[2])
    if (
        not _PATHS[event] and not elsewhere and source.is_project_file(_caller(sys._getframe(1)))
    ):  # A library may run `uname` anywhere.
        raise UsageError(
            "Inside a worktree, this process's directory is still your checkout, and other branches share it. "
            "Use `sh`, or pass cwd=cwd()."
        )


def _caller(frame: FrameType | None) -> str:
    while frame and frame.f_globals.get("__name__") in _STANDARD:
        frame = frame.f_back
    return frame.f_code.co_filename if frame else ""
