"""The directory that commands and agents work in."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from segue.core.branch import Branch, anywhere

StrPath = str | os.PathLike[str]


class Directory(NamedTuple):
    path: Path
    name: str
    """What stands for it among a step's inputs, so that a project can move."""


def cwd() -> Path:
    """Where this branch's commands and agents work: the directory that the run was started in."""
    return anywhere("cwd").attempt.cwd


def locate(branch: Branch, given: StrPath | None) -> Directory:
    base = branch.attempt.cwd
    path = Path(os.path.normpath(base / given)) if given is not None else base
    return Directory(path, (path.relative_to(base) if path.is_relative_to(base) else path).as_posix())
