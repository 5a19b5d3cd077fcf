"""`{id}` and `{id.field}` in a graph's texts. Any other braces are only text."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from segue import SegueError
from segue.extend import is_dry_run
from segue.patterns.common import as_text
from segue.patterns.graph.keys import ID

Values = Mapping[str, dict[str, Any]]
"""For each name, its `output`, and perhaps `fields` that are not the output's own."""

_PATH = rf"{ID}(?:\.[\w-]+)*"
_BRACES = re.compile(rf"\{{(\{{{_PATH}\}})\}}|\{{({_PATH})\}}")


class MissingField(SegueError):
    """A template names a field that the value does not have."""

    code = "missing_field"


class Reference(NamedTuple):
    name: str
    fields: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "{" + ".".join((self.name, *self.fields)) + "}"

    def look_up(self, values: Values) -> Any:
        held = values[self.name]
        if not self.fields or held.get("empty"):
            return held["output"]
        own = held.get("fields", {})
        value = own if self.fields[0] in own else held["output"]
        for field in self.fields:
            try:
                value = _field(value, field)
            except (LookupError, AttributeError, ValueError):
                if is_dry_run():
                    return "(placeholder)"
                has = f" Besides its output, `{self.name}` has: {', '.join(own)}." if own else ""
                raise MissingField(f"{self} cannot be filled: {as_text(value)!r:.200} has no `{field}`.{has}") from None
        return value


class Template:
    """`{{id}}` stands for the text `{id}`. `${NAME}` is left alone, unless it is one of the `known` names."""

    def __init__(self, text: str, known: Container[str]) -> None:
        self.parts: list[str | Reference] = []
        start = 0
        for found in _BRACES.finditer(text):
            name, *fields = (found[2] or "").split(".")
            if name and name not in known and text[found.start() - 1 : found.start()] == "$":
                continue
            self.parts += filter(None, [text[start : found.start()], found[1] or Reference(name, tuple(fields))])
            start = found.end()
        self.parts += filter(None, [text[start:]])

    def text(self, values: Values) -> str:
        return "".join(each if isinstance(each, str) else as_text(each.look_up(values)) for each in self.parts)


def parse(value: Any, known: Container[str]) -> Any:
    """Every string in some data, as a template."""
    if isinstance(value, dict):
        return {key: parse(each, known) for key, each in value.items()}
    if isinstance(value, list):
        return [parse(each, known) for each in value]
    return Template(value, known) if isinstance(value, str) else value


def references(parsed: Any) -> Iterator[Reference]:
    if isinstance(parsed, Template):
        yield from (each for each in parsed.parts if isinstance(each, Reference))
    elif isinstance(parsed, Reference):
        yield parsed
    elif isinstance(parsed, dict | list):
        for each in parsed.values() if isinstance(parsed, dict) else parsed:
            yield from references(each)


def fill(parsed: Any, values: Values) -> Any:
    """A template that is one reference and nothing else gives the value itself, and not its text."""
    match parsed:
        case Reference() as only:
            return only.look_up(values)
        case Template(parts=[Reference() as only]):
            return only.look_up(values)
        case Template():
            return parsed.text(values)
        case dict():
            return {key: fill(each, values) for key, each in parsed.items()}
        case list():
            return [fill(each, values) for each in parsed]
    return parsed


def _field(value: Any, name: str) -> Any:
    if isinstance(value, str):  # Such as what a command printed.
        with contextlib.suppress(RecursionError):
            value = json.loads(value)
    if isinstance(value, Mapping):
        return value[name]
    if isinstance(value, Sequence) and not isinstance(value, str) and not hasattr(value, "_fields"):
        return value[int(name)]
    if name.startswith("_") or callable(found := getattr(value, name)):
        raise LookupError(name)
    return found
