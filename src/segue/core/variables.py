"""Puts the project's module-level variables back as they were, for a flow that runs again in the same process."""

from __future__ import annotations

import collections
import enum
import sys
from collections.abc import Callable
from typing import Any

from segue.core.inputs import file_of, is_code

_CONTAINERS = (list, dict, set, collections.deque)


def remember() -> Callable[[], None]:
    """Returns what restores them. It reaches into containers, and into objects of the project's own classes."""
    modules = [vars(module) for module in list(sys.modules.values()) if _is_the_projects(module)]
    names = [{name: value for name, value in each.items() if not name.startswith("__")} for each in modules]
    contents: dict[int, tuple[Any, Any]] = {}
    found = [value for each in names for value in each.values()]
    while found:
        value = found.pop()
        if id(value) in contents:
            continue
        if isinstance(value, _CONTAINERS):
            contents[id(value)] = value, dict(value) if isinstance(value, dict) else list(value)
            found += value.values() if isinstance(value, dict) else value
        elif isinstance(value, tuple):
            found += value
        elif isinstance(value, type) and file_of(value) and not issubclass(value, enum.Enum):
            found += [each for name, each in vars(value).items() if isinstance(each, _CONTAINERS) and name[0] != "_"]
        elif type(value).__module__ != "builtins" and not is_code(value) and file_of(type(value)):
            found.append(getattr(value, "__dict__", None))

    def restore() -> None:
        for module, variables in zip(modules, names, strict=True):
            module.update(variables)
        for container, content in contents.values():
            container.clear()
            container.update(content) if isinstance(container, dict | set) else container.extend(content)

    return restore


def _is_the_projects(module: object) -> bool:
    # Not by `getattr`, which would wake a module that loads lazily.
    return "__file__" in getattr(module, "__dict__", ()) and bool(file_of(module))
