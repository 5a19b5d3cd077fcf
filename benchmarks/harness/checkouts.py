"""Generated repositories, plain git on them, and a clock that also times Segue's git calls."""

import contextlib
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from harness.processes import require
from segue.workspace.git import Repository

_SETTINGS = ("-c", "user.name=Bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0")


def git(folder: Path, *arguments: str | Path, input: str = "") -> str:
    done = subprocess.run(
        ["git", *_SETTINGS, *arguments],
        cwd=folder,
        env={"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"},
        input=input,
        capture_output=True,
        text=True,
    )
    require(not done.returncode, f"`git {arguments[0]}` failed: {done.stderr}")
    return done.stdout


def name_of(index: int) -> str:
    return f"package{index // 1000}/module{index // 25 % 40}/file{index}.txt"


def generate(repo: Path, files: int) -> None:
    """One packed commit of different 1 KB files, 25 to a folder. They are dated an hour ago, so none is racy."""
    git(repo.parent, "init", "-q", "-b", "main", repo)
    stream = ["commit refs/heads/main\ncommitter Bench <bench@localhost> 0 +0000\ndata 5\nStart\n"]
    for index in range(files):
        text = "".join(f"line {line:02} of the file {index:011}\n" for line in range(32))
        stream.append(f"M 100644 inline {name_of(index)}\ndata {len(text)}\n{text}\n")
    git(repo, "-c", "fastimport.unpackLimit=0", "fast-import", "--quiet", input="".join(stream))
    git(repo, "reset", "-q", "--hard")
    then = time.time() - 3600
    for index in range(files):
        os.utime(repo / name_of(index), (then, then))
    time.sleep(1.1)
    require(not git(repo, "status", "--porcelain"), "The generated repository is not clean.")


def require_whole(folder: Path, files: int) -> None:
    found = sum(name != ".git" for _, _, names in os.walk(folder) for name in names)
    require(found == files, f"{folder} has {found} files, not {files}.")
    require(f"{files - 1:011}" in (folder / name_of(files - 1)).read_text(), f"{folder} has the wrong contents.")


def megabytes(*folders: Path) -> float:
    listed = subprocess.run(["du", "-skc", *folders], capture_output=True, text=True, check=True).stdout
    return int(listed.split()[-2]) / 1024


@dataclass
class Timing:
    seconds: float = 0
    calls: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """How long each of Segue's git calls took, by subcommand."""


@contextlib.contextmanager
def timed() -> Iterator[Timing]:
    timing, run = Timing(), Repository.run

    def timed_run(repo: Repository, *arguments: str, **options: Any) -> Any:
        began = time.perf_counter()
        try:
            return run(repo, *arguments, **options)
        finally:
            name = next(word for word in arguments if word[0] != "-" and "=" not in word)
            timing.calls[name + " -u" * ("-u" in arguments)].append(time.perf_counter() - began)

    with mock.patch.object(Repository, "run", timed_run):
        began = time.perf_counter()
        yield timing
        timing.seconds = time.perf_counter() - began
