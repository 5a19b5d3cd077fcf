"""Crashes a run at a chosen step, and leaves the test's own process alive."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from unittest import mock

from segue.core.attempt import Attempt
from segue.core.errors import JournalError, Stopped, UsageError
from segue.core.journal import Row, to_event
from segue.flows import ambient

_ENDS = ("step_done", "command_done", "agent_done")


@contextlib.contextmanager
def crash(*, after: str | int | None = None, during: str | int | None = None) -> Iterator[None]:
    """Crash the run that the block starts. It is left `interrupted`, and its id resumes it.

        with crash(after="Plan it"):
            my_flow.run(id="r", agent=script)
        my_flow.run(id="r", agent=script)

    A step is given by a piece of its name, or as the Nth to end, from 1. Reused steps do not count.
    `after` it, its result is on record. `during` it, its work is done and its result is lost.
    """
    step = during if after is None else after
    if (after is None) == (during is None) or not step or (isinstance(step, int) and step < 0):
        raise UsageError('`crash` takes one step, by name or from 1 up: crash(after="Plan it") or crash(during=2).')
    fuse = _Fuse(step, keeps_result=during is None)
    token = ambient.set((*ambient.get(), fuse.fitted))
    try:
        yield
    except JournalError:
        if not fuse.blown:
            raise
    finally:
        ambient.reset(token)
    if not fuse.blown:
        steps = "".join(f"\n  {number}. {name}" for number, name in enumerate(fuse.passed, 1)) or " none"
        raise AssertionError(f"The run did not crash, as it never got to step {step!r}. The steps that ran:{steps}")


class _Fuse:
    """Cuts the journal off between two commits, which is all that a killed process leaves of itself there."""

    def __init__(self, step: str | int, keeps_result: bool) -> None:
        self.blown = False
        self.passed: list[str] = []
        self._step, self._keeps_result = step, keeps_result

    @contextlib.contextmanager
    def fitted(self, attempt: Attempt) -> Iterator[None]:
        commit = attempt.journal.append

        def append(rows: Sequence[Row]) -> None:
            if self.blown or not self._is_among(rows):
                return commit(rows)
            self.blown = True
            attempt.root.interrupt(Stopped("crashed"))
            if self._keeps_result:
                commit(rows)
            attempt.journal.close()
            attempt.journal_error = JournalError("The test crashed this run.")
            raise attempt.journal_error

        with mock.patch.object(attempt.journal, "append", append):
            yield

    def _is_among(self, rows: Sequence[Row]) -> bool:
        for event in (to_event("", row) for row in rows):
            if event["type"] in _ENDS and not event.get("reused"):
                self.passed.append(event["name"])
                if self._step in event["name"] if isinstance(self._step, str) else self._step == len(self.passed):
                    return True
        return False
