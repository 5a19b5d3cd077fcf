"""The keys that a graph may have. The checks and the published JSON Schema both come from here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from segue.patterns.documents import is_version
from segue.patterns.plain_yaml import Place

ID = r"[^\W\d][\w-]*"
GIVEN = ("input", "history")
"""The names that every template may use."""


class Key(NamedTuple):
    wanted: str
    schema: dict[str, Any]
    fits: Callable[[Any], bool]


def _words(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)


def _text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _choice(*words: str) -> Key:
    return Key(" or ".join(words), {"enum": list(words)}, lambda value: value in words)


_STRING, _STRINGS = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
_SUBGRAPH = {"$ref": "#/$defs/subgraph"}
TEXT = Key("some text", _STRING, _text)
WORDS = Key("a list, such as [a, b]", _STRINGS, _words)
FLAG = Key("true or false", {"type": "boolean"}, lambda value: isinstance(value, bool))
COUNT = Key("a whole number above 0", {"type": "integer", "minimum": 1}, lambda value: type(value) is int and value > 0)
SECONDS = Key(
    "a number of seconds", {"type": "number", "exclusiveMinimum": 0}, lambda v: type(v) in (int, float) and v > 0
)
ANY = Key("anything", {}, lambda value: True)
TABLE = Key("a mapping of names to values", {"type": "object"}, lambda value: isinstance(value, dict))
FUNCTION = Key("a function, its name in `tools`, or module:function", _STRING, lambda v: _text(v) or callable(v))
CHOOSER = Key("a template or a function", _STRING, FUNCTION.fits)
NODES = Key("a list of nodes", {"$ref": "#/$defs/nodes"}, lambda value: isinstance(value, list | tuple))
SUBGRAPH = Key("a list of nodes", _SUBGRAPH, lambda value: isinstance(value, list | tuple | dict))

_REPEATS = {"until": CHOOSER, "max_iterations": COUNT, "on_limit": _choice("fail", "continue"), "with": TABLE}
AGENT_OPTIONS = {
    "access": _choice("read", "edit", "full"),
    "allow": WORDS,
    "scope": WORDS,
    "instructions": TEXT,
    "tools": Key("a list of functions", _STRINGS, lambda value: isinstance(value, list | tuple)),
}
KINDS: dict[str, dict[str, Key]] = {
    "prompt": {
        "prompt": TEXT,
        "agent": Key("an agent's name", _STRING, lambda value: _text(value) or hasattr(value, "fork")),
        "model": TEXT,
        "schema": Key("a JSON Schema", {"type": "object"}, lambda value: not isinstance(value, str | list | None)),
        "readonly": FLAG,
        "timeout": SECONDS,
        **AGENT_OPTIONS,
    },
    "run": {
        "run": Key(
            "a command: text for the shell, or a list of words",
            {"type": ["string", "array"], "items": {"type": ["string", "number"]}},
            lambda v: _text(v) or (bool(v) and isinstance(v, list | tuple) and _words([*map(_word, v)])),
        ),
        "readonly": FLAG,
        "check": FLAG,
        "cwd": TEXT,
        "timeout": SECONDS,
    },
    "call": {"call": FUNCTION, "with": TABLE, "readonly": FLAG},
    "flow": {
        "flow": Key("a path", _STRING, lambda v: _text(v) or callable(v) or hasattr(v, "as_flow")),
        "with": TABLE,
    },
    "value": {"value": ANY},
    "branch": {
        "branch": CHOOSER,
        "with": TABLE,
        "cases": Key(
            "a mapping of names to lists of nodes",
            {"type": "object", "minProperties": 1, "additionalProperties": _SUBGRAPH},
            lambda value: isinstance(value, dict) and bool(value),
        ),
    },
    "loop": {"loop": SUBGRAPH, **_REPEATS},
}
COMMON = {
    "id": TEXT,
    "needs": Key("a list of ids", {"anyOf": [_STRING, _STRINGS]}, lambda v: v is None or _words(v) or _text(v)),
    "description": TEXT,
}
PLAN = {"nodes": NODES, "output": ANY}
LOOP_PLAN = PLAN | _REPEATS
TOP = {**PLAN, "limit": COUNT, "name": TEXT, "description": TEXT, "$schema": TEXT}

_AS_TYPED = {"id", "needs", "prompt", "run", "model", "cwd", "allow", "scope", "name", "description", "instructions"}
_DATA = {"schema", "with", "value", "output"}


def _word(value: Any) -> Any:
    return str(value) if type(value) in (int, float) or hasattr(value, "__fspath__") else value


def is_text(place: Place, typed: str) -> bool:
    """Whether what YAML takes for a number or a truth value is only a word here."""
    if is_version(typed) and "schema" not in place and place[-1] != "timeout":
        return True
    key = next((part for part in reversed(place) if isinstance(part, str)), None)
    if key not in _AS_TYPED:
        return False
    # A case may be called anything, such as `output`.
    return all(part not in _DATA or before == "cases" for before, part in zip(("", *place), place, strict=False))


def json_schema() -> dict[str, Any]:
    def table(keys: dict[str, Key], *required: str) -> dict[str, Any]:
        properties = {name: key.schema for name, key in keys.items()}
        return {"type": "object", "properties": properties, "required": [*required], "additionalProperties": False}

    kinds = [table(COMMON | keys, "id", kind, *["cases"] * (kind == "branch")) for kind, keys in KINDS.items()]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Segue graph",
        **table(TOP, "nodes"),
        "patternProperties": {"^x-": {}},
        "$defs": {
            "nodes": {"type": "array", "items": {"oneOf": kinds}},
            "subgraph": {"anyOf": [NODES.schema, table(LOOP_PLAN, "nodes")]},
        },
    }
