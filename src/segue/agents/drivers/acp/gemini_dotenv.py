"""Gemini CLI loads the nearest .env by itself, into its whole process, and no flag turns that off."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

_KEY = re.compile(r"^[ \t]*(?:export[ \t]+)?(GEMINI_API_KEY|GOOGLE_API_KEY)[ \t]*[=:]", re.MULTILINE)


def nearest(folder: Path, *last: Path) -> Path | None:
    files = (place / name for place in (folder, *folder.parents, *last) for name in (".gemini/.env", ".env"))
    return next(filter(os.path.isfile, files), None)


def without_project_keys(folders: Iterable[Path], home: Path, env: Mapping[str, str]) -> dict[str, str]:
    """What to add to `env`, so that the key of the project's own code does not pay. A variable that is set wins."""
    names: set[str] = set()
    for file in filter(None, map(nearest, folders)):
        if file.parent != home and file.parent.name != ".gemini":  # Those are meant for Gemini.
            with suppress(OSError):
                names.update(_KEY.findall(file.read_text("utf-8-sig", "replace")))
    return dict.fromkeys(names - env.keys(), "")
