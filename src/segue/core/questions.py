"""Questions for a person. Whoever answers, in the terminal or from another process, does so through the journal."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from segue.core.errors import AlreadyAnswered, NeedsPerson, TimedOut, UsageError
from segue.core.journal import Journal, RunRow

if TYPE_CHECKING:
    from segue.core.span import Span
    from segue.core.work import Live

NO_ANSWER: Any = object()
_YES, _NO = ("y", "yes", "true"), ("n", "no", "false")


@dataclass
class Question:
    id: str
    text: str
    schema: dict[str, Any]
    deadline: float | None = None

    def put(self, span: Span, pause: Callable[[float], None], lasting: bool = True, **more: Any) -> Any:
        """Ask, and wait while a person is attached. Otherwise `NO_ANSWER`; a `lasting` question then stays open."""
        attempt = span.branch.attempt
        journal, where = attempt.journal, (attempt.run.number, self.id)

        def given() -> Any:
            rows = journal.sql("SELECT answer FROM questions WHERE run = ? AND id = ? AND answer NOT NULL", *where)
            return json.loads(rows[0][0]) if rows else NO_ANSWER

        def expired() -> bool:
            return self.deadline is not None and time.time() >= self.deadline

        if (answer := given()) is NO_ANSWER and not expired():
            fields = {
                "question_id": self.id,
                "text": self.text,
                "schema": self.schema,
                "deadline": self.deadline,
            } | more
            stored = span.branch.secrets.hide_in_json(json.dumps(fields))
            journal.sql("INSERT OR IGNORE INTO questions VALUES (?, ?, ?, NULL)", *where, stored)
            span.emit("question", fields)
            attempt.flush()
            try:
                with attempt.budgets.not_counting(span.branch):
                    while (answer := given()) is NO_ANSWER and attempt.attended and not expired():
                        pause(0.05)
            except BaseException:
                self._close(span, NO_ANSWER, keep=lasting)
                raise
            if answer is NO_ANSWER and lasting and not expired():
                return answer
        self._close(span, more.get("default", answer) if answer is NO_ANSWER else answer, keep=False)
        if answer is NO_ANSWER and expired():
            raise TimedOut(f"Nobody answered in time: {self.text}")
        return answer

    def _close(self, span: Span, answer: Any, keep: bool) -> None:
        span.emit("question_closed", {"question_id": self.id} | ({} if answer is NO_ANSWER else {"answer": answer}))
        if not keep:  # An answer stays in the table: its step is not on disk yet.
            attempt = span.branch.attempt
            attempt.journal.sql(
                "DELETE FROM questions WHERE run = ? AND id = ? AND answer IS NULL",
                attempt.run.number,
                self.id,
            )


def ask_within(
    live: Live, topic: str, text: str, schema: dict[str, Any], deadline: float | None = None, **more: Any
) -> Any:
    """Ask on behalf of a running step, or end its branch as `waiting`. The id lasts across attempts."""
    saved = live.saved or {}
    ids = saved.get("questions", {})
    if topic not in ids:
        ids = ids | {topic: f"{live.id}.{len(ids)}" if ids else str(live.id)}
        live.checkpoint(saved | {"questions": ids})
    answer = Question(ids[topic], text, schema, deadline).put(live, live.branch.pause, **more)
    if answer is NO_ANSWER:
        live.branch.suspend()
    return answer


def open_questions(journal: Journal, run: RunRow) -> list[dict[str, Any]]:
    rows = journal.sql("SELECT question FROM questions WHERE run = ? AND answer IS NULL ORDER BY rowid", run.number)
    return [json.loads(question) for (question,) in rows]


def answered(journal: Journal, run: RunRow) -> dict[str, str]:
    return dict(journal.sql("SELECT id, answer FROM questions WHERE run = ? AND answer NOT NULL", run.number))


def needs_person(question: dict[str, Any]) -> bool:
    """Whether it approves a tool or a diff, or consents to a plan."""
    return bool(question.get("approval") or question.get("plan"))


def answer(
    journal: Journal, run: RunRow, question_id: str | None, given: Any, by_person: bool = True
) -> dict[str, Any]:
    """Answer an open question with typed text or a JSON value, and return the question."""
    question = _chosen(journal, run, question_id)
    id, schema = question["question_id"], question["schema"]
    if needs_person(question) and not by_person:
        raise NeedsPerson(
            f"Only a person can answer question {id}. Show it to the user, who answers in their own terminal "
            "or in `segue ui`."
        )
    if question["deadline"] is not None and time.time() >= question["deadline"]:
        raise UsageError(f"The time for this question has passed. `segue resume {run.id}` goes on without an answer.")
    value = json.dumps(parse_answer(given, schema) if isinstance(given, str) else _fitting([given], schema))
    update = "UPDATE questions SET answer = ? WHERE run = ? AND id = ? AND answer IS NULL RETURNING id"
    if not journal.sql(update, value, run.number, id):
        _chosen(journal, run, id)  # It was answered or closed just now, and this says which.
        raise UsageError(f"Question {id} was closed just now, and asked again. Answer it once more.")
    return question


def _chosen(journal: Journal, run: RunRow, question_id: str | None) -> dict[str, Any]:
    questions = open_questions(journal, run)
    chosen = [each for each in questions if question_id in (None, each["question_id"])]
    if len(chosen) == 1:
        return chosen[0]
    if question_id is not None and (first := answered(journal, run).get(question_id)):
        raise AlreadyAnswered(f"Question {question_id} already has an answer, and the first one counts: {first[:200]}")
    if not questions:
        raise UsageError(f"Run {run.id} has no open question. `segue show {run.id}` says where it stands.")
    listed = "".join(f"\n  {each['question_id']}: {each['text']}" for each in questions)
    raise UsageError(f"Say which open question you mean, with --question ID:{listed}")


def parse_answer(text: str, schema: dict[str, Any]) -> Any:
    """Read typed text as a value that fits the schema."""
    word = text.strip()
    if "enum" in schema:
        return _choose(word, schema["enum"])
    if schema.get("type") == "boolean":
        if word.lower() in _YES + _NO:
            return word.lower() in _YES
        raise UsageError(f"Answer yes or no, not {word!r}.")
    if not word:
        raise UsageError("The answer is empty.")
    try:
        readings = [word] if schema.get("type") == "string" else [json.loads(word), word]
    except (ValueError, RecursionError):
        readings = [word]
    return _fitting(readings, schema)


def _fitting(readings: list[Any], schema: dict[str, Any]) -> Any:
    from segue.core.schemas import errors_against

    for value in readings:
        if not errors_against(schema, value):
            return value
    if wanted := {"integer": "a whole number", "number": "a number"}.get(
        str(schema["type"]) if schema.keys() == {"type"} else ""
    ):
        raise UsageError(f"Answer with {wanted}, not {readings[-1]!r}.")
    problems = (error.removeprefix("$").lstrip(".: ") for error in errors_against(schema, readings[0]))
    raise UsageError(f"That does not fit: {'; '.join(problems)}")


def _choose(word: str, options: list[Any]) -> Any:
    exact = [option for option in options if str(option) == word]
    if len(matches := exact or [option for option in options if str(option).lower() == word.lower()]) == 1:
        return matches[0]
    # Where options are numbers themselves, a number could mean either.
    if word.isdecimal() and 1 <= int(word) <= len(options) and not any(str(each).isdecimal() for each in options):
        return options[int(word) - 1]
    raise UsageError(f"{word!r} is not one of: {', '.join(map(str, options))}")
