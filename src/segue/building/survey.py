"""Finds a project's own lint, type and test commands, and its tests."""

from __future__ import annotations

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from segue import cwd, step
from segue.building.settings import Settings
from segue.extend import matcher, project

Kind = Literal["lint", "types", "test"]
KINDS: tuple[Kind, ...] = ("lint", "types", "test")
TESTS = (
    *("test/", "tests/", "__tests__/", "__snapshots__/", "testdata/", "conftest.py", "test_*.py", "*_test.py"),
    *("*_test.go", "*.test.*", "*.spec.*", "jest.config.*", "vitest.config.*"),
)
_SCRIPTS = {"lint": ("lint",), "types": ("typecheck", "type-check", "check-types"), "test": ("test", "check")}
"""What projects call them, in package.json and in a Makefile."""
_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun"}


@dataclass(frozen=True)
class Check:
    kind: Kind
    command: str
    file: str = ""
    definition: str = ""
    """The text in `file` that says what the command does. An agent could make it pass by changing that."""


@dataclass
class Survey:
    checks: list[Check] = field(default_factory=list)
    missing: list[Check] = field(default_factory=list)
    """Those whose programs are not installed."""
    runners: list[str] = field(default_factory=list)
    """Commands that run the tests at the paths that follow them."""
    tests: list[str] = field(default_factory=list)


@step(readonly=True)
def survey(configured: dict[str, str], own_environment: bool) -> Survey:
    """A kind of check that is configured is not detected. Make fills in only where nothing else is found."""
    tree = _Tree(cwd(), python := _interpreter(own_environment))
    found = [*_python(tree), *_node(tree), *_go(tree), *_rust(tree)]
    made = [(check, ready) for check, ready in _make(tree) if not any(check.kind == c.kind and r for c, r in found)]
    found = [each for each in found if not any(each[0].kind == check.kind and ready for check, ready in made)] + made
    found = [each for each in found if each[0].kind not in configured]
    found += [(Check(kind, configured[kind]), True) for kind in KINDS if configured.get(kind)]
    found.sort(key=lambda each: KINDS.index(each[0].kind))
    runners = {f"{python} -m pytest": tree.imports("pytest"), f"{python} -m unittest": tree.imports("unittest")}
    runners |= {
        each: bool(shutil.which(each.split()[0])) for each in ("node --test", "npm test", "go test", "cargo test")
    }
    return Survey(
        [check for check, ready in found if ready],
        [check for check, ready in found if not ready],
        [runner for runner, ready in runners.items() if ready],
        tree.tests,
    )


def look(settings: Settings) -> Survey:
    """Survey the files of the worktree that the caller is in."""
    configured: dict[str, str] = {kind: text for kind in KINDS if (text := getattr(settings, kind)) is not None}
    return survey(configured, bool(settings.setup))


def _interpreter(own_environment: bool) -> str:
    """The checkout's own environment, unless `setup` makes one in each worktree."""
    own = project()[0] / ".venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if own.exists() and not own_environment:
        return f'"{own}"' if sys.platform == "win32" else shlex.quote(str(own))
    return "python" if sys.platform == "win32" else "python3"


class _Tree:
    def __init__(self, folder: Path, python: str) -> None:
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        names = os.fsdecode(subprocess.run(listing, cwd=folder, capture_output=True).stdout).split("\0")
        self.folder, self.python = folder, python
        self.tests = sorted({name for name in filter(matcher(TESTS), names) if (folder / name).is_file()})

    def text(self, name: str) -> str:
        path = self.folder / name
        return path.read_text("utf-8-sig", "replace") if path.is_file() else ""

    def imports(self, module: str) -> bool:
        return module in _modules(self.python)

    def configuration(self, tool: str, *own_files: str) -> tuple[str, str]:
        """The file in which a Python tool is configured, and its part of that."""
        for name in own_files:
            if (self.folder / name).is_file():
                return name, self.text(name)
        section = re.compile(rf"^\[+(?:tool[.:])?{tool}\b.*\n(?:(?!\[).*\n?)*", re.MULTILINE)
        for name in ("pyproject.toml", "setup.cfg", "tox.ini"):
            if parts := section.findall(self.text(name)):
                return name, "".join(parts).strip()
        return "", ""


