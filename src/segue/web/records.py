"""Picks single events out of a run's journal, without reading the rest."""

from __future__ import annotations

import bisect
import json
from typing import Any

from segue.core.journal import SEQ_BITS, Event, Journal, RunRow, to_event

_LANDMARKS = """type IN ('run_started', 'retired', 'question', 'report')
    OR type = 'agent_started' AND key != '' AND json_extract(data, '$.continued') IS NOT 1"""
"""Of turns, those that count against a limit: neither replayed nor continued."""


class Records:
    """One run's events up to `seq`, and the few among them that every view needs."""

    def __init__(self, journal: Journal, run: RunRow) -> None:
        self.journal, self.run = journal, run
        self.seq = 0
        self.attempts: list[Event] = []
        """The `run_started` of each."""
        self.retirements: dict[int, Event] = {}
        """The `retired` event, for each step that has one."""
        self.reports: list[int] = []
        self.askers: dict[str, int] = {}
        """The span, for each question's id."""
        self.turns = 0
        self._base = run.number << SEQ_BITS

    def catch_up(self, run: RunRow) -> None:
        self.run, before, self.seq = run, self.seq, self.journal.last_seq(run)
        for id, type in self.select("id, type", _LANDMARKS, after=before):
            seq = id - self._base
            if type == "agent_started":
                self.turns += 1
            elif type == "report":
                self.reports.append(seq)
            elif type == "run_started":
                self.attempts.append(self.at(seq))
            elif type == "retired":
                retired = self.at(seq)
                self.retirements |= dict.fromkeys(retired["steps"], retired)
            else:
                question = self.at(seq)
                self.askers[question["question_id"]] = question["span_id"]

    def attempt_at(self, seq: int) -> int:
        """Counted from 1."""
        return bisect.bisect_right(self.attempts, seq, key=lambda started: started["seq"])

    def bounds(self, attempt: int) -> tuple[int, int]:
        """The `seq` of an attempt's first event, and of its last so far."""
        last = self.attempts[attempt]["seq"] - 1 if attempt < len(self.attempts) else self.seq
        return self.attempts[attempt - 1]["seq"], last

    def at(self, seq: int) -> Event:
        """Empty if there is none."""
        return next(iter(self.where("1", after=seq - 1, through=seq)), {})

    def where(self, condition: str, after: int = 0, through: int | None = None, tail: str = "") -> list[Event]:
        """`condition` and `tail` are SQL of our own."""
        rows = self.select("id, ts, type, span, parent, name, data", condition, after, through, tail)
        return [to_event(self.run.id, row) for row in rows]

    def select(
        self, what: str, condition: str, after: int = 0, through: int | None = None, tail: str = ""
    ) -> list[Any]:
        last = self.seq if through is None else min(through, self.seq)
        if after >= last:  # As inside a quick step, of which an export may have many.
            return []
        query = f"SELECT {what} FROM events WHERE id > ? AND id <= ? AND ({condition}) {tail}"
        return self.journal.sql(query, self._base + max(0, after), self._base + last)

    def result(self, done: Event) -> Any:
        """What the `@step` that this event ends returned."""
        rows = self.select("body", "form LIKE 'json%' OR form LIKE 'typed%'", done["seq"] - 1, done["seq"])
        return json.loads(rows[0][0]) if rows else None
