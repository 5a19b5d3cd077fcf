"""`parallel`: a branch for each item."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

from segue.core import failures
from segue.core.allowances import Shares, checked_limits
from segue.core.branch import Branch, current
from segue.core.errors import BudgetExceeded, Cancelled, SegueError, Unwind, UsageError
from segue.core.inputs import identify
from segue.core.jobs import Job, brief
from segue.core.span import Span
from segue.core.values import dumps

T = TypeVar("T")
Item = TypeVar("Item")
MAX_ITEMS = 1_000_000
MAX_LIMIT = 10_000


@dataclass(frozen=True)
class Failure:
    """Stands in a failed item's place under `parallel(errors="collect")`. It is falsy."""

    item: Any
    error: Exception

    def __bool__(self) -> bool:
        return False


class ParallelFailed(SegueError):
    """Items of a `parallel` failed."""

    code = "parallel_failed"

    def __init__(self, message: str, failures: Sequence[Failure] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)

    @property
    def exceptions(self) -> list[Exception]:
        return [failure.error for failure in self.failures]


@overload
def parallel(
    function: Callable[[Item], T],
    items: Iterable[Item],
    *,
    limit: int = 8,
    errors: Literal["raise", "cancel"] = "raise",
    key: Callable[[Item], object] | None = None,
    weight: Callable[[Item], float] | None = None,
) -> list[T]: ...
@overload
def parallel(
    function: Callable[[Item], T],
    items: Iterable[Item],
    *,
    limit: int = 8,
    errors: Literal["collect"],
    key: Callable[[Item], object] | None = None,
    weight: Callable[[Item], float] | None = None,
) -> list[T | Failure]: ...
def parallel(
    function: Callable[[Item], Any],
    items: Iterable[Item],
    *,
    limit: int = 8,
    errors: str = "raise",
    key: Callable[[Item], object] | None = None,
    weight: Callable[[Item], float] | None = None,
) -> list[Any]:
    """Run `function(item)` for each item in its own branch, `limit` at a time. Results are in input order.

    When an item fails, `errors="raise"` lets the others finish and raises `ParallelFailed`; `"cancel"` stops
    them first; `"collect"` returns a `Failure` in its place, and the run ends `partial`.
    With `weight`, the items share the budget around them by it, and what one leaves goes to the others.
    """
    parent = current("parallel")
    parent.check()
    job = Job(function, "parallel")
    if errors not in ("raise", "cancel", "collect"):
        raise UsageError(f'`errors` is "raise", "cancel" or "collect", not {errors!r}.')
    check_limit(limit)
    listed = checked_items(items)
    keys = listed if key is None else [key(item) for item in listed]
    weights = [checked_limits({"`weight`": weight(item)}).get("`weight`", 1) for item in listed] if weight else []
    group = _Group(parent, job, listed, keys, limit, errors)
    if weights:
        group.share(weights)
    place = parent.place
    try:
        results = group.run()
        if replay := parent.attempt.replay:
            replay.joined(parent, place)
    except BaseException as error:
        group.end(error)
        raise
    group.end(None)
    return results


