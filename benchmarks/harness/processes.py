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
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

BENCHMARKS = Path(__file__).absolute().parents[1]
BYTECODE = BENCHMARKS / ".bytecode_cache"


class TooSlow(Exception):
    """The process was ended at its time cap."""


class Broken(Exception):
    """The process failed, or did not do the work."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Broken(problem)


def tick() -> None:
    """Show that a reading is being taken."""
    print(".", end="", file=sys.stderr, flush=True)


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


def environment(folder: Path) -> dict[str, str]:
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "SEGUE_HOME": str(folder / "segue"),
        "PYTHONPYCACHEPREFIX": str(BYTECODE),
        "LANGSMITH_TRACING": "false",
    }


def execute(
    command: Sequence[str], folder: Path, cap: float, expect: int = 0, env: Mapping[str, str] | None = None
) -> tuple[str, float]:
    """The command's output, and how long its process lived. `env` is added to the bare environment."""
    env = {**environment(folder), **(env or {})}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=env, text=True, process_group=0, **pipes) as process:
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
        raise TooSlow(f"over {cap:g} s")
    if process.returncode != expect:
        raise Broken(f"`{' '.join(command)}` ended with {process.returncode}:\n{errors[-2000:]}")
    return output, seconds


def report(command: Sequence[str], folder: Path, cap: float, env: Mapping[str, str] | None = None) -> dict[str, Any]:
    """What a contender's script measured."""
    output, _ = execute(command, folder, cap, env=env)
    return json.loads(output.splitlines()[-1])


def _kill(process: subprocess.Popen[str]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
