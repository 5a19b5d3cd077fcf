"""What a turn asks of a person: approval for a tool, or the agent's own question."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from segue.agents.driver import ToolCall
from segue.core.errors import Stopped, Waiting
from segue.core.inputs import digest
from segue.core.questions import NO_ANSWER, Question
from segue.core.work import Live

_CHOICES = ["once", "for this run", "no"]


class Person:
    """Blocks the turn's thread, with the turn's clocks paused."""

    def __init__(self, live: Live, paused: Callable[[], AbstractContextManager[None]]) -> None:
        self._live, self._paused = live, paused
        self._numbers = itertools.count(1)

    def approves(self, call: ToolCall) -> str | None:
        """None, or why not."""
        attempt, what = self._live.branch.attempt, call.detail or ", ".join(map(str, call.paths))
        key = digest(f"{call.name} {what}")

        def approved() -> bool:
            return key in attempt.setup.get("approved", ())

        if approved():
            return None
        if not attempt.attended:
            return "The flow's `allow` list does not cover this, and nobody is there to approve it."
        question = Question(self._id(), f"Let the agent use {call.name}?\n{what}", {"enum": _CHOICES})
        # Another turn may be asking the same.
        answer = self._put(question, lasting=False, needless=approved, approval=True)
        if answer == "for this run":
            attempt.save(approved=[*attempt.setup.get("approved", ()), key])
        if answer is NO_ANSWER:
            return None if approved() else "The question was not answered."
        return None if answer in _CHOICES[:2] else "The user did not approve this."

    def answers(self, text: str) -> str | None:
        """With nobody attached this is None, and the turn ends `waiting`. Its continuation brings the answer."""
        self._save(asked=[self._id(), text])
        return self._await_answer()

    def earlier_answers(self) -> str:
        """What to add to the prompt of a turn that was interrupted, now that its question may have an answer."""
        if (self._live.saved or {}).get("asked") and self._await_answer() is None:
            raise Waiting
        pairs = (self._live.saved or {}).get("answered", ())
        return "".join(f"\n\nYou asked: {question}\nThe person answered: {answer}" for question, answer in pairs)

    def _await_answer(self) -> str | None:
        saved = self._live.saved or {}
        id, text = saved["asked"]
        answer = self._put(Question(id, text, {"type": "string"}), lasting=True)
        if answer is NO_ANSWER:
            self._live.ending = self._live.ending or Waiting()
            return None
        self._save(asked=None, answered=[*saved.get("answered", ()), [text, answer]])
        return str(answer)

    def _put(self, question: Question, lasting: bool, needless: Callable[[], bool] = bool, **more: Any) -> Any:
        def pause(seconds: float) -> None:
            if self._live.halted or needless():
                raise Stopped
            time.sleep(seconds)

        try:
            with self._paused():
                return question.put(self._live, pause, lasting, **more)
        except Stopped:
            return NO_ANSWER

    def _id(self) -> str:
        return f"{self._live.id}.{next(self._numbers)}"

    def _save(self, **fields: Any) -> None:
        self._live.checkpoint((self._live.saved or {}) | fields)
