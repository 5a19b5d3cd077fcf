"""Segue's worktrees, and git's own.

python worktrees.py REPOSITORY open_segue|open_git FILES
python worktrees.py REPOSITORY many_segue|many_git ITEMS
"""

import contextlib
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness.checkouts import Timing, git, megabytes, name_of, require_whole, timed
from harness.processes import Broken, require

import segue
from segue import worktree

AT_ONCE = 8
EDITED = name_of(0)
SCRATCH = Path.cwd()


def open_git(repo: Path, files: int) -> dict[str, Any]:
    os.sync()
    with timed() as timing:
        git(repo, "worktree", "add", "--detach", SCRATCH / "tree")
    require_whole(SCRATCH / "tree", files)
    return {"add": timing, "megabytes": megabytes(SCRATCH / "tree", repo / ".git/worktrees/tree")}


def open_segue(repo: Path, files: int) -> dict[str, Any]:
    """The first stays open meanwhile, so that the later one cannot be a recycled directory."""
    timings: dict[str, Timing] = {}
    opened = {"first": threading.Event(), "later": threading.Event()}

    def open_one(which: str) -> int:
        if which == "later":
            opened["first"].wait()
        with contextlib.ExitStack() as stack:
            try:
                os.sync()
                with timed() as timings[which]:
                    path = stack.enter_context(worktree()).path
                require_whole(path, files)
            finally:
                opened[which].set()
            opened["later"].wait()
            return path.stat().st_ino

    @segue.flow
    def both() -> list[int]:
        return segue.parallel(open_one, list(opened), limit=2)

    require(len(set(both())) == 2, "The later worktree was not a new directory.")
    return timings


def many_git(repo: Path, items: int) -> dict[str, Any]:
    def item(index: int) -> None:
        path = SCRATCH / f"tree{index}"
        retried("worktree", "add", "--detach", path)
        touch(path, index)
        retried("worktree", "remove", "--force", path)

    def retried(*arguments: str | Path) -> None:
        """Git can trip over another worktree that is half made or half removed, before it does any real work."""
        for _ in range(3):
            with contextlib.suppress(Broken):
                git(repo, *arguments)
                return
        git(repo, *arguments)

    os.sync()
    with timed() as timing, ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(item, range(items)))
    require(not list(SCRATCH.glob("tree*")), "Git left a worktree behind.")
    return {"all": timing}


def many_segue(repo: Path, items: int) -> dict[str, Any]:
    """Directories are deleted only as the run ends, so disk use is at its peak after the last item."""
    homes: set[Path] = set()
    disk: dict[str, float] = {}
    before = megabytes(repo / ".git")

    @segue.step
    def change(index: int) -> None:
        homes.add(segue.cwd().parent)
        touch(segue.cwd(), index)

    def item(index: int) -> None:
        with worktree():
            change(index)

    @segue.flow
    def every() -> float:
        segue.parallel(item, range(items), limit=AT_ONCE)
        began = time.perf_counter()
        disk["megabytes"] = megabytes(*homes, repo / ".git/worktrees")
        return time.perf_counter() - began

    os.sync()
    with timed() as timing:
        measuring = every()
    timing.seconds -= measuring
    branches = git(repo, "for-each-ref", "--format=%(refname)", "refs/heads/segue").split()
    kept = git(repo, "grep", "-h", "^item", *branches, "--", EDITED).splitlines()
    require(sorted(kept) == sorted(map(line_of, range(items))), "The branches do not hold one item's edit each.")
    require(not any(home.exists() for home in homes), "Segue left a worktree behind.")
    return {"all": timing, "stored": megabytes(repo / ".git") - before, **disk}


def touch(folder: Path, index: int) -> None:
    with (folder / EDITED).open("a") as file:
        print(line_of(index), file=file)


def line_of(index: int) -> str:
    return f"item {index} of {SCRATCH.name}"


if __name__ == "__main__":
    os.chdir(repository := Path(sys.argv[1]))
    task = {each.__name__: each for each in (open_git, open_segue, many_git, many_segue)}[sys.argv[2]]
    print(json.dumps(task(repository, int(sys.argv[3])), default=vars))
