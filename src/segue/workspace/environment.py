"""Makes programs in a worktree use the worktree's code.

A package that is installed in editable mode leads back to the checkout. Left so, a gate would test the checkout and
pass anything, and a `setup` that installs would point the user's own environment at a temporary directory.
"""

from __future__ import annotations

import functools
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

_PROGRAMS = "Scripts" if sys.platform == "win32" else "bin"


def redirected(
    checkout: Path, copy: Path, prefix: str, env: Mapping[str, str], installing: bool = False
) -> dict[str, str]:
    """`env`, with what must be laid over it for a program in `copy`, whose flow runs in the subfolder `prefix`."""
    whole, changed = {**os.environ, **env}, dict(env)

    def moved(entries: list[str]) -> list[str]:
        paths = (Path(os.path.realpath(entry)) for entry in entries if os.path.isabs(entry))
        inside = (copy / path.relative_to(checkout) for path in paths if path.is_relative_to(checkout))
        return [str(path) for path in inside if path.is_dir()]

    def prepend(name: str, entries: list[str]) -> None:
        if entries:
            changed[name] = os.pathsep.join(
                dict.fromkeys(filter(None, [*entries, *whole.get(name, "").split(os.pathsep)]))
            )

    editable = moved(_editable_roots(checkout, prefix, whole.get("PATH", ""), whole.get("VIRTUAL_ENV")))
    own = copy / prefix / ".venv"
    prepend("PYTHONPATH", [*moved(whole.get("PYTHONPATH", "").split(os.pathsep)), *editable])
    prepend(
        "PATH", [str(own / _PROGRAMS)] * (installing or own.is_dir()) + moved(whole.get("PATH", "").split(os.pathsep))
    )
    if installing and editable:
        changed |= {"VIRTUAL_ENV": str(own), "PIP_PYTHON": str(own)}
    return changed


def _editable_roots(checkout: Path, prefix: str, path: str, active: str | None) -> list[str]:
    """The folders that the likely Python environments add to the import path."""
    pythons = filter(None, (shutil.which(name, path=path) for name in ("python", "python3", "pytest")))
    homes = [
        active,
        sys.prefix,
        checkout / prefix / ".venv",
        checkout / ".venv",
        *(Path(each).parents[1] for each in pythons),
    ]
    patterns = ("lib/python*/site-packages", "Lib/site-packages")
    folders = {each for home in filter(None, homes) for pattern in patterns for each in Path(home).glob(pattern)}
    return sorted({root for folder in folders for root in _roots_in(folder, folder.stat().st_mtime_ns)})


@functools.cache
def _roots_in(packages: Path, changed_at: int) -> list[str]:
    """`changed_at` is for the cache, as a flow may install something on its way."""
    roots = [line for file in packages.glob("*.pth") for line in file.read_text(errors="replace").splitlines()]
    for finder in packages.glob("__editable__*finder.py"):  # Setuptools maps each package to its folder.
        mapping = re.search(r"^MAPPING\b.*", finder.read_text(errors="replace"), re.MULTILINE)
        roots += map(os.path.dirname, re.findall(r": '([^']+)'", mapping[0] if mapping else ""))
    return roots
