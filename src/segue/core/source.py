"""The project's own source: which files it has, and what a function or class says in them."""

from __future__ import annotations

import ast
import copy
import hashlib
import inspect
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from types import CodeType
from typing import Any, NamedTuple

SEGUE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
_INSTALLED = re.compile(r".*[/\\](site|dist)-packages[/\\][^/\\]+")
_MUTATORS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popitem", "popleft"}
    | {"remove", "reverse", "setdefault", "sort", "subtract", "update"}
)


class Definition(NamedTuple):
    text: str
    """Without comments, docstrings or layout."""
    names: frozenset[str]
    """The variables from outside that it reads."""
    attributes: frozenset[str] = frozenset()
    changed: frozenset[tuple[str, str]] = frozenset()
    """What it changes in place, as (variable, attribute). The attribute is empty for the variable's own items."""
    rebound: frozenset[str] = frozenset()
    imports: tuple[str, ...] = ()
    """Modules that it imports when it runs."""


class _Version:
    """One file's text at one time."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path, self.content = path, content

    @cached_property
    def parsed(self) -> tuple[ast.Module, set[CodeType]]:
        try:
            with warnings.catch_warnings(action="ignore"):  # Python has shown them once already.
                tree = ast.parse(self.content)
                codes = set(_nested(compile(tree, self.path, "exec", dont_inherit=True)))
        except (SyntaxError, ValueError):
            return ast.Module([], []), set()
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Module):
                node.body = [each for each in node.body if not _is_docstring(each)] or [ast.Pass()]
        return tree, codes


# People edit a flow while it runs, so each version is kept: a step is known by the code that ran.
_versions: dict[str, list[_Version]] = {}
_adopted: set[str] = set()
_included: set[str] = set()


def is_project_file(path: str | None) -> bool:
    if path is None or path.startswith((SEGUE, "<frozen")):
        return False
    package = _INSTALLED.match(path)
    return package[0] in _adopted if package else not path.startswith(_STANDARD)


def remember(path: str) -> str:
    """Read a file as it is now. Returns its hash, which is empty if it is gone."""
    try:
        with open(path, "rb") as file:
            content = file.read()
    except OSError:
        return ""
    versions = _versions.setdefault(path, [])
    if not versions or versions[-1].content != content:
        versions.append(_Version(path, content))
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def adopt(function: Any) -> str | None:
    """Take the package of a flow or step as the project's, even if it is installed. Returns its file."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return _adopt(code, code.co_filename) if code else None


def include(path: str) -> None:
    """Take a file that is no Python module, such as a graph, as part of the project's source."""
    _included.add(os.path.abspath(path))


@cache
def _adopt(code: CodeType, path: str) -> str | None:
    if package := _INSTALLED.match(path):
        _adopted.add(package[0])
    path = os.path.abspath(path)
    return path if remember(path) else None  # Read as it is defined, before anybody can edit it.


def snapshot(also: Iterable[str] = ()) -> dict[str, str]:
    """The hash of each of the project's loaded files."""
    loaded = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    paths = {os.path.abspath(path) for path in loaded if path and path.endswith(".py") and is_project_file(path)}
    return {path: remember(path) for path in sorted({*paths, *_included, *also})}


def of_function(code: CodeType) -> Definition:
    return _of_function(code, code.co_filename)


@cache
def _of_function(code: CodeType, path: str) -> Definition:
    used = {name for each in _nested(code) for name in each.co_names} | set(code.co_freevars)
    for version in _versions_of(path):
        tree, codes = version.parsed
        if code in codes and (node := _find_function(tree, code)):
            return _define(node, used)
    # Typed at a prompt, or loaded from a file that has changed since: its bytecode is all there is.
    parts = [
        (each.co_code.hex(), each.co_names, [_constant(value) for value in each.co_consts]) for each in _nested(code)
    ]
    return Definition(f"def {code.co_name}: {parts}", frozenset(used), frozenset(used))


