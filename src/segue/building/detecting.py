"""A project's own lint, type and test commands, as its files show them."""

from __future__ import annotations

import json
import re
import shlex
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

Kind = Literal["lint", "types", "test"]
KINDS: tuple[Kind, ...] = ("lint", "types", "test")
_NAMES = {"lint": ("lint",), "types": ("typecheck", "type-check", "check-types"), "test": ("test", "check")}
"""What projects call them, in package.json and in a Makefile."""
_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun"}
_PYTHON_TEST = re.compile(r"(^|/)test[^/]*\.py$|_test\.py$")


@dataclass(frozen=True)
class Check:
    kind: Kind
    command: str
    file: str = ""
    definition: str = ""
    """The text in `file` that says what the command does. An agent could make it pass by changing that."""
    installed: bool = True


@dataclass(frozen=True)
class Project:
    folder: Path
    tests: list[str]
    python: str
    modules: Collection[str]
    """Those of Python's checking tools that it can import."""

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def text(self, name: str) -> str:
        return (self.folder / name).read_text("utf-8-sig", "replace") if self.has(name) else ""


def detect(project: Project) -> list[Check]:
    """Make fills in only where nothing else is found that can run."""
    own = [*_python(project), *_node(project), *_go(project), *_rust(project)]
    covered = {each.kind for each in own if each.installed}
    made = {each.kind: each for each in made_by_make(project) if each.kind not in covered}
    return [*(each for each in own if each.kind not in made), *made.values()]


def package_manager(folder: Path) -> str:
    return next((name for lock, name in _MANAGERS.items() if (folder / lock).exists()), "npm")


def made_by_make(project: Project) -> Iterator[Check]:
    file = next(filter(project.has, ("GNUmakefile", "Makefile", "makefile")), "")
    rules = re.finditer(r"^([\w -]+):(?!=)(.*)(?:\n\t.*)*", project.text(file), re.MULTILINE)
    by_target = {target: rule for rule in rules for target in rule[1].split()}
    for kind in KINDS:
        if name := next((each for each in _NAMES[kind] if each in by_target), None):
            reached = [name]
            for target in reached:  # It grows, by each one's prerequisites.
                reached += (each for each in by_target[target][2].split() if each in by_target and each not in reached)
            definition = "\n".join(by_target[each][0] for each in reached)
            yield Check(kind, f"make {name}", file, definition, _installed("make"))


def _python(project: Project) -> Iterator[Check]:
    if found := _configuration(project, "ruff", "ruff.toml", ".ruff.toml"):
        yield _tool(project, "lint", "ruff check", *found)
    if found := _configuration(project, "mypy", "mypy.ini", ".mypy.ini"):
        names_its_files = re.search(r"^(files|packages|modules)\s*=", found[1], re.MULTILINE)
        yield _tool(project, "types", "mypy" if names_its_files else "mypy .", *found)
    if found := _configuration(project, "pyright", "pyrightconfig.json"):
        yield _tool(project, "types", "pyright", *found)
    if tests := list(filter(_PYTHON_TEST.search, project.tests)):
        found = _configuration(project, "pytest", "pytest.ini", ".pytest.ini", "pytest.toml")
        if found or "pytest" in project.modules or not all("TestCase" in project.text(name) for name in tests):
            # Its discovery would miss a `tests.py`, as Django has.
            extra = [name for name in tests if not found and PurePosixPath(name).name == "tests.py"]
            yield _tool(project, "test", shlex.join(["pytest", "-q", *(["."] if extra else []), *extra]), *found or ())
        else:
            yield Check("test", _unittest(project, tests), installed="unittest" in project.modules)


def _configuration(project: Project, tool: str, *own_files: str) -> tuple[str, str] | None:
    """The file in which a Python tool is configured, and its part of that."""
    for name in filter(project.has, own_files):
        return name, project.text(name)
    section = re.compile(rf"^\[+(?:tool[.:])?{tool}\b.*\n(?:(?!\[).*\n?)*", re.MULTILINE)
    for name in ("pyproject.toml", "setup.cfg", "tox.ini"):
        if parts := section.findall(project.text(name)):
            return name, "".join(parts).strip()
    return None


def _tool(project: Project, kind: Kind, command: str, file: str = "", definition: str = "") -> Check:
    program = command.split()[0]
    if program in project.modules or not _installed(program):
        return Check(kind, f"{project.python} -m {command}", file, definition, program in project.modules)
    return Check(kind, command, file, definition)


def _unittest(project: Project, tests: list[str]) -> str:
    """Its discovery goes only into packages, so each other folder takes one of its own."""
    starts = set()
    for folder in {PurePosixPath(name).parent for name in tests}:
        while folder.name and project.has(f"{folder}/__init__.py"):
            folder = folder.parent
        starts.add(f" -s {shlex.quote(str(folder))}" if folder.name else "")
    return " && ".join(f"{project.python} -m unittest discover{start}" for start in sorted(starts))


def _node(project: Project) -> Iterator[Check]:
    try:
        scripts = {name: str(text) for name, text in json.loads(project.text("package.json"))["scripts"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        return
    manager = package_manager(project.folder)
    for kind in KINDS:
        name = next((each for each in _NAMES[kind] if each in scripts), None)
        if name and "no test specified" not in scripts[name]:  # As `npm init` writes it.
            called = [text for other, text in scripts.items() if other == name or other in scripts[name].split()]
            called += filter(None, map(project.text, (".npmrc", ".yarnrc", ".yarnrc.yml")))  # They say how it is run.
            yield Check(kind, f"{manager} run {name}", "package.json", "\n".join(called), _installed(manager))


def _go(project: Project) -> Iterator[Check]:
    if project.has("go.mod"):
        yield Check("lint", "go vet ./...", installed=_installed("go"))
        if any(name.endswith("_test.go") for name in project.tests):
            yield Check("test", "go test ./...", installed=_installed("go"))


def _rust(project: Project) -> Iterator[Check]:
    if project.has("Cargo.toml"):
        yield Check("types", "cargo check --all-targets", installed=_installed("cargo"))
        yield Check("test", "cargo test", installed=_installed("cargo"))


def _installed(program: str) -> bool:
    return shutil.which(program) is not None
