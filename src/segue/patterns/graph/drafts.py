"""Checks the source of a graph without importing anything that it names."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from segue import UsageError
from segue.patterns.documents import Document
from segue.patterns.graph import keys
from segue.patterns.graph.checking import Checker
from segue.patterns.graph.library import Library


def graph_problems(source: str, path: Path) -> list[str]:
    """As if it were at `path`."""
    with tempfile.TemporaryDirectory(prefix="segue-") as folder:
        (copy := Path(folder, path.name)).write_text(source, "utf-8")
        try:
            document = Document(copy, keys.is_text)
            Checker(_StandIns(path.absolute().parent), document.where).check(document.data)
        except UsageError as error:
            return str(error).replace(folder + os.sep, "").splitlines()
    return []


class _StandIns(Library):
    """Looks only whether each file or package is there. What it gives in their place takes any arguments."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, None, lambda path: _anything)

    def function(self, given: Any) -> Callable[..., Any]:
        module = str(given).strip().rpartition(":")[0]
        if not module:
            return super().function(given)
        file = self._folder / (module if module.endswith(".py") else module.replace(".", "/") + ".py")
        if not (os.path.isfile(file) or self._has_package(module.partition(".")[0])):
            raise UsageError(f"There is no file {file}, and `{module}` is not installed.")
        return _anything

    def tool(self, given: Any) -> Any:
        super().tool(given)
        return "web_search"  # Any tool will do, and this one has no signature to check.

    def flow(self, given: Any) -> Callable[..., Any]:
        file = given.rpartition(":")[0] if ".py:" in given else given
        return _anything if os.path.isfile(self._folder / file) else super().flow(given)

    def _has_package(self, name: str) -> bool:
        """Only the top level is asked for: to find a module inside a package, Python imports the package."""
        if name in sys.modules or importlib.machinery.PathFinder.find_spec(name, [str(self._folder)]):
            return True
        return bool(name and importlib.util.find_spec(name))


def _anything(**arguments: Any) -> Any:
    raise NotImplementedError
