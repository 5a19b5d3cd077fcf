"""How to open a fork of a turn's conversation in its agent's own terminal program."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import NamedTuple

from segue.agents import registry
from segue.agents.config import load
from segue.agents.driver import HasTerminal, Position, Settings
from segue.agents.drivers.environment import environment
from segue.core.errors import UsageError
from segue.core.journal import Journal, RunRow
from segue.core.recording import Record, Recording


class Fork(NamedTuple):
    argv: list[str]
    cwd: Path
    env: dict[str, str]
    moved: bool
    """Whether the turn's own directory is gone, so that it opens in the run's."""


def fork_of(journal: Journal, run: RunRow, step: str) -> Fork:
    """The fork is made at the end of that turn or, while it works, at the present point."""
    turn = _turn(Recording.load(journal, run, False), step)
    place, read_it = turn.checkpoint or {}, f"segue show {run.id} {turn.id}"
    if not place.get("conversation"):
        raise UsageError(f"Step {turn.id} has not begun a conversation. To see where it stands: {read_it}")
    name = place["agent"].partition(":")[0]
    driver = registry.driver(name) if name != "scripted" else None
    if not isinstance(driver, HasTerminal):
        raise UsageError(
            f"The agent `{name}` has no terminal program that can fork a conversation; claude, codex and opencode "
            f"have. To read the turn: {read_it}"
        )
    home = Path(run.setup["cwd"])
    own = Path(place.get("directory", home))
    cwd = home if driver.can_move and not own.is_dir() else own
    if not cwd.is_dir():
        raise UsageError(f"`{name}` would have to work in {cwd}, which is gone. To read the turn: {read_it}")
    # Never the run's own `command`: a run may have been imported, and a wrapper for pipes has no terminal.
    profile = load(cwd).profile(name)
    settings = Settings(cwd, command=tuple(profile.get("command", ())) or None, env=(*profile.get("env", {}).items(),))
    with contextlib.ExitStack() as stack:
        argv = driver.terminal(settings, registry.LoneHost(stack), Position(place["conversation"], place.get("turn")))
    return Fork(argv, cwd, environment(settings), moved=cwd != own)


def _turn(recording: Recording, step: str) -> Record:
    # An id also finds a step that was dropped.
    record = (step.isdecimal() and recording.by_id.get(int(step))) or recording.find(step)
    if record.kind != "agent":
        raise UsageError(f"Step {record.id} is no agent's turn. `segue show` lists the steps and their ids.")
    return record
