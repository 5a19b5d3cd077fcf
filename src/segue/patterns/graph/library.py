"""The functions, flows and other graphs that a graph's nodes name."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from segue import UsageError
from segue.extend import find_flow, import_file
from segue.patterns.common import described, suggestion

Tools = Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]] | None


class Library:
    """Paths and modules are looked for from `folder`. `load_graph` gives another graph file as a flow."""

    def __init__(self, folder: Path, tools: Tools, load_graph: Callable[[Path], Callable[..., Any]]) -> None:
        self._folder, self._load_graph = folder, load_graph
        self._tools = dict(tools) if isinstance(tools, Mapping) else {each.__name__: each for each in tools or ()}

    def function(self, given: Any) -> Callable[..., Any]:
        if callable(given):
            found: Callable[..., Any] = given
            return found
        if given in self._tools:
            return self._tools[given]
        module, _, name = str(given).strip().rpartition(":")
        if not module:
            hint = suggestion(given, self._tools) if self._tools else "Write it as module:function."
            raise UsageError(f"There is no function `{given}`. {hint}")
        members = vars(self._module(module))
        if not callable(members.get(name)):
            public = [each for each, value in members.items() if callable(value) and not each.startswith("_")]
            raise UsageError(f"`{module}` has no function `{name}`. {suggestion(name, public)}")
        return self.function(members[name])

    def tool(self, given: Any) -> Any:
        """One of an agent's `tools`."""
        return given if given == "web_search" or not isinstance(given, str) else self.function(given)

    def flow(self, given: Any) -> Callable[..., Any]:
        if not isinstance(given, str):
            return self.function(given.as_flow() if hasattr(given, "as_flow") else given)
        file, _, name = given.rpartition(":") if ".py:" in given else (given, "", "")
        path = (self._folder / file).resolve()
        if not os.path.isfile(path):
            raise UsageError(f"There is no file {path}. A flow's path starts from the folder of the graph.")
        if path.suffix != ".py":
            return self._load_graph(path)
        return self.function(find_flow(_imported(path), name or None))

    def _module(self, name: str) -> ModuleType:
        path = self._folder / (name if name.endswith(".py") else name.replace(".", "/") + ".py")
        if os.path.isfile(path):
            return _imported(path.resolve())
        try:
            return importlib.import_module(name)
        except Exception as error:
            raise UsageError(f"There is no file {path}, and `{name}` cannot be imported: {described(error)}") from None


def _imported(path: Path) -> ModuleType:
    """Once, whoever asks: with two copies of a module, one's dataclass is not the other's."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(path.name) and os.path.realpath(file) == str(path):
            return module
    return import_file(path)
