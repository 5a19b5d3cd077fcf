"""The shape of an answer, whether a person or an agent gives it."""

from __future__ import annotations

import enum
import json
from collections.abc import Iterable, Mapping
from typing import Any

from segue.core.errors import UsageError
from segue.core.values import SCALARS, for_display

_MOST_ERRORS = 10
_ENDLESS = "The schema or the value is nested too deeply, or a $ref leads only to itself. Make it flatter."
_SIMPLE: dict[Any, str] = {str: "string", bool: "boolean"}
_FORMATS = {
    "date-time": "2000-01-01T00:00:00",
    "date": "2000-01-01",
    "time": "00:00:00",
    "duration": "PT1S",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uri": "https://example.com/",
    "email": "someone@example.com",
}


class Shape:
    """A type, a JSON Schema, or a list of options."""

    def __init__(self, wanted: Any) -> None:
        self._adapter: Any = None
        self._options: list[Any] | None = None
        self.schema: dict[str, Any]
        if isinstance(wanted, Mapping):
            self.schema = _checked_schema(wanted)
        elif isinstance(wanted, list | tuple | set | frozenset | range):
            self._options = sorted(wanted, key=str) if isinstance(wanted, set | frozenset) else list(wanted)
            self.schema = {"enum": _labels(self._options)}
        elif isinstance(wanted, type) and wanted in _SIMPLE:
            self.schema = {"type": _SIMPLE[wanted]}
        else:
            self._adapter, self.schema = _adapt(wanted)

    def errors(self, data: Any) -> list[str]:
        return errors_against(self.schema, data)

    def build(self, data: Any) -> Any:
        """The Python value for JSON data that fits the schema. A type's own validators may raise `ValueError`."""
        if self._options is not None:
            return self._options[self.schema["enum"].index(data)]
        return self._adapter.validate_json(json.dumps(data)) if self._adapter else data

    def data_for(self, value: Any) -> Any:
        if self._options is not None:
            return self.schema["enum"][self._options.index(value)] if value in self._options else repr(value)
        return for_display(value)


def errors_against(schema: Mapping[str, Any], data: Any) -> list[str]:
    if schema.keys() == {"type"} and _SIMPLE.get(type(data)) == schema["type"]:
        return []  # Spares `check` and a plain question the import.
    import itertools

    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    # An empty registry, because the default one fetches a `$ref` that is a URL.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        errors = list(itertools.islice(validator.iter_errors(data), _MOST_ERRORS))
    except RecursionError:
        raise UsageError(_ENDLESS) from None
    return [f"{error.json_path}: {_clip(error.message)}" for error in errors]


def example(schema: Any, root: Mapping[str, Any] | None = None, depth: int = 0) -> Any:
    """A placeholder that fits the schema, where that takes no guessing. Booleans are true, so checks pass."""
    if not isinstance(schema, Mapping) or depth > 20:
        return None
    root = root or schema
    if "$ref" in schema:
        return example(_follow(root, schema["$ref"]), root, depth + 1)
    if "const" in schema:
        return schema["const"]
    for hint in ("enum", "examples"):
        if schema.get(hint):
            return schema[hint][0]
    for choice in ("anyOf", "oneOf", "allOf"):
        if schema.get(choice):  # Deep down, take the way out of a recursive type, which is usually null.
            return example(schema[choice][-1 if depth > 6 else 0], root, depth + 1)
    kind = schema.get("type", "object" if "properties" in schema else "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            fields = schema.get("properties", {})
            return {name: example(fields.get(name, {}), root, depth + 1) for name in schema.get("required", fields)}
        case "array":
            items = [example(each, root, depth + 1) for each in schema.get("prefixItems", ())]
            count = min(max(schema.get("minItems", 0), depth <= 6), schema.get("maxItems", 1000))
            return items or [example(schema.get("items", {}), root, depth + 1) for _ in range(count)]
        case "integer" | "number":
            low = schema.get("minimum", schema["exclusiveMinimum"] + 1 if "exclusiveMinimum" in schema else None)
            high = schema.get("maximum", schema["exclusiveMaximum"] - 1 if "exclusiveMaximum" in schema else None)
            return low if low is not None else 1 if high is None else min(1, high)
        case "string":
            text = "placeholder".ljust(schema.get("minLength", 0), "_")[: schema.get("maxLength")]
            return _FORMATS.get(schema.get("format", ""), text)
        case "boolean":
            return True
    return None


def _follow(root: Any, reference: str) -> Any:
    if not reference.startswith("#"):
        raise LookupError(reference)
    for part in reference.split("/")[1:]:
        part = part.replace("~1", "/").replace("~0", "~")
        root = root[int(part)] if isinstance(root, list) else root[part]
    return root


def _labels(options: list[Any]) -> list[Any]:
    labels = [each.value if isinstance(each, enum.Enum) else each for each in options]
    labels = [each if type(each) in SCALARS else str(each) for each in labels]
    if not labels or len(set(labels)) < len(labels):
        raise UsageError(f"Give at least one option, and each only once. These are: {options!r}")
    return labels


def _checked_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    from jsonschema import Draft202012Validator, SchemaError, validators

    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)  # type: ignore[arg-type]
        plain: dict[str, Any] = json.loads(json.dumps(schema))
        for reference in _references(plain):
            _follow(plain, reference)
    except SchemaError as error:
        raise UsageError(f"That is not a valid JSON Schema: {error.json_path}: {error.message}") from None
    except TypeError as error:
        raise UsageError(
            f"A JSON Schema holds only JSON values ({error}). For Python types, pass a dataclass."
        ) from None
    except RecursionError:
        raise UsageError(_ENDLESS) from None
    except LookupError:
        raise UsageError(f"The schema's $ref {reference!r} is not in the schema. Put it under $defs.") from None
    return plain


def _references(part: Any) -> Iterable[str]:
    if isinstance(part, dict) and isinstance(part.get("$ref"), str):
        yield part["$ref"]
    for each in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _references(each)


def _adapt(wanted: Any) -> tuple[Any, dict[str, Any]]:
    from pydantic import PydanticUserError, TypeAdapter

    try:
        if not isinstance(wanted, str):
            adapter: TypeAdapter[Any] = TypeAdapter(wanted)
            return adapter, adapter.json_schema()
        problem = "it is a string"
    except (PydanticUserError, TypeError, NameError) as error:
        problem = str(error).splitlines()[0]
    raise UsageError(
        f"{wanted!r} cannot describe an answer: {problem}. Pass a type such as list[str], a dataclass, "
        "a Pydantic model, a JSON Schema or a list of options."
    )


def _clip(message: str) -> str:
    return message if len(message) <= 300 else f"{message[:150]} ... {message[-150:]}"
