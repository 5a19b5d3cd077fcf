"""Importing the user's Python files, and finding a flow in one."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from segue.core.errors import UsageError
from segue.core.failures import describe_error
from segue.core.runs import Owner
from segue.flows import BaseFlow

_BUILD = "segue.building.flow"
_STARTS_ITSELF = (
    "This file starts a run as soon as it is imported, so Segue cannot load it. "
    'Put that call under `if __name__ == "__main__":`.'
)


def find_flow(module: ModuleType, name: str | None) -> BaseFlow:
    """The one with that name, or the only one, or `main`. Anything with an `as_flow` method counts."""
    file = Path(module.__file__ or "").name
    values = [each.as_flow() if hasattr(type(each), "as_flow") else each for each in vars(module).values()]
    flows = {value.name: value for value in values if isinstance(value, BaseFlow)}
    if name in flows:
        return flows[name]
    own = {name: flow for name, flow in flows.items() if flow.function.__module__ == module.__name__}
    # `from segue import *` brings in `build`, which is not this file's to run.
    flows = own | {name: flow for name, flow in flows.items() if flow.function.__module__ != _BUILD}
    own = own or flows
    if not flows:
        raise UsageError(f"{file} has no flow. Put @flow on a function at its top level: from segue import flow")
    if name:
        raise UsageError(f"{file} has no flow `{name}` at its top level. It has: {', '.join(flows)}.")
    if len(own) > 1 and "main" not in own:
        choices = " or ".join(f"{file}:{name}" for name in own)
        raise UsageError(f"{file} has several flows, and none is called `main`. Say which: {choices}")
    return own.get("main") or next(iter(own.values()))


def import_file(path: Path) -> ModuleType:
    """Execute it as it is on disk. Raises `UsageError`, with the user's own frames."""
    refusal, Owner.refusal = Owner.refusal, _STARTS_ITSELF
    try:
        return _execute(path)
    except (Exception, SystemExit) as error:
        from segue.terminal.summary import format_error

        shown = describe_error(error)
        if isinstance(error, SyntaxError) and error.lineno:
            place = {
                "file": error.filename,
                "line": error.lineno,
                "function": "<module>",
                "text": (error.text or "").strip(),
            }
            shown |= {"message": error.msg, "trace": [*shown["trace"], place]}
        raise UsageError(f"{path.name} could not be loaded.\n{format_error(shown)}") from None
    finally:
        Owner.refusal = refusal


def _execute(path: Path) -> ModuleType:
    """Import it so that both its neighbours and, inside a package, relative imports are found."""
    root, package = path.parent, list[str]()
    while (root / "__init__.py").exists() and root.name.isidentifier():
        package, root = [root.name, *package], root.parent
    name = path.stem
    taken = name in sys.modules or name in sys.stdlib_module_names or _elsewhere(name, path)
    if not name.isidentifier() or (taken and not package):  # As `select.py` and `my-flow.py` would be.
        name = "flow_" + "".join(each if each.isalnum() else "_" for each in name)
    # After the standard library, which Segue goes on importing, so that a `select.py` beside the flow is harmless.
    first = next((at for at, entry in enumerate(sys.path) if entry.endswith("-packages")), 0)
    sys.path[first:first] = dict.fromkeys([str(path.parent), str(root)])
    if package:
        importlib.import_module(".".join(package))
    name = ".".join([*package, name])
    if name in sys.modules and package:
        return sys.modules[name]
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    # From the source, never a cached .pyc: Python misses an edit that keeps the size, within one second.
    exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return module


def _elsewhere(name: str, path: Path) -> bool:
    spec = PathFinder.find_spec(name)
    return bool(spec and spec.origin and Path(spec.origin).absolute() != path)
