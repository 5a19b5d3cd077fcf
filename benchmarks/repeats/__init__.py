"""Turns paid again after a kill and after an edit, and whether the result is then that of a fresh run.

The job (job.py) has 50 branches of 3 turns, 8 at once. Each turn's prompt holds the answer before it. A turn is a call
of model.py, which counts it on disk and answers with a hash of the prompt. In Segue that is a real agent turn with a
scripted agent. It is also shown inside a plain `@step`, which is what the peers have.

A kill is SIGKILL, halfway through the 76th turn. Turns take 50 to 150 ms, so up to 8 are cut off. Those count as paid
again for everyone, though a real agent would go on from where Segue's turn was. The figure is the median of 3.

An edit changes the source after a finished run, for the second turn of one branch. So 2 turns must run again: that
one, and the next. It is made once in the data that is passed to the step, and once in the step's own code.

Each peer has its plain resume, and the best that its documentation offers. "By hand" means that the user works out
which turn the edit touched, and says so. with_langgraph.py and with_dbos.py have the details.

Every attempt is a new process. A result is right if it equals that of the same library on the same source in a new
folder.
"""

import contextlib
import functools
import json
import shutil
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import Options, tables
from harness.processes import execute, new_folder, require, tick
from harness.tables import Goal, Pieces

from repeats.job import BRANCHES, EDITED, TURNS

CAP = 120
_REWORDING = f'.replace("Do", "Redo" if (branch, turn) == {EDITED} else "Do")'
EDITS = {
    "data": ('</task>"\n', f'</task>"{_REWORDING}\n'),
    "code": ("model(prompt)\n", f"model(prompt{_REWORDING})\n"),
}
FEWEST = TURNS - EDITED[1]


class Way(NamedTuple):
    title: str
    library: str
    first: str
    """What its script is told for the first attempt."""
    again: str
    """And for the one after the kill or the edit."""
    after: tuple[str, ...] = ("kill", "data", "code")


WAYS = [
    Way("Segue: resume", "segue", "turns", "turns"),
    Way("… with the call in a plain `@step`", "segue", "steps", "steps"),
    Way("LangGraph: resume the thread", "langgraph", "start", "resume"),
    Way("… a new thread, with a cache policy", "langgraph", "cached", "cached"),
    Way("… and the cache cleared", "langgraph", "cached", "cleared", ("code",)),
    Way("… or the turn's key changed by hand", "langgraph", "cached", "rekeyed", ("code",)),
    Way("DBOS: resume the workflow", "dbos", "start", "resume"),
    Way("… fork it at the turn, by hand", "dbos", "start", "fork", ("data", "code")),
]


class Outcome(NamedTuple):
    paid_again: int
    had_finished: int
    """Of those, how many had been answered before."""
    is_right: bool


class Project:
    def __init__(self, folder: Path, library: str) -> None:
        self._folder, self._script = folder, f"with_{library}.py"
        for name in ("job.py", "model.py", self._script):
            shutil.copy(Path(__file__).with_name(name), folder)

    def edit(self, which: str) -> None:
        job = self._folder / "job.py"
        job.write_text(job.read_text().replace(*EDITS[which]))

    def run(self, how: str) -> list[str]:
        tick()
        return json.loads(execute([sys.executable, self._script, how], self._folder, CAP)[0].splitlines()[-1])

    def run_until_killed(self, how: str) -> None:
        turn = str(BRANCHES * TURNS // 2 + 1)
        execute([sys.executable, self._script, how], self._folder, CAP, -signal.SIGKILL, {"KILL_IN_TURN": turn})

    def calls(self, kind: str) -> list[str]:
        return (self._folder / kind).read_text().split()


@contextlib.contextmanager
def project_of(library: str) -> Iterator[Project]:
    with new_folder() as folder:
        yield Project(folder, library)


@functools.cache
def fresh_result(library: str, how: str, event: str) -> list[str]:
    with project_of(library) as project:
        if event in EDITS:
            project.edit(event)
        result = project.run(how)
        require(len(project.calls("asked")) == BRANCHES * TURNS, f"A fresh run of {library} did not take every turn.")
    require(event == "kill" or result != fresh_result(library, how, "kill"), f"The edit to the {event} did nothing.")
    return result


def outcome(way: Way, event: str) -> Outcome:
    with project_of(way.library) as project:
        if event == "kill":
            project.run_until_killed(way.first)
        else:
            project.run(way.first)
            project.edit(event)
        result = project.run(way.again)
        asked, answered = project.calls("asked"), project.calls("answered")
    plain = next(each.first for each in WAYS if each.library == way.library)
    is_right = result == fresh_result(way.library, plain, event)
    return Outcome(len(asked) - BRANCHES * TURNS, len(answered) - len(set(answered)), is_right)


def measure(options: Options) -> Pieces:
    found: dict[tuple[Way, str], Outcome] = {}
    for way in WAYS:
        for event in way.after:
            readings = sorted(outcome(way, event) for _ in range(3 if event == "kill" and not options.quick else 1))
            found[way, event] = readings[len(readings) // 2]._replace(is_right=all(each.is_right for each in readings))
    head = ["Way", "After `kill -9`", "After an edit to the step's data", "After an edit to the step's code"]
    lines = ([way.title, *(_cell(found.get((way, event)), event) for event in ("kill", *EDITS))] for way in WAYS)
    title = f"Turns paid again, of {BRANCHES * TURNS} in {BRANCHES} branches; the edit needs {FEWEST}"
    yield tables.table(title, head, lines)
    ours = [found[WAYS[0], event] for event in ("kill", *EDITS)]
    yield Goal("Finished turns paid again after a kill", [ours[0].had_finished], at_most=0, unit="")
    yield Goal("Turns paid again after an edit", [max(each.paid_again for each in ours[1:])], at_most=FEWEST, unit="")
    yield Goal("Wrong results after either", [sum(not each.is_right for each in ours)], at_most=0, unit="")


def _cell(found: Outcome | None, event: str) -> str:
    if found is None:
        return ""
    finished = f" ({found.had_finished} had finished)" if event == "kill" else ""
    return f"{found.paid_again}{finished}, {'right' if found.is_right else '**stale**'}"
