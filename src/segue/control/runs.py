"""Where a run stands, as JSON data."""

from __future__ import annotations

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
        "questions": questions.open_questions(journal, run),
        **{name: end.get(name) for name in ("result", "error", "failures", "plan", "reason")},
    }


def ending(journal: Journal, run: RunRow) -> Event:
    """The `run_done` of its last attempt. Empty if that is running, or was interrupted."""
    last = next(journal.events(run, after=max(0, journal.last_seq(run) - 1)), {})
    return last if last.get("type") == "run_done" else {}
