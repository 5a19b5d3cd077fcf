"""Where a run stands, as JSON data."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

from segue.core import questions
from segue.core.journal import SEQ_BITS, Event, Journal, RunRow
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
    rows = journal.sql("SELECT data FROM events WHERE id = ?", (run.number << SEQ_BITS) + 1)
    given = json.loads(rows[0][0]).get("args", {}).get("goal") if rows else None
    return given if isinstance(given, str) else None


def ending(journal: Journal, run: RunRow) -> Event:
    """The `run_done` of its last attempt. Empty if that is running, or was interrupted."""
    last = next(journal.events(run, after=max(0, journal.last_seq(run) - 1)), {})
    return last if last.get("type") == "run_done" else {}
