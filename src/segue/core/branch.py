"""A branch: one line of control, and all that it knows of what happened before."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, NoReturn

from segue.core.errors import Unwind, UsageError, Waiting
from segue.core.history import History
from segue.core.inputs import digest
from segue.core.recording import Node
from segue.core.secrets import Secrets

if TYPE_CHECKING:
    from segue.core.allowances import Budget
    from segue.core.attempt import Attempt
    from segue.core.files import Site
    from segue.core.span import Span
    from segue.core.styles import Waker
    from segue.core.work import Live

active: ContextVar[Branch | None] = ContextVar("segue_branch", default=None)
MAX_DEPTH = 100
_RESULTS = 1 << 128
"""A result is counted once for each path to it, and a graph has very many."""
Moment = tuple["Branch", int]
"""A branch, and its `clock` at some point."""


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


def not_awaited(name: str) -> UsageError:
    return UsageError(f"A call to `{name}` was never awaited, so it did not happen. Put `await` before it.")


class Branch:
    # Slots, because a run may open a million of these.
    __slots__ = (
        *("attempt", "parent", "id", "name", "traits", "span", "live", "owner", "secrets", "site", "needs", "budgets"),
        *("history", "place", "results", "first_results", "fresh", "_counts", "clock", "opened_at", "joined_by"),
        *("node", "is_new", "diverged", "refused", "partial", "keepable", "handling", "unawaited", "forgotten"),
        *("children", "unjoined", "waiters", "on_close", "halt", "unwinding", "closing", "done", "value", "error"),
        *("depth", "_waker", "_token"),
    )

    def __init__(self, attempt: Attempt, parent: Branch | None, id: str, name: str, traits: str = "") -> None:
        self.attempt, self.parent, self.id, self.name, self.traits = attempt, parent, id, name, traits
        self.depth: int = parent.depth + 1 if parent else 0
        self.span: Span = parent.span if parent else attempt.span
        self.live: Live | None = None
        self.owner: object = None
        self.secrets: Secrets = parent.secrets if parent else attempt.secrets
        self.site: Site | None = parent.site if parent else None
        """Where it works, if not in the run's own directory."""
        self.needs: tuple[Callable[[Live], None], ...] = parent.needs if parent else ()
        """What must be ready before one of its steps runs live, such as a service."""

        self.budgets: tuple[Budget, ...] = parent.budgets if parent else ()
        """Those of the blocks around it, outermost first."""

        # What happened before now.
        self.history: History = parent.history.fork() if parent else History(attempt.stretches)
        self.place: str = parent.place if parent else "0"
        """The history's digest."""
        self.results: int = parent.results if parent else 0
        """The sum of marks for the results of reading steps. Questions depend on it."""
        self.first_results = self.results
        self.fresh: tuple[Any, ...] = parent.fresh if parent else ()
        """The ids of the `fresh` steps, as a tree that forks and joins can share."""
        self.clock = 0
        """How many branches it has opened."""
        self.opened_at = parent.clock if parent else 0
        self.joined_by: tuple[Moment, ...] = ()
        self._counts: dict[str, int] = {}

        # Replay.
        self.node: Node | None = attempt.replay.recording.root if attempt.replay and not parent else None
        """Its recorded steps that are still to be replayed."""
        self.is_new = False
        self.diverged = False
        """It has written live, so it and those waiting for it have nothing left to retire."""
        self.refused = False
        """It would drop finished work, and that has not been agreed."""
        self.partial = False
        """It, or a branch that it joined, collected a failure."""
        self.keepable = True
        """Its result is all that it leaves behind in memory, so `--keep-done` can skip its body."""

        # In async flows.
        self.handling: BaseException | None = None
        """The exception being handled around it, where `sys.exception` cannot see."""
        self.unawaited = 0
        self.forgotten = ""
        """A call that was thrown away without `await`."""

        # Life.
        self.children: dict[Branch, None] = {}
        """Those that are running."""
        self.unjoined: dict[Branch, None] = {}
        self.waiters: list[Branch] = []
        self.on_close: list[Callable[[], None]] = []
        self.halt: Unwind | None = None
        self.unwinding = self.closing = self.done = False
        self.value: Any = None
        self.error: BaseException | None = None
        self._waker: Waker | None = None
        self._token: Token[Branch | None] | None = None

    # Identity (rules 1 and 3)

    def key(self, inputs: str, follows: int = 0) -> str:
        """The key of the next thing that happens here: the writes before it, its inputs, and which repeat it is."""
        stem = self.stem(inputs, follows)
        repeat = self._counts[stem] = self._counts.get(stem, -1) + 1
        return f"{stem}.{repeat}"

    def stem(self, inputs: str, follows: int = 0) -> str:
        return (f"{self.place}-{follows}." if follows else self.place + ".") + digest(self.id + inputs)

    def wrote(self, marks: int) -> None:
        self.history.add(marks)
        self._moved()

    def open(self, function: str, item: str, name: str) -> Branch:
        """A child that is known by its function's name and its item."""
        if self.depth >= MAX_DEPTH:
            raise UsageError(f"Branches may be nested {MAX_DEPTH} deep, and {name} would be deeper. Use a loop.")
        traits = f"{self.place} {function} {item}"
        child = Branch(self.attempt, self, digest(self.key(traits)), name, traits)
        child.node = self.node.children.pop(child.id, None) if self.node else None
        child.is_new = not (self.attempt.replay and child.id in self.attempt.replay.recording.nodes)
        self.children[child] = None
        self.clock += 1
        child.halt = self.halt  # After the line above, so that a stop from another thread cannot miss it.
        return child

    def absorb(self, others: Sequence[Branch]) -> None:
        """From now on, all that happened in these ended branches happened before."""
        now = (self, self.clock)
        for other in others:
            self.history.join(other.history)
            other.joined_by += (now,)
            self.results = (self.results + other.results - other.first_results) % _RESULTS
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

    def comes_after(self, moment: Moment) -> bool:
        """Whether that happened before now, whatever the timing."""
        horizon = {self: self.clock} | {
            each.parent: each.opened_at for each in (self, *self.ancestors()) if each.parent
        }
        moments, seen = [moment], set()
        for branch, clock in moments:
            if clock <= horizon.get(branch, -1):
                return True
            if branch not in seen:
                seen.add(branch)
                moments += branch.joined_by
        return False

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
        if name := self.forgotten:
            self.forgotten, self.unawaited = "", 0
            raise not_awaited(name)

    def check_cancel(self, error: BaseException) -> None:
        """A task that is cancelled by anything but a halt would leave a gap in the record."""
        if type(error).__name__ == "CancelledError" and not self.halt:
            if not self.attempt.is_flow:
                self.attempt.stop("its task was cancelled")
                return
            raise UsageError(
                "A step was cancelled by asyncio, which a resume could not replay. To limit a turn or a command, "
                "use its `timeout=`. To limit an async @step, put `asyncio.timeout` inside it."
            ) from None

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
                    self.check_cancel(error)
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
        self._counts.clear()
        self._waker, self.owner, self.traits = None, None, ""
        self.value, self.error = (None, error) if error else (value, None)
        if self._token:
            active.reset(self._token)
            self._token = None

    def release(self) -> None:
        """Let those who wait for it go on."""
        self.done = True
        if parent := self.parent:
            del parent.children[self]
            if not parent.children:
                parent.wake()
        for waiter in self.waiters[:]:
            waiter.wake()

    def give_way(self) -> None:
        """End one that was halted before it began. It leaves no events."""
        self.error = self.halt
        self.release()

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
        if self is other.parent:
            self.attempt.flush()  # Its result, for `--keep-done`.
        if other.error:
            raise other.error
        return other.value

    def _settle(self) -> None:
        if self.unwinding or self.forgotten:  # A flow that caught the signal and returned is unfinished all the same.
            self.check()
        if self.unawaited:
            raise not_awaited("segue.aio")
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
