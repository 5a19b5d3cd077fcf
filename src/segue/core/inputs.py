"""Turns arguments and code into text that changes when, and only when, they do."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import PurePath
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from segue.core import source
from segue.core.values import SCALARS, dumps

_KNOWN_BY_REPR = frozenset({"datetime", "decimal", "fractions", "ipaddress", "uuid", "zoneinfo"})
_ABSENT = object()


class NoValue(Exception):
    """An object, such as a connection, says nothing by which to know it again."""


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=12).hexdigest()


def describe(value: object) -> Any:
    """A step's argument as JSON data, with the code of any functions and classes in it. Raises `NoValue`."""
    return value if type(value) in SCALARS else _Reader(lambda code: Code(code).read()[0], strict=True).read(value)


def identify(value: object) -> str:
    """What a branch is known by. Code is left out, so that an edit does not make it another branch."""
    return digest(dumps(value if type(value) in SCALARS else _Reader(lambda _: "").read(value)))


class _Reader:
    def __init__(self, on_code: Callable[[Any], object], strict: bool = False) -> None:
        self.mutable = False
        self._on_code = on_code
        self._strict = strict
        self._classes: dict[type, object] = {}
        self._inside: set[int] = set()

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
        if _is_code(value):
            return {"code": [getattr(value, "__qualname__", kind.__name__), self._on_code(value)]}
        if kind not in self._classes:
            self._classes[kind] = self._on_code(kind) if _file_of(kind) else ""
        content = self._content(value)
        if kind is list or (isinstance(value, str) and not self._classes[kind]):
            return content
        name = "Path" if isinstance(value, PurePath) else kind.__qualname__
        return {name: content, "class": self._classes[kind]} if self._classes[kind] else {name: content}

    def _content(self, value: Any) -> Any:
        read = self.read
        if isinstance(value, enum.Enum):
            return [value.name, read(value.value)]
        if isinstance(value, str | int | float):
            return value
        if isinstance(value, PurePath):
            return value.as_posix()
        if isinstance(value, re.Pattern):
            return [read(value.pattern), value.flags]
        if isinstance(value, range | slice | complex | BaseException) or type(value).__module__ in _KNOWN_BY_REPR:
            return repr(value)
        if isinstance(value, functools.partial):
            return read([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return read([value.__func__, value.__self__])
        self.mutable |= not isinstance(value, tuple | frozenset | bytes)
        if isinstance(value, bytes | bytearray):
            return hashlib.blake2b(value, digest_size=16).hexdigest()
        if isinstance(value, list | tuple | collections.deque):
            return [read(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((read(item) for item in value), key=dumps)
        if isinstance(value, dict | MappingProxyType):
            return [[read(key), read(item)] for key, item in value.items()]
        if (fields := _fields(value)) is not None:
            return {name: read(item) for name, item in fields.items()}
        if self._strict:
            raise NoValue(type(value).__qualname__)
        return None


def _fields(value: Any) -> Mapping[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if hasattr(type(value), "__pydantic_fields__"):
        return dict(value)
    if _file_of(type(value)) or type(value).__name__ in ("Namespace", "SimpleNamespace", "Template"):
        slots = (name for cls in type(value).__mro__ for name in getattr(cls, "__slots__", ()))
        return {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
    return None


def _is_code(value: object) -> bool:
    if isinstance(value, MethodType) or not callable(value):
        return isinstance(value, ModuleType)
    built_in = type(value).__name__ == "builtin_function_or_method"
    return built_in or isinstance(value, FunctionType | type) or hasattr(value, "__wrapped__")


def _file_of(code: Any) -> str | None:
    """Where a function, class or module is written, if that is in the project."""
    if isinstance(code, FunctionType):
        path: str | None = code.__code__.co_filename
    else:
        module = code if isinstance(code, ModuleType) else sys.modules.get(getattr(code, "__module__", ""))
        path = getattr(module, "__file__", "<stdin>" if getattr(module, "__name__", "") == "__main__" else None)
    return path if source.is_project_file(path) else None


class Code:
    """A function's code, with the constants and the project's functions and classes that it names."""

    def __init__(self, function: object) -> None:
        self._function = function
        self._known = ("", "")
        self._watched: list[tuple[Callable[[], object], object]] | None = None

    def read(self) -> tuple[str, str]:
        """Its digest and text as they are now. The flow may have changed a variable since the last call."""
        if self._watched is None or any(fetch() is not value for fetch, value in self._watched):
            walk = _Walk(self._function)
            self._known = digest(walk.text), walk.text
            self._watched = None if walk.reader.mutable else walk.watched
        return self._known


class _Walk:
    def __init__(self, function: object) -> None:
        self.watched: list[tuple[Callable[[], object], object]] = []
        self.reader = _Reader(self._visit)
        self._parts: list[str] = []
        self._seen: set[object] = set()
        self._constants: list[tuple[str, object, object]] = []
        self._state: set[object] = set()
        self._bind("self", "self", lambda: function, frozenset())
        for name, place, value in self._constants:  # Reading one may find more.
            # What the code itself changes, such as a counter or a cache, is no constant.
            if place not in self._state and place not in self._seen:
                self._seen.add(place)
                text = dumps(self.reader.read(value))
                self._parts.append(f"{name} = {text if len(text) < 2000 else text[:200] + '... ' + digest(text)}")
        self.text = "\n".join(self._parts)

    def _visit(self, code: Any) -> str:
        if id(code) in self._seen:
            return ""
        self._seen.add(id(code))
        path = _file_of(code)
        if path and isinstance(code, FunctionType):
            cells = dict(zip(code.__code__.co_freevars, code.__closure__ or (), strict=True))
            self._add(source.of_function(code.__code__), code.__globals__, cells)
            if code.__defaults__ or code.__kwdefaults__:
                defaults = (*(code.__defaults__ or ()), *(code.__kwdefaults__ or {}).values())
                self._constants.append((f"defaults of {code.__name__}", ("defaults", id(code)), defaults))
        elif path and isinstance(code, type):
            self._add(source.of_class(code, path), vars(sys.modules[code.__module__]), {})
        elif path and isinstance(code, ModuleType):
            self._parts.append(source.of_module(path))
        elif hasattr(code, "__wrapped__"):
            self._visit(code.__wrapped__)
        return ""

    def _add(self, definition: source.Definition, scope: dict[str, Any], cells: Mapping[str, Any]) -> None:
        self._parts.append(definition.text)
        for name in sorted(definition.names):
            place = id(cells[name]) if name in cells else (id(scope), name)
            if name in definition.mutated:
                self._state.add(place)
            fetch = (
                functools.partial(_in_cell, cells[name])
                if name in cells
                else functools.partial(scope.get, name, _ABSENT)
            )
            self._bind(name, place, fetch, definition.attributes)
        for module in definition.imports:
            if path := _find_module(module, scope):
                self._parts.append(source.of_module(path))

    def _bind(self, name: str, place: object, fetch: Callable[[], object], attributes: frozenset[str]) -> None:
        value = fetch()
        self.watched.append((fetch, value))
        if value is _ABSENT or name in ("__file__", "__name__", "__doc__"):
            return
        if isinstance(value, ModuleType):
            if (_file_of(value) or _is_bare_folder(value)) and (id(value), attributes) not in self._seen:
                self._seen.add((id(value), attributes))
                for each in sorted(attributes):
                    fetch = functools.partial(vars(value).get, each, _ABSENT)
                    self._bind(f"{name}.{each}", (id(vars(value)), each), fetch, attributes)
        elif _is_code(value):
            if not _file_of(value) and not hasattr(value, "__wrapped__"):
                self._parts.append(f"{name} = {_library_name(value)}")
            self._visit(value)
        else:
            self._constants.append((name, place, value))


def _library_name(code: Any) -> str:
    # Only the top package: libraries move things between their private modules.
    return f"{(getattr(code, '__module__', '') or '').partition('.')[0]}.{getattr(code, '__name__', '')}"


def _in_cell(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _is_bare_folder(module: ModuleType) -> bool:
    """Whether this is a package of the project's that has no `__init__.py`."""
    return any(source.is_project_file(folder + os.sep) for folder in vars(module).get("__path__", ()))


def _find_module(name: str, scope: dict[str, Any]) -> str | None:
    """The project's file for a module, found without importing anything."""
    from importlib.machinery import PathFinder
    from importlib.util import resolve_name

    if name.startswith(".") and not scope.get("__package__"):
        return None
    spec = None
    for part in resolve_name(name, scope.get("__package__")).split("."):
        folders = None if spec is None else list(spec.submodule_search_locations or ())
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return None
    return spec.origin if spec and source.is_project_file(spec.origin) else None
