"""YAML and JSON that people write, as plain data that can name the line of any part of itself."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from segue import UsageError
from segue.extend import read_source

T = TypeVar("T")
Place = tuple[str | int, ...]
"""The keys and indexes that lead to a part."""
IsText = Callable[[Place, str], bool]
MAX_BYTES = 32_000_000
MAX_DEPTH = 100
MAX_VALUES = 5_000_000

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d{1,2})?", re.ASCII)


class Document:
    """`is_text` says where a YAML scalar stays as it was typed, so that `3.10` in a command is not 3.1."""

    def __init__(self, path: Path, is_text: IsText) -> None:
        self.path, self._is_json = path, path.suffix.lower() == ".json"
        self.name = str(path).removeprefix(os.getcwd() + os.sep)
        try:
            if path.stat().st_size > MAX_BYTES:
                raise UsageError(f"{self.name} is over {MAX_BYTES // 10**6} MB. Split it, or move long texts to files.")
            self._bytes = read_source(path)
        except OSError as error:
            raise UsageError(f"{self.name} cannot be read: {error.strerror}.") from None
        self.data = self._json() if self._is_json else _Yaml(self.name, is_text, None).read(self._bytes)

    def as_a(self, kind: type[T]) -> T:
        """Its data as a dataclass. Each key that is wrong, unknown or missing is named with its line."""
        from pydantic import TypeAdapter, ValidationError

        try:
            return TypeAdapter(kind).validate_python(self.data, extra="forbid")
        except ValidationError as error:
            words = {"missing": "It is missing", "unexpected_keyword_argument": "There is no such key"}
            words["dataclass_type"] = "It should be a mapping of keys to values"
            problems = (
                f"{self.where(each['loc'])}: {'.'.join(map(str, each['loc'])) or 'The file'}: "
                f"{words.get(each['type'], each['msg'])}."
                for each in error.errors()[:20]
            )
            raise UsageError("\n".join(problems)) from None

    def where(self, place: Place) -> str:
        """As in `graph.yaml:12`."""
        lines = (self._lines.get(place[:length]) for length in range(len(place), -1, -1))
        return f"{self.name}:{line}" if (line := next(filter(None, lines), None)) else self.name

    @cached_property
    def _lines(self) -> dict[Place, int]:
        lines: dict[Place, int] = {}
        # JSON is YAML, but for its tabs and surrogate pairs.
        text = self._bytes.replace(b"\t", b" ").replace(b"\\u", b"__") if self._is_json else self._bytes
        with contextlib.suppress(UsageError):
            _Yaml(self.name, lambda *_: True, lines).read(text)
        return lines

    def _json(self) -> Any:
        def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            table: dict[str, Any] = {}
            for key, value in pairs:
                if key in table:
                    raise UsageError(f"{self.name}: one object has `{key}` twice. Keep one of them.")
                table[key] = value
            return table

        try:
            return json.loads(self._bytes, object_pairs_hook=without_repeats)
        except json.JSONDecodeError as error:
            raise UsageError(
                f"{self.name}:{error.lineno}: This is not valid JSON: {error.msg} at column {error.colno}. "
                "JSON has no comments, and no comma before a closing bracket."
            ) from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{self.name} cannot be read as JSON: {error}. Save it as UTF-8.") from None


class _Yaml:
    """Builds from the parser's events, with YAML 1.2's scalars: a case called `no` or `on` must stay a word."""

    def __init__(self, name: str, is_text: IsText, lines: dict[Place, int] | None) -> None:
        import yaml

        self._yaml, self._name, self._is_text, self._lines = yaml, name, is_text, lines
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0
        self._events: Iterator[Any]

    def read(self, data: bytes) -> Any:
        yaml = self._yaml
        self._events = yaml.parse(data, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader)
        try:
            starts = (each for each in self._events if isinstance(each, yaml.DocumentStartEvent))
            documents = [each for _ in starts if (each := self._value(next(self._events), ())) not in (None, "")]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise UsageError(
                f"{self._name}:{line}: This is not valid YAML: {error.problem}. Indent with spaces, and put quotes "
                "around a text that starts with { or [, or that has ': ' in it."
            ) from None
        except yaml.YAMLError as error:
            raise UsageError(f"{self._name} cannot be read: {str(error).splitlines()[0]}. Save it as UTF-8.") from None
        if len(documents) > 1:
            raise UsageError(f"{self._name} holds several YAML documents. Remove the `---` between them.")
        return documents[0] if documents else None

    def _value(self, event: Any, place: Place) -> Any:
        if self._lines is not None:
            self._lines.setdefault(place, event.start_mark.line + 1)
        first, kind = self._count, type(event).__name__
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise self._error(event, f"No anchor &{event.anchor} ends before this. If it is text, quote it.")
            value, size = self._anchors[event.anchor]
            self._count += size
        elif event.tag and event.tag != "tag:yaml.org,2002:str":
            raise self._error(event, "YAML reads a leading `!` as a tag. Put quotes around the text.")
        elif kind == "ScalarEvent":
            plain = event.implicit[0] and not (event.value and place and self._is_text(place, event.value))
            value = _scalar(event.value) if plain else event.value
        elif len(place) >= MAX_DEPTH:
            raise self._error(event, f"This is nested over {MAX_DEPTH} deep. Move a part to a file of its own.")
        elif kind == "SequenceStartEvent":
            value = [self._value(each, (*place, at)) for at, each in enumerate(self._until("SequenceEndEvent"))]
        else:
            value = self._mapping(event, place)
        self._count += 1
        if self._count > MAX_VALUES:
            raise self._error(event, f"With its aliases, this has over {MAX_VALUES:,} values. Split it.")
        if event.anchor and kind != "AliasEvent":
            self._anchors[event.anchor] = value, self._count - first
        return value

    def _mapping(self, start: Any, place: Place) -> Any:
        table: dict[str, Any] = {}
        for key in self._until("MappingEndEvent"):
            if type(key).__name__ != "ScalarEvent":
                raise self._error(key, "A key is a word. Put quotes around a text that starts with {{.")
            if key.value in table:
                raise self._error(key, f"`{key.value}` is given twice. Is a `- ` missing before it?")
            if self._lines is not None:
                self._lines[(*place, key.value)] = key.start_mark.line + 1
            table[key.value] = self._value(last := next(self._events), (*place, key.value))
        if start.flow_style and len(table) == 1 and getattr(last, "value", None) == "" and last.implicit[0]:
            return f"{{{next(iter(table))}}}"  # `value: {name}` is meant as a template.
        merged = table.pop("<<", [])
        for each in merged if isinstance(merged, list) else [merged]:
            if not isinstance(each, dict):
                raise self._error(start, "`<<` takes the alias of a mapping.")
            table = each | table
        return table

    def _until(self, end: str) -> Iterator[Any]:
        while type(event := next(self._events)).__name__ != end:
            yield event

    def _error(self, event: Any, message: str) -> UsageError:
        return UsageError(f"{self._name}:{event.start_mark.line + 1}: {message}")


def _scalar(text: str) -> Any:
    if len(text) < 6 and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return json.loads(text) if _NUMBER.fullmatch(text) else text
