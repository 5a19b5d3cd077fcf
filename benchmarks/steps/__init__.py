"""A step, many branches, a resume and a whole process, beside LangGraph, DBOS and bare SQLite.

Each reading is a new process in a new folder, with compiled bytecode, and its results are checked. Contenders take
turns. Figures are medians of 5; of 3 for branches; single readings for the long chain and for peers that are far
behind. Each contender is first killed under `strace`, to count its syncs and lost steps.
"""

import contextlib
import re
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness import Options, tables
from harness.processes import Broken, TooSlow, execute, new_folder, report, restore, tick
from harness.tables import Goal, Pieces

from steps import workload
from steps.readings import COLUMNS, SEGUE, Contender, Readings, Row

AUDITED_STEPS = 200
FAR_BEHIND = 1.5
"""A peer that takes this many times as long as the best one is not run again."""
LONG_SECONDS = 5
"""Where a reading takes this long, only the best peer is run again."""


class Audit(NamedTuple):
    syncs_per_step: float | None
    """None without strace."""
    lost: int
    """Steps that had finished before the kill, and ran again."""
    imported: list[str]
    """The modules that a resume loads lazily."""


class Bench:
    def __init__(self, options: Options) -> None:
        self.contenders = [each for forms in COLUMNS.values() for each in (forms[:1] if options.quick else forms)]
        self.divisor, self.repeats = (10, 1) if options.quick else (1, 5)
        self.cap = options.cap
        self.audits = {contender: audit(contender) for contender in self.contenders}

    def chain(self) -> Iterator[Row | Goal]:
        short, long = 1_000 // self.divisor, 100_000 // self.divisor**2
        readings = self._interleave(self.contenders, lambda each: self._fresh(each, "chain", short))
        yield (row := Row(f"A step of 1 KB, in a chain of {short:,}", readings))
        yield row.speed_goal("A step: speed over the best peer's", 4)
        yield row.speed_goal("… over the best that loses no step", 4, lambda peer: not self.audits[peer].lost)
        readings = self._interleave(SEGUE, lambda each: self._fresh(each, "chain", long, 3), 1)
        yield Row(f"The same, in a chain of {long:,}", readings)
        yield Goal(f"… time at step {long:,} over that at the start", Row("", readings, "growth").ours(), at_most=1.25)
        audits = {each: Readings([audit._asdict()]) for each, audit in self.audits.items()}
        yield Row(f"Finished steps lost to a kill after {AUDITED_STEPS}", audits, "lost", str)
        if shutil.which("strace"):
            yield Row("Syncs a step, set-up included", audits, "syncs_per_step", "{:.2f}".format)

    def fan_out(self) -> Iterator[Row | Goal]:
        count = 10_000 // self.divisor
        readings = self._interleave(self.contenders, lambda each: self._fresh(each, "fan_out", count), 3)
        yield (wall := Row(f"{count:,} branches of {workload.PAUSE * 1000:g} ms, {workload.LIMIT} at once", readings))
        yield (memory := Row("Their peak memory", readings, "megabytes", tables.megabytes))
        ideal = count / workload.LIMIT * workload.PAUSE
        times = [each / ideal for each in wall.ours()]
        yield Goal(f"Branches: time over the {ideal:g} s spent in steps", times, at_most=1.1)
        yield Goal("… memory over the best peer's", [each / memory.best_peer() for each in memory.ours()], at_most=0.5)

    def resume(self) -> Iterator[Row | Goal]:
        """From opening the database to the first new step, without imports."""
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

            row = Row(f"Resume after {done:,} steps", self._interleave(self.contenders, measure))
        yield row
        yield row.speed_goal("Resume: speed over the best peer's", 3)
        # A graph loads its last checkpoint. The others run the flow's code again over every recorded result.
        yield row.speed_goal("… over the best that replays", 3, lambda peer: "graph" not in peer.form)

    def process(self) -> Iterator[Row | Goal]:
        launchers = {
            Contender("Segue", "sync, `segue run`"): SEGUE[0],
            Contender("Segue", "async, `segue run`"): SEGUE[1],
        }

        def measure(contender: Contender) -> dict[str, Any]:
            with new_folder() as folder:
                if contender.library != "Segue":
                    return {"seconds": execute(contender.command("chain", 1), folder, self.cap)[1]}
                style = launchers.get(contender, contender).form
                shutil.copy(Path(__file__).with_name("one_step") / f"{style}_flow.py", folder / "flow.py")
                cli = [str(Path(sys.executable).with_name("segue")), "run"]
                command = cli if contender in launchers else [sys.executable]
                output, seconds = execute([*command, "flow.py"], folder, self.cap)
                if "1024 characters" not in output:
                    raise Broken(f"{contender} printed the wrong result: {output!r}")
                return {"seconds": seconds}

        for contender in [*SEGUE, *launchers]:  # The audit did not compile the terminal views or the command line.
            measure(contender)
        readings = self._interleave([*launchers, *self.contenders], measure)
        launched = {style: readings.pop(launcher) for launcher, style in launchers.items()}
        yield (row := Row("Whole process, one step", readings))
        yield Row("The same through `segue run`", launched)
        yield row.speed_goal("Whole process: speed over the best peer's", 5)
        yield Row("", readings | launched).speed_goal("… through `segue run`", 5)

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
                tick()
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


def measure(options: Options, *rows: Callable[[Bench], Iterator[Row | Goal]]) -> Pieces:
    bench = Bench(options)
    found = [each for row in rows or (Bench.chain, Bench.fan_out, Bench.resume, Bench.process) for each in row(bench)]
    measured = [each for each in found if isinstance(each, Row)]
    yield tables.table("Steps, branches and resume", ["Work", *COLUMNS], (row.line() for row in measured))
    if options.details:
        yield from (row.details() for row in measured)
    yield from (each for each in found if isinstance(each, Goal))


def chain(options: Options) -> Pieces:
    return measure(options, Bench.chain)


def fan_out(options: Options) -> Pieces:
    return measure(options, Bench.fan_out)


def resume(options: Options) -> Pieces:
    return measure(options, Bench.resume)


def process(options: Options) -> Pieces:
    return measure(options, Bench.process)
