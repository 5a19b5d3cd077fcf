"""Checks the source of a flow without executing any of it."""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path

from segue.extend import how_to_install, state_folder
from segue.patterns.graph import graph_problems

_SILENCED = re.compile(r"^\s*#\s*(mypy:|type:\s*ignore)", re.MULTILINE)
_ERROR = re.compile(r"^.*?:(\d+): error: (.*)$", re.MULTILINE)
# No settings are read, since those can name plugins, and a plugin is the project's code.
_MYPY = ["-E", "-P", "-m", "mypy", "--config-file=", "--check-untyped-defs", "--follow-imports=silent"]


@dataclass(frozen=True)
class Findings:
    problems: list[str]
    checked: str = ""
    """For the person who approves it: what was looked at, and what was not."""


class _Unchecked(Exception):
    """Why types could not be checked."""


def is_graph(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml", ".json")


def check(source: str, path: Path, name: str | None = None, original: str | None = None) -> Findings:
    """As if it were at `path`, with a flow called `name`. Type errors that the `original` has too are let pass."""
    if is_graph(path):
        checked = "Its nodes are checked. The functions and flows that they name will be, once you approve."
        return Findings(graph_problems(source, path), checked)
    if problems := _python_problems(source, path, name, is_new=original is None):
        return Findings(problems)
    try:
        errors = _type_errors(source, path)
        known = {message for _, message in _type_errors(original, path)} if errors and original else set()
    except _Unchecked as why:
        return Findings([], f"Its syntax is checked. Its types are NOT: {why}")
    problems = [f"{path.name}:{line}: {message}" for line, message in errors if message not in known]
    verdict = "only type errors that it had before" if errors else "no type errors"
    return Findings(problems, f"Its syntax is checked, and mypy finds {verdict}.")


def syntax_error(source: str, path: Path) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source.encode(), path.name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:  # The last two are for deep nesting.
        return f"{type(error).__name__}: {error}"
    return None


def _python_problems(source: str, path: Path, name: str | None, is_new: bool) -> list[str]:
    if error := syntax_error(source, path):
        return [error]
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source.encode())
    functions = (each for each in tree.body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef))
    flows = {each.name: each for each in functions if _is_flow(each)}
    if is_new and name in flows and (required := _without_default(flows[name].args)):
        return [f"`{name}` needs a default for `{each}`, so that it runs with no flags." for each in required]
    has_graph = any(isinstance(each, ast.Assign) and "Graph" in ast.unparse(each.value) for each in tree.body)
    if name in flows or (flows and not name) or (has_graph and name != "main"):
        return []
    return [f"It has no function {f'`{name}` ' if name else ''}under @flow at its top level."]


def _without_default(parameters: ast.arguments) -> list[str]:
    by_position = [*parameters.posonlyargs, *parameters.args]
    by_name = [each for each, default in zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True) if not default]
    return [each.arg for each in by_position[: len(by_position) - len(parameters.defaults)] + by_name]


def _is_flow(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return any(ast.unparse(each).rpartition(".")[2] == "flow" for each in function.decorator_list)


def _type_errors(source: str, path: Path) -> list[tuple[str, str]]:
    """Each is a line's number and a message."""
    if not importlib.util.find_spec("mypy"):
        raise _Unchecked(f"that needs mypy. {how_to_install('authoring')}")
    if _SILENCED.search(source):
        raise _Unchecked("a comment in it turns mypy off.")
    path = path.absolute()
    environ = {"MYPY_CACHE_DIR": str(state_folder() / "mypy")} | dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="segue-") as folder:
        (copy := Path(folder, "draft.py")).write_bytes(source.encode())
        # To mypy's cache, two drafts of one size and second would be the same.
        os.utime(copy, (0, zlib.crc32(source.encode()) // 2))
        files = ["--shadow-file", str(path), str(copy), str(path)] if path.exists() else [str(copy)]
        command = [sys.executable, *_MYPY, "--disable-error-code=import-untyped", "--no-color-output", *files]
        environ |= {} if path.exists() else {"MYPYPATH": str(path.parent)}
        done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, errors="replace", text=True)
    errors = _ERROR.findall(done.stdout)
    if done.returncode not in (0, 1) or (done.returncode and not errors):
        raise _Unchecked(f"mypy could not finish. {(done.stdout + done.stderr).strip()[-300:]}")
    return errors
