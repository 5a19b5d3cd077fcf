"""Measures Segue beside LangGraph, DBOS and bare SQLite, and prints Markdown. Linux only.

    uv venv .venv-bench && uv pip install --python .venv-bench -e . --group bench
    .venv-bench/bin/python benchmarks/run.py [--quick] [--only ROW]

The databases go in the temporary folder. Set TMPDIR to choose the disk.
"""

import argparse
import contextlib
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import files
import graphs
import tables
import workload
from processes import FLOOR, HERE, Broken, Contender, TooSlow, execute, new_folder, report, restore
from tables import Audit, Goal, Readings, Row

SEGUE = [Contender("Segue", "sync"), Contender("Segue", "async")]
SEGUE_CLI = [Contender("Segue", "sync, `segue run`"), Contender("Segue", "async, `segue run`")]
PEERS = [
    *(Contender("LangGraph", form) for form in ("graph-sync", "graph-async", "tasks-sync", "tasks-async")),
    *(Contender("DBOS", form) for form in ("sync", "async")),
]
AUDITED_STEPS = 200
FAR_BEHIND = 1.5
"""A peer that takes this many times as long as the best one is not run again."""
LONG_SECONDS = 5
"""Where a reading takes this long, only the best peer is run again."""


@dataclass
class Bench:
    contenders: list[Contender]
    divisor: int
    """Every row's size is divided by this."""
    repeats: int
    cap: float
    audits: dict[Contender, Audit]

    def chain(self) -> list[Row]:
        short, long = 1_000 // self.divisor, 100_000 // self.divisor**2
        row = Row(f"One durable step of 1 KB, in a chain of {short:,}")
        row.readings = self._interleave(self.contenders, lambda each: self._fresh(each, "chain", short))
        row.goals = row.speed_goals(4) + row.speed_goals(4, "loses no step", lambda peer: not self.audits[peer].lost)
        flat = Row(f"One durable step of 1 KB, in a chain of {long:,}")
        flat.readings = self._interleave(SEGUE, lambda each: self._fresh(each, "chain", long, 3), 1)
        growth = Row(flat.title, flat.readings, "growth")
        flat.goals = [
            Goal(each, "of its early step time, at the end", growth.median(each), at_most=1.25) for each in SEGUE
        ]
        return [row, flat]

    def fan_out(self) -> list[Row]:
        count = 10_000 // self.divisor
        title = f"{count:,} branches of one {workload.PAUSE * 1000:g} ms step, {workload.LIMIT} at once"
        readings = self._interleave(self.contenders, lambda each: self._fresh(each, "fan_out", count), 3)
        wall, memory = Row(f"{title}: time", readings), Row(f"{title}: peak RSS", readings, "megabytes")
        ideal = count / workload.LIMIT * workload.PAUSE
        wall.goals = [
            Goal(each, f"of the {ideal:g} s spent in the steps", wall.median(each) / ideal, at_most=1.1)
            for each in SEGUE
        ]
        memory.goals = [
            Goal(each, "of the best peer's memory", memory.median(each) / memory.best_peer(), at_most=0.5)
            for each in SEGUE
        ]
        return [wall, memory]

    def resume(self) -> list[Row]:
        done = 5_000 // self.divisor
        with contextlib.ExitStack() as stack:
            crashed: dict[Contender, tuple[Path, Path]] = {}

            def measure(contender: Contender) -> dict[str, Any]:
                """One kill serves every repeat. Its files go back to the same path, which names Segue's project."""
                if contender not in crashed:
                    saved, folder = crashed[contender] = tuple(stack.enter_context(new_folder()) for _ in range(2))
                    execute(contender.command("crash", done + 1), folder, self.cap, -signal.SIGKILL)
                    shutil.copytree(folder, saved, dirs_exist_ok=True)
                saved, folder = crashed[contender]
                restore(saved, folder)
                command = contender.command("resume", done + 1) + self.audits[contender].imported
                reading = report(command, folder, self.cap)
                if reading["lost"] and not contender.is_peer:
                    raise Broken(f"{contender} lost {reading['lost']} finished steps.")
                return reading

            row = Row(f"Resume after {done:,} steps and a kill, to the first new step")
            row.readings = self._interleave(self.contenders, measure)
        # A graph loads its last checkpoint. The others run the flow's code again over every recorded result.
        row.goals = row.speed_goals(3) + row.speed_goals(3, "replays", lambda peer: "graph" not in peer.form)
        return [row]

    def process(self) -> list[Row]:
        def measure(contender: Contender) -> dict[str, Any]:
            with new_folder() as folder:
                if contender.library != "Segue":
                    return {"seconds": execute(contender.command("chain", 1), folder, self.cap)[1]}
                style = contender.form.partition(",")[0]
                shutil.copy(HERE / "one_step" / f"{style}_flow.py", folder / "flow.py")
                cli = [str(Path(sys.executable).with_name("segue")), "run"]
                command = cli if contender in SEGUE_CLI else [sys.executable]
                output, seconds = execute([*command, "flow.py"], folder, self.cap)
                if "1024 characters" not in output:
                    raise Broken(f"{contender} printed the wrong result: {output!r}")
                return {"seconds": seconds}

        for contender in SEGUE + SEGUE_CLI:  # The audit did not load the terminal views or the command line.
            measure(contender)
        row = Row("Whole process, one-step flow")
        row.readings = self._interleave(list(dict.fromkeys(SEGUE + SEGUE_CLI + self.contenders)), measure)
        row.goals = row.speed_goals(5)
        return [row]

    def _fresh(self, contender: Contender, task: str, count: int, caps: int = 1) -> dict[str, Any]:
        with new_folder() as folder:
            return report(contender.command(task, count), folder, self.cap * caps)

    def _interleave(
        self, contenders: Sequence[Contender], measure: Callable[[Contender], dict[str, Any]], at_most: int = 5
    ) -> dict[Contender, Readings]:
        """Contenders take turns, so that a slow spell of the machine falls on them all."""
        readings = {contender: Readings() for contender in contenders}
        row, running = Row("", readings), list(contenders)
        for _ in range(min(self.repeats, at_most)):
            for contender in running:
                print(".", end="", file=sys.stderr, flush=True)
                try:
                    readings[contender].reports.append(measure(contender))
                except TooSlow as error:
                    readings[contender].problem = str(error)
            best = row.best_peer()
            bar = best if best > LONG_SECONDS else best * FAR_BEHIND
            behind = {each for each in running if each.is_peer and row.median(each) > bar}
            running = [each for each in running if each not in behind and not readings[each].problem]
        return readings


