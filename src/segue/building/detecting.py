"""A project's own lint, type and test commands, as its files show them."""

from __future__ import annotations

import json
import re
import shlex
import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from segue.building.parts import inside, parts_with

Kind = Literal["lint", "types", "test"]
KINDS: tuple[Kind, ...] = ("lint", "types", "test")
_NAMES = {"lint": ("lint",), "types": ("typecheck", "type-check", "check-types"), "test": ("test", "check")}
"""What projects call them, in package.json and in a Makefile."""
_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "package-lock.json": "npm"}
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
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
    manager: str = "npm"

    def part(self, path: PurePosixPath) -> Project:
        """With the package manager of the nearest folder that has a lock file."""
        tests = [name.removeprefix(f"{path}/") for name in self.tests if name.startswith(f"{path}/")]
        managers = (package_manager(self.folder / each, "") for each in (path, *path.parents))
        return replace(self, folder=self.folder / path, tests=tests, manager=next(filter(None, managers), "npm"))

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def text(self, name: str) -> str:
        return (self.folder / name).read_text("utf-8-sig", "replace") if self.has(name) else ""


def detect(project: Project, names: list[str]) -> list[Check]:
    """Make fills in only where nothing else at the top can run, and is then taken to check the parts too."""
    python, node = parts_with(_PYTHON_MANIFESTS, names), parts_with(["package.json"], names)
    strays = (
        name for name in filter(_PYTHON_TEST.search, project.tests) if {*python}.isdisjoint(PurePosixPath(name).parents)
    )
    has_own_tests = any(map(project.has, (*_PYTHON_MANIFESTS, "pytest.ini"))) or any(strays)
    top = project if has_own_tests else replace(project, tests=[])
    own = [*_python(top), *_node(project), *_go(project), *_rust(project)]
    in_parts = [
        *_in_parts(project, _python, python, [*_python(top)], locks=()),
        *_in_parts(project, _node, node, [*_node(project)], locks=_MANAGERS),
        *_in_parts(project, _go, parts_with(["go.mod"], names), [], locks=["go.mod"]),
        *_in_parts(project, _rust, parts_with(["Cargo.toml"], names), [*_rust(project)], locks=["Cargo.lock"]),
    ]
    covered = {each.kind for each in own if each.installed}
    made = {each.kind: each for each in made_by_make(project) if each.kind not in covered}
    return [*(each for each in own + in_parts if each.kind not in made), *made.values()]


def package_manager(folder: Path, otherwise: str = "npm") -> str:
    return next((name for lock, name in _MANAGERS.items() if (folder / lock).exists()), otherwise)


def node_parts(folder: Path, names: list[str]) -> dict[PurePosixPath, str]:
    """The parts that install their own packages for some check, each with its package manager."""
    top, parts = Project(folder, [], "", ()), parts_with(["package.json"], names)
    checked = [each for each in parts if any(_node(top.part(each)))]
    return {
        path: top.part(path).manager
        for path in parts
        if any(each.is_relative_to(path) for each in checked)
        and (package_manager(folder / path, "") or not any(top.has(f"{each}/package.json") for each in path.parents))
    }


def _in_parts(
    project: Project,
    find: Callable[[Project], Iterator[Check]],
    parts: list[PurePosixPath],
    at_top: list[Check],
    locks: Collection[str],
) -> Iterator[Check]:
    """A check is taken to cover the parts below it, as in a workspace, unless one has a lock file of its own."""
    kinds = {PurePosixPath(): {each.kind for each in at_top}}
    for path in parts:
        part = project.part(path)
        above = () if any(map(part.has, locks)) else path.parents
        found = [each for each in find(part) if not any(each.kind in kinds.get(folder, ()) for folder in above)]
        kinds[path] = {each.kind for each in found}
        for each in found:
            yield replace(each, command=inside(path, each.command), file=each.file and f"{path}/{each.file}")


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
        # One line for each complaint, so that new ones can be told from old.
        yield _tool(project, "lint", "ruff check --output-format concise", *found)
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
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return
    manager = project.manager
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
