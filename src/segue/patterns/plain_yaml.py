"""YAML as plain data, within limits that aliases cannot get around."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from segue import UsageError

Place = tuple[str | int, ...]
"""The keys and indexes that lead to a part."""
IsText = Callable[[Place, str], bool]
MAX_BYTES = 32_000_000
MAX_DEPTH = 100
MAX_VALUES = 5_000_000
TOO_DEEP = f"This is nested over {MAX_DEPTH} deep. Move a part to a file of its own."

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d{1,2})?", re.ASCII)
_NUMBER_SIGN = re.compile(rb"(?<! ) #\d")
_RETYPE = "It has a no-break space, as text from a web page does. Type that space again."
_QUOTE = "Indent with spaces, and put quotes around a text that starts with { or [, or that has ': ' in it."


class _Anchor(NamedTuple):
    value: Any
    values: int
    characters: int
    depth: int


class Reader:
    """Builds from the parser's events, with YAML 1.2's scalars: a case called `no` or `on` must stay a word.

    If it is given `lines`, it only notes there the line of each place.
    """

    def __init__(self, name: str, content: bytes, is_text: IsText, lines: dict[Place, int] | None = None) -> None:
        import yaml

        self._name, self._content, self._is_text, self._lines = name, content, is_text, lines
        self._events: Iterator[Any] = yaml.parse(
            content, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
        )
        self._anchors: dict[str, _Anchor] = {}
        self._values = self._characters = self._deepest = 0
        self._cuts = set(_cuts(content)) if lines is None else set()

    def read(self) -> Any:
        import yaml

        try:
            starts = (each for each in self._events if isinstance(each, yaml.DocumentStartEvent))
            documents = [each for _ in starts if (each := self._value(next(self._events), ())) not in (None, "")]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = f"This is not valid YAML: {error.problem}. {self._advice(line)}"
            raise UsageError(f"{self._name}:{line}: {problem}") from None
        except (yaml.YAMLError, UnicodeError) as error:
            raise UsageError(f"{self._name} cannot be read: {str(error).splitlines()[0]}. Save it as UTF-8.") from None
        if len(documents) > 1:
            raise UsageError(f"{self._name} holds several YAML documents. Remove the `---` between them.")
        return documents[0] if documents else None

    def _value(self, event: Any, place: Place) -> Any:
        if self._lines is not None:
            self._lines.setdefault(place, event.start_mark.line + 1)
        if (kind := type(event).__name__) == "AliasEvent":
            if not (anchor := self._anchors.get(event.anchor)):
                raise self._error(event, f"No anchor &{event.anchor} ends before this. If it is text, quote it.")
            self._count(event, anchor.values, anchor.characters, len(place) + anchor.depth)
            return anchor.value
        if not event.anchor:
            return self._written(event, kind, place)
        values, characters, deepest, self._deepest = self._values, self._characters, self._deepest, 0
        value = self._written(event, kind, place)
        sizes = self._values - values, self._characters - characters, self._deepest - len(place)
        self._anchors[event.anchor], self._deepest = _Anchor(value, *sizes), max(deepest, self._deepest)
        return value

    def _written(self, event: Any, kind: str, place: Place) -> Any:
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            raise self._error(event, "YAML reads a leading `!` as a tag. Put quotes around the text.")
        if kind == "ScalarEvent":
            self._count(event, 1, len(event.value), len(place))
            return self._unquoted(event, place) if event.implicit[0] else event.value
        self._count(event, 1, 0, len(place) + 1)
        if kind == "SequenceStartEvent":
            return [self._value(each, (*place, at)) for at, each in enumerate(self._until("SequenceEndEvent"))]
        return self._mapping(event, place)

    def _unquoted(self, event: Any, place: Place) -> Any:
        text = event.value.replace("\xa0", " ").strip(" ")  # Pasted into a command or a path, it cannot be seen.
        is_empty = text in ("", "~", "null") and not (place and isinstance(place[-1], int))
        value = text if place and not is_empty and self._is_text(place, text) else _scalar(text)
        if self._cuts and isinstance(value, str) and (event.end_mark.line, event.end_mark.column) in self._cuts:
            raise self._error(event, "YAML would drop the rest of this text, from `#` on. Put quotes around it.")
        return value

    def _mapping(self, start: Any, place: Place) -> Any:
        table: dict[str, Any] = {}
        for key in self._until("MappingEndEvent"):
            if type(key).__name__ != "ScalarEvent":
                raise self._error(key, "A key is a word. Put quotes around a text that starts with {{.")
            if key.value in table:
                raise self._error(key, f"`{key.value:.60}` is given twice. Is a `- ` missing before it?")
            if "\xa0" in key.value and key.implicit[0]:
                raise self._error(key, _RETYPE)
            if self._lines is not None:
                self._lines[(*place, key.value)] = key.start_mark.line + 1
            self._characters += len(key.value)
            table[key.value] = self._value(last := next(self._events), (*place, key.value))
            if key.value == "<<" and not key.implicit[0]:
                raise self._error(key, "`<<` merges a mapping into this one, and cannot be a key of its own.")
        if start.flow_style and len(table) == 1 and getattr(last, "value", None) == "" and last.implicit[0]:
            return f"{{{next(iter(table))}}}"  # `value: {name}` is meant as a template.
        if "<<" not in table:
            return table
        merged = table.pop("<<")
        tables = merged if isinstance(merged, list) else [merged]
        if not all(isinstance(each, dict) for each in tables):
            raise self._error(start, "`<<` takes the alias of a mapping.")
        return {key: value for each in (*reversed(tables), table) for key, value in each.items()}

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        if depth > self._deepest:
            self._deepest = depth
        if depth > MAX_DEPTH:
            raise self._error(event, TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            most = f"{MAX_VALUES:,} values" if self._values > MAX_VALUES else f"{MAX_BYTES:,} characters"
            raise self._error(event, f"With its aliases, this has over {most}. Split it.")

    def _until(self, end: str) -> Iterator[Any]:
        while type(event := next(self._events)).__name__ != end:
            yield event

    def _advice(self, line: int) -> str:
        """The parser often trips on the line after the fault."""
        near = self._content.splitlines()[max(0, line - 2) : line]
        if any(each.startswith(b"```") for each in near):
            return "Remove the lines of ``` around it."
        return _RETYPE if any("\xa0".encode() in each for each in near) else _QUOTE

    def _error(self, event: Any, message: str) -> UsageError:
        return UsageError(f"{self._name}:{event.start_mark.line + 1}: {message}")


def _cuts(content: bytes) -> Iterator[tuple[int, int]]:
    """Each line and column where a number such as #12 would start a comment, if it is outside quotes."""
    for number, line in enumerate(content.splitlines() if _NUMBER_SIGN.search(content) else ()):
        if sign := _NUMBER_SIGN.search(line):
            yield number, len(line[: sign.start()].decode("utf-8-sig", "replace"))


def _scalar(text: str) -> Any:
    if len(text) < 6 and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return json.loads(text) if _NUMBER.fullmatch(text) else text
