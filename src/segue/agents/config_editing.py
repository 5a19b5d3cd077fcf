"""Changing a few top-level settings in a file, and no other byte of it."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from segue.agents.config import BORROWED_FILE
from segue.core.errors import UsageError

_HEADER = re.compile(r"^[ \t]*\[[ \t]*tool\.segue[ \t]*\].*\n", re.MULTILINE)
_TABLE = re.compile(r"(?:^[ \t]*(?:#.*)?\r?\n)*(?:^[ \t]*\[|\Z)", re.MULTILINE)
"""The start of a table, with the comments and blank lines that lead up to it."""
_VALUE = r"""(?:"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s#]+)"""


def update(file: Path, changes: Mapping[str, str | float | None]) -> None:
    """Set each key, or remove it for None. A layout that this cannot edit is left as it is, with an error."""
    try:
        saved = file.read_bytes().decode() if file.exists() else ""
        text = saved.removeprefix("\ufeff")
        edited = _edited(text, changes, borrowed=file.name == BORROWED_FILE)
        if edited is None:
            todo = (f"remove {name}" if value is None else _line(name, value) for name, value in changes.items())
            raise UsageError(f"{file} has a layout that Segue cannot edit safely. Do it by hand: {'; '.join(todo)}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes((saved.removesuffix(text) + edited).encode())
    except OSError as error:
        raise UsageError(f"{file} cannot be written: {error.strerror}.") from None


def _edited(text: str, changes: Mapping[str, str | float | None], borrowed: bool) -> str | None:
    expected = tomllib.loads(text)
    settings = expected["tool"]["segue"] if borrowed else expected
    newline = "\r\n" if "\r\n" in text else "\n"
    text += newline if text and not text.endswith("\n") else ""
    if borrowed and not _HEADER.search(text):
        text += f"{newline}[tool.segue]{newline}"
    start = header.end() if borrowed and (header := _HEADER.search(text)) else 0
    end = table.start() if (table := _TABLE.search(text, start)) else len(text)
    section = text[start:end]
    for name, value in changes.items():
        old = re.search(rf"""^[ \t]*["']?{name}["']?[ \t]*=[ \t]*({_VALUE})[ \t]*(.*\n)""", section, re.MULTILINE)
        if value is None:
            settings.pop(name, None)
            if old:
                section = section[: old.start()] + (old[2] if old[2].strip() else "") + section[old.end() :]
        else:
            settings[name] = value
            if old:
                section = section[: old.start(1)] + _toml(value) + section[old.end(1) :]
            else:
                section += _line(name, value) + newline
    edited = text[:start] + section + text[end:]
    with suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(edited) == expected:
            return edited
    return None


def _line(name: str, value: str | float) -> str:
    return f"{name} = {_toml(value)}"


def _toml(value: str | float) -> str:
    return json.dumps(value, ensure_ascii=False)
