"""Random graphs: how near a run comes to the critical path, and how the cost grows with the graph.

Each reading is a new process, which checks that every node ran once and after its needs. The clock runs from the call
to the result, after the graph is built and a small one has paid for the imports.
"""

import statistics
import sys
from collections import defaultdict
from pathlib import Path

from harness import Options, tables
from harness.processes import new_folder, report, tick
from harness.tables import Goal, Pieces

COLUMNS = {
    "Segue": ("Segue", "sync"),
    "Segue, async": ("Segue", "async"),
    "LangGraph, graph": ("LangGraph", "graph-sync", "graph-async"),
    "LangGraph, tasks": ("LangGraph", "tasks-sync", "tasks-async"),
    "Bare asyncio": ("asyncio", "bare async"),
}
"""A library and its forms. A column shows the best of them."""


def race(options: Options) -> Pieces:
    """Contenders take turns on each seed's graph, so that a slow spell of the machine falls on them all."""
    count, seeds = (20, 1) if options.quick else (200, 3)
    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    for seed in range(seeds):
        for library, *forms in COLUMNS.values():
            for form in forms:
                ratios[library, form].append(_read(options.cap, "race", library, form, count, seed)["ratio"])
    best = [min(statistics.median(ratios[library, form]) for form in forms) for library, *forms in COLUMNS.values()]
    work = f"A random graph of {count} nodes: time over its critical path"
    yield tables.table("Graphs", ["Work", *COLUMNS], [[work, *(f"{each:.3f}" for each in best)]])
    if options.details:
        lines = ([" ".join(contender), *(f"{each:.3f}" for each in own)] for contender, own in ratios.items())
        yield tables.table(work, ["Contender", *(f"Seed {seed}" for seed in range(seeds))], lines)
    yield Goal("A random graph: time over its critical path", best[:2], at_most=1.02)


def growth(options: Options) -> Pieces:
    count, repeats, cap = (100, 1, options.cap) if options.quick else (1_000, 3, options.cap * 3)
    lines = []
    for shape in ("wide", "deep"):
        pairs = [[_read(cap, "size", shape, size) for size in (count, count * 10)] for _ in range(repeats)]
        for work in pairs[0][0]:
            small, large = (statistics.median(pair[at][work] for pair in pairs) for at in (0, 1))
            lines.append([work, shape, tables.seconds(small), tables.seconds(large), f"{large / small:.1f}x"])
    head = ["Work", "Shape", f"{count:,} nodes", f"{count * 10:,} nodes", "Growth (10x is linear)"]
    yield tables.table("Large graphs, of nodes that take no time", head, lines)


def _read(cap: float, *arguments: object) -> dict[str, float]:
    tick()
    with new_folder() as folder:
        return report(
            [sys.executable, str(Path(__file__).with_name("contenders.py")), *map(str, arguments)], folder, cap
        )
