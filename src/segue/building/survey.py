"""What there is to check a worktree by: its commands, its tests, and how to run single ones."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from segue import cwd, step
from segue.building.detecting import KINDS, Check, Project, detect, made_by_make, package_manager
from segue.building.settings import Settings
from segue.extend import matcher, project

TESTS = (
    *("test/", "tests/", "__tests__/", "__snapshots__/", "testdata/", "conftest.py", "tests.py", "test_*.py"),
    *("*_test.py", "*_test.go", "*.test.*", "*.spec.*", "jest.config.*", "vitest.config.*"),
)
MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "package.json", "go.mod", "Cargo.toml", "Makefile")
_PROBE = "import importlib.util as u; print(*filter(u.find_spec, ('pytest', 'unittest', 'ruff', 'mypy', 'pyright')))"
_IN_VENV = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"


@dataclass
class Survey:
    checks: list[Check] = field(default_factory=list)
    missing: list[Check] = field(default_factory=list)
    """Those whose programs are not installed."""
    configured: list[str] = field(default_factory=list)
    """The kinds that the settings decide."""
    runners: list[str] = field(default_factory=list)
    """Commands that run the tests at the paths that follow them."""
    installers: list[str] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)


@step(readonly=True)
def survey(under: dict[str, str] | None = None) -> Survey:
    """The settings are an input only if they are given as `under`. So a change to them need not cost finished work."""
    configured, folder = Settings.read().checks, cwd()
    names = [name for name in _git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0") if name]
    python, program = _interpreter()
    # Not in the project, where a folder could pass for one of these modules.
    probed = subprocess.run([program, "-c", _PROBE], capture_output=True, text=True, cwd=os.sep) if program else None
    tests = sorted({name for name in filter(matcher(TESTS), names) if (folder / name).is_file()})
    seen = Project(folder, tests, python, probed.stdout.split() if probed else (), package_manager(folder))

    detected = detect(seen, names)
    known = {_loosely(each.command): each for each in (*detected, *made_by_make(seen))}
    checks = [each for each in detected if each.kind not in configured]
    for kind in filter(configured.get, KINDS):
        same = known.get(_loosely(configured[kind]), Check(kind, ""))  # So that its definition is watched too.
        checks.append(replace(same, kind=kind, command=configured[kind], installed=True))
    checks.sort(key=lambda each: KINDS.index(each.kind))
    scripts = {word for each in checks if each.kind == "test" for word in f"{each.command} {each.definition}".split()}
    runners, installers = _tools(seen, names)
    return Survey(
        checks=[each for each in checks if each.installed],
        missing=[each for each in checks if not each.installed],
        configured=list(configured),
        runners=runners,
        installers=installers,
        tests=sorted({*tests, *({word.removeprefix("./") for word in scripts} & {*names} - {*MANIFESTS})}),
    )


def _tools(seen: Project, names: list[str]) -> tuple[list[str], list[str]]:
    """The runners and installers of the project's languages. One that has no code yet may take any."""
    suffixes = {Path(name).suffix for name in names}
    languages = {"python": {".py"}, "node": {".js", ".mjs", ".ts", ".tsx"}, "go": {".go"}, "cargo": {".rs"}}
    used = {language for language, own in languages.items() if own & suffixes} or set(languages)
    runners = [
        f"{seen.python} -m {each}" for each in ("pytest", "unittest") if "python" in used and each in seen.modules
    ]
    runners += [each for each in ("node --test", "go test", "cargo test") if _is_usable(each, used)]
    installers = ["uv add", "uv sync"] if seen.has("uv.lock") else []
    if _is_usable("node", used):
        manager = seen.manager
        runners, installers = [*runners, f"{manager} test"], [*installers, f"{manager} install", f"{manager} add"]
    return runners, installers


def _is_usable(command: str, languages: set[str]) -> bool:
    program = command.split()[0]
    return program in languages and shutil.which(program) is not None


def _interpreter() -> tuple[str, str | None]:
    """How a command names Python, and where that is now."""
    plain = "python" if sys.platform == "win32" else "python3"
    if (
        made := cwd() / ".venv" / _IN_VENV
    ).exists():  # By `setup`. It is first on the PATH of each worktree's commands.
        return plain, str(made)
    root = project()[0]
    start = root / _git("rev-parse", "--show-prefix").strip()
    found = [str(path) for each in (start, root) if (path := each / ".venv" / _IN_VENV).exists()]
    if not found and (start / "poetry.lock").exists() and shutil.which("poetry"):
        asked = subprocess.run(["poetry", "env", "info", "--executable"], cwd=start, capture_output=True, text=True)
        found = [path for path in [asked.stdout.strip()] if os.path.isfile(path)]
    if found:
        return f'"{found[0]}"' if sys.platform == "win32" else shlex.quote(found[0]), found[0]
    return plain, shutil.which(plain)


def _loosely(command: str) -> str:
    """`npm test` is `npm run test`, and `pytest` is `python3 -m pytest -q`."""
    return re.sub(r"^\S+ -m | run\b| -q\b", "", command.strip())


def _git(*words: str) -> str:
    return os.fsdecode(subprocess.run(["git", *words], cwd=cwd(), capture_output=True).stdout)
