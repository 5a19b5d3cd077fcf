"""Opening branches: `spawn` for one, `parallel` for one per item."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, overload

from segue.core import failures
from segue.core.branch import Branch, current
from segue.core.budgets import Share, Shares, checked_limits
from segue.core.errors import BudgetExceeded, Cancelled, NotRecordable, SegueError, Unwind, UsageError
from segue.core.explain import Change
from segue.core.inputs import digest, identify
from segue.core.span import Span
from segue.core.values import Codec, annotation, dumps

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


class Spawned(Generic[T]):
    """A branch that runs beside the one that opened it."""

    def __init__(self, branch: Branch) -> None:
        self.branch = branch

    def result(self) -> T:
        """Wait for the branch, and return its value or raise its error."""
        value: T = _join(current("result"), self.branch)
        return value


def spawn(function: Callable[..., T], *args: Any, key: object = None, after: Iterable[Spawned[Any]] = ()) -> Spawned[T]:
    """Run `function(*args)` in a new branch, once the branches in `after` are done.

    The branch is known by the function's name and by `key`, or else the arguments. The branch that opened it
    does not end before it, and fails if it failed and nobody asked for its result.
    """
    parent = current("spawn")
    parent.check()
    task = _Task(function, "spawn")
    needs = [after] if isinstance(after, Spawned) else list(after)
    if not all(isinstance(each, Spawned) for each in needs):
        raise UsageError("`after` takes what `spawn` returned, as in spawn(deploy, after=[build, test]).")
    known_by = key if key is not None else args[0] if len(args) == 1 else args
    shown = [key] if key is not None else args
    child = parent.open(task.id, identify(known_by), f"{task.name}({', '.join(map(_brief, shown))})")
    child.handling = sys.exception() or parent.handling
    parent.unjoined[child] = None
    before = [each.branch for each in needs]
    for other in before:  # Now, and not when its thread starts, so that timing decides nothing.
        other.waiters.append(child)
    parent.attempt.style.start(iter([lambda: task.run(child, args, before)]), 1)
    return Spawned(child)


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
    task = _Task(function, "parallel")
    listed = _checked(items, limit, errors)
    keys = listed if key is None else [key(item) for item in listed]
    weights = [checked_limits({"`weight`": weight(item)}).get("`weight`", 1) for item in listed] if weight else []
    group = _Group(parent, task, listed, keys, limit, errors)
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


class _Task:
    """A function, as the body of branches."""

    def __init__(self, function: Callable[..., Any], caller: str) -> None:
        if not callable(function):
            raise UsageError(f"`{caller}` takes a function first, not {_brief(function)}. Pass it without calling it.")
        self.function, named = function, _behind(function)
        self.name = getattr(named, "__name__", type(named).__name__)
        self.id = digest(self.name)
        self._codec = Codec("A branch's result", lambda: annotation(named))

    def run(
        self,
        branch: Branch,
        args: Sequence[Any],
        after: Sequence[Branch] = (),
        on_end: Callable[[Branch], None] | None = None,
    ) -> None:
        record = (branch.id, branch.parent.id, "branch", branch.traits) if branch.is_new and branch.parent else ()
        span = branch.span = Span(branch, "branch", branch.name, None, *record)
        branch.enter()
        value, error, kept, start = None, None, None, (0, 0)
        try:
            branch.check()
            for other in after:
                branch.join(other)
            start = branch.history.digest, branch.results
            kept = self._kept(branch) if branch.node else None
            value = kept[0] if kept else branch.attempt.style.call(self.function, args, {})
        except BaseException as raised:
            error = raised
        try:
            branch.leave(value, error)
            self._record(branch, span, start, bool(kept))
        finally:
            if on_end:
                on_end(branch)
            branch.release()

    def _record(self, branch: Branch, span: Span, start: tuple[int, int], kept: bool) -> None:
        if isinstance(branch.error, Exception):  # For `--retry-failed`.
            escape = dumps(branch.attempt.handlers.escape(branch.error))
            span.emit("escaped", None, key="escaped", form="branch", body=escape)
        elif not (branch.error or kept or branch.partial):
            try:  # For `--keep-done`, with what the branch added to its history.
                form, text = self._codec.encode(branch.value)
            except NotRecordable:
                form, text = "", ""
            if not branch.keepable or branch.secrets.hide_in_json(text) is not text:
                form, text = "", ""
            body = f"{branch.history.digest - start[0]} {branch.results - start[1]} {text}"
            return span.end(None, None, branch.id, "", form, body)
        return span.end(branch.error, {"kept": True} if kept else None)

    def _kept(self, branch: Branch) -> tuple[Any] | None:
        """Under `--keep-done`, the result that a finished branch had, whatever its code says now."""
        node, replay = branch.node, branch.attempt.replay
        if not (node and node.result and replay and replay.consent.grant.kept_through):
            return None
        when, form, body = node.result
        if when < node.changed or max(record.id for record in node.records()) > replay.consent.grant.kept_through:
            return None
        marks, results, text = body.split(" ", 2)
        files = branch.attempt.files
        doubts = (files.doubts(branch, record, None) for record in node.records()) if files else ()
        if doubt := next(filter(None, doubts), None):
            replay.consent.blame(Change(branch.name, f"it cannot be kept, as {doubt}"))
            return None
        try:
            value = self._codec.decode(form, text)
        except Exception:  # Not recorded, or its type has changed.
            # The user asked for it to be kept, so replaying it under the edit takes consent after all.
            replay.consent.protect(node.records())
            return None
        branch.wrote(int(marks))
        for record in node.records():
            branch.attempt.count_reused(record.usage)
            record.node.steps.pop(record.id)
            if files:
                files.happened(record.id, branch)
        branch.node = None
        branch.results += int(results)
        return (value,)


class _Group:
    """The branches of one `parallel`."""

    def __init__(self, parent: Branch, task: _Task, items: list[Any], keys: list[Any], limit: int, errors: str) -> None:
        self._parent, self._task, self._limit, self._errors = parent, task, limit, errors
        identities = [identify(key) for key in keys]
        self._key = parent.key(task.id + "".join(sorted(identities))) if errors == "cancel" else ""
        self._ended_before_cancel: list[str] = []
        self._span = parent.span = Span(parent, "parallel", task.name, {"total": len(items), "limit": limit})
        handling = sys.exception() or parent.handling
        self._items: dict[Branch, Any] = {}
        for item, key, identity in zip(items, keys, identities, strict=True):
            child = parent.open(task.id, identity, _brief(key, len(self._items)))
            child.handling = handling
            self._items[child] = item
        self._cancelled = False

    def share(self, weights: list[float]) -> None:
        budgets = self._parent.attempt.budgets
        shares = Shares(budgets.chain(self._parent))
        for child, weight in zip(self._items, weights, strict=True):
            budgets.open(child, Share(child, weight, shares))
            child.on_close.append(functools.partial(budgets.close, child))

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
            if child.halt:  # It never began, so it leaves no events.
                child.error = child.halt
                child.release()
            else:
                self._task.run(child, (self._items[child],), (), ended)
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
            lines = [
                f"\n  {child.name}: {type(each.error).__name__}: {_first_line(each.error)}"
                for child, each in failed.items()
            ]
            message = f"{len(failed)} of {len(self._items)} items of {self._task.name} failed:{''.join(lines)}"
            error: SegueError = ParallelFailed(message, list(failed.values()))
            if all(isinstance(each.error, BudgetExceeded) for each in failed.values()):  # As the block's owner expects.
                error = BudgetExceeded(
                    f"{next(iter(failed.values())).error}, with {len(failed)} items of {self._task.name} unfinished"
                )
                error.exceptions = [each.error for each in failed.values()]
            failures.blame(error, self._span.id)
            raise error
        for child, failure in failed.items():
            self._parent.partial = True
            self._parent.attempt.collected.append((child.name, failure.error))
        return [failed.get(child, child.value) for child in finished]


def _behind(function: Any) -> Any:
    """The function that a partial, or a lambda such as `lambda test: fix(test, runner)`, stands for."""
    while isinstance(function, functools.partial):
        function = function.func
    if getattr(function, "__name__", "") == "<lambda>":
        for name in function.__code__.co_names:
            if isinstance(called := function.__globals__.get(name), types.FunctionType):
                return called
    return function


def _join(branch: Branch, other: Branch) -> Any:
    if other.attempt is not branch.attempt:
        raise UsageError(f"The branch {other.name} belongs to another run.")
    return branch.join(other, may_deadlock=True)


def _checked(items: Iterable[Item], limit: int, errors: str) -> list[Item]:
    import itertools

    if errors not in ("raise", "cancel", "collect"):
        raise UsageError(f'`errors` is "raise", "cancel" or "collect", not {errors!r}.')
    if not isinstance(limit, int) or not 1 <= limit <= MAX_LIMIT:
        raise UsageError(f"`limit` is a whole number from 1 to {MAX_LIMIT:,}, not {limit!r}.")
    if isinstance(items, str | bytes):
        raise UsageError("`parallel` was given a string, which would run one branch for each character. Pass a list.")
    listed = list(itertools.islice(items, MAX_ITEMS + 1))
    if len(listed) > MAX_ITEMS:
        raise UsageError(f"`parallel` takes up to {MAX_ITEMS:,} items. Give each branch a batch of them.")
    # A set's order differs from one process to the next, and so would the results'.
    return sorted(listed, key=identify) if isinstance(items, set | frozenset) else listed


def _brief(value: object, position: int = 0) -> str:
    if isinstance(value, str | int | float) or hasattr(value, "__fspath__"):
        return str(value)
    if type(value).__repr__ is object.__repr__ or callable(value):
        return getattr(value, "__name__", f"{type(value).__name__} {position + 1}")
    import reprlib

    brief = reprlib.Repr()
    brief.maxstring = brief.maxother = 200  # Secrets are hidden in the name before it is cut.
    return brief.repr(value)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
