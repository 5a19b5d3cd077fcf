"""Makes a call to the plain API one that is awaited."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Coroutine, Generator
from typing import Any, NoReturn, ParamSpec, TypeVar

from segue.core import tasks
from segue.core.branch import Branch, active, not_awaited
from segue.core.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")
Soon = Coroutine[Any, Any, T]


class _Call(Coroutine[Any, Any, T]):
    """A coroutine that fails its flow if it is never awaited. Python only warns, and a skipped gate would pass."""

    __slots__ = ("_branch", "_coroutine", "_name")

    def __init__(self, name: str, branch: Branch | None, coroutine: Soon[T]) -> None:
        self._name, self._branch, self._coroutine = name, branch, coroutine
        if branch:
            branch.unawaited += 1

    def _taken(self) -> Soon[T]:
        if self._branch:
            self._branch.unawaited -= 1
            self._branch = None
        return self._coroutine

    def __await__(self) -> Generator[Any, None, T]:
        return self._taken().__await__()

    def send(self, value: Any) -> Any:
        return self._taken().send(value)

    def throw(self, *error: Any) -> Any:
        return self._taken().throw(*error)

    def close(self) -> None:
        self._taken().close()

    def __bool__(self) -> NoReturn:
        self.close()
        raise not_awaited(self._name)

    def __del__(self) -> None:
        if self._branch:
            self._branch.forgotten = self._name
            self._coroutine.close()


def bridged(name: str, call: Callable[[], T]) -> Soon[T]:
    branch, handling = active.get(), sys.exception()
    if branch is None:
        return tasks.run_blocking_code(call)
    if not branch.attempt.style.is_async:
        raise UsageError(
            f"`{name}` comes from `segue.aio`, and this flow is not async. Import it from `segue`, and drop `await`."
        )

    def call_in_handler() -> T:  # A greenlet cannot see the exception that its caller is handling.
        outer, branch.handling = branch.handling, handling
        try:
            return call()
        finally:
            branch.handling = outer

    return _Call(name, branch, tasks.run_blocking_code(call if handling is None else call_in_handler))


def awaitable(function: Callable[P, T]) -> Callable[P, Soon[T]]:
    """The async form of a pattern that is written on the plain API."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Soon[T]:
        return bridged(function.__name__, lambda: function(*args, **kwargs))

    return call
