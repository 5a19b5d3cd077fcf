"""Turns values into data that changes when, and only when, they do."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from pathlib import PurePath
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from segue.core import source
from segue.core.errors import NotRecordable
from segue.core.values import SCALARS, dumps

_KNOWN_BY_REPR = frozenset({"datetime", "decimal", "fractions", "ipaddress", "typing", "uuid", "zoneinfo"})


class Aliases:
    """Texts that count by what they stand for: the project's path, which may move, and keys, which may rotate."""

    def __init__(self, meanings: Mapping[str, str]) -> None:
        spellings = {each: meaning for text, meaning in meanings.items() for each in (text, json.dumps(text)[1:-1])}
        self._meanings = dict(sorted(spellings.items(), key=lambda pair: -len(pair[0])))
        self._pattern = re.compile("|".join(rf"{re.escape(text)}(?![\w-]|\.\w)" for text in self._meanings))

    def apply(self, text: str) -> str:
        for each in self._meanings:
            if each in text:
                return self._pattern.sub(lambda found: self._meanings[found[0]], text)
        return text


aliases: ContextVar[Aliases] = ContextVar("segue_aliases", default=Aliases({}))  # noqa: B039  It never changes.


class NoValue(Exception):
    """An object, such as a connection, says nothing by which to know it again."""


def digest(text: str) -> str:
    return hashlib.blake2b(aliases.get().apply(text).encode("utf-8", "surrogatepass"), digest_size=12).hexdigest()


def identify(value: object) -> str:
    """What a branch is known by. Code is left out, so that an edit does not make it another branch."""
    try:
        return digest(dumps(value if type(value) in SCALARS else Reader(lambda _: "").read(value)))
    except RecursionError:
        raise NotRecordable("An item is nested too deeply to know its branch by it. Give a `key`.") from None


class Reader:
    """Reads values as JSON data. `on_code` says what stands for a function or class that it meets."""

    def __init__(
        self,
        on_code: Callable[[Any], object],
        used: Collection[str] = (),
        strict: bool = False,
        changed: Collection[tuple[int, str]] = (),
    ) -> None:
        """`changed` are attributes to leave out, each with the id of its object."""
        self.mutable = False
        self.opaque = False
        """Whether it met something with no value to read. A `strict` reader raises `NoValue` instead."""
        self._on_code, self._used, self._strict, self._changed = on_code, used, strict, changed
        self._classes: dict[type, tuple[object, Collection[str]]] = {}
        self._inside: set[int] = set()

    def copy(self) -> Reader:
        """For another thread. It shares what is known of classes."""
        twin = Reader(self._on_code, self._used, self._strict, self._changed)
        twin._classes = self._classes
        return twin

    def read(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return value
        if id(value) in self._inside:
            return {"cycle": True}
        self._inside.add(id(value))
        try:
            return self._read(value)
        finally:
            self._inside.remove(id(value))

    def _read(self, value: Any) -> Any:
        kind = type(value)
        if is_code(value):
            return {"code": [getattr(value, "__qualname__", kind.__name__), self._on_code(value)]}
        if kind not in self._classes:
            self._classes[kind] = (self._on_code(kind), _state_of(kind, self._used)) if file_of(kind) else ("", ())
        code, state = self._classes[kind]
        content = self._content(value, state)
        if kind is list or (isinstance(value, str) and not code):
            return content
        name = "Path" if isinstance(value, PurePath) else kind.__qualname__
        return {name: content, "class": code} if code else {name: content}

    def _content(self, value: Any, state: Collection[str]) -> Any:
        read = self.read
        if isinstance(value, enum.Enum):
            return [value.name, read(value.value)]
        if isinstance(value, str | int | float):
            return value
        if isinstance(value, PurePath):
            return value.as_posix()
        if isinstance(value, re.Pattern):
            return [read(value.pattern), value.flags]
        if type(value).__module__ in ("typing", "types") and hasattr(value, "__args__"):  # Such as Literal["a"].
            return read(value.__args__)
        if isinstance(value, range | slice | complex | BaseException) or type(value).__module__ in _KNOWN_BY_REPR:
            return repr(value)
        if isinstance(value, functools.partial):
            return read([value.func, value.args, value.keywords])
        if isinstance(value, MethodType | BuiltinMethodType):
            return read([getattr(value, "__func__", value.__name__), value.__self__])
        self.mutable |= not isinstance(value, tuple | frozenset | bytes)
        if isinstance(value, bytes | bytearray):
            return hashlib.blake2b(value, digest_size=16).hexdigest()
        if isinstance(value, list | tuple | collections.deque):
            return [read(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((read(item) for item in value), key=dumps)
        if isinstance(value, dict) or (
            isinstance(value, Mapping) and not (value is os.environ or file_of(type(value)))
        ):
            return [[read(key), read(item)] for key, item in value.items()]
        if (fields := _fields(value)) is not None:
            kept = (name for name in fields if name not in state and (id(value), name) not in self._changed)
            return {name: read(fields[name]) for name in kept}
        if self._strict:
            raise NoValue(type(value).__qualname__)
        self.opaque = True
        return None


def is_code(value: Any) -> bool:
    if isinstance(value, MethodType) or not callable(value):
        return isinstance(value, ModuleType)
    if isinstance(value, BuiltinMethodType):  # `len` is code, and `"Hi {}".format` is a value.
        return isinstance(value.__self__, ModuleType | type | None)
    return isinstance(value, FunctionType | type) or "__wrapped__" in getattr(value, "__dict__", ())


def file_of(code: Any) -> str | None:
    """Where a function, class or module is written, if that is in the project."""
    if isinstance(code, FunctionType):
        path: str | None = code.__code__.co_filename
    else:
        module = code if isinstance(code, ModuleType) else sys.modules.get(getattr(code, "__module__", ""))
        path = getattr(module, "__file__", "<stdin>" if getattr(module, "__name__", "") == "__main__" else None)
    return path if source.is_project_file(path) else None


def _fields(value: Any) -> Mapping[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if hasattr(type(value), "__pydantic_fields__"):
        return dict(value)
    if file_of(type(value)) or type(value).__name__ in ("Namespace", "SimpleNamespace", "Template"):
        slots = (name for cls in type(value).__mro__ for name in getattr(cls, "__slots__", ()))
        return {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
    return None


def _state_of(kind: type, used: Collection[str]) -> set[str]:
    """The attributes that the methods in use change, such as a counter. Replay skips those changes."""
    members = {name: member for cls in reversed(kind.__mro__) for name, member in vars(cls).items()}
    state = {name for name, member in members.items() if isinstance(member, functools.cached_property)}
    reached = [name for name in members if name in used and name not in ("__init__", "__post_init__")]
    for name in reached:
        method = getattr(members[name], "fget", members[name])
        while hasattr(method, "__wrapped__"):
            method = method.__wrapped__
        if isinstance(method, FunctionType) and file_of(method):
            definition, own = source.of_function(method.__code__), method.__code__.co_varnames[:1]
            state.update(attribute for variable, attribute in definition.changed if variable in own)
            reached += [each for each in definition.attributes if each in members and each not in reached]
    return state
