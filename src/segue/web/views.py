"""All that the pages show of one run, as JSON data. The server and the HTML export both ask here."""

from __future__ import annotations

import sys
import threading
from collections.abc import Collection
from dataclasses import asdict
from typing import Literal

from segue.control import runs
from segue.core import questions
from segue.core.budgets import DEFAULT_TURNS, MARKS, RUN
from segue.core.errors import UsageError
from segue.core.journal import Event, Journal, RunRow
from segue.core.usage import Usage
from segue.terminal.questions import plan_lines
from segue.terminal.summary import format_error
from segue.terminal.text import one_line, out_of
from segue.terminal.wording import error_text
from segue.web import graphs, markdown
from segue.web.entries import laid_out
from segue.web.records import Records
from segue.web.timeline import Json, Timeline

_LONGEST_RESULT = 100_000
_MOST_FAILURES = 10
_MOST_REPORTS = 20


class RunView:
    """It keeps what it has read, so that the next look costs only the events since. Threads take turns by `lock`."""

    def __init__(self, journal: Journal, run: RunRow) -> None:
        self.records = Records(journal, run)
        self._timelines: dict[int, Timeline] = {}
        self.lock = threading.Lock()

    def catch_up(self, run: RunRow) -> None:
        """Call it before each look."""
        # Before the events, so that a run which has just ended is never taken for one that died.
        self.facts = runs.facts(self.records.journal, run)
        self.records.catch_up(run)

    def timeline(self, attempt: int | None = None) -> Timeline:
        latest = len(self.records.attempts)
        if not 1 <= (attempt := attempt or latest) <= latest:
            raise UsageError(f"Run {self.facts['id']} has recorded no attempt {attempt or 'yet'}.")
        if attempt not in self._timelines:
            self._timelines[attempt] = Timeline(self.records, attempt)
        timeline = self._timelines[attempt]
        timeline.alive = attempt == latest and self.facts["status"] == "running"
        return timeline

    def overview(self, attempt: int | None = None) -> Json:
        """The run as it stands, and the totals of one attempt."""
        records, timeline = self.records, self.timeline(attempt)
        timeline.read_on()
        root, last = timeline.tree.root, records.at(records.bounds(timeline.attempt)[1])
        end = {} if self.facts["status"] == "running" else runs.ending(records.journal, records.run)
        totals = last if last["type"] == "run_done" else {"ran": root.ran, "reused": root.reused}
        return self.facts | {
            "attempts": len(records.attempts),
            "attempt": timeline.attempt,
            "seq": records.seq,
            "loading": timeline.loading,
            "goal": root.start["args"].get("goal"),
            "agent": root.start.get("agent"),
            "began": root.start["ts"],
            "ended": None if timeline.alive else last["ts"],
            "stopping": timeline.alive and bool(records.run.stop or timeline.tree.stopping),
            "progress": timeline.progress() if timeline.alive else None,
            "steps": {"ran": totals["ran"], "reused": totals["reused"], "retired": len(records.retirements)},
            "saved": totals.get("saved", asdict(Usage())),
            "budgets": self._budgets(),
            "questions": [self._question(each) for each in runs.answerable(records.journal, records.run)],
            "ending": _ending(end) if end else None,
            "graph": ("board" if graphs.is_board(timeline.graphs[-1]) else "graph") if timeline.graphs else None,
            "reports": len(records.reports),
        }

    def rows(
        self,
        start: int | Literal["end"] = 0,
        count: int = sys.maxsize,
        attempt: int | None = None,
        folded: Collection[int] = (),
        only: str = "",
        search: str = "",
    ) -> Json:
        timeline = self.timeline(attempt)
        timeline.read_until(lambda: start == "end" or len(timeline.spans) >= start + count)
        outline = timeline.outline(folded, only, search)
        first = max(0, len(outline) - count) if start == "end" else start
        rows = [timeline.row(span, depth) for span, depth in outline[first : first + count]]
        return {"start": first, "total": len(outline), "rows": rows, "loading": timeline.loading}

    def reports(self) -> Json:
        """The newest first, and the flow's result."""
        events = [self.records.at(seq) for seq in reversed(self.records.reports[-_MOST_REPORTS:])]
        result = runs.ending(self.records.journal, self.records.run).get("result")
        return {
            "reports": [{"ts": event["ts"], "tree": markdown.parse(event["markdown"])} for event in events],
            "result": None if result is None else laid_out(result)[:_LONGEST_RESULT],
        }

    def _question(self, question: Event) -> Json:
        plan, asker = question.get("plan"), self.records.at(self.records.askers.get(question["question_id"], 0))
        return question | {
            "plan": plan and described_plan(plan),
            "personal": questions.needs_person(question),
            "turn": {"id": asker["seq"], "name": asker["name"]} if asker.get("type") == "agent_started" else None,
        }

    def _budgets(self) -> list[Json]:
        run, usage = self.records.run, Usage(**self.facts["usage"])
        clock = run.setup.get("clocks", {}).get(RUN, 0)
        spent = {"usd": usage.usd or 0, "tokens": usage.tokens, "seconds": clock, "turns": self.records.turns}
        return [
            {"measure": name, "share": spent[name] / limit, "text": out_of(name, spent[name], limit), "marks": MARKS}
            for name, limit in self.records.attempts[-1]["limits"].items()
            # Every run has this limit, and it is no news until it is near.
            if (name, limit) != ("turns", DEFAULT_TURNS) or 100 * spent[name] >= MARKS[0] * limit
        ]


def described_plan(plan: Event) -> Json:
    """A plan in the terminal's words. Its patch is left for the page to lay out."""
    kept = {name: plan[name] for name in ("patch", "conflicts", "keepable")}
    return kept | {"drops": len(plan["dropped"]), "lines": plan_lines(plan | {"patch": ""})}


def _ending(done: Event) -> Json:
    failures = done["failures"][:_MOST_FAILURES]
    return {
        "reason": done["reason"],
        "limit": done["limit"] and done["limit"].removeprefix("--max-"),
        "error": done.get("error") and format_error(done["error"]),
        "failures": [f"{each['name']}: {one_line(error_text(each['error']), 400)}" for each in failures],
        "failed": len(done["failures"]),
        "consent": bool(done["plan"]),
        "has_result": done["result"] is not None,
        "branches": [*done.get("branches", ()), *(each["branch"] for each in done.get("kept", ()))],
    }
