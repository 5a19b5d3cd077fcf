"""Repair a project's failing tests, one agent for each test file.

segue run fix_tests.py --folder tests --runner "pytest -q"
"""

import hashlib
import shlex
from dataclasses import dataclass
from pathlib import Path

from segue import agent, flow, gate, parallel, phase, sh, step


@dataclass
class Repair:
    file: str
    cause: str


@step(readonly=True)
def test_files(folder: Path) -> list[str]:
    return sorted(path.as_posix() for path in folder.rglob("test_*.py"))


@step(readonly=True)
def fingerprint(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))).hexdigest()


def fix(test: str, runner: str) -> Repair | None:
    check = [*shlex.split(runner), test]
    if sh(check, readonly=True, check=False):
        return None
    dev = agent(allow=[f"{runner} *"])
    dev(f"Make {test} pass\nChange the code, not the test. Run it with: {shlex.join(check)}")
    gate(check, fix=dev)
    return dev.data(f"Say what was wrong behind {test}\nKeep it to one sentence.", Repair, readonly=True)


@flow
def fix_tests(folder: Path = Path("tests"), runner: str = "pytest -q", workers: int = 3) -> str:
    """Make the tests in FOLDER pass, without changing them."""
    tests, before = test_files(folder), fingerprint(folder)
    if not tests:
        raise FileNotFoundError(f"There is no test_*.py in {folder}. Name the tests' folder with --folder.")
    with phase("Repair"):
        repairs = parallel(lambda test: fix(test, runner), tests, limit=workers)
    with phase("Verify"):
        sh([*shlex.split(runner), *tests], fresh=True)
        if fingerprint(folder) != before:
            raise RuntimeError(f"An agent changed the tests in {folder}, so their passing proves nothing.")
    return "\n".join(f"- {repair.file}: {repair.cause}" for repair in repairs if repair) or "Nothing was failing."
