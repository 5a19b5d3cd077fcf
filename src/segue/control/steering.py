"""Reaches a run through its journal, wherever it was started."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, Literal

from segue.control import runs
from segue.core import questions
from segue.core.errors import UsageError
from segue.core.journal import Journal, RunRow

Fate = Literal["queued", "delivered", "missed"]
LONGEST_MESSAGE = 8000
_PICKUP_SECONDS = 5


def answer(journal: Journal, run: RunRow, question_id: str | None, given: Any, *, by_person: bool) -> dict[str, Any]:
    """Answer with typed text or a JSON value, and return the question. With no id, it is the only open one.

    Raises `AlreadyAnswered` for a second answer, and `NeedsPerson` for an approval or consent unless `by_person`.
    """
    named = [each for each in questions.open_questions(journal, run) if question_id in (None, each["question_id"])]
    if len(named) == 1 and journal.status(journal.run(run.id)) == "interrupted" and not runs.is_lasting(named[0]):
        raise UsageError(
            f"The process that asked this has died, so an answer would reach nobody. To go on: segue resume {run.id}"
        )
    return questions.answer(journal, run, question_id, given, by_person=by_person)


def stop(journal: Journal, run: RunRow) -> bool:
    """Ask the run to stop, without waiting for it. False if it was not running."""
    if running := journal.status(journal.run(run.id)) == "running":
        journal.update(run, stop=1)
    return running


def ends_within(journal: Journal, run: RunRow, seconds: float) -> bool:
    return within(seconds, lambda: not journal.lock(run).is_held())


def tell(journal: Journal, run: RunRow, step: str | int, text: str, *, wait: float = 0) -> Fate:
    """Send text to a working turn, given by its id or name. The agent gets it after its next tool call.

    That is awaited for `wait` seconds. What becomes of a message that is still `queued` shows in `message` events.
    """
    if not 0 < len(text := text.strip().encode(errors="replace").decode()) <= LONGEST_MESSAGE:
        raise UsageError(f"A message has 1 to {LONGEST_MESSAGE:,} characters. For more, point the agent to a file.")
    seq, fate = journal.last_seq(run), None
    turn = _working_turn(journal, run, str(step))
    id = journal.post(run, turn, text)

    def heard() -> Fate | None:
        nonlocal seq, fate
        running = journal.lock(run).is_held()  # Before reading, so that its last events are not missed.
        for event in journal.events(run, after=seq):
            seq = event["seq"]
            if event["type"] == "message" and event["message_id"] == id:
                fate = event["fate"]
            running &= not (event["type"] == "agent_done" and event["span_id"] == turn)
        if not running and fate != "delivered":
            fate = "missed"
        return fate

    within(_PICKUP_SECONDS, heard)
    within(wait, lambda: heard() in ("delivered", "missed"))
    if fate == "missed":
        journal.collect(run, turn)  # Nobody else will.
    return fate or "queued"


def within(seconds: float, condition: Callable[[], object]) -> bool:
    """Whether it comes to hold in that time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.03)
    return True


def _working_turn(journal: Journal, run: RunRow, step: str) -> int:
    if (status := journal.status(journal.run(run.id))) != "running":
        raise UsageError(f"Run {run.id} is {status}, so no agent is there to tell. `segue show {run.id}` says more.")
    turns = [each for each in journal.progress(run)[1] if each["kind"] == "agent"]
    found = [each["id"] for each in turns if step.removeprefix("#") in (str(each["id"]), each["name"])]
    if len(found) == 1:
        return int(found[0])
    if not turns:
        raise UsageError(f"No agent of run {run.id} is working just now. `segue show {run.id}` says what is.")
    listed = "".join(f"\n  {each['id']}: {each['name']}" for each in turns)
    problem = f"{len(found)} working turns are called {step!r}" if found else f"{step!r} is not a working turn"
    raise UsageError(f"{problem}. Choose one by its id:{listed}")
