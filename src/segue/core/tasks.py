"""The bridge to asyncio.

Segue's blocking code runs in a greenlet inside the caller's task. Where it would block, it hands an awaitable
to the task and is resumed with the outcome. So one implementation serves both styles, with no thread per call.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import greenlet

from segue.core.errors import UsageError
from segue.core.styles import Job, Waker, not_a_branch

T = TypeVar("T")


class _Bridge(greenlet.greenlet):  # type: ignore[misc]
    """Runs one call after another: a new greenlet costs more than the rest of a step's bookkeeping."""

    def run(self, call: Callable[[], Any]) -> None:
        while True:
            try:
                outcome = _Outcome(call(), None)
            except greenlet.GreenletExit:
                raise
            except BaseException as error:
                outcome = _Outcome(None, error)
            del call
            holder = [outcome]  # So that an idle bridge keeps nothing alive.
            del outcome
            call = self.parent.switch(holder.pop())


class _Outcome:
    def __init__(self, value: Any, error: BaseException | None) -> None:
        self.value, self.error = value, error


class _Idle(threading.local):
    def __init__(self) -> None:
        self.bridges: list[_Bridge] = []


_idle = _Idle()


async def run_blocking_code(call: Callable[[], T]) -> T:
    """Await a call that blocks only through `wait_for`."""
    idle, here = _idle.bridges, greenlet.getcurrent()
    bridge = idle.pop() if idle else _Bridge()
    bridge.parent, bridge.gr_context = here, here.gr_context
    request = bridge.switch(call)
    while type(request) is not _Outcome:
        try:
            result = await request
        except BaseException as error:
            failure = error
        else:
            request = bridge.switch(result)
            continue
        request = bridge.throw(failure)  # Outside `except`, so that the exception's context stays as it was.
    bridge.gr_context = None
    if len(idle) < 1000:
        idle.append(bridge)
    if request.error:
        raise request.error
    value: T = request.value
    return value


def without_waiting(call: Coroutine[Any, Any, T]) -> T:
    """The result of a bridged call that never blocks."""
    try:
        call.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    raise AssertionError("The call blocked.")


def is_bridged() -> bool:
    return isinstance(greenlet.getcurrent(), _Bridge)


def wait_for(awaitable: Awaitable[T]) -> T:
    result: T = greenlet.getcurrent().parent.switch(awaitable)
    return result


class _EventWaker:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._event = loop, asyncio.Event()
        self._thread = threading.get_ident()

    def wake(self) -> None:
        if threading.get_ident() == self._thread:
            self._event.set()
        else:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._event.set)

    def wait(self, timeout: float | None) -> None:
        timer = None if timeout is None else self._loop.call_later(timeout, self._event.set)
        try:
            wait_for(self._event.wait())
        finally:
            self._event.clear()
            if timer:
                timer.cancel()


class Tasks:
    is_async = True

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()

    def waker(self) -> Waker:
        return _EventWaker(self.loop)

    def start(self, jobs: Iterator[Job], workers: int) -> None:
        context = contextvars.copy_context()

        def start_next(ended: asyncio.Task[None] | None = None) -> None:
            if ended:
                self._tasks.discard(ended)
            if job := next(jobs, None):
                task = self.loop.create_task(run_blocking_code(job), context=context.copy())
                self._tasks.add(task)
                task.add_done_callback(start_next)

        for _ in range(workers):
            start_next()

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = function(*args, **kwargs)
        return wait_for(result) if inspect.isawaitable(result) else result

    def blocking(self, function: Callable[[], T], abandon: Job | None) -> T:
        outcome: list[_Outcome] = []
        waker, context = self.waker(), contextvars.copy_context()

        def work() -> None:
            try:
                outcome.append(_Outcome(context.run(function), None))
            except BaseException as error:
                outcome.append(_Outcome(None, error))
            waker.wake()

        threading.Thread(target=work, name="segue-blocking", daemon=True).start()
        cancelled = None
        while not outcome:  # A process must be gone before its branch goes on.
            try:
                waker.wait(None)
            except asyncio.CancelledError as error:
                cancelled = error
                if abandon:
                    abandon()
        if outcome[0].error:
            raise cancelled or outcome[0].error
        if cancelled and abandon and (task := asyncio.current_task()):
            task.cancel()  # The work ended well all the same. Record it, and meet the cancel at the next wait.
        value: T = outcome[0].value
        return value

    def run_root(self, job: Job, stop: Callable[[str], None]) -> None:
        # In a task of its own, so that a cancel reaches the flow as a stop, and never as an error to clean up after.
        root = self.loop.create_task(run_blocking_code(job))
        cancelled = None
        while not root.done():
            try:
                wait_for(asyncio.wait([root]))
            except asyncio.CancelledError as error:
                cancelled = error
                stop("its task was cancelled")
        if cancelled:
            raise cancelled

    def listener(self, callback: Callable[[T], object]) -> Callable[[T], object]:
        if inspect.iscoroutinefunction(callback):
            raise UsageError(
                "`on_event` is a plain function, called on the loop. To await events, pass queue.put_nowait."
            )
        return lambda event: self.loop.call_soon_threadsafe(callback, event)

    def finish(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def let_others_run(self) -> None:
        try:
            wait_for(asyncio.sleep(0))
        except asyncio.CancelledError:
            self.interrupt(asyncio.current_task())  # Put off until the record is on disk.

    def caller(self) -> object:
        return asyncio.current_task()

    def check_caller(self, owner: object, what: str) -> None:
        if not is_bridged():
            raise UsageError(
                f"`{what}` would block this async flow. Import it from `segue.aio`, not `segue`, and `await` it."
            )
        if owner is not asyncio.current_task():
            raise not_a_branch(what, "task")

    def interrupt(self, owner: object) -> None:
        if isinstance(owner, asyncio.Task):
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(owner.cancel)