def audit(contender: Contender) -> Audit:
    """Kill a short chain under strace, then resume it. This also compiles the contender's bytecode."""
    with new_folder() as folder:
        trace = folder / "trace"
        strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=fsync,fdatasync,connect,listen", "-o", str(trace)]
        crash = contender.command("crash", AUDITED_STEPS + 1)
        execute(strace + crash if shutil.which("strace") else crash, folder, 120, -signal.SIGKILL)
        resumed = report(contender.command("resume", AUDITED_STEPS + 1), folder, 120)
        if not trace.exists():
            return Audit(None, resumed["lost"], resumed["imported"])
        calls = trace.read_text()
    if network := re.search(r"listen\(.*|connect\(.*AF_INET.*", calls):
        raise Broken(f"{contender} used the network: {network[0]}")
    syncs = len(re.findall(r"sync\(", calls)) / AUDITED_STEPS
    if syncs < 1 and not contender.is_peer:
        raise Broken(f"{contender} synced only {syncs:.2f} times a step.")
    return Audit(syncs, resumed["lost"], resumed["imported"])


def main() -> None:
    rows = {"chain": Bench.chain, "fan-out": Bench.fan_out, "resume": Bench.resume, "process": Bench.process}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="small sizes, sync peers, one reading and no verdicts")
    parser.add_argument("--only", choices=[*rows, "graph", "files"], help="measure one row; `files` runs only if named")
    parser.add_argument("--cap", type=float, default=30, help="seconds allowed to one process (default: 30)")
    options = parser.parse_args()
    if options.only == "files":
        files.main(["--quick"] if options.quick else [])
        return

    disk = tables.file_system(tempfile.gettempdir())
    if disk in ("tmpfs", "ramfs"):
        sys.exit(f"{tempfile.gettempdir()} is in memory, where a sync is free. Set TMPDIR to a folder on a disk.")
    peers = [peer for peer in PEERS if not (options.quick and peer.form.endswith("async"))]
    contenders = [*SEGUE, *peers, FLOOR]
    print(tables.machine(disk), end="\n\n")
    if options.only == "graph":
        graphs.main(options.quick, options.cap)
        return
    audits = {contender: audit(contender) for contender in contenders}
    print(tables.durability(audits, AUDITED_STEPS), end="\n\n", flush=True)
    bench = Bench(contenders, 10 if options.quick else 1, 1 if options.quick else 5, options.cap, audits)
    measured: list[Row] = []
    for name in [options.only] if options.only else rows:
        measured += (new := rows[name](bench))
        print(file=sys.stderr)
        print(*(tables.results(row) for row in new), sep="\n\n", end="\n\n", flush=True)
    if not options.only:
        graphs.main(options.quick, options.cap)
    if not options.quick:
        print(tables.goals(measured))


if __name__ == "__main__":
    try:
        main()
    except (Broken, TooSlow) as error:
        sys.exit(f"\nA contender failed, so there is nothing to compare: {error}")
