"""Runs a contender in a new process, in a folder and an environment that hold nothing else."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).absolute().parent
BYTECODE = HERE / ".bytecode_cache"


class TooSlow(Exception):
    """The process was ended at its time cap."""


class Broken(Exception):
    """The process failed, or did not do the work."""


@dataclass(frozen=True)
class Contender:
    library: str
    form: str

    def __str__(self) -> str:
        return f"{self.library} {self.form}"

    @property
    def is_peer(self) -> bool:
        return self.library not in ("Segue", "SQLite")

    def command(self, task: str, count: int) -> list[str]:
        return [sys.executable, str(HERE / f"with_{self.library.lower()}.py"), self.form, task, str(count)]


FLOOR = Contender("SQLite", "bare")


@contextlib.contextmanager
def new_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="segue-bench-") as folder:
        yield Path(folder)


def restore(saved: Path, folder: Path) -> None:
    """Make `folder` a copy of `saved`, already on disk, so that no contender's first sync pays for the copying."""
    shutil.rmtree(folder)
    shutil.copytree(saved, folder)
    for path in folder.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def execute(command: Sequence[str], folder: Path, cap: float, expect: int = 0) -> tuple[str, float]:
    """The command's output, and how long its process lived."""
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "SEGUE_HOME": str(folder / "segue"),
        "PYTHONPYCACHEPREFIX": str(BYTECODE),
        "LANGSMITH_TRACING": "false",
    }
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=environment, text=True, process_group=0, **pipes) as process:
        # A timer, because `communicate(timeout=)` polls, and would round short times up.
        timer = threading.Timer(cap, _kill, [process])
        timer.start()
        try:
            output, errors = process.communicate()
            seconds = time.perf_counter() - began
        finally:
            timer.cancel()
            _kill(process)
    if seconds >= cap:
        raise TooSlow(f"over the cap of {cap:g} s")
    if process.returncode != expect:
        raise Broken(f"`{' '.join(command)}` ended with {process.returncode}:\n{errors[-2000:]}")
    return output, seconds


def report(command: Sequence[str], folder: Path, cap: float) -> dict[str, Any]:
    """What a contender's script measured."""
    output, _ = execute(command, folder, cap)
    return json.loads(output.splitlines()[-1])


def _kill(process: subprocess.Popen[str]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
