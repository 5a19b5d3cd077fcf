"""Owning a run, and what is known of it afterwards."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from segue.core import home
from segue.core.attempt import Attempt
from segue.core.errors import JournalError, SegueError, Unwind, UsageError
from segue.core.journal import Event, Journal
from segue.core.options import Options
from segue.core.styles import Style
from segue.core.usage import Usage

T = TypeVar("T")
EXIT_CODES = {"completed": 0, "failed": 1, "partial": 3, "waiting": 4, "stopped": 4}


class Step(NamedTuple):
    id: int
    kind: str
    """`step`, `command` or `agent`."""
    name: str
    status: str
    reused: bool
    seconds: float
    usage: Usage


@dataclass
class Run(Generic[T]):
    """How an attempt at a run ended."""

    id: str
    status: str
    """`completed`, `failed`, `partial`, `waiting` or `stopped`."""
    result: T | None
    usage: Usage
    """Over all attempts."""
    error: BaseException | None = None
    questions: list[dict[str, Any]] = field(default_factory=list)
    plan: dict[str, Any] | None = None
    """What would be dropped, when the run waits for consent or was only previewed."""
    _events: Callable[[], Iterable[Event]] = field(default=list, repr=False, compare=False)

    @cached_property
    def steps(self) -> list[Step]:
        """The attempt's steps, in the order that they ended."""
        steps = []
        for event in self._events():
            if event["type"] == "run_done":
                break
            if event["type"] in ("step_done", "command_done", "agent_done"):
                id, kind = event.get("step_id") or event["span_id"], event["type"].removesuffix("_done")
                usage = Usage(**event.get("saved") or event.get("usage") or {})
                reused, seconds = event.get("reused", False), event["elapsed_ms"] / 1000
                steps.append(Step(id, kind, event["name"], event["status"], reused, seconds, usage))
        return steps


class RunUnfinished(SegueError):
    """A flow that was called for its result ended `waiting` or `stopped`."""

    code = "run_unfinished"

    def __init__(self, run: Run[Any]) -> None:
        super().__init__(f"Run {run.id} is {run.status}. `segue show {run.id}` says why, and how to go on.")
        self.run = run


class Owner:
    """Holds a run's journal and lock for one attempt."""

    refusal: str | None = None
    """Why this process may not start a run just now."""

    def __init__(self, flow: str, id: str | None, style: Style, options: Options, folder: Path | None = None) -> None:
        if Owner.refusal:
            raise UsageError(Owner.refusal)
        fresh_dry_run = options.dry_run and id is None
        id = home.new_run_id(flow) if id is None else home.check_run_id(id)
        with contextlib.ExitStack() as stack:
            journal = stack.enter_context(
                Journal(None)
                if fresh_dry_run
                else Journal(folder)
                if folder
                else Journal.here(create=not options.dry_run)
            )
            if options.dry_run and not journal.find(id):
                journal = stack.enter_context(Journal(None))
            run, fd = journal.add_run(id, flow), None
            if run.flow != flow:
                raise UsageError(f"Run {id} is a run of `{run.flow}`, not of `{flow}`. Choose another id.")
            if journal.folder:
                lock = journal.lock(run)
                stack.enter_context(lock.owning(id))
                run, fd = journal.run(id), lock.fd  # As its last owner left it.
                stack.callback(_remove_if_never_begun, journal, id)
            self.attempt = Attempt(journal, run, fd, style, options)
            if options.dry_run:
                stack.enter_context(self.attempt.journal)
            self.close = stack.pop_all().close

    def result(self) -> Run[Any]:
        """Once the attempt has ended. Raises if it could not be recorded."""
        attempt, outcome = self.attempt, self.attempt.outcome
        if attempt.journal_error:
            raise attempt.journal_error
        assert outcome
        folder, row, after = attempt.journal.folder, attempt.run, attempt.first_seq

        def events() -> Iterable[Event]:
            with Journal(folder) as journal:
                yield from journal.events(row, after)

        return Run(
            row.id,
            outcome["status"],
            attempt.root.value,
            Usage(**outcome["usage"]),
            attempt.root.error if outcome["status"] == "failed" else None,
            outcome["questions"],
            outcome["plan"],
            events if folder else list(attempt.journal.events(row)).copy,
        )


def _remove_if_never_begun(journal: Journal, id: str) -> None:
    with contextlib.suppress(JournalError):
        if not (run := journal.run(id)).attempts:
            journal.remove(run)


class BlockRun:
    """A run whose body is a `with` block, not a flow. It is journalled, but there is no function to resume."""

    def __init__(self, name: str, style: Style) -> None:
        self._owner = Owner(name, None, style, Options())
        self._owner.attempt.is_flow = False
        self._owner.attempt.begin(file=None, args={}, agent=None, model=None)
        self._owner.attempt.root.enter()

    def end(self, error: BaseException | None) -> None:
        attempt = self._owner.attempt
        with contextlib.closing(self._owner):
            attempt.root.leave(None, error)
            attempt.style.blocking(attempt.end, None)
            run = self._owner.result()
        if isinstance(attempt.root.error, Unwind):
            raise RunUnfinished(run) from None
        if run.error and run.error is not error:
            raise run.error
