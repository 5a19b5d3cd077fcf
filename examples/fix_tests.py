"""Repair a project's failing tests: an agent and a worktree for each test file, and only green work lands.

segue run fix_tests.py --folder tests --runner "pytest -q"
"""

import shlex
from dataclasses import dataclass
from pathlib import Path

from segue import agent, flow, parallel, phase, sh, step, worktree


@dataclass
class Repair:
    file: str
    cause: str


@step(readonly=True)
def test_files(folder: Path) -> list[str]:
    return sorted(path.as_posix() for path in folder.rglob("test_*.py"))


def fix(test: str, folder: Path, runner: str, setup: str | None) -> Repair | None:
    check = [*shlex.split(runner), test]
    with worktree(protect=[folder / "**"], setup=setup) as tree:
        if sh(check, readonly=True, check=False):
            return None
        dev = agent(allow=[f"{runner} *"])
        dev(f"Make {test} pass\nChange the code, not the test. Run it with: {shlex.join(check)}")
        tree.merge(gate=check, fix=dev)
        return dev.data(f"Say what was wrong behind {test}\nKeep it to one sentence.", Repair, readonly=True)


@flow
def fix_tests(
    folder: Path = Path("tests"), runner: str = "pytest -q", setup: str | None = None, workers: int = 4
) -> str:
    """Make the tests in FOLDER pass, without changing them. SETUP, such as "uv sync", prepares each worktree."""
    tests = test_files(folder)
    if not tests:
        raise FileNotFoundError(f"There is no test_*.py in {folder}. Name the tests' folder with --folder.")
    with phase("Repair"):
        repairs = parallel(lambda test: fix(test, folder, runner, setup), tests, limit=workers)
    with phase("Verify"):  # One repair may have broken another's test.
        sh([*shlex.split(runner), *tests], readonly=True)
    return "\n".join(f"- {repair.file}: {repair.cause}" for repair in repairs if repair) or "Nothing was failing."