@functools.cache
def _modules(python: str) -> list[str]:
    probe = "import importlib.util as u; print(*filter(u.find_spec, ('pytest', 'unittest', 'ruff', 'mypy', 'pyright')))"
    # Not in the project, where a folder could pass for one of these.
    return subprocess.run(
        f'{python} -c "{probe}"', shell=True, capture_output=True, text=True, cwd=os.sep
    ).stdout.split()


Found = Iterator[tuple[Check, bool]]
"""Each with whether it can run."""


def _python(tree: _Tree) -> Found:
    tools: tuple[tuple[Kind, str, str, tuple[str, ...]], ...] = (
        ("lint", "ruff", " check", ("ruff.toml", ".ruff.toml")),
        ("types", "mypy", " .", ("mypy.ini", ".mypy.ini")),
        ("types", "pyright", "", ("pyrightconfig.json",)),
    )
    for kind, tool, arguments, own_files in tools:
        file, definition = tree.configuration(tool, *own_files)
        if file:
            program = f"{tree.python} -m {tool}" if tree.imports(tool) else tool
            named = tool == "mypy" and re.search(r"^(files|packages|modules)\s*=", definition, re.MULTILINE)
            check = Check(kind, program + ("" if named else arguments), file, definition)
            yield check, tree.imports(tool) or bool(shutil.which(tool))
    tests = [name for name in tree.tests if re.search(r"(^|/)test[^/]*\.py$|_test\.py$", name)]
    file, definition = tree.configuration("pytest", "pytest.ini", ".pytest.ini", "pytest.toml")
    if tests and (tree.imports("pytest") or file or not all("unittest" in tree.text(name) for name in tests)):
        program = "pytest" if shutil.which("pytest") and not tree.imports("pytest") else f"{tree.python} -m pytest"
        yield Check("test", f"{program} -q", file, definition), tree.imports("pytest") or program == "pytest"
    elif tests:  # Its discovery goes only into packages.
        folder = tests[0].rpartition("/")[0]
        start = f" -s {shlex.quote(folder)}" if folder and not (tree.folder / folder / "__init__.py").exists() else ""
        yield Check("test", f"{tree.python} -m unittest discover{start}"), tree.imports("unittest")


def _node(tree: _Tree) -> Found:
    try:
        scripts = dict(json.loads(tree.text("package.json"))["scripts"])
    except (ValueError, LookupError, TypeError):
        return
    manager = next((name for lock, name in _MANAGERS.items() if (tree.folder / lock).exists()), "npm")
    for kind in KINDS:
        name = next((each for each in _SCRIPTS[kind] if each in scripts), None)
        if name and "no test specified" not in str(scripts[name]):  # As `npm init` writes it.
            yield Check(kind, f"{manager} run {name}", "package.json", str(scripts[name])), bool(shutil.which(manager))


def _go(tree: _Tree) -> Found:
    if tree.text("go.mod"):
        yield Check("lint", "go vet ./..."), bool(shutil.which("go"))
        if any(name.endswith("_test.go") for name in tree.tests):
            yield Check("test", "go test ./..."), bool(shutil.which("go"))


def _rust(tree: _Tree) -> Found:
    if tree.text("Cargo.toml"):
        yield Check("types", "cargo check --all-targets"), bool(shutil.which("cargo"))
        yield Check("test", "cargo test"), bool(shutil.which("cargo"))


def _make(tree: _Tree) -> Found:
    file = next(filter(tree.text, ("GNUmakefile", "Makefile", "makefile")), "")
    recipes = {found[1]: found[0] for found in re.finditer(r"^([\w-]+) *:(?!=).*(?:\n\t.*)*", tree.text(file), re.M)}
    for kind in KINDS:
        if name := next((each for each in _SCRIPTS[kind] if each in recipes), None):
            yield Check(kind, f"make {name}", file, recipes[name]), bool(shutil.which("make"))
