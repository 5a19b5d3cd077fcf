"""`loop`: work until the checks pass, or it is plain that they will not."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from segue import BudgetExceeded, Stuck, UsageError, budget, log, notes, phase
from segue.extend import annotate, call, decide, fall_short, fingerprint, give_up, is_dry_run, span
from segue.patterns.common import paragraphs, tagged, wanted, whole_number
from segue.patterns.gate import Checked, Command, Gate, GateFailed

Status = Literal["completed", "budget_exhausted", "stuck"]
PATIENCE = 2
"""So many turns in a row that change nothing end the loop."""

_GIVEN = ("turn", "goal", "lessons", "failure", "prompt")
_NOT_DONE = "The goal has not been met yet."
_JUDGED = "You do not decide when this is done. These checks do, and they are run after your turn:"
_IDLE = "The last turn changed nothing. Take another approach."
_NOISE = re.compile(r"0x[0-9a-f]+|\d+(?:[.:]\d+)+|\d+ ?[mµn]?s\b")
"""Addresses and times, which differ between two runs of one failure."""


@dataclass(frozen=True)
class LoopResult:
    """It is truthy only when the loop completed."""

    status: Status
    turns: int
    last: Any
    """What the last turn gave."""
    failure: str = ""
    """What was still wrong."""

    cut_by: Exception | None = field(default=None, repr=False, compare=False)

    def __bool__(self) -> bool:
        return self.status == "completed"

    def require(self) -> Self:
        """Raise `GateFailed` unless it completed. A resume under a higher limit then goes on with the loop."""
        if not self:
            raise _failure(self) from self.cut_by
        return self


def loop(
    work: Callable[..., Any],
    *,
    goal: str,
    gates: Sequence[Gate | Command] | Gate = (),
    done: Callable[..., object] | None = None,
    max_turns: int = 20,
    max_seconds: float | None = None,
    memory: str | None = None,
    optional: bool = False,
) -> LoopResult:
    """Let `work` take turns at the goal until every gate passes and `done` agrees. No agent's word decides.

    work: An agent, which is forked. Or a function, given those of these that its parameters name: `turn` (from 1),
        `goal`, `lessons`, `failure` (what is still wrong), and `prompt` (all of that, ready to send).
    gates: Commands, or `Gate`s with a `fix` of their own.
    done: Is given the turn's result, if it takes an argument.
    memory: A scope of notes, to recall lessons from and to record one in.
    optional: The flow has another way. Without this, a loop that does not complete lets the run end `partial`.
    """
    whole_number("max_turns", max_turns)
    if not isinstance(goal, str) or not goal.strip():
        raise UsageError(f"`goal` says in words what is to be achieved. It cannot be {goal!r}.")
    state = _Loop(work, goal, _as_gates(gates), done, memory)
    with span("loop", goal, max_turns=max_turns):
        status: Status
        cut_by: Exception | None = None
        try:
            with contextlib.nullcontext() if max_seconds is None else budget(seconds=max_seconds):
                status = state.run(max_turns)
        except (BudgetExceeded, Stuck) as error:
            status, cut_by = "stuck" if isinstance(error, Stuck) else "budget_exhausted", error
        state.learn(status)
        turns = f"{state.turns} turn{'s' * (state.turns != 1)}"
        annotate(passed=status == "completed", outcome=f"{status.replace('_', ' ')} after {turns}")
    result = LoopResult(status, state.turns, state.last, "" if status == "completed" else state.failure, cut_by)
    if not (result or optional or is_dry_run()):
        fall_short("loop", _failure(result))
    return result


def _failure(result: LoopResult) -> GateFailed:
    return GateFailed(f"The loop ended {result.status} after {result.turns} turns.\n{result.failure[-2000:]}".strip())


class _Loop:
    def __init__(
        self, work: Any, goal: str, gates: list[Gate], done: Callable[..., object] | None, memory: str | None
    ) -> None:
        if not (gates or done):
            raise UsageError('Something must decide when a loop is done. Give it gates=["pytest -q"], or `done`.')
        if done is not None and not callable(done):
            raise UsageError(f"`done` is a function. For a command, write gates=[{done!r}].")
        if hasattr(work, "fork"):
            fork = work.fork()
            gates = [replace(gate, fix=fork) if gate.fix is work else gate for gate in gates]
            work = lambda prompt: fork(prompt)  # noqa: E731
        self._work, self._names = work, _parameters(work)
        self._goal, self._gates, self._done, self._memory = goal, gates, done, memory
        self._red: list[Checked] = []
        self._last_red: list[Checked] = []
        self.turns, self.failure = 0, ""
        self.last: Any = None

    def run(self, max_turns: int) -> Status:
        self._begin()
        progress = _Progress(self.failure)
        while self.turns < max_turns and progress.idle < PATIENCE:
            with phase(f"Turn {self.turns + 1}"):
                before = fingerprint()
                self._take_turn(progress.idle)
                after = fingerprint()  # Before the gates, whose caches and logs are no progress.
                self._check()
                if not self._red and self._is_done():
                    return "completed"
                annotate(passed=False)
            self.failure = self._describe() or _NOT_DONE
            # With no red gate to go by, progress may be in the answer alone.
            progress.note(before, after, self.failure + ("" if self._red else repr(self.last)))
        return "stuck" if progress.idle == PATIENCE else "budget_exhausted"

    def learn(self, status: Status) -> None:
        if not (self._memory and self.turns):
            return
        if status != "completed":
            notes.record(self._memory, cause=self._cause(self._red), tags=["unsolved"])
        elif self._last_red:
            notes.record(self._memory, cause=self._cause(self._last_red), fix=str(self.last or "")[-2000:])

    def _cause(self, red: list[Checked]) -> str:
        if not red:
            return paragraphs(f"Not done after {self.turns} turns: {self._goal}", str(self.last or "")[-2000:])
        return paragraphs(f"`{red[0].name}` failed: {self._goal}", red[0].tampering[:500] or red[0].result.tail())

    def _begin(self) -> None:
        """Find out for free what is red already, and what cannot run at all."""
        for gate in self._gates:
            with span("gate", gate.name):
                while (checked := gate.check()).mistyped:
                    give_up(GateFailed(checked.problem))
                annotate(passed=bool(checked))
            if not checked:
                log(f"`{gate.name}` fails before the work has begun.", "warning")
                self._red = self._last_red = [*self._red, checked]
        self.failure = self._describe()

    def _take_turn(self, idle: int) -> None:
        lessons = ""
        if self._memory:
            lessons = notes.section(notes.recall(self._memory, paragraphs(self._goal, self.failure)))
        checks = self._gates and "\n- ".join([_JUDGED, *(gate.name for gate in self._gates)])
        state = "As things stand:" if self.turns else "Before your work:"
        failure = self.failure and f"{state}\n{tagged('failure', self.failure)}"
        prompt = paragraphs(self._goal, checks, lessons, failure, idle and _IDLE)
        values = dict(zip(_GIVEN, (self.turns + 1, self._goal, lessons, self.failure, prompt), strict=True))
        self.last = call(self._work, **{name: values[name] for name in self._names})
        self.turns += 1

    def _check(self) -> None:
        results = [_judge(gate, mend=True) for gate in self._gates]
        # A fix may have broken a gate that had passed before it.
        stale = max((number for number, each in enumerate(results) if each.fixes), default=0)
        results[:stale] = [_judge(gate, mend=False) for gate in self._gates[:stale]]
        self._red = [each for each in results if not each]
        self._last_red = self._red or self._last_red

    def _is_done(self) -> bool:
        if self._done is None:
            return True
        return decide(self._done, self.last) if inspect.signature(self._done).parameters else decide(self._done)

    def _describe(self) -> str:
        return paragraphs(*(each.request for each in self._red))


class _Progress:
    """Counts the turns in a row that end where the loop has been before."""

    def __init__(self, failure: str) -> None:
        self.idle = 0
        self._files: set[str | None] = set()
        self._standings = {_NOISE.sub("", failure)}

    def note(self, before: str | None, after: str | None, standing: str) -> None:
        self._files.add(before)
        standing = _NOISE.sub("", standing)
        nothing_new = after is not None and after in self._files and standing in self._standings
        self.idle = self.idle + 1 if nothing_new else 0
        self._standings.add(standing)


def _judge(gate: Gate, mend: bool) -> Checked:
    with span("gate", gate.name):
        checked = gate.mend() if mend else gate.check()
        annotate(passed=bool(checked))
    return checked


def _as_gates(gates: Sequence[Gate | Command] | Gate) -> list[Gate]:
    listed = [gates] if isinstance(gates, str | Gate) else list(gates)
    if any(isinstance(each, str) and each.startswith("-") for each in listed):
        raise UsageError(f"`gates` is a list of commands. For one that is itself a list, write gates=[{listed!r}].")
    return [each if isinstance(each, Gate) else Gate(each) for each in listed]


def _parameters(work: Any) -> list[str]:
    if not callable(work):
        raise UsageError(f"`work` is an agent or a function, as in loop(agent(), goal=...), not {work!r:.60}.")
    try:
        return wanted(work, _GIVEN)
    except LookupError as unknown:
        raise UsageError(
            f"`work` has the parameter {unknown}, and a loop gives its values by name: {', '.join(_GIVEN)}."
        ) from None
