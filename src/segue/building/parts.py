"""The projects inside a repository that holds several."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

MAX_DEPTH = 3
_NO_PART = {
    *("test", "tests", "__tests__", "testdata", "fixtures", "__fixtures__", "example", "examples", "samples"),
    *("template", "templates", "vendor", "third_party", "node_modules"),
}


def parts_with(manifests: Collection[str], names: Iterable[str]) -> list[PurePosixPath]:
    """The folders below the top that have one of these files, each after those that it is in."""
    folders = {PurePosixPath(name).parent for name in names if name.rpartition("/")[2] in manifests}
    return sorted(each for each in folders if 0 < len(each.parts) <= MAX_DEPTH and all(map(_is_own, each.parts)))


def inside(part: PurePosixPath, command: str) -> str:
    if sys.platform == "win32":  # Its brackets start no shell of their own, so it must come back.
        return f'pushd "{part}" && {command} && popd'
    return f"cd {shlex.quote(f'./{part}')} && {command}"


def _is_own(folder: str) -> bool:
    return folder not in _NO_PART and not folder.startswith(".")