class _Group:
    """The branches of one `parallel`."""

    def __init__(self, parent: Branch, job: Job, items: list[Any], keys: list[Any], limit: int, errors: str) -> None:
        self._parent, self._job, self._limit, self._errors = parent, job, limit, errors
        identities = [identify(key) for key in keys]
        self._key = parent.key(job.id + "".join(sorted(identities))) if errors == "cancel" else ""
        self._ended_before_cancel: list[str] = []
        self._span = parent.span = Span(parent, "parallel", job.name, {"total": len(items), "limit": limit})
        handling = sys.exception() or parent.handling
        self._items: dict[Branch, Any] = {}
        for item, key, identity in zip(items, keys, identities, strict=True):
            child = parent.open(job.id, identity, brief(key, len(self._items)))
            child.handling = handling
            self._items[child] = item
        self._cancelled = False

    def share(self, weights: list[float]) -> None:
        shares = Shares(self._parent)
        for child, weight in zip(self._items, weights, strict=True):
            shares.admit(child, weight)

    def run(self) -> list[Any]:
        parent, branches = self._parent, list(self._items)
        for child in branches:
            child.waiters.append(parent)
        # Which branches a cancel caught was down to timing. Those stay cancelled, if the failure does.
        replay = parent.attempt.replay
        ended = replay.recording.cancellations.get(self._key, (0, set()))[1] if replay else set()
        self._run_all([child for child in branches if child.id in ended], cancel=False)
        if any(isinstance(child.error, Exception) for child in branches):
            self._cancel()
        self._run_all([child for child in branches if not child.done], cancel=self._errors == "cancel")
        parent.check()
        finished = [child for child in branches if not (self._cancelled and isinstance(child.error, Unwind))]
        for child in finished:
            if child.error and not isinstance(child.error, Exception):
                parent.join(child)  # Raises it.
        parent.absorb(finished)
        parent.attempt.flush()  # Their results, for `--keep-done`.
        if self._cancelled:
            self._ended_before_cancel = [child.id for child in finished]
        return self._results(finished)

    def end(self, error: BaseException | None) -> None:
        span = self._span
        self._parent.span = span.parent or span
        span.ok = sum(child.done and not child.error for child in self._items)
        span.failed = sum(isinstance(child.error, Exception) for child in self._items)
        decided = self._key and (error is None or isinstance(error, Exception))
        span.end_group(error, *((self._key, "", "", dumps(self._ended_before_cancel)) if decided else ()))

    def _run_all(self, branches: list[Branch], cancel: bool) -> None:
        running = set(branches)

        def ended(child: Branch) -> None:
            if cancel and isinstance(child.error, Exception):
                self._cancel()

        def run(child: Branch) -> None:
            if child.halt:
                child.give_way()
            else:
                self._job.run(child, (self._items[child],), (), ended)
            running.discard(child)
            if not running:
                self._parent.wake()

        self._parent.attempt.style.start(
            (functools.partial(run, child) for child in branches), min(self._limit, len(branches))
        )
        try:
            self._parent.wait(lambda: not running)
        except BaseException:
            self._cancel()
            self._parent.wait(lambda: not running, shield=True)
            raise

    def _cancel(self) -> None:
        if not self._cancelled:
            self._cancelled = True
            for child in self._items:
                child.interrupt(Cancelled())

    def _results(self, finished: list[Branch]) -> list[Any]:
        failed = {
            each: Failure(self._items[each], each.error) for each in finished if isinstance(each.error, Exception)
        }
        if failed and self._errors != "collect":
            lines = [f"\n  {child.name}: {_cause(each.error)}" for child, each in failed.items()]
            message = f"{len(failed)} of {len(self._items)} items of {self._job.name} failed:{''.join(lines)}"
            error: SegueError = ParallelFailed(message, list(failed.values()))
            if all(isinstance(each.error, BudgetExceeded) for each in failed.values()):  # As the block's owner expects.
                error = BudgetExceeded(
                    f"{next(iter(failed.values())).error}, with {len(failed)} items of {self._job.name} unfinished"
                )
                error.exceptions = [each.error for each in failed.values()]
            failures.blame(error, self._span.id)
            raise error
        parent = self._parent
        for child, failure in failed.items():
            parent.partial = True
            parent.attempt.collected.append((f"{parent.name}: " * bool(parent.parent) + child.name, failure.error))
        return [failed.get(child, child.value) for child in finished]


def fall_short(name: str, error: Exception) -> None:
    """Go on, but let the run end `partial` for this reason, as after a failure that `collect` kept."""
    branch = current("fall_short")
    branch.partial = True
    branch.attempt.collected.append((name, error))


def check_limit(limit: int) -> int:
    if type(limit) is not int or not 1 <= limit <= MAX_LIMIT:
        raise UsageError(f"`limit` is a whole number from 1 to {MAX_LIMIT:,}, not {limit!r}.")
    return limit


def checked_items(items: Iterable[Item]) -> list[Item]:
    """As a list, in an order that every attempt agrees on."""
    if isinstance(items, str | bytes):
        raise UsageError("The items are a string, which would run one branch for each character. Pass a list.")
    listed = list(itertools.islice(items, MAX_ITEMS + 1))
    if len(listed) > MAX_ITEMS:
        raise UsageError(f"A list may have up to {MAX_ITEMS:,} items. Give each branch a batch of them.")
    # A set's order differs from one process to the next, and so would the results'.
    return sorted(listed, key=identify) if isinstance(items, set | frozenset) else listed


def _cause(error: BaseException) -> str:
    """One line. For an inner `parallel`, it goes on to the first item that failed there."""
    first, *more = str(error).strip().split("\n", 2)
    if isinstance(error, ParallelFailed) and more:
        return f"{first} {more[0].strip()}"
    return f"{type(error).__name__}: {first}"
