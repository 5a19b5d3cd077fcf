"""Measures the memory and time of parallel conversations with the real agents, and prints Markdown. Linux only.

    .venv-bench/bin/python benchmarks/conversations.py [--agent NAME]... [--conversations N] [--repeats N]

Each conversation is one turn. The scripted model answers none until all have asked, so that they all overlap.
opencode runs only when named, as it takes about 500 MB a process. Install it first:

    npm install --prefix .venv-bench/node opencode-ai
"""

import argparse
import contextlib
import ctypes
import json
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil
import tables
from checkouts import generate, require
from processes import BYTECODE, HERE, Broken, TooSlow, execute, new_folder

from segue.agents.errors import AgentMissing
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


@dataclass
class Reading:
    megabytes: float
    processes: int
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


def _sample() -> tuple[float, int]:
    sizes = []
    for process in _tree():
        with contextlib.suppress(psutil.Error):
            sizes.append(process.memory_full_info().pss)
    return sum(sizes) / 2**20, sum(size > 0 for size in sizes)


@contextlib.contextmanager
def sampling(gate: Gate) -> Iterator[list[tuple[float, int]]]:
    """The tree's PSS in megabytes and its number of processes, again and again."""
    samples: list[tuple[float, int]] = []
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
        print(".", end="", file=sys.stderr, flush=True)
        answers = [f"Answer {index}." for index in range(count)]
        prompts = ["Reply. " + script({"text": answer, "sleep": delay}) for answer in answers]
        clean = ["env", "-i", *(f"{name}={value}" for name, value in self.environ.items())]
        command = [*clean, sys.executable, str(HERE / "conversations_contenders.py"), self.contender, *prompts]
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
        return Reading(*max(samples), report["seconds"], lifetime)


def measure(agent: str, count: int, repeats: int) -> dict[str, list[Reading]]:
    gate = Gate()
    with new_folder() as folder, serve(gate) as server:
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


def results(agent: str, count: int, readings: dict[str, list[Reading]]) -> str:
    def median(side: str, quantity: str) -> float:
        return statistics.median(getattr(reading, quantity) for reading in readings[side])

    def amount(side: str, quantity: str, form: str, unit: str) -> str:
        values = [getattr(reading, quantity) for reading in readings[side]]
        spread = f" ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else ""
        return f"{median(side, quantity):{form}} {unit}{spread}"

    rows = []
    for side, name in CONTENDERS[agent].items():
        memory, seconds = (median(side, quantity) / median("each", quantity) for quantity in ("megabytes", "seconds"))
        verdicts = ["", ""]
        if side == "segue" and agent in SHARING:
            verdicts = [_verdict(memory, 0.5), _verdict(seconds, 1)]
        rows.append(
            [
                name,
                amount(side, "megabytes", ",.0f", "MB"),
                f"{median(side, 'processes'):g}",
                amount(side, "seconds", ".2f", "s"),
                f"{median(side, 'lifetime'):.2f} s",
                f"{memory:.2f}x{verdicts[0]}",
                f"{seconds:.2f}x{verdicts[1]}",
            ]
        )
    head = ["Contender", "Peak PSS", "Processes", "Fan-out", "With Python's start and imports"]
    head += ["PSS ÷ a process each", "Fan-out ÷ a process each"]
    return tables.table(f"{TITLES[agent]}: {count} at once", head, rows)


def _verdict(ratio: float, at_most: float) -> str:
    return f" (goal {at_most:g}x: {'met' if ratio <= at_most else '**missed**'})"


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--agent", action="append", choices=CONTENDERS, help="default: codex and claude")
    parser.add_argument("--conversations", type=int, default=16, metavar="N", help="default: 16")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="default: 3")
    options = parser.parse_args(arguments)
    if min(options.conversations, options.repeats) < 1:
        parser.error("--conversations and --repeats must be 1 or more.")

    # A process whose parent ends then stays in this tree, and is still counted.
    require(ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0, "Orphans cannot be counted here.")
    packages = ("segue", "openai-codex", "openai-codex-cli-bin", "claude-agent-sdk")
    print(tables.machine(tables.file_system(tempfile.gettempdir()), packages))
    print(f"Medians of {options.repeats}, with ranges. Times include the model's delay of {DELAY:g} s.", end="\n\n")
    for agent in options.agent or ("codex", "claude"):
        readings = measure(agent, options.conversations, options.repeats)
        print(file=sys.stderr)
        print(results(agent, options.conversations, readings), end="\n\n", flush=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (AgentMissing, Broken, TooSlow) as error:
        sys.exit(f"\nOne side failed, so there is nothing to compare: {error}")
