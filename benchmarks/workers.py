"""Runs on Temporal workers, all on this machine.

The server, the workers, git and Codex are real. The model is scripted, and takes a fixed time for each turn.
"""

import contextlib
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from harness import Options, tables
from harness.processes import require
from harness.tables import Pieces

from segue.testing import isolated, serve
from segue.testing.model_server import ModelServer

TEMPORAL = shutil.which("temporal", path=f"{Path(sys.prefix, 'temporal', 'bin')}{os.pathsep}{os.environ['PATH']}")
FLOW = """
from segue import agent, flow, parallel, worktree
from segue.testing import script

def item(number, seconds, turns):
    with worktree() as tree:
        dev = agent("codex")
        for turn in range(turns):
            dev(script({"sleep": seconds, "write": f"{number}-{turn}", "content": "x"}, {"text": "Done."}))
        tree.merge()

@flow
def main(items: int, seconds: float, turns: int):
    parallel(lambda number: item(number, seconds, turns), range(items), limit=16)
"""


class Lab:
    def __init__(self, root: Path, model: ModelServer, stack: contextlib.ExitStack) -> None:
        self._root, self._model, self._stack, self._workers = root, model, stack, 0
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self._address = f"127.0.0.1:{port}"
        self.server = self._start(
            "server", [str(TEMPORAL), "server", "start-dev", "--headless", "--port", str(port)], str(port)
        )

    def hire(self, count: int) -> None:
        while self._workers < count:
            self._workers += 1
            name = f"worker-{self._workers}"
            self._start(
                name, [sys.executable, "-m", "segue", "worker", "--temporal", self._address, "--name", name], "ready"
            )

    def run(self, items: int, seconds: float, turns: int, remote: bool = True) -> dict[str, float]:
        project = Path(tempfile.mkdtemp(dir=self._root))
        (project / "flow.py").write_text(FLOW)
        for number in range(1000):
            (project / f"{number}.txt").write_text(f"{number}\n" * 100)
        env, shuttle = self._environ("run"), f"{project}.git"
        who = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost"]
        for words in (
            ["init", "-q"],
            ["add", "-A"],
            [*who, "commit", "-qm", "First"],
            ["init", "-q", "--bare", shuttle],
        ):
            subprocess.run(["git", *words], cwd=project, env=env, check=True)
        command = [sys.executable, "-m", "segue", "run", "flow.py", "--json", "-q"]
        command += ["--args", json.dumps({"items": items, "seconds": seconds, "turns": turns})]
        command += ["--temporal", self._address, "--git-remote", shuttle] if remote else []
        before = sum(os.times()[2:4]), sum(self.server.cpu_times()[:2])
        printed = subprocess.run(command, cwd=project, env=env, check=True, capture_output=True).stdout
        events: list[dict[str, Any]] = [json.loads(line) for line in printed.splitlines()]
        return {
            "seconds": events[-1]["elapsed_ms"] / 1000,
            "turn": statistics.median(each["elapsed_ms"] for each in events if each["type"] == "agent_done"),
            "run": (sum(os.times()[2:4]) - before[0]) / items / turns * 1000,
            "server": (sum(self.server.cpu_times()[:2]) - before[1]) / items / turns * 1000,
        }

    def _environ(self, name: str) -> dict[str, str]:
        return isolated("codex", self._model, self._root / name).environ | {
            "SEGUE_HOME": str(self._root / name / "state")
        }

    def _start(self, name: str, argv: list[str], ready: str) -> psutil.Process:
        env, log = self._environ(name), self._root / f"{name}.log"
        with log.open("w") as file:
            process = subprocess.Popen(argv, env=env, stdout=file, stderr=file)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        while ready not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)
        return psutil.Process(process.pid)


def compare(lab: Lab, jobs: list[tuple[int, int]]) -> Iterator[str]:
    """A job is a number of turns, and the seconds that each takes."""
    lab.hire(1)
    here, there = lab.run(1, 0, 30, remote=False), lab.run(1, 0, 30)
    lines = [["On this machine", f"{here['turn']:.0f} ms"], ["On a worker", f"{there['turn']:.0f} ms"]]
    yield tables.table(
        "A turn that writes one file of 1,000, with a model that takes no time", ["Where", "Median"], lines
    )
    rows = {}
    for workers in (1, 4):
        lab.hire(workers)
        rows |= {(job, workers): lab.run(*job, 1) for job in jobs}
    head = ["Job", "Workers of 2 slots", "Time", "Throughput", "CPU a turn: the run and its git", "Temporal"]
    lines = [
        [
            "{} turns of {} s".format(*job),
            str(workers),
            f"{row['seconds']:.1f} s",
            f"{rows[job, 1]['seconds'] / row['seconds']:.2f}x",
            f"{row['run']:.0f} ms",
            f"{row['server']:.0f} ms",
        ]
        for (job, workers), row in sorted(rows.items(), key=lambda pair: pair[0][0][1])
    ]
    yield tables.table("Each turn has a worktree and a merge", head, lines)


def measure(options: Options) -> Pieces:
    require(TEMPORAL, "It needs `temporal` on PATH.")
    jobs = [(4, 1)] if options.quick else [(24, 10), (16, 20)]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root,
        serve() as model,
        contextlib.ExitStack() as stack,
    ):
        yield from compare(Lab(Path(root), model, stack), jobs)
