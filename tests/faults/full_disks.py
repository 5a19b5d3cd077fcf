"""Fills real disks under generated flows, and prints the faults. It needs a mount namespace of its own."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from faults.programs import Author, signatures
from faults.world import Kind, World

from segue.testing import serve

DISKS = ("state", "project")


def try_out(seed, model, root):
    """Returns the faults, and how many attempts a full disk ended."""
    in_git = seed % 4 > 0
    author, faults, ended = Author(seed, spawns=not in_git, size=4), [], 0
    dice, program, folder = author.dice, author.versions[-1], root / "resumed"
    for disk in DISKS:
        (folder / disk).mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "disk", folder / disk], check=True)
    world = World(folder, Kind(seed % 2 == 1, in_git, exact=in_git), model, faults)
    if in_git:
        (folder / "project/.git/info/exclude").write_text("ballast\n")
    for _ in range(4):
        line, delay = dice.randint(1, 3 * len(signatures(program)) + 1), dice.random() * dice.choice([0, 0.03])
        outcome = world.attempt(program, blow=(line, delay, *dice.sample(DISKS, dice.randint(1, 2))))
        ended += bool(outcome) and outcome["status"] in ("failed", "refused", "stopped")
        for disk in DISKS:
            (folder / disk / "ballast").unlink(missing_ok=True)
        world.answer()
    world.compare(program)
    for disk in DISKS:
        subprocess.run(["umount", "--lazy", folder / disk], check=True)
    return [(fault, f"in flow {seed}: {detail}") for fault, detail in faults], ended


def main(seed, wanted):
    faults, ended = [], 0
    with serve() as model:
        while ended < wanted:
            with tempfile.TemporaryDirectory() as root:
                found, count = try_out(seed := seed + 1, model, Path(root).resolve())
            faults, ended = faults + found, ended + count
    print(json.dumps([faults, ended]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
