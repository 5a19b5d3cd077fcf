"""Opening branches one by one, each to start once others are done."""

from __future__ import annotations

import contextvars
import heapq
import itertools
import math
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from segue.core.allowances import Shares
from segue.core.branch import Branch, current
from segue.core.errors import UsageError
from segue.core.inputs import identify
from segue.core.jobs import Job, brief
from segue.core.parallel import Failure, check_limit

T = TypeVar("T")
_scheduling = threading.Lock()
"""One for all lanes, as a branch in one may come after a branch in another."""
_order = itertools.count()


class Spawned(Generic[T]):
    """A branch that runs beside the one that opened it."""

    def __init__(self, branch: Branch, lane: Lane, rank: float, body: Callable[[], None]) -> None:
        self.branch, self._lane, self._body = branch, lane, body
        self._turn = -rank, next(_order)
        self._context = contextvars.copy_context()
        self._unmet = 0
        self._followers: list[Spawned[Any]] | None = []
        """None once it has ended."""

    def result(self) -> T:
        """Wait for the branch, and return its value or raise its error."""
        joining = current("result")
        if self.branch.attempt is not joining.attempt:
            raise UsageError(f"The branch {self.branch.name} belongs to another run.")
        value: T = joining.join(self.branch, may_deadlock=True)
        return value

    def _start_after(self, needs: Sequence[Spawned[Any]]) -> None:
        with _scheduling:
            for need in needs:
                if need._followers is not None:
                    need._followers.append(self)
                    self._unmet += 1
            starting = _admit([] if self._unmet else [self])
        _start(starting)

    def _run(self) -> None:
        following = self._run_own()
        while following:
            following = following._context.run(following._run_own)

    def _run_own(self) -> Spawned[Any] | None:
        """Returns one for the same thread to go on with. A new thread would cost more than all else in a branch."""
        try:
            self._body()
        except BaseException:
            _start(self._end())
            raise
        admitted = self._end()
        goes_on = admitted and not (self.branch.attempt.style.is_async or admitted[0].branch.halt)
        following = admitted.pop(0) if goes_on else None
        _start(admitted)
        return following

    def _end(self) -> list[Spawned[Any]]:
        """Returns those that start in its place."""
        del self._body, self._context
        with _scheduling:
            followers, self._followers = self._followers or [], None
            self._lane._free += 1
            for each in followers:
                each._unmet -= 1
            return _admit([each for each in followers if not each._unmet], self._lane)


class Lane:
    """Runs branches, up to `limit` at a time. One that waits for its turn holds no thread.

    Running branches that have a `weight` share what is left of the budget, but for the fraction in `reserve`.
    """

    def __init__(self, limit: int | None = None, reserve: float = 0) -> None:
        self._reserve = reserve
        self._shares: Shares | None = None
        self._free = math.inf if limit is None else check_limit(limit)
        self._ready: list[tuple[tuple[float, int], Spawned[Any]]] = []

    def spawn(
        self,
        function: Callable[..., T],
        *args: Any,
        key: object = None,
        after: Iterable[Spawned[Any]] = (),
        rank: float = 0,
        weight: float | None = None,
        kind: str = "branch",
        name: str | None = None,
        keepable: bool = True,
    ) -> Spawned[T]:
        """As `segue.spawn`. The highest `rank` that is ready goes first. `kind` and `name` are its span's.

        Under `--keep-done`, one that is not `keepable` is kept only as a part of the branch around it.
        """
        parent = current("spawn")
        parent.check()
        job = Job(function, "spawn", kind, keepable)
        needs = [after] if isinstance(after, Spawned) else list(after)
        if not all(isinstance(each, Spawned) for each in needs):
            raise UsageError("`after` takes what `spawn` returned, as in spawn(deploy, after=[build, test]).")
        known_by = key if key is not None else args[0] if len(args) == 1 else args
        name = name or f"{job.name}({', '.join(map(brief, args if key is None else [key]))})"
        child = parent.open(job.id, identify(known_by), name)
        child.handling = sys.exception() or parent.handling
        parent.unjoined[child] = None
        if weight is not None:
            self._shares = self._shares or Shares(parent, self._reserve)
        before = [each.branch for each in needs]
        for other in before:  # Now, and not when it starts, so that timing decides nothing.
            other.waiters.append(child)

        def body() -> None:
            if self._shares and weight is not None:  # Only now: one that waits for others must not starve them.
                self._shares.admit(child, weight)
            job.run(child, args, before)

        spawned: Spawned[T] = Spawned(child, self, rank, body)
        spawned._start_after(needs)
        return spawned


def spawn(function: Callable[..., T], *args: Any, key: object = None, after: Iterable[Spawned[Any]] = ()) -> Spawned[T]:
    """Run `function(*args)` in a new branch, once the branches in `after` are done.

    The branch is known by the function's name and by `key`, or else the arguments. The branch that opened it
    does not end before it, and fails if it failed and nobody asked for its result.
    """
    return Lane().spawn(function, *args, key=key, after=after)


def settle(spawned: Sequence[Spawned[T]]) -> list[T | Failure]:
    """Join all of these at once. One that failed gives a `Failure`, which the caller must not let pass in silence."""
    parent = current("settle")
    branches, place = [each.branch for each in spawned], parent.place
    for branch in branches:  # All from the start: a live write waits to learn what comes after it (rule 5).
        branch.waiters.append(parent)
    for branch in branches:
        parent.wait(lambda: branch.done)  # noqa: B023  It is used at once.
    for branch in branches:
        parent.unjoined.pop(branch, None)
        if branch.error and not isinstance(branch.error, Exception):
            parent.join(branch)  # Raises it.
    parent.absorb(branches)
    parent.attempt.flush()  # Their results, for `--keep-done`.
    if parent.attempt.replay and not any(each.error for each in branches):
        parent.attempt.replay.joined(parent, place)
    return [Failure(each.name, each.error) if isinstance(each.error, Exception) else each.value for each in branches]


def _admit(ready: list[Spawned[Any]], *lanes: Lane) -> list[Spawned[Any]]:
    """Queue these, and take from each lane as many as it has room for."""
    for each in ready:
        heapq.heappush(each._lane._ready, (each._turn, each))
    admitted = []
    for lane in (*lanes, *(each._lane for each in ready)):
        while lane._ready and lane._free:
            lane._free -= 1
            admitted.append(heapq.heappop(lane._ready)[1])
    return admitted


def _start(admitted: list[Spawned[Any]]) -> None:
    for each in admitted:  # It grows.
        if each.branch.halt:
            each.branch.give_way()
            admitted += each._end()
        else:
            each._context.run(each.branch.attempt.style.start, iter([each._run]), 1)
