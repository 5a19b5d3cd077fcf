"""Measures Segue beside its peers and the floor, and prints Markdown that ends with the goals. Linux only.

    python3 dev.py bench [--quick] [--only NAME]...

Each benchmark's module states its method. Files go in the temporary folder: set TMPDIR to choose the disk.
"""

import argparse
import importlib
import sys
import tempfile
import time

from harness import Options, machine, tables
from harness.processes import Broken, TooSlow

from segue import AgentMissing

USUAL = {
    "steps": ("steps:measure", "a step, branches, resume and a whole process"),
    "graph": ("graphs:race", "a random graph, over its critical path"),
    "conversations": ("conversations:measure", "the memory of 16 conversations"),
    "turn": ("files:turn", "what is added to a warm turn, among 5,000 files"),
    "repeats": ("repeats:measure", "turns paid again after a kill and after an edit"),
}
OTHERS = {
    **{name: (f"steps:{name.replace('-', '_')}", "one row of `steps`") for name in ("chain", "fan-out", "resume")},
    "process": ("steps:process", "one row of `steps`"),
    "commands": ("commands:measure", "every way in, on an empty journal and a full one"),
    "large-graphs": ("graphs:growth", "checking and running 10,000 nodes"),
    "files": ("files:measure", "snapshots and worktrees, up to 50,000 files; needs 2 GB of disk"),
    "notes": ("notes:measure", "recall from 10,000 notes"),
    "build": ("build:measure", "`segue build` on eight tasks"),
    "dashboard": ("dashboard:measure", "pages in a browser; needs `chromium` on PATH"),
    "workers": ("workers:measure", "runs on Temporal workers; needs `temporal` on PATH"),
}
BENCHMARKS = USUAL | OTHERS
"""Each is a function from the options to pieces of Markdown and goals."""


def parse_arguments() -> tuple[list[str], Options]:
    sections = (
        "\n".join([title, *(f"  {name:<15}{about}" for name, (_, about) in group.items())])
        for title, group in (("run by default:", USUAL), ("run when named:", OTHERS))
    )
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="\n\n".join(sections), formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", action="append", choices=BENCHMARKS, metavar="NAME", help="a benchmark below; repeat for more")
    add("--quick", action="store_true", help="small sizes, single readings and no verdicts")
    add("--details", action="store_true", help="also every form of each peer, with ranges")
    add("--cap", type=float, default=30, help="seconds allowed to a peer's process (default: 30)")
    agents = ("codex", "claude", "opencode")
    add("--agent", action="append", choices=agents, help="for `conversations` and `build` (default: codex)")
    given = parser.parse_args()
    return given.only or list(USUAL), Options(given.quick, given.details, given.cap, given.agent or ["codex"])


def main() -> None:
    names, options = parse_arguments()
    disk = machine.file_system(tempfile.gettempdir())
    if disk in ("tmpfs", "ramfs"):
        sys.exit(f"{tempfile.gettempdir()} is in memory, where a sync is free. Set TMPDIR to a folder on a disk.")
    print(machine.describe(disk), end="\n\n", flush=True)
    goals, failed = [], []
    for name in names:
        module, function = BENCHMARKS[name][0].split(":")
        began = time.monotonic()
        try:
            for piece in getattr(importlib.import_module(module), function)(options):
                if isinstance(piece, tables.Goal):
                    goals.append(piece)
                else:
                    print(file=sys.stderr)
                    print(piece, end="\n\n", flush=True)
        except (AgentMissing, Broken, ModuleNotFoundError, TooSlow) as error:  # The others are still worth having.
            failed.append(name)
            print(f"\n`{name}` failed: {error}", file=sys.stderr)
        print(f"`{name}` took {time.monotonic() - began:.0f} s.", file=sys.stderr)
    if goals:
        print(tables.goals(goals, judged=not options.quick))
    if failed:
        sys.exit(f"There are no figures or goals for: {', '.join(failed)}. The causes are above.")


if __name__ == "__main__":
    main()
