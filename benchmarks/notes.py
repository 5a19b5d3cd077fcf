"""Recall from many notes, beside the time that `segue --help` takes.

The notes are generated, with words as unevenly common as in real text. Each reading is a process of its own.
"""

import itertools
import os
import random
import statistics
import string
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from harness import Options, tables
from harness.processes import new_folder
from harness.tables import Goal, Pieces

RECALL = """
import sys, time
from segue import flow  # As in any flow, so that only what notes add is timed.
import segue.extend
query = sys.stdin.read()
start = time.perf_counter()
from segue import notes
assert notes.recall("ci", query)
first = time.perf_counter()
notes.recall("ci", query)
print(first - start, time.perf_counter() - first)
"""
SETTLING = 2.1
"""A file younger than two seconds is read again each time."""


class Writer:
    def __init__(self) -> None:
        self._random = random.Random(0)
        self._words = ["".join(self._random.choices(string.ascii_lowercase, k=7)) for _ in range(20_000)]
        self._weights = list(itertools.accumulate(1 / rank for rank in range(100, 20_100)))  # Less the stop words.

    def text(self, words: int) -> str:
        return " ".join(self._random.choices(self._words, cum_weights=self._weights, k=words))

    def lesson(self) -> str:
        return f"---\ntitle: {self.text(8)}\nscope: ci\ntags: [{self.text(1)}]\n---\n\n{self.text(60)}\n"


def read(project: Path, count: int, runs: int) -> dict[str, list[float]]:
    writer, lessons = Writer(), project / ".segue/notes/lessons"
    lessons.mkdir(parents=True)
    for number in range(count):
        (lessons / f"a-lesson-with-a-name-of-the-usual-length-{number}.md").write_text(writer.lesson())
    time.sleep(SETTLING)
    env = os.environ | {"SEGUE_HOME": str(project / "state"), "PYTHONPYCACHEPREFIX": str(project / "bytecode")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is compiled.
    timings = defaultdict(list)

    def python(*arguments: str, input: str = "") -> str:
        return subprocess.check_output([sys.executable, *arguments], input=input, cwd=project, env=env, text=True)

    def recall(words: int) -> list[float]:
        return [float(seconds) for seconds in python("-c", RECALL, input=writer.text(words)).split()]

    python("-m", "segue", "--help")
    recall(8)
    for _ in range(min(runs, 3)):
        for index in project.glob("state/projects/*/notes/index*"):
            index.unlink()
        timings["Cold: the index is built"].append(recall(8)[0])
    for _ in range(runs):
        start = time.perf_counter()
        python("-m", "segue", "--help")
        timings["`segue --help`"].append(time.perf_counter() - start)
        for query, words in (("8 words", 8), ("20 KB", 2500)):
            first, later = recall(words)
            timings[f"Warm, {query}: a process's first, imports included"].append(first)
            timings[f"Warm, {query}: a later one"].append(later)
    for _ in range(runs):
        (lessons / "edited.md").write_text(writer.lesson())
        timings["After an edit, 8 words: a process's first"].append(recall(8)[0])
    return timings


def measure(options: Options) -> Pieces:
    count, runs = (200, 1) if options.quick else (10_000, 9)
    with new_folder() as folder:
        timings = read(folder, count, runs)
    start_up = statistics.median(timings["`segue --help`"])
    lines = []
    for work, values in timings.items():
        median, spread = statistics.median(values), f"{min(values) * 1e3:,.0f} to {max(values) * 1e3:,.0f} ms"
        lines.append([work, f"{median * 1e3:,.0f} ms", spread, len(values), f"{median / start_up:.2f}x"])
    head = ["Work", "Median", "Range", "Runs", "This ÷ `segue --help`"]
    yield tables.table(f"Recall from {count:,} notes", head, lines)
    first = statistics.median(timings["Warm, 8 words: a process's first, imports included"])
    yield Goal("A process's first recall: over `segue --help`", [first / start_up], at_most=1)
