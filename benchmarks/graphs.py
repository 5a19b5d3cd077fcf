"""The rows on graphs, which `run.py --only graph` measures alone."""

import statistics
import sys

import tables
from processes import HERE, Contender, new_folder, report

GOAL = 1.02
CONTENDERS = [
    *(Contender("Segue", form) for form in ("sync", "async")),
    *(Contender("LangGraph", form) for form in ("graph-sync", "graph-async", "tasks-sync", "tasks-async")),
    Contender("asyncio", "bare async"),
]


def main(quick: bool, cap: float) -> None:
    print(race(20, 1, cap) if quick else race(200, 5, cap), end="\n\n", flush=True)
    print(growth(100, 1, cap) if quick else growth(1_000, 3, cap * 3), end="\n\n", flush=True)


def race(count: int, seeds: int, cap: float) -> str:
    """Contenders take turns on each seed's graph, so that a slow spell of the machine falls on them all."""
    ratios: dict[Contender, list[float]] = {contender: [] for contender in CONTENDERS}
    paths = set()
    for seed in range(seeds):
        for contender, own in ratios.items():
            reading = _read(cap, "race", contender.library, contender.form, count, seed)
            own.append(reading["ratio"])
            paths.add(reading["path"])
    lines = []
    for contender, own in ratios.items():
        median = statistics.median(own)
        verdict = "" if contender.library != "Segue" or seeds == 1 else "yes" if median <= GOAL else "**no**"
        lines.append([contender, f"{median:.3f}", ", ".join(f"{each:.3f}" for each in own), verdict])
    title = f"Random graphs of {count} nodes: time over the critical path, of {min(paths):.1f} to {max(paths):.1f} s"
    return tables.table(title, ["Contender", "Median", "By seed", f"At most {GOAL}"], lines)


def growth(count: int, repeats: int, cap: float) -> str:
    lines = []
    for shape in ("wide", "deep"):
        pairs = [[_read(cap, "size", shape, size) for size in (count, count * 10)] for _ in range(repeats)]
        for work in pairs[0][0]:
            small, large = (statistics.median(pair[at][work] for pair in pairs) for at in (0, 1))
            lines.append([work, shape, f"{small * 1e3:,.0f} ms", f"{large * 1e3:,.0f} ms", f"{large / small:.1f}x"])
    head = ["Work", "Shape", f"{count:,} nodes", f"{count * 10:,} nodes", "Growth (10x is linear)"]
    return tables.table("Large graphs, of nodes that take no time", head, lines)


def _read(cap: float, *arguments: object) -> dict[str, float]:
    print(".", end="", file=sys.stderr, flush=True)
    with new_folder() as folder:
        return report([sys.executable, str(HERE / "graphs_contenders.py"), *map(str, arguments)], folder, cap)
