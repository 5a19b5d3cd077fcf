"""Results as the journal keeps them: JSON, and a type annotation for what JSON cannot say."""

from __future__ import annotations

import json
import types
import typing
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from segue.core.errors import NotRecordable

if TYPE_CHECKING:
    from pydantic import TypeAdapter

MAX_CHARACTERS = 256_000_000
SCALARS = frozenset({str, int, float, bool, type(None)})

dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
loads = json.JSONDecoder().decode


class Text(str):
    """A string with attributes on it. Only the string is recorded."""


def is_json(value: object) -> bool:
    """Whether JSON gives this value back, types included."""
    if type(value) is list:
        return all(type(item) in SCALARS or is_json(item) for item in value)
    if type(value) is dict:
        return all(type(key) is str and (type(item) in SCALARS or is_json(item)) for key, item in value.items())
    return type(value) in SCALARS or isinstance(value, Text)


def for_display(value: object) -> Any:
    """Any value as JSON data, for people and other programs. It need not come back."""
    try:
        if is_json(value):
            return json.loads(dumps(value), parse_constant=str)  # Other parsers refuse NaN.
        import pydantic_core

        return pydantic_core.to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=_shown)
    except (ValueError, TypeError, RecursionError):
        return repr(value)


def _shown(value: object) -> Any:
    return value.as_json() if hasattr(value, "as_json") else repr(value)


def annotation(function: Callable[..., Any], name: str = "return") -> Any:
    """One evaluated annotation, or `Any`. The others may name types that exist only for the checker."""
    written = getattr(function, "__annotations__", {}).get(name, Any)
    holder: Any = type("Holder", (), {"__annotations__": {name: written}})
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return typing.get_type_hints(holder, getattr(function, "__globals__", {}), {}, include_extras=True)[name]


class Codec:
    """Writes and reads the values of one type. Pydantic is imported only for those that are not plain JSON."""

    def __init__(self, what: str, find_type: Callable[[], Any] = lambda: Any) -> None:
        self._what = what
        self._find_type = find_type

    def encode(self, value: object) -> tuple[str, str]:
        """The form and the text. Raises `NotRecordable` unless the value comes back equal."""
        try:
            form, text = ("json", dumps(value)) if is_json(value) else ("typed", self._encode_typed(value))
        except RecursionError:
            raise NotRecordable(f"{self._what} is nested too deeply to record, or holds itself. Flatten it.") from None
        except ValueError as error:
            raise NotRecordable(f"{self._what} cannot be recorded: {error}") from None
        if len(text) > MAX_CHARACTERS:
            raise NotRecordable(
                f"{self._what} is over {MAX_CHARACTERS // 10**6} MB as JSON. Write it to a file, and return the path."
            )
        return form, text

    def decode(self, form: str, text: str) -> Any:
        return loads(text) if form == "json" else self.convert(text)

    def convert(self, text: str) -> Any:
        """JSON text as a value of the type. Raises `ValueError` if it does not fit."""
        return self._adapter.validate_json(f"[{text}]", by_name=True)[0]

    @cached_property
    def _adapter(self) -> TypeAdapter[tuple[Any]]:
        from pydantic import ConfigDict, TypeAdapter

        config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")
        # Inside a tuple, because Pydantic refuses a config for a bare model or dataclass.
        wrapped: Any = types.GenericAlias(tuple, (self._find_type(),))
        return TypeAdapter(wrapped, config=config)

    def _encode_typed(self, value: object) -> str:
        try:
            text = self._adapter.dump_json((value,), round_trip=True, warnings=False).decode()[1:-1]
            back = self.convert(text)
        except Exception as error:
            problem = f"its annotation cannot record it ({str(error).splitlines()[0]})"
        else:
            if _same(value, back):
                return text
            problem = f"it would be replayed as {_brief(back)}"
        raise NotRecordable(
            f"{self._what} is {_brief(value)}, and {problem}. Use JSON values, or annotate the exact type: "
            "a dataclass, a Pydantic model, Path, datetime, tuple, set or bytes, defined at the top of a module."
        )


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Text):
        return bool(a == b)
    if type(a) is not type(b):
        return False
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(item, b[key]) for key, item in a.items())
    if hasattr(a, "__dataclass_fields__"):
        return all(_same(getattr(a, name, None), getattr(b, name, None)) for name in a.__dataclass_fields__)
    return bool(a == b or (a != a and b != b))


def _brief(value: object) -> str:
    import reprlib

    return f"a {type(value).__name__}, {reprlib.repr(value)}"
