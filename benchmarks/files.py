"""Measures snapshots and worktrees beside plain git, on generated repositories, and prints Markdown. Linux only.

    .venv-bench/bin/python benchmarks/files.py [--quick] [--files N] [--items N]

The repositories go in the temporary folder, and are deleted. 50,000 files need about 2 GB there.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tables
from checkouts import generate, git
from files_worktrees import AT_ONCE
from processes import HERE, Broken, TooSlow, new_folder, report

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
        work = f"Added to a warm turn of {_time(_median(timings['bare']))}, in a {place}"
        return [Line(work, _time(added), f"`git status` {_time(status)}", added / status, 4, turns, timings["segue"])]

    def opening(self) -> list[Line]:
        runs = 1 if self.quick else 3 if self.files > LARGE else 5
        ours, gits = self._interleave("open", self.files, runs)
        self.worktree_megabytes = gits[0]["megabytes"]
        add, lines = _median(each["add"] for each in gits), []
        for which, work in (("first", "Open a run's first worktree"), ("later", "Open a later, new worktree")):
            timings = [each[which] for each in ours]
            seconds = _median(timings)
            lines.append(Line(work, _time(seconds), f"`worktree add` {_time(add)}", seconds / add, 1.5, runs, timings))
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
            Line(work, _time(seconds), f"add and remove {_time(theirs)}", seconds / theirs, 1 / 3, runs, timings),
            Line(disk, f"{peak:,.1f} MB", f"{AT_ONCE} worktrees {eight:,.1f} MB", peak / eight, 1.25, runs),
        ]

    def _interleave(self, task: str, count: int, runs: int) -> tuple[list[Json], list[Json]]:
        reports: dict[str, list[Json]] = {"segue": [], "git": []}
        for run in range(runs):
            for side in sorted(reports, reverse=bool(run % 2)):
                reports[side].append(self._run("worktrees", f"{task}_{side}", count))
        return reports["segue"], reports["git"]

    def _run(self, script: str, task: str, count: int) -> Json:
        """In a new process. The refs and worktrees that it leaves are dropped, so as not to slow the next."""
        print(".", end="", file=sys.stderr, flush=True)
        command = [sys.executable, str(HERE / f"files_{script}.py"), str(self.repo), task, str(count)]
        with new_folder() as folder:
            measured = report(command, folder, CAP)
        git(self.repo, "worktree", "prune")
        deletions = git(self.repo, "for-each-ref", "--format=delete %(refname)", "refs/segue", "refs/heads/segue")
        git(self.repo, "update-ref", "--stdin", input=deletions)
        return measured


def measure(files: int, items: int, quick: bool) -> list[Line]:
    with new_folder() as folder:
        bench = Bench(folder / "repository", files, quick)
        generate(bench.repo, files)
        return [*bench.turns("checkout"), *bench.turns("worktree"), *bench.opening(), *bench.many(items)]


def results(files: int, lines: Sequence[Line], quick: bool) -> str:
    rows, missed = [], []
    for line in lines:
        met = line.ratio <= line.at_most
        verdict = "" if quick else "yes" if met else "**no**"
        goal = f"at most {line.at_most:.3g}x"
        rows.append([line.work, line.segue, line.against, line.runs, f"{line.ratio:.2f}x", goal, verdict])
        if line.timings and not met:
            missed.append(f"- {line.work}: {_git_calls(line.timings)}")
    table = tables.table(f"{files:,} files", ["Work", "Segue", "Against", "Runs", "Ratio", "Goal", "Met"], rows)
    heading = "\nSegue's git calls, in the mean run. Calls that overlap are each counted in full.\n"
    return "\n".join([table, heading, *missed]) if missed else table


def _git_calls(timings: Sequence[Json]) -> str:
    calls: dict[str, list[float]] = defaultdict(list)
    for timing in timings:
        for name, seconds in timing["calls"].items():
            calls[name] += seconds
    return ", ".join(
        f"{len(each) / len(timings):g} × `{name}` {_time(sum(each) / len(timings))}"
        for name, each in sorted(calls.items(), key=lambda pair: -sum(pair[1]))
    )


def _median(timings: Iterable[Json]) -> float:
    return statistics.median(timing["seconds"] for timing in timings)


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="100 files, few readings and no verdicts")
    parser.add_argument("--files", type=int, metavar="N", help="one size, in place of 100, 5,000 and 50,000")
    parser.add_argument("--items", type=int, metavar="N", help=f"default: {ITEMS}, or {FEWER_ITEMS} if large or quick")
    options = parser.parse_args(arguments)
    if any(count is not None and count < 1 for count in (options.files, options.items)):
        parser.error("--files and --items must be 1 or more.")

    print(tables.machine(tables.file_system(tempfile.gettempdir()), ("segue", "claude-agent-sdk")))
    print(f"{git(HERE, 'version').strip()}.", end="\n\n", flush=True)
    for files in [options.files] if options.files else SIZES[:1] if options.quick else SIZES:
        items = options.items or (FEWER_ITEMS if options.quick or files > LARGE else ITEMS)
        lines = measure(files, items, options.quick)
        print(file=sys.stderr)
        print(results(files, lines, options.quick), end="\n\n", flush=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (Broken, TooSlow) as error:
        sys.exit(f"\nOne side failed, so there is nothing to compare: {error}")
