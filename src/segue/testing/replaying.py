"""Runs a flow against an exported run, in a scratch copy of that run's project."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from segue.core import home, tasks
from segue.core.attempt import Attempt
from segue.core.errors import UsageError
from segue.core.inputs import Aliases
from segue.core.journal import Journal, RunRow
from segue.core.options import Options
from segue.core.runs import Run
from segue.core.styles import Threads
from segue.flows import BaseFlow, Launch
from segue.testing.playback import Playback
from segue.testing.scripted import ScriptedAgent
from segue.testing.unpacking import unpack

if TYPE_CHECKING:
    from segue import Graph


@dataclass(frozen=True)
class _Failure:
    name: str
    type: str
    message: str = field(compare=False)
    """It may hold a path or a time."""

    def __str__(self) -> str:
        return f"{self.name}, with {self.type}: {self.message}"


def replay(flow: BaseFlow | Graph, file: str | os.PathLike[str], /, **arguments: Any) -> Run[Any]:
    """Run the flow as it now stands, with every turn and command answered from a file of `segue export`.

    Raises `AssertionError`, with diffs, unless it does what the exported run did. `arguments` replace recorded ones.
    """
    __tracebackhide__ = True
    flow = flow if isinstance(flow, BaseFlow) else flow.as_flow()
    export, playbacks = Path(file).absolute(), list[Playback]()
    with tempfile.TemporaryDirectory(prefix="segue-replay-") as temporary:
        scratch = Path(temporary).resolve()
        project, folder = scratch / "project", scratch / "projects" / "project"
        with Journal(folder) as journal:
            row = unpack(export, journal, project)
            recorded = _failures(journal, row)
        if row.flow != flow.name:
            raise UsageError(f"{file} is a run of `{row.flow}`, not of `{flow.name}`. Pass that flow.")
        if row.status not in ("completed", "partial"):
            raise UsageError(f"The run in {file} has not finished. Resume it to its end, and export it again.")
        # A path that the flow makes from `__file__` leads to the real project, and the recorded one to the copy.
        moved = Aliases({str(home.project_root(Path(flow.file or export).parent)): str(project)})

        @contextlib.contextmanager
        def playing(attempt: Attempt) -> Iterator[None]:
            assert attempt.replay
            attempt.replay = playback = Playback(attempt.replay.recording, moved)
            playbacks.append(playback)
            attempt.cwd.mkdir(parents=True, exist_ok=True)
            with contextlib.chdir(attempt.cwd):
                yield

        run = _launch(flow, Launch(arguments, row.id, Options(stand_in=ScriptedAgent([])), {}, folder, [playing]))
        _ = run.steps  # Read while there is a journal.
        with Journal(folder) as journal:
            replayed = _failures(journal, row)
    finished = run.status in ("completed", "partial")
    differences = playbacks[0].differences(finished) + (_compare(recorded, replayed) if finished else [])
    if differences:
        advice = "If that is intended, run the flow and `segue export` it again."
        message = "\n\n".join([f"`{flow.name}` no longer does what {file} recorded.", *differences, advice])
        raise AssertionError(message.replace(str(project) + os.sep, "")) from run.error
    if run.error:
        raise run.error
    assert finished, f"The replay of {file} ended {run.status}."
    return run


def _failures(journal: Journal, row: RunRow) -> list[_Failure]:
    """What made its last attempt `partial`."""
    ends = [event for event in journal.events(row) if event["type"] == "run_done"]
    failures = ends[-1]["failures"] if ends else []
    return [_Failure(each["name"], each["error"]["type"], each["error"]["message"]) for each in failures]


def _compare(recorded: list[_Failure], replayed: list[_Failure]) -> list[str]:
    was, now = Counter(recorded), Counter(replayed)
    return [f"Now fails: {each}" for each in now - was] + [f"No longer fails: {each}" for each in was - now]


def _launch(flow: BaseFlow, launch: Launch) -> Run[Any]:
    if inspect.iscoroutinefunction(inspect.unwrap(flow.function)):
        return asyncio.run(tasks.run_blocking_code(lambda: flow.launch(launch, tasks.Tasks())))
    return flow.launch(launch, Threads())
