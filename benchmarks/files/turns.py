"""Warm turns of the real Claude Code on a scripted model, through Segue and through its driver alone.

python turns.py REPOSITORY checkout|worktree TURNS
"""

import contextlib
import functools
import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from harness.checkouts import Timing, git, timed
from harness.processes import require

import segue
from segue.agents.drivers.claude import ClaudeCode
from segue.extend import Host, Observer, Request, Settings
from segue.testing import isolated, script, serve
from segue.workspace import process

EDITED = "package0/module0/notes.txt"
WARM_UP = 3


class Bare:
    """A driver's host and observer, which record nothing and allow everything."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack

    def start(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> process.Process:
        started = process.start(argv, cwd=cwd, env=env)
        self._stack.callback(started.end)
        return started

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments, **options: None


def bare_agent(stack: contextlib.ExitStack, folder: Path) -> Callable[[str], str]:
    bare = Bare(stack)
    conversation = ClaudeCode().open(Settings(folder), cast(Host, bare), None)
    stack.callback(conversation.close)
    return lambda prompt: conversation.turn(Request(prompt), cast(Observer, bare)).messages[-1]


def edit(agent: Callable[[str], str], folder: Path) -> Timing:
    content = f"{os.urandom(8).hex()}\n"  # New every time, so that each snapshot has objects to write.
    prompt = "Edit. " + script({"write": str(folder / EDITED), "content": content}, {"text": "Edited."})
    with timed() as timing:
        reply = agent(prompt)
    require(reply == "Edited." and (folder / EDITED).read_text() == content, f"The edit failed: {reply}")
    return timing


def status(repo: Path) -> Timing:
    with timed() as timing:
        git(repo, "status")
    return timing


def measure(repo: Path, twin: Path, in_worktree: bool, turns: int) -> dict[str, list[Timing]]:
    """The bare side edits a twin of the directory, or Segue's snapshots would have its edits to store too."""
    timings: dict[str, list[Timing]] = {"segue": [], "bare": [], "status": []}

    @segue.flow
    def talk() -> None:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(segue.worktree()).path if in_worktree else repo
            sides = {
                "segue": functools.partial(edit, stack.enter_context(segue.agent("claude")), folder),
                "bare": functools.partial(edit, bare_agent(stack, twin), twin),
            }
            os.sync()
            time.sleep(1.1)  # After this, the warm-up's first snapshot leaves an index with no racy entries.
            for turn in range(WARM_UP + turns):
                for side in sorted(sides, reverse=bool(turn % 2)):
                    timings[side].append(sides[side]())
                timings["status"].append(status(repo))
            stored = git(folder, "hash-object", EDITED).strip()
            require(stored in git(repo, "rev-list", "--objects", "--glob=refs/segue"), "No snapshot has the edit.")

    talk()
    return {side: each[WARM_UP:] for side, each in timings.items()}


def main(repo: Path, in_worktree: bool, turns: int) -> dict[str, Any]:
    scratch = Path.cwd()
    twin = scratch / "twin"
    git(repo, *(("worktree", "add", "--detach") if in_worktree else ("clone", ".")), twin)
    with serve() as server:
        kept = {name: os.environ[name] for name in ("SEGUE_HOME", "LANG") if name in os.environ}
        environ = isolated("claude", server, scratch / "home").environ
        os.environ.clear()
        os.environ.update(environ | kept)
        os.chdir(repo)
        timings = measure(repo, twin, in_worktree, turns)
    (repo / EDITED).unlink(missing_ok=True)
    return timings


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), sys.argv[2] == "worktree", int(sys.argv[3])), default=vars))
