"""A branch: one line of control, and all that it knows of what happened before."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, NoReturn

from segue.core.errors import Unwind, UsageError, Waiting
from segue.core.history import History
from segue.core.inputs import digest
from segue.core.recording import ROOT, Node
from segue.core.secrets import Secrets

if TYPE_CHECKING:
    from segue.core.attempt import Attempt
    from segue.core.span import Span
    from segue.core.styles import Waker
    from segue.core.work import Live

active: ContextVar[Branch | None] = ContextVar("segue_branch", default=None)


def anywhere(what: str) -> Branch:
    """The caller's branch, for what may also be done inside a step."""
    branch = active.get()
    if branch is None or branch.done:
        raise UsageError(
            f"`{what}` was called outside a flow. Call it from a function under @flow. "
            "A thread that a flow starts by itself is outside it too: use `parallel` or `spawn` instead."
        )
    return branch


def current(what: str) -> Branch:
    """The caller's branch, for what takes a place in its order of steps."""
    branch = anywhere(what)
    if not (branch.live and branch.live.kind == "step"):  # A step may be on a thread of its own.
        branch.attempt.style.check_caller(branch.owner, what)
    if branch.live:
        raise UsageError(
            f"`{what}` was called inside the step `{branch.live.name}`, and a step cannot hold other steps. "
            "Make the outer one a @flow or a plain function."
        )
    return branch


