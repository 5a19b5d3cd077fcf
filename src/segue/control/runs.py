"""Where a run stands, as JSON data, and the events that a view of it needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from segue.core import questions
from segue.core.journal import Event, Journal, RunRow
from segue.core.usage import Usage


def facts(journal: Journal, run: RunRow) -> dict[str, Any]:
    """What a list of runs shows. It reads no events."""
    own = {name: getattr(run, name) for name in ("id", "flow", "attempts", "created", "updated")}
    places = {name: run.setup.get(name) for name in ("file", "cwd")}
    return own | places | {"status": journal.status(run), "usage": asdict(Usage(**run.usage))}


def state(journal: Journal, run: RunRow) -> dict[str, Any]:
    """The `facts`, the progress, the open questions, and how it last ended. A run that has ended costs one event."""
    known = facts(journal, run)
    end = {} if known["status"] == "running" else ending(journal, run)
    done, working = (end["ran"] + end["reused"], []) if end else journal.progress(run)
    return known | {
        "progress": {"done": done, "working": working if known["status"] == "running" else []},
        "questions": answerable(journal, run),
        **{name: end.get(name) for name in ("result", "error", "failures", "plan", "reason")},
    }


def answerable(journal: Journal, run: RunRow) -> list[Event]:
    """Its open questions, less those that died with its process."""
    asked = questions.open_questions(journal, run)
    if asked and journal.status(journal.run(run.id)) != "running":
        return list(filter(is_lasting, asked))
    return asked


def is_lasting(question: Event) -> bool:
    """Whether a later attempt would take its answer. It would not for a tool's approval, or for consent."""
    return "patch" in question or not questions.needs_person(question)


def goal(journal: Journal, run: RunRow) -> str | None:
    """What a build is to make. It tells builds apart, which their ids do not."""
    given = journal.event(run, 1).get("args", {}).get("goal")
    return given if isinstance(given, str) else None


def ending(journal: Journal, run: RunRow) -> Event:
    """The `run_done` of its last attempt. Empty if that is running, or was interrupted."""
    last = journal.event(run, journal.last_seq(run))
    return last if last.get("type") == "run_done" else {}


def latest_attempt(journal: Journal, run: RunRow) -> Iterator[Event]:
    return journal.events(run, after=max(0, journal.last_seq(run, "type = 'run_started'") - 1))


def around_step(journal: Journal, run: RunRow, id: int) -> Iterator[Event]:
    """The events that tell of one step: those that open the groups around it, all until it ends, and retirements."""
    start = journal.event(run, id)
    if "parent_id" not in start or start["span_id"] != id:  # It opens no span, so any event will do to name the run.
        yield from filter(None, [journal.event(run, 1)])
        return
    opening = [start]
    while 0 < (parent := opening[-1].get("parent_id") or 0) < opening[-1]["seq"]:
        opening.append(journal.event(run, parent))
    yield from reversed(opening)
    seq = id
    for event in journal.events(run, after=id):
        if event["type"] == "run_started":
            break
        yield event
        seq = event["seq"]
        if event["span_id"] == id and event["type"].endswith("_done"):
            break
    yield from journal.events(run, after=seq, only="type = 'retired'")
