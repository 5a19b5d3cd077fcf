"""A project's runs, for the server's threads."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Iterator
from typing import NamedTuple

from segue.control import runs
from segue.core.journal import SEQ_BITS, Journal
from segue.terminal.text import one_line
from segue.web.changes import Changes
from segue.web.timeline import Json, newest_work
from segue.web.views import RunView

_KEPT_VIEWS = 40
_NEEDS_PERSON = "(status = 'waiting' OR id IN (SELECT value FROM json_each(?)))"
_GOAL = f"(SELECT json_extract(data, '$.args.goal') FROM events WHERE id = (number << {SEQ_BITS}) + 1)"
_MATCHES = f"instr(lower(id || ' ' || flow || ' ' || status || ' ' || coalesce({_GOAL}, '')), lower(?))"
_LAST_SEQ = f"""(SELECT max(id) % (1 << {SEQ_BITS}) FROM events
    WHERE id > number << {SEQ_BITS} AND id < (number + 1) << {SEQ_BITS})"""
_OPEN_QUESTIONS = "(SELECT group_concat(id) FROM questions WHERE run = number AND answer IS NULL)"


class Pulse(NamedTuple):
    """It differs once there is anything new to show."""

    events: int
    standing: object
    """Statuses and open questions."""


class Project:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._views: dict[int, RunView] = {}
        """By the run's number, which no later run of the same name shares. The last one was used last."""
        self._changes: tuple[object, Changes] | None = None
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def view(self, id: str) -> Iterator[RunView]:
        run = self.journal.run(id)
        with self._lock:
            kept = self._views.pop(run.number, None)
            view = self._views[run.number] = kept or RunView(self.journal, run)
            if len(self._views) > _KEPT_VIEWS:
                del self._views[next(iter(self._views))]
        with view.lock:  # Its own, so that the reading of a long run holds up no other.
            view.catch_up(self.journal.run(id))
            yield view

    def changes(self, id: str) -> Changes:
        """They take the whole record to make, so the last are kept until their run moves on."""
        run = self.journal.run(id)
        state, kept = (run.number, run.updated, self.journal.last_seq(run)), self._changes
        if not (kept and kept[0] == state):
            kept = self._changes = state, Changes(self.journal, run)
        return kept[1]

    def listing(self, start: int, count: int, search: str = "") -> Json:
        """Those that need a person first, then those that are running, then the latest."""
        which, words = (
            (f"FROM runs WHERE attempts AND {_MATCHES}", [search]) if search else ("FROM runs WHERE attempts", [])
        )
        order = (
            f"ORDER BY {_NEEDS_PERSON} DESC, status = 'running' DESC, iif(status = 'running', created, updated) DESC"
        )
        [(total, usd)] = self.journal.sql(f"SELECT count(*), total(json_extract(usage, '$.usd')) {which}", *words)
        ids = self.journal.sql(f"SELECT id {which} {order} LIMIT ? OFFSET ?", *words, self._asking(), count, start)
        return {"start": start, "total": total, "usd": usd, "rows": [self._listed(id) for (id,) in ids]}

    def waiting(self) -> int:
        """How many runs need a person."""
        return int(self.journal.sql(f"SELECT count(*) FROM runs WHERE {_NEEDS_PERSON}", self._asking())[0][0])

    def pulse(self, id: str | None) -> Pulse:
        """Of this run, or with no id, of all that are under way."""
        which = "id = ?" if id else "status IN ('running', 'waiting') OR id = ?"
        rows = self.journal.sql(f"SELECT {_LAST_SEQ}, status, stop, {_OPEN_QUESTIONS} FROM runs WHERE {which}", id)
        return Pulse(sum(row[0] or 0 for row in rows), [row[1:] for row in rows])

    def _asking(self) -> str:
        """The ids, as JSON, of the runs that have a question to answer and have not ended `waiting` for it."""
        asked = "number IN (SELECT run FROM questions WHERE answer IS NULL)"
        ids = self.journal.sql(f"SELECT id FROM runs WHERE status != 'waiting' AND {asked}")
        return json.dumps([id for (id,) in ids if runs.answerable(self.journal, self.journal.run(id))])

    def _listed(self, id: str) -> Json:
        run = self.journal.run(id)
        row = runs.facts(self.journal, run) | {"goal": one_line(runs.goal(self.journal, run) or "", 100)}
        row["asks"] = [one_line(each["text"].split("\n")[0]) for each in runs.answerable(self.journal, run)]
        if end := runs.ending(self.journal, run):
            about = (end.get("error") or {}).get("message") or end["reason"] or ""
            return row | {"steps": end["ran"] + end["reused"], "progress": None, "about": one_line(about)}
        with self.view(id) as view:
            if not view.records.attempts:
                return row | {"steps": 0, "progress": None, "about": ""}
            timeline = view.timeline()
            timeline.read_on()
            root, alive = timeline.tree.root, timeline.alive
            about = newest_work(root).name if alive else "Its process died"
            return row | {"steps": root.ran + root.reused, "progress": timeline.progress(), "about": about}