class Branch:
    # Most of these keep their first value for life, and a run may open 100,000 branches.
    node: Node | None = None
    """Its recorded steps that are still to be replayed."""
    is_new = False
    diverged = False
    """It has written live, so it and those waiting for it have nothing left to retire."""
    refused = False
    """It would have dropped finished work, and the user has not agreed."""
    halt: Unwind | None = None
    unwinding = False
    closing = False
    done = False
    partial = False
    """It, or a branch that it joined, collected a failure."""
    live: Live | None = None
    handling: BaseException | None = None
    """The exception being handled around it, where `sys.exception` cannot see."""
    owner: object = None
    value: Any = None
    error: BaseException | None = None
    results = 0
    """The sum of marks for the results of the reading steps before now. Questions depend on it."""
    fresh: tuple[Any, ...] = ()
    """The ids of the `fresh` steps before now, as a tree that forks and joins can share."""
    _waker: Waker | None = None
    _token: Token[Branch | None] | None = None
    span: Span
    history: History
    secrets: Secrets

    def __init__(self, attempt: Attempt, parent: Branch | None, id: str, name: str, traits: str = "") -> None:
        self.attempt, self.parent, self.id, self.name, self.traits = attempt, parent, id, name, traits
        self.children: dict[Branch, None] = {}
        """Those that are running."""
        self.unjoined: dict[Branch, None] = {}
        self.waiters: list[Branch] = []
        self.on_close: list[Callable[[], None]] = []
        self._counts: dict[str, int] = {}
        if parent:
            self.history, self.secrets, self.span = parent.history.fork(), parent.secrets, parent.span
            self.results, self.fresh = parent.results, parent.fresh
        else:
            self.history, self.secrets = History(attempt.stretches), attempt.secrets
            self.span = None  # type: ignore[assignment]  # Until the run's own span opens.
            self.node = attempt.replay.recording.nodes[ROOT] if attempt.replay else None
        self.first_results = self.results
        self.place = f"{self.history.digest:x}"

    # Identity (rules 1 and 3)

    def key(self, inputs: str, follows: int = 0) -> str:
        """The key of the next thing that happens here: the writes before it, its inputs, and which repeat it is."""
        stem = f"{self.place}-{follows}." if follows else self.place + "."
        stem += digest(self.id + inputs)
        repeat = self._counts[stem] = self._counts.get(stem, -1) + 1
        return f"{stem}.{repeat}"

    def wrote(self, marks: int) -> None:
        self.history.add(marks)
        self._moved()

    def open(self, function: str, item: str, name: str) -> Branch:
        """A child that is known by its function's name and its item."""
        traits = f"{self.place} {function} {item}"
        child = Branch(self.attempt, self, digest(self.key(traits)), name, traits)
        child.node = self.node.children.pop(child.id, None) if self.node else None
        child.is_new = not (self.attempt.replay and child.id in self.attempt.replay.recording.nodes)
        self.children[child] = None
        child.halt = self.halt  # After the line above, so that a stop from another thread cannot miss it.
        return child

    def absorb(self, others: Sequence[Branch]) -> None:
        """From now on, all that happened in these ended branches happened before."""
        for other in others:
            self.history.join(other.history)
            self.results += other.results - other.first_results
            self.partial |= other.partial
            if other.fresh is not self.fresh:
                self.fresh = (self.fresh, other.fresh)
        self.secrets = self.secrets.joining([other.secrets for other in others])
        self._moved()

    def _moved(self) -> None:
        place = f"{self.history.digest:x}"
        if place != self.place:
            self.place = place
            self._counts.clear()

    # Relations

    def ancestors(self) -> Iterator[Branch]:
        above = self.parent
        while above:
            yield above
            above = above.parent

    def waiting_for_it(self) -> Iterator[Branch]:
        """Every branch that cannot go on until this one ends. None ends before its children do."""
        seen: set[Branch] = {self}
        found: set[Branch] = set()
        queue = [self]
        for each in queue:
            for other in (*each.waiters, each.parent):
                if other and other not in seen:
                    seen.add(other)
                    queue.append(other)
            for waiter in each.waiters[:]:
                if waiter not in found and not waiter.done:
                    found.add(waiter)
                    yield waiter

    # Waiting and halting

    def check(self) -> None:
        if self.halt:
            self.unwinding = True
            raise type(self.halt)(*self.halt.args)

    def suspend(self) -> NoReturn:
        """End the branch as `waiting`. Its `finally` blocks cannot run steps on the way."""
        self.halt = self.halt or Waiting()
        self.check()
        raise AssertionError

    def interrupt(self, halt: Unwind) -> None:
        """From any thread: end this branch and those below it."""
        if not (self.halt or self.done):
            self.halt = halt
            self.wake()
            self.attempt.style.interrupt(self.owner)
        for child in list(self.children):
            child.interrupt(halt)

    def wake(self) -> None:
        if self._waker:
            self._waker.wake()

    def wait(self, ready: Callable[[], object], timeout: float | None = None, shield: bool = False) -> None:
        """Until `ready`, which is looked at on each `wake`. Under `shield`, a halt does not end the wait."""
        waker = self._waker = self._waker or self.attempt.style.waker()
        deadline = None if timeout is None else time.monotonic() + timeout
        while not ready():
            if not shield:
                self.check()
            if deadline is not None and (timeout := deadline - time.monotonic()) <= 0:
                return
            try:
                waker.wait(timeout)
            except BaseException as error:  # Ctrl-C, or a cancelled task.
                if isinstance(error, KeyboardInterrupt):
                    self.attempt.stop("interrupted")
                    self.attempt.keyboard_interrupt = error
                elif not (shield or self.halt):
                    raise

    def pause(self, seconds: float) -> None:
        self.wait(lambda: False, seconds)

    def poll(self, ready: Callable[[], bool]) -> None:
        """Wait for something that has nobody to announce it. Only resumes after an edit come here."""
        delay = 0.001
        while not ready():
            self.pause(delay)
            delay = min(delay * 1.5, 0.05)

    # Life

    def enter(self) -> None:
        self.owner = self.attempt.style.caller()
        self._token = active.set(self)

    def leave(self, value: Any, error: BaseException | None) -> None:
        """End it, after its children. `error` becomes whatever the branch's outcome really is."""
        if error is None:
            try:
                self._settle()
            except BaseException as late:
                error = late
        if isinstance(error, KeyboardInterrupt):
            self.attempt.stop("interrupted")
            self.attempt.keyboard_interrupt = error
        if self.halt and error and (self.unwinding or not isinstance(error, Exception)):
            error = self.halt
        self.closing = True
        if self.children:  # Even after a failure they finish: their work is paid for.
            self.wait(lambda: not self.children, shield=True)
        if self.on_close:
            self.attempt.style.blocking(self._close, None)
        self.history.close()
        self.value, self.error = (None, error) if error else (value, None)
        if self._token:
            active.reset(self._token)

    def release(self) -> None:
        """Let those who wait for it go on."""
        self.done = True
        if parent := self.parent:
            del parent.children[self]
            if not parent.children:
                parent.wake()
        for waiter in self.waiters[:]:
            waiter.wake()

    def join(self, other: Branch, may_deadlock: bool = False) -> Any:
        """Wait for another branch, and return its value or raise its error."""
        if not other.done:
            other.waiters.append(self)
            try:
                if may_deadlock and self in self.waiting_for_it():
                    raise UsageError(
                        f"The branches {self.name} and {other.name} wait for each other, so neither can end."
                    )
                self.wait(lambda: other.done)
            finally:
                other.waiters.remove(self)
        if other.parent:
            other.parent.unjoined.pop(other, None)
        if isinstance(other.error, Unwind):
            self.halt = self.halt or other.error
            self.check()
        self.absorb([other])
        if other.error:
            raise other.error
        return other.value

    def _settle(self) -> None:
        if self.unwinding:  # The flow caught the signal and returned. It is unfinished all the same.
            self.check()
        for child in list(self.unjoined):
            child.waiters.append(self)
        if self.children:
            self.wait(lambda: not self.children)
        for child in list(self.unjoined):  # A failure that nobody looked at must not pass for success.
            self.join(child)
        if replay := self.attempt.replay:
            replay.returned(self)
            if self.refused:
                self.suspend()

    def _close(self) -> None:
        for close in reversed(self.on_close):
            close()
