"""YAML and JSON that people write, as plain data that can name the line of any part of itself."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import operator
import os
import re
from pathlib import Path
from typing import Any, TypeVar

from segue import UsageError
from segue.extend import read_source
from segue.patterns.plain_yaml import MAX_BYTES, MAX_DEPTH, MAX_VALUES, TOO_DEEP, IsText, Place, Reader

T = TypeVar("T")
MOST_PROBLEMS = 20

_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_WORDING = {
    "missing": "It is missing",
    "unexpected_keyword_argument": "There is no such key",
    "dataclass_type": "It should be a mapping of keys to values",
}


class Document:
    """`is_text` says where a YAML scalar stays as it was typed, so that `3.10` in a command is not 3.1."""

    def __init__(self, path: Path, is_text: IsText) -> None:
        self.path, self._is_json = path, path.suffix.lower() == ".json"
        self.name = str(path).removeprefix(os.getcwd() + os.sep)
        try:
            if path.stat().st_size > MAX_BYTES:
                raise UsageError(f"{self.name} is over {MAX_BYTES // 10**6} MB. Split it, or move long texts to files.")
            if not path.is_file():
                raise UsageError(f"{self.name} is no plain file, so a resume could not read it again.")
            self._bytes = read_source(path)
        except OSError as error:
            raise UsageError(f"{self.name} cannot be read: {error.strerror}.") from None
        self.data = self._json() if self._is_json else Reader(self.name, self._bytes, is_text).read()

    def as_a(self, kind: type[T]) -> T:
        """Its data as a dataclass. Each key that is wrong, unknown or missing is named with its line.

        A key that is left empty counts as left out.
        """
        from pydantic import TypeAdapter, ValidationError

        validate = functools.partial(TypeAdapter(kind).validate_python, self.data, extra="forbid")
        try:
            return validate()
        except ValidationError as error:
            empty = [each for each in error.errors() if each["input"] is None and each["type"].endswith("_type")]
        for *way, key in (each["loc"] for each in empty if each["loc"] and isinstance(each["loc"][-1], str)):
            functools.reduce(operator.getitem, way, self.data).pop(key, None)
        try:
            return validate()
        except ValidationError as error:
            problems = (
                f"{self.where(each['loc'])}: {'.'.join(map(str, each['loc'])) or 'The file':.200}: "
                f"{_WORDING.get(each['type'], each['msg'])}."
                for each in error.errors()[:MOST_PROBLEMS]
            )
            raise UsageError("\n".join(problems)) from None

    def where(self, place: Place) -> str:
        """As in `graph.yaml:12`."""
        lines = (self._lines.get(place[:length]) for length in range(len(place), -1, -1))
        return f"{self.name}:{line}" if (line := next(filter(None, lines), None)) else self.name

    @functools.cached_property
    def _lines(self) -> dict[Place, int]:
        lines: dict[Place, int] = {}
        # JSON is YAML, but for its tabs and surrogate pairs.
        text = self._bytes.replace(b"\t", b" ").replace(b"\\u", b"__") if self._is_json else self._bytes
        with contextlib.suppress(UsageError):
            Reader(self.name, text, lambda *_: True, lines).read()
        return lines

    def _json(self) -> Any:
        def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            table: dict[str, Any] = {}
            for key, value in pairs:
                if key in table:
                    raise UsageError(f"{self.name}: one object has `{key:.60}` twice. Keep one of them.")
                table[key] = value
            return table

        try:
            data = json.loads(self._bytes, object_pairs_hook=without_repeats)
        except json.JSONDecodeError as error:
            raise UsageError(
                f"{self.name}:{error.lineno}: This is not valid JSON: {error.msg} at column {error.colno}. "
                "JSON has no comments, no lines of ``` around it, and no comma before a closing bracket."
            ) from None
        except UnicodeError as error:
            raise UsageError(f"{self.name} cannot be read as JSON: {error}. Save it as UTF-8.") from None
        except ValueError:
            raise UsageError(f"{self.name}: A number is too long. Put quotes around it.") from None
        except RecursionError:
            raise UsageError(f"{self.name}: {TOO_DEEP}") from None
        if fault := _fault(data):
            raise UsageError(f"{self.name}: {fault}")
        return data


def is_version(typed: str) -> bool:
    """Whether a number would lose a digit that somebody meant, as 3.10 would."""
    return bool(re.fullmatch(r"\d+\.\d+0", typed))


def _fault(data: Any) -> str:
    """What Python's reader of JSON lets pass, and that of YAML does not."""
    level, count = [data], 0
    for _ in range(MAX_DEPTH):
        if (count := count + len(level)) > MAX_VALUES:
            return f"This has over {MAX_VALUES:,} values. Split it."
        tables = [each for each in level if isinstance(each, dict)]
        texts = [each for each in level if isinstance(each, str)] + [key for table in tables for key in table]
        if half := _HALF_A_CHARACTER.search("".join(texts)):
            return f"{half[0]!a} is only half of a character. Remove it."
        if not all(math.isfinite(each) for each in level if isinstance(each, float)):
            return "JSON has no NaN and no infinite number. Give a number, or leave the key out."
        lists = [each for each in level if isinstance(each, list)]
        level = [item for each in (*lists, *map(dict.values, tables)) for item in each]
    return TOO_DEEP if any(isinstance(each, dict | list) for each in level) else ""
