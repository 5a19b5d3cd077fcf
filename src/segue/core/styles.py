"""The little that differs between plain and async flows.

The core is written once, as blocking code. A plain flow runs it on threads; `tasks.py` runs it under asyncio.
"""

from __future__ import annotations

import contextvars
import queue
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from types import CoroutineType
from typing import Any, Protocol, TypeVar

from segue.core.errors import UsageError

T = TypeVar("T")
Job = Callable[[], None]


class Waker(Protocol):
    def wake(self) -> None:
        """From any thread."""

    def wait(self, timeout: float | None) -> None:
        """Until a `wake`, including one that came since the last wait."""


class Style(Protocol):
    is_async: bool

    def waker(self) -> Waker: ...

    def start(self, jobs: Iterator[Job], workers: int) -> None:
        """Run the jobs in the background, so many at a time, each in a copy of the caller's context."""

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call the user's code."""

    def blocking(self, function: Callable[[], T], abandon: Job | None) -> T:
        """Run code that blocks, to its end. `abandon` asks it to end early."""

    def run_root(self, job: Job, stop: Callable[[str], None]) -> None:
        """Run a flow's body to its end. If the caller is cancelled meanwhile, `stop` it first."""

    def listener(self, callback: Callable[[T], object]) -> Callable[[T], object]:
        """The user's callback, safe to call from any thread."""

    def finish(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """From code under `blocking`: run one of the user's coroutines to its end."""

    def let_others_run(self) -> None:
        """Before a commit, so that others can share it. Among very many branches, that is worth a millisecond."""

    def caller(self) -> object:
        """The present thread or task."""

    def check_caller(self, owner: object, what: str) -> None: ...

    def interrupt(self, owner: object) -> None:
        """Break into the user's code, where that is safe."""


def present_style() -> Style:
    """For a run that starts here. A pattern that was awaited outside any flow starts an async one."""
    tasks = sys.modules.get("segue.core.tasks")
    style: Style = tasks.Tasks() if tasks and tasks.is_bridged() else Threads()
    return style


def not_a_branch(what: str, kind: str) -> UsageError:
    return UsageError(
        f"`{what}` was called from a {kind} that the flow started by itself, so its place in the run could "
        "not be replayed. Use `parallel` or `spawn` to do things at once, and `timeout=` to limit them."
    )


def locked(jobs: Iterator[Job]) -> Callable[[], Job | None]:
    lock = threading.Lock()

    def take() -> Job | None:
        with lock:
            return next(jobs, None)

    return take


class _QueueWaker:
    def __init__(self) -> None:
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()

    def wake(self) -> None:
        if self._wakes.empty():
            self._wakes.put(None)

    def wait(self, timeout: float | None) -> None:
        try:
            # Never for long: on Windows, Ctrl-C does not end a wait.
            self._wakes.get(timeout=1 if timeout is None else min(timeout, 1))
        except queue.Empty:
            return


class Threads:
    is_async = False

    def waker(self) -> Waker:
        return _QueueWaker()

    def start(self, jobs: Iterator[Job], workers: int) -> None:
        context, take = contextvars.copy_context(), locked(jobs)

        def work() -> None:
            while job := take():
                context.copy().run(job)

        for _ in range(workers):
            threading.Thread(target=work, name="segue-branch", daemon=True).start()

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if isinstance(result, CoroutineType):
            result.close()
            raise UsageError(
                f"`{result.__name__}` is async, and this flow is not. Make it a plain `def`, or import "
                "everything from `segue.aio` and make the flow `async def`."
            )
        return result

    def blocking(self, function: Callable[[], T], abandon: Job | None) -> T:
        return function()

    def run_root(self, job: Job, stop: Callable[[str], None]) -> None:
        job()

    def listener(self, callback: Callable[[T], object]) -> Callable[[T], object]:
        return callback

    def finish(self, coroutine: Coroutine[Any, Any, T]) -> T:
        import asyncio

        return asyncio.run(coroutine)

    def let_others_run(self) -> None:
        pass  # Threads run on while one of them commits.

    def caller(self) -> object:
        return threading.get_ident()

    def check_caller(self, owner: object, what: str) -> None:
        if owner != threading.get_ident():
            raise not_a_branch(what, "thread")

    def interrupt(self, owner: object) -> None:
        pass  # A thread cannot be. It meets the halt at its next step.