@cache
def of_class(cls: type, path: str) -> Definition:
    for version in _versions_of(path):
        nodes = [n for n in ast.walk(version.parsed[0]) if isinstance(n, ast.ClassDef) and n.name == cls.__name__]
        if nodes:
            return _define(ast.Module([*nodes], []), None)
    return Definition(f"class {cls.__qualname__}: {getattr(cls, '__annotations__', '')}", frozenset())


def of_module(path: str) -> Definition:
    return next((_top_level(version, None) for version in _versions_of(path)), Definition("", frozenset()))


def of_variable(path: str, name: str) -> Definition:
    """The statements at the top of a file that give a variable its first value."""
    return next((_top_level(version, name) for version in _versions_of(path)), Definition("", frozenset()))


@cache
def _top_level(version: _Version, name: str | None) -> Definition:
    def sets_it(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return False
        if isinstance(statement, ast.ImportFrom):
            return any(name == (alias.asname or alias.name) for alias in statement.names)
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            return _target(statement.value.func)[0] == name
        stores = (each for each in ast.walk(statement) if isinstance(getattr(each, "ctx", None), ast.Store))
        return any(_target(each)[0] == name for each in stores)

    return _define(ast.Module([each for each in version.parsed[0].body if name is None or sets_it(each)], []), None)


def _versions_of(path: str) -> Iterator[_Version]:
    path = os.path.abspath(path)
    yield from reversed(_versions.get(path, []))
    if remember(path):
        yield _versions[path][-1]


def _find_function(tree: ast.Module, code: CodeType) -> ast.AST | None:
    if code.co_name == "<lambda>":
        return _find_lambda(tree, code)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == code.co_name:
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if first_line == code.co_firstlineno:
                # Decorators hold options such as `retries`. One that wraps is reached through its closure.
                bare = copy.copy(node)
                bare.decorator_list = []
                return bare
    return None


def _find_lambda(tree: ast.Module, code: CodeType) -> ast.AST | None:
    """Of the lambdas on its line, the innermost whose body holds the most of its instructions."""
    spots = [(line, column) for line, _, column, _ in code.co_positions() if line and column is not None]

    def held(node: ast.Lambda) -> int:
        body = node.body
        start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
        return sum(start <= spot < end for spot in spots)

    lambdas = [n for n in ast.walk(tree) if isinstance(n, ast.Lambda) and n.lineno == code.co_firstlineno]
    return max(reversed(lambdas), key=held, default=None)


def _define(node: ast.AST, used: set[str] | None) -> Definition:
    names, attributes, outer, stored = set[str](), set[str](), set[str](), set[str]()
    changed, imports = set[tuple[str, str]](), list[str]()
    for each in ast.walk(node):
        match each:
            case ast.Name() if used is None or each.id in used:
                (names if isinstance(each.ctx, ast.Load) else stored).add(each.id)
            case ast.Global() | ast.Nonlocal():
                outer.update(each.names)
            case ast.Import():
                imports += [alias.name for alias in each.names]
            case ast.ImportFrom():
                module = "." * each.level + (each.module or "")
                imports += [module, *(f"{module}.{a.name}" if each.module else module + a.name for a in each.names)]
            case ast.Call(func=ast.Attribute() as method) if method.attr in _MUTATORS:
                changed.add(_target(method.value))
            case ast.Attribute() | ast.Subscript() if not isinstance(each.ctx, ast.Load):
                changed.add(_target(each))
            case ast.Attribute():
                attributes.add(each.attr)
    if returns := getattr(node, "returns", None):  # The type decides what a recorded result becomes.
        names.update(each.id for each in ast.walk(returns) if isinstance(each, ast.Name))
    rebound = frozenset(stored & outer)
    return Definition(
        ast.unparse(node), rebound | names, frozenset(attributes), frozenset(changed), rebound, tuple(imports)
    )


def _target(node: ast.AST) -> tuple[str, str]:
    """("a", "b") for `a.b[0].c`, and ("a", "") for `a[0].c`."""
    attribute = ""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node, attribute = node.value, getattr(node, "attr", "")
    return node.id if isinstance(node, ast.Name) else "", attribute


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _constant(value: Any) -> object:
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    return value.co_name if isinstance(value, CodeType) else value


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
