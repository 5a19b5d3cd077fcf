"""The memory and time of parallel conversations with the real agents.

Each conversation is one turn. The scripted model answers none until all have asked, so that they all overlap.
opencode runs only when named, as it takes about 500 MB a process. Install it first:

    npm install --prefix .venv-bench/node opencode-ai
"""

import contextlib
import ctypes
import json
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from harness import Options, tables
from harness.checkouts import generate
from harness.processes import BYTECODE, execute, new_folder, require, tick
from harness.tables import Goal, Pieces

from segue.testing import isolated, script, serve
from segue.testing.model_server import Request, Step, follow_script

CONTENDERS = {
    "codex": {
        "segue": "Segue",
        "each": "`openai-codex`, a process each",
        "shared": "`openai-codex`, one client (the floor)",
    },
    "claude": {"segue": "Segue, a process each", "each": "`claude-agent-sdk`, a process each"},
    "opencode": {"segue": "Segue", "each": "A bare ACP client, a process each"},
}
TITLES = {"codex": "Codex", "claude": "Claude Code", "opencode": "opencode"}
SHARING = ("codex", "opencode")
"""The agents whose one process can hold many conversations. Only they have a goal."""
FILES = 100
DELAY = 1.0
"""Seconds from the last conversation's model call to the answers."""
CAP = 180
PR_SET_CHILD_SUBREAPER = 36


class Reading(NamedTuple):
    megabytes: float
    seconds: float
    lifetime: float


class Gate:
    """A brain that holds every answer until all the conversations have asked."""

    def __init__(self) -> None:
        self.expect(0)

    def expect(self, count: int) -> None:
        self._count = count
        self._asked: set[str] = set()
        self.opened = threading.Event()

    def __call__(self, request: Request) -> Step:
        step = follow_script(request)
        if "sleep" in step:  # Not a call that the agent makes for itself.
            self._asked.add(step["text"])
            if len(self._asked) == self._count:
                self.opened.set()
            # It gives up before the cap, so that a conversation that never asked gets to report its error.
            self.opened.wait(CAP * 2 / 3)
        return step


def _tree() -> list[psutil.Process]:
    """Everything below this process, which runs the model server and so is left out."""
    return psutil.Process().children(recursive=True)


def _sample() -> float:
    sizes = []
    for process in _tree():
        with contextlib.suppress(psutil.Error):
            sizes.append(process.memory_full_info().pss)
    return sum(sizes) / 2**20


@contextlib.contextmanager
def sampling(gate: Gate) -> Iterator[list[float]]:
    """The tree's PSS in megabytes, again and again."""
    samples: list[float] = []
    done = threading.Event()

    def watch() -> None:
        while not done.is_set():
            began = time.thread_time()
            samples.append(_sample())
            if gate.opened.is_set():
                done.wait(0.1)
            else:
                # Reading PSS walks page tables. Held to 5% of a core, it does not slow a large tree's start.
                gate.opened.wait(max(0.1, 20 * (time.thread_time() - began)))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        gate.opened.set()
        watcher.join()


def _end_leftovers() -> None:
    """Or they would count towards the next reading."""
    leftovers = _tree()
    for process in leftovers:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(leftovers, timeout=5)


@dataclass
class Bench:
    contender: str
    repo: Path
    environ: dict[str, str]
    gate: Gate

    def run(self, count: int, delay: float) -> Reading:
        """In a new process, which has the isolated environment and no other."""
        tick()
        answers = [f"Answer {index}." for index in range(count)]
        prompts = ["Reply. " + script({"text": answer, "sleep": delay}) for answer in answers]
        clean = ["env", "-i", *(f"{name}={value}" for name, value in self.environ.items())]
        command = [*clean, sys.executable, str(Path(__file__).with_name("contenders.py")), self.contender, *prompts]
        self.gate.expect(count)
        try:
            with sampling(self.gate) as samples:
                output, lifetime = execute(command, self.repo, CAP)
                overlapped = self.gate.opened.is_set()
        finally:
            _end_leftovers()
        report = json.loads(output.splitlines()[-1])
        require(report["answers"] == answers, f"{self.contender} gave wrong answers: {report['answers']}")
        require(overlapped and lifetime < CAP * 2 / 3, f"The conversations of {self.contender} did not all overlap.")
        return Reading(max(samples), report["seconds"], lifetime)


@contextlib.contextmanager
def adopting_orphans() -> Iterator[None]:
    """A process whose parent ends then stays in this tree, and is still counted."""
    prctl = ctypes.CDLL(None).prctl
    require(prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0, "Orphans cannot be counted here.")
    try:
        yield
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def compare(agent: str, count: int, repeats: int) -> dict[str, list[Reading]]:
    gate = Gate()
    with adopting_orphans(), new_folder() as folder, serve(gate) as server:
        benches = {}
        for side in CONTENDERS[agent]:
            home, repo = folder / side / "home", folder / side / "repository"
            environ = isolated(agent, server, home).environ
            environ |= {"SEGUE_HOME": str(home / "segue"), "PYTHONPYCACHEPREFIX": str(BYTECODE)}
            generate(repo, FILES)
            benches[side] = Bench(f"{agent}-{side}", repo, environ, gate)
            # An agent sets up its home on first use. Many processes would race to do that.
            benches[side].run(1, delay=0)
        readings: dict[str, list[Reading]] = {side: [] for side in benches}
        for repeat in range(repeats):
            for side in sorted(benches, reverse=bool(repeat % 2)):
                readings[side].append(benches[side].run(count, DELAY))
        return readings


def measure(options: Options) -> Pieces:
    count, repeats = (4, 1) if options.quick else (16, 3)
    lines = []
    for agent in options.agents:
        # A process each takes opencode most of a minute, so it is read once.
        readings = compare(agent, count, 1 if agent == "opencode" else repeats)
        medians = {side: _median(own) for side, own in readings.items()}
        for side, median in medians.items():
            times = tables.seconds(median.seconds), tables.seconds(median.lifetime)
            lines.append([TITLES[agent], CONTENDERS[agent][side], tables.megabytes(median.megabytes), *times])
        if agent in SHARING:
            ours, each = medians["segue"], medians["each"]
            what = f"{count} {TITLES[agent]} conversations: memory over a process each"
            yield Goal(what, [ours.megabytes / each.megabytes], at_most=0.5)
            yield Goal("… time over a process each", [ours.seconds / each.seconds], at_most=1)
    head = ["Agent", "Through", "Peak PSS", "Time", "With Python's start and imports"]
    yield tables.table(f"{count} conversations at once", head, lines)


def _median(readings: list[Reading]) -> Reading:
    return Reading(*map(statistics.median, zip(*readings, strict=True)))
