"""A step's code as an input: its own text, and that of all it names in the project."""

from __future__ import annotations

import collections
import enum
import functools
import os
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from segue.core import source
from segue.core.inputs import Reader, digest, file_of, is_code
from segue.core.values import dumps

_ABSENT = object()
_CONTAINERS = (list, dict, set, bytearray, collections.deque)
_LONGEST_SHOWN = 2000
Fetch = Callable[[], object]
Place = tuple[int, str]
"""A variable: the identity of what holds it, and its name."""


class Code:
    def __init__(self, function: object) -> None:
        self._function = function
        self._walk: _Walk | None = None

    def read(self) -> tuple[str, str]:
        """Its digest and text as they are now. The flow may have changed a variable since the last call."""
        walk = self._walk
        if walk:
            for fetch, value in walk.watched:
                if fetch() is not value:
                    break
            else:
                return walk.known
        walk = self._walk = _Walk(self._function)
        return walk.known

    def describe(self, argument: object) -> Any:
        """One of its arguments as JSON data, with the code of any functions and classes in it. Raises `NoValue`."""
        used = {*(self._walk.attributes if self._walk else ()), getattr(self._function, "__name__", "")}
        return Reader(lambda code: _Walk(code).known[0], used, strict=True).read(argument)


class _Walk:
    def __init__(self, function: object) -> None:
        self.watched: list[tuple[Fetch, object]] = []
        """The text holds while each of these gives the same object."""
        self.attributes: set[str] = set()
        self._parts: list[str] = []
        self._seen: set[object] = set()
        self._visited: list[object] = []
        """Held, so that no other code gets one of their ids."""
        self._constants: list[tuple[str, Place, Any, Mapping[str, Any]]] = []
        self._rereads = False
        self._changed: set[Place] = set()
        self._rebound: set[Place] = set()
        self._bind("self", (0, "self"), lambda: function, {}, frozenset())
        for name, place, value, scope in self._constants:  # Reading one may find more.
            if place not in self._seen:
                self._seen.add(place)
                self._add_constant(name, place, value, scope)
        text = "\n".join(self._parts)
        self.known, visited = (digest(text), text), len(self._visited)
        if self._rereads:  # A container may have come to hold other code under the same name.
            self.watched.append((lambda: len(self._visited) == visited, True))

    def _visit(self, code: Any) -> str:
        if id(code) in self._seen:
            return ""
        self._seen.add(id(code))
        self._visited.append(code)
        path = file_of(code)
        if path and isinstance(code, FunctionType):
            cells = dict(zip(code.__code__.co_freevars, code.__closure__ or (), strict=True))
            self._add(source.of_function(code.__code__), code.__globals__, cells)
            if defaults := (*(code.__defaults__ or ()), *(code.__kwdefaults__ or {}).values()):
                self._constants.append((f"defaults of {code.__name__}", (id(code), ""), defaults, {}))
        elif path and isinstance(code, type):
            self._add_class(code, path)
        elif path and isinstance(code, ModuleType):
            self._add_file(path, code.__package__)
        elif hasattr(code, "__wrapped__"):
            for each in (code.__wrapped__, *getattr(code, "registry", {}).values()):  # As of `singledispatch`.
                self._visit(each)
        return ""

    def _add(self, definition: source.Definition, scope: Mapping[str, Any], cells: Mapping[str, Any]) -> None:
        self._parts.append(definition.text)
        self.attributes |= definition.attributes
        for name in sorted(definition.names):
            place = (id(cells.get(name, scope)), name)
            fetch = (
                functools.partial(_in_cell, cells[name])
                if name in cells
                else functools.partial(scope.get, name, _ABSENT)
            )
            for attribute in (attribute for variable, attribute in definition.changed if variable == name):
                self._changed.add((id(fetch()), attribute) if attribute else place)
            if name in definition.rebound:
                self._rebound.add(place)
            dynamic = not definition.names.isdisjoint({"getattr", "vars"})
            self._bind(name, place, fetch, {} if name in cells else scope, None if dynamic else definition.attributes)
        self._add_imports(definition, scope.get("__package__"))

    def _add_class(self, cls: type, path: str) -> None:
        definition = source.of_class(cls, path)
        self._add(definition, vars(sys.modules[cls.__module__]), {})
        changed = {attribute for variable, attribute in definition.changed if variable in ("self", "cls")}
        for name, value in vars(cls).items():  # They may come from a file, or have been set since.
            plain = isinstance(value, (str, int, float, tuple, frozenset, PurePath, *_CONTAINERS))
            if plain and not (name.startswith(("_", "model_")) or name in changed or isinstance(value, enum.Enum)):
                self._bind(f"{cls.__name__}.{name}", (id(cls), name), functools.partial(vars(cls).get, name), {}, None)

    def _add_imports(self, definition: source.Definition, package: str | None) -> None:
        """Modules that may not be loaded yet count whole, with the project's modules that they import."""
        for name in definition.imports:
            if found := _find_module(name, package):
                self._add_file(*found)

    def _add_file(self, path: str, package: str | None) -> None:
        if path not in self._seen:
            self._seen.add(path)
            definition = source.of_module(path)
            self._parts.append(definition.text)
            self._add_imports(definition, package)

    def _bind(
        self, name: str, place: Place, fetch: Fetch, scope: Mapping[str, Any], attributes: Collection[str] | None
    ) -> None:
        """`attributes` are those that may be taken of it if it is a module, or None for any."""
        value = fetch()
        if value is _ABSENT or place[1].startswith("__"):
            return
        if isinstance(value, ModuleType):
            if (file_of(value) or _is_bare_folder(value)) and (id(value), attributes) not in self._seen:
                self._seen.add((id(value), attributes))
                for each in sorted(vars(value) if attributes is None else attributes):
                    member = functools.partial(vars(value).get, each, _ABSENT)
                    self._bind(f"{name}.{each}", (id(value), each), member, vars(value), attributes or frozenset())
            return
        self.watched.append((fetch, value))
        if not is_code(value):
            self._constants.append((name, place, value, scope))
            return
        known_as = _name_of(value)
        if known_as != place[1] and place[0]:
            self._parts.append(f"{name} = {known_as}")
        self._visit(value)

    def _add_constant(self, name: str, place: Place, value: Any, scope: Mapping[str, Any]) -> None:
        # What the code itself changes, such as a counter or a cache, differs on replay. How it begins does not.
        is_state = place in self._rebound and not isinstance(value, str | PurePath)
        is_state |= place in self._changed and isinstance(value, (str, int, float, *_CONTAINERS))
        reader = Reader(self._visit, self.attributes, changed=self._changed)
        if not is_state:
            text = dumps(reader.read(value))
            self._parts.append(f"{name} = {text if len(text) < _LONGEST_SHOWN else 'hash ' + digest(text)}")
            if reader.mutable and not (len(text) >= _LONGEST_SHOWN and self._is_table(place, value, scope)):
                self._rereads = True
                self.watched.append((lambda: dumps(reader.copy().read(value)) == text, True))
        if (is_state or reader.opaque) and (path := scope.get("__file__")):
            self._add(source.of_variable(path, place[1]), scope, {})

    def _is_table(self, place: Place, value: Any, scope: Mapping[str, Any]) -> bool:
        """A large container that its file never changes is read once, or each call would cost its size."""
        if not (isinstance(value, _CONTAINERS) and (path := scope.get("__file__"))):
            return False
        size = len(value)
        self.watched.append((lambda: len(value) == size, True))
        return all(variable != place[1] for variable, _ in source.of_module(path).changed)


def _name_of(code: Any) -> str:
    name: str = getattr(code, "__name__", "")
    if file_of(code) or hasattr(code, "__wrapped__"):
        return name
    # Only the top package: libraries move things between their private modules.
    return f"{(getattr(code, '__module__', '') or '').partition('.')[0]}.{name}"


def _in_cell(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _is_bare_folder(module: ModuleType) -> bool:
    """Whether this is a package of the project's that has no `__init__.py`."""
    return any(source.is_project_file(folder + os.sep) for folder in vars(module).get("__path__", ()))


def _find_module(name: str, package: str | None) -> tuple[str, str] | None:
    """The project's file for a module, and its package, found without importing anything."""
    from importlib.machinery import PathFinder
    from importlib.util import resolve_name

    try:
        parts = resolve_name(name, package).split(".")
    except ImportError:
        return None
    spec = None
    for part in parts:
        folders = None if spec is None else list(spec.submodule_search_locations or ())
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return None
    if not (spec and spec.origin and spec.origin.endswith(".py") and source.is_project_file(spec.origin)):
        return None
    return spec.origin, ".".join(parts if spec.submodule_search_locations else parts[:-1])
