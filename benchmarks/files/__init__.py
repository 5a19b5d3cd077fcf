"""Snapshots and worktrees beside plain git, on generated repositories. Both sides take turns.

A turn is the real Claude Code writing one file, and the figure is the median of 31 differences from the bare driver.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import Options, tables
from harness.checkouts import generate, git
from harness.processes import BENCHMARKS, new_folder, report, tick
from harness.tables import Goal, Pieces
from harness.tables import seconds as as_time

from files.worktrees import AT_ONCE

SIZES = (100, 5_000, 50_000)
ITEMS, FEWER_ITEMS = 200, 32
LARGE = 10_000
"""Above this many files, adding and removing 200 worktrees takes more than two minutes."""
CAP = 900

Json = dict[str, Any]


@dataclass
class Line:
    work: str
    segue: str
    against: str
    theirs: str
    ratio: float
    at_most: float
    runs: int
    timings: Sequence[Json] = field(default_factory=list)


@dataclass
class Bench:
    repo: Path
    files: int
    quick: bool
    worktree_megabytes: float = 0

    def turns(self, place: str) -> list[Line]:
        turns = 5 if self.quick else 31
        timings = self._run("turns", place, turns)
        pairs = zip(timings["segue"], timings["bare"], strict=True)
        added = statistics.median(ours["seconds"] - bare["seconds"] for ours, bare in pairs)
        status = _median(timings["status"])
        work, ours = f"Added to a warm turn, in a {place}", f"{as_time(added)} on {as_time(_median(timings['bare']))}"
        return [Line(work, ours, "`git status`", as_time(status), added / status, 4, turns, timings["segue"])]

    def opening(self) -> list[Line]:
        runs = 1 if self.quick else 3 if self.files > LARGE else 5
        ours, gits = self._interleave("open", self.files, runs)
        self.worktree_megabytes = gits[0]["megabytes"]
        add, lines = _median(each["add"] for each in gits), []
        for which, work in (("first", "Open a run's first worktree"), ("later", "Open a later, new worktree")):
            timings = [each[which] for each in ours]
            seconds = _median(timings)
            lines.append(
                Line(work, as_time(seconds), "`worktree add`", as_time(add), seconds / add, 1.5, runs, timings)
            )
        return lines

    def many(self, items: int) -> list[Line]:
        runs = 1 if self.quick or self.files > 1_000 else 3
        ours, gits = self._interleave("many", items, runs)
        timings = [each["all"] for each in ours]
        seconds, theirs = _median(timings), _median(each["all"] for each in gits)
        peak, stored = (max(each[name] for each in ours) for name in ("megabytes", "stored"))
        eight = AT_ONCE * self.worktree_megabytes
        work = f"{items} items{f' (not {ITEMS})' * (items != ITEMS)}, {AT_ONCE} at a time"
        disk = f"Their directories at the peak (their work adds {stored:.1f} MB to `.git`)"
        return [
            Line(work, as_time(seconds), "add and remove", as_time(theirs), seconds / theirs, 1 / 3, runs, timings),
            Line(disk, f"{peak:,.1f} MB", f"{AT_ONCE} worktrees", f"{eight:,.1f} MB", peak / eight, 1.25, runs),
        ]

    def _interleave(self, task: str, count: int, runs: int) -> tuple[list[Json], list[Json]]:
        reports: dict[str, list[Json]] = {"segue": [], "git": []}
        for run in range(runs):
            for side in sorted(reports, reverse=bool(run % 2)):
                reports[side].append(self._run("worktrees", f"{task}_{side}", count))
        return reports["segue"], reports["git"]

    def _run(self, script: str, task: str, count: int) -> Json:
        """In a new process. The refs and worktrees that it leaves are dropped, so as not to slow the next."""
        tick()
        command = [sys.executable, str(Path(__file__).with_name(f"{script}.py")), str(self.repo), task, str(count)]
        with new_folder() as folder:
            measured = report(command, folder, CAP, {"PYTHONPATH": str(BENCHMARKS)})
        git(self.repo, "worktree", "prune")
        deletions = git(self.repo, "for-each-ref", "--format=delete %(refname)", "refs/segue", "refs/heads/segue")
        git(self.repo, "update-ref", "--stdin", input=deletions)
        return measured


def turn(options: Options) -> Pieces:
    return _on_files(SIZES[0 if options.quick else 1], options, with_worktrees=False)


def measure(options: Options) -> Pieces:
    for files in SIZES[:1] if options.quick else SIZES:
        yield from _on_files(files, options, with_worktrees=True)


def _on_files(files: int, options: Options, with_worktrees: bool) -> Pieces:
    with new_folder() as folder:
        bench = Bench(folder / "repository", files, options.quick)
        generate(bench.repo, files)
        lines = [*bench.turns("checkout"), *bench.turns("worktree")]
        if with_worktrees:
            lines += [*bench.opening(), *bench.many(FEWER_ITEMS if options.quick or files > LARGE else ITEMS)]
    rows = ([line.work, line.segue, f"{line.against} {line.theirs}", line.runs] for line in lines)
    yield tables.table(f"Among {files:,} files", ["Work", "Segue", "Against", "Readings"], rows)
    if options.details:
        calls = ([line.work, _git_calls(line.timings)] for line in lines if line.timings)
        yield tables.table("Segue's git calls, in the mean reading", ["Work", "Calls, each counted in full"], calls)
    for line in lines:
        yield Goal(f"{line.work}, {files:,} files: over {line.against}", [line.ratio], at_most=line.at_most)


def _git_calls(timings: Sequence[Json]) -> str:
    calls: dict[str, list[float]] = defaultdict(list)
    for timing in timings:
        for name, seconds in timing["calls"].items():
            calls[name] += seconds
    return ", ".join(
        f"{len(each) / len(timings):g} × `{name}` {as_time(sum(each) / len(timings))}"
        for name, each in sorted(calls.items(), key=lambda pair: -sum(pair[1]))
    )


def _median(timings: Iterable[Json]) -> float:
    return statistics.median(timing["seconds"] for timing in timings)
