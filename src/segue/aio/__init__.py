"""The same names as `segue`, for async flows and servers. Whatever can wait is awaited.

There is no second implementation: each call runs the plain one through the bridge in `segue.core.tasks`.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, ParamSpec, Self, TypeVar, Unpack, cast, overload

import segue
from segue.aio.bridge import Soon, bridged
from segue.aio.bridge import awaitable as awaitable
from segue.core import narration, tasks
from segue.core.errors import UsageError as UsageError
from segue.core.functions import Once, Recorded
from segue.flows import BaseFlow, called_from_script

if TYPE_CHECKING:
    from segue import AgentCrashed as AgentCrashed
    from segue import AgentError as AgentError
    from segue import AgentMissing as AgentMissing
    from segue import BudgetExceeded as BudgetExceeded
    from segue import BuildFailed as BuildFailed
    from segue import BuildResult as BuildResult
    from segue import CommandFailed as CommandFailed
    from segue import Completed as Completed
    from segue import Convergence as Convergence
    from segue import ConversationLost as ConversationLost
    from segue import Failure as Failure
    from segue import Finding as Finding
    from segue import Gate as Gate
    from segue import GateFailed as GateFailed
    from segue import GitError as GitError
    from segue import GraphFailed as GraphFailed
    from segue import GraphResult as GraphResult
    from segue import InvalidAnswer as InvalidAnswer
    from segue import JournalError as JournalError
    from segue import LimitReached as LimitReached
    from segue import LoopResult as LoopResult
    from segue import MergeFailed as MergeFailed
    from segue import NotLoggedIn as NotLoggedIn
    from segue import NotRecordable as NotRecordable
    from segue import OutOfScope as OutOfScope
    from segue import ParallelFailed as ParallelFailed
    from segue import PermissionDenied as PermissionDenied
    from segue import PipelineResult as PipelineResult
    from segue import Reply as Reply
    from segue import Run as Run
    from segue import RunBusy as RunBusy
    from segue import RunUnfinished as RunUnfinished
    from segue import SegueError as SegueError
    from segue import ServiceFailed as ServiceFailed
    from segue import Stage as Stage
    from segue import StartFailed as StartFailed
    from segue import Stuck as Stuck
    from segue import TimedOut as TimedOut
    from segue import TooManyToolCalls as TooManyToolCalls
    from segue import Unsupported as Unsupported
    from segue import Usage as Usage
    from segue import Verification as Verification
    from segue import WorkerFailed as WorkerFailed
    from segue import budget as budget
    from segue import cwd as cwd
    from segue import mcp_server as mcp_server
    from segue import phase as phase
    from segue.agents.agent import TurnOptions
    from segue.agents.answers import Validator
    from segue.aio.options import AgentOptions, MergeOptions, ServiceOptions, WorktreeOptions
    from segue.aio.patterns import Graph as Graph
    from segue.aio.patterns import as_agent as as_agent
    from segue.aio.patterns import build as build
    from segue.aio.patterns import converge as converge
    from segue.aio.patterns import gate as gate
    from segue.aio.patterns import loop as loop
    from segue.aio.patterns import notes as notes
    from segue.aio.patterns import pipeline as pipeline
    from segue.aio.patterns import verify as verify
    from segue.core.waits import AskOptions
    from segue.workspace.commands import Command

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")


class Flow(BaseFlow, Generic[P, T]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Soon[T]:
        """Run it and return its result. Cancelling the task that awaits this stops the run."""
        script = called_from_script()
        return bridged(self.name, lambda: self.call(args, kwargs, tasks.Tasks(), script))

    def run(self, *args: Any, **keywords: Any) -> Soon[segue.Run[T]]:
        """As `segue.Flow.run`. `on_event` is called on the event loop."""
        return bridged(self.name, lambda: self.start(args, keywords, tasks.Tasks()))


def flow(function: Callable[P, Awaitable[T]]) -> Flow[P, T]:
    """Make an async function a durable flow."""
    if inspect.isfunction(function) and not inspect.iscoroutinefunction(inspect.unwrap(function)):
        raise UsageError(f"`{function.__name__}` is not async. Make it `async def`, or use: from segue import flow")
    return Flow(function)


class _StepDecorator:
    @overload
    def __call__(self, function: Callable[P, Awaitable[T]], /) -> Callable[P, Soon[T]]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Callable[P, Soon[T]]: ...
    @overload
    def __call__(
        self,
        *,
        readonly: bool = False,
        fresh: bool = False,
        once: Once = None,
        retries: int = 0,
        version: str | int | None = None,
    ) -> _StepDecorator: ...
    def __call__(self, function: Callable[..., Any] | None = None, **options: Any) -> Any:
        """As `segue.step`. A plain `def` runs on a thread, and is awaited too."""
        if function is None:
            return functools.partial(self, **options)
        recorded = Recorded(function, **options)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Soon[Any]:
            return bridged(recorded.name, lambda: recorded.call(args, kwargs))

        return recorded.marking(call)


class Spawned(Generic[T]):
    def __init__(self, plain: segue.Spawned[T]) -> None:
        self.plain = plain

    def result(self) -> Soon[T]:
        """Wait for the branch, and return its value or raise its error."""
        return bridged("result", self.plain.result)

    def __await__(self) -> NoReturn:
        raise UsageError("`spawn` does not wait. Write `branch = spawn(...)`, and later `await branch.result()`.")


def spawn(
    function: Callable[..., Awaitable[T]], *args: Any, key: object = None, after: Iterable[Spawned[Any]] = ()
) -> Spawned[T]:
    """As `segue.spawn`. It returns at once, so it is not awaited."""
    needs: Any = [getattr(each, "plain", each) for each in ([after] if isinstance(after, Spawned) else after)]
    plain: Any = tasks.without_waiting(bridged("spawn", lambda: segue.spawn(function, *args, key=key, after=needs)))
    return Spawned(plain)


@overload
def parallel(
    function: Callable[[Item], Awaitable[T]],
    items: Iterable[Item],
    *,
    limit: int = 8,
    errors: Literal["raise", "cancel"] = "raise",
    key: Callable[[Item], object] | None = None,
    weight: Callable[[Item], float] | None = None,
) -> Soon[list[T]]: ...
@overload
def parallel(
    function: Callable[[Item], Awaitable[T]],
    items: Iterable[Item],
    *,
    limit: int = 8,
    errors: Literal["collect"],
    key: Callable[[Item], object] | None = None,
    weight: Callable[[Item], float] | None = None,
) -> Soon[list[T | Failure]]: ...
def parallel(function: Any, items: Any, **options: Any) -> Any:
    """As `segue.parallel`, with a task for each branch."""
    return bridged("parallel", lambda: segue.parallel(function, items, **options))


class _Block:
    """`async with` around a plain context manager."""

    _plain: Any

    def _enter(self) -> None:
        self._plain.__enter__()

    async def __aenter__(self) -> Self:
        await bridged(type(self).__name__.lower(), self._enter)
        return self

    async def __aexit__(self, *outcome: Any) -> None:
        await bridged(type(self).__name__.lower(), lambda: self._plain.__exit__(*outcome))

    def __enter__(self) -> NoReturn:
        raise UsageError(f"This {type(self).__name__.lower()} comes from `segue.aio`. Write `async with`.")

    def __exit__(self, *outcome: object) -> None: ...

    def __repr__(self) -> str:
        return repr(self._plain)


class Agent(_Block):
    """As `segue.agent`, with turns that are awaited."""

    def __init__(self, name: str | None = None, **options: Unpack[AgentOptions]) -> None:
        self._plain: segue.Agent = segue.Agent(name, **cast("Any", options))

    def __call__(self, prompt: str, **options: Unpack[TurnOptions]) -> Soon[segue.Reply]:
        return bridged("agent", lambda: self._plain(prompt, **options))

    def check(self, question: str, **options: Unpack[TurnOptions]) -> Soon[bool]:
        return bridged("check", lambda: self._plain.check(question, **options))

    def choose(self, question: str, choices: Sequence[T] | type[T], /, **options: Unpack[TurnOptions]) -> Soon[T]:
        return bridged("choose", lambda: self._plain.choose(question, choices, **options))

    @overload
    def data(
        self,
        question: str,
        shape: type[T],
        /,
        validate: Validator | None = None,
        **options: Unpack[TurnOptions],
    ) -> Soon[T]: ...
    @overload
    def data(
        self, question: str, shape: Any, /, validate: Validator | None = None, **options: Unpack[TurnOptions]
    ) -> Soon[Any]: ...
    def data(
        self, question: str, shape: Any, /, validate: Validator | None = None, **options: Unpack[TurnOptions]
    ) -> Soon[Any]:
        return bridged("data", lambda: self._plain.data(question, shape, validate, **options))

    def fork(self) -> Self:
        twin = object.__new__(type(self))
        twin._plain = self._plain.fork()
        return twin

    @property
    def pid(self) -> int | None:
        return self._plain.pid

    @property
    def conversation_id(self) -> str | None:
        return self._plain.conversation_id

    def _enter(self) -> None:
        self._plain.enter(tasks.Tasks())


class Worktree(_Block):
    """As `segue.worktree`, for `async with`."""

    def __init__(self, **options: Unpack[WorktreeOptions]) -> None:
        self._plain: segue.Worktree = segue.Worktree(**options)
        self.branch = self._plain.branch

    @property
    def path(self) -> Path:
        return self._plain.path

    def diff(self) -> Soon[str]:
        return bridged("diff", self._plain.diff)

    def commit(self, message: str) -> Soon[str]:
        return bridged("commit", lambda: self._plain.commit(message))

    def merge(self, **options: Unpack[MergeOptions]) -> Soon[None]:
        return bridged("merge", lambda: self._plain.merge(**options))


class Service(_Block):
    """As `segue.service`, for `async with`."""

    def __init__(self, command: Command, **options: Unpack[ServiceOptions]) -> None:
        self._plain: segue.Service = segue.Service(command, **options)

    @property
    def port(self) -> int:
        return self._plain.port

    @property
    def url(self) -> str:
        return self._plain.url


class _Done:
    """`log` and `report` never wait, so awaiting them is allowed and not needed."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


def log(message: object, level: narration.Level = "info") -> _Done:
    narration.log(message, level)
    return _Done()


def report(value: object) -> _Done:
    narration.report(value)
    return _Done()


agent, service, worktree = Agent, Service, Worktree
step = _StepDecorator()

if TYPE_CHECKING:
    sh = awaitable(segue.sh)
    sleep = awaitable(segue.sleep)

    @overload
    def ask(question: str, *, default: str = ..., **options: Unpack[AskOptions]) -> Soon[str]: ...
    @overload
    def ask(
        question: str, options_or_type: type[T] | Sequence[T], *, default: T = ..., **options: Unpack[AskOptions]
    ) -> Soon[T]: ...
    @overload
    def ask(
        question: str, options_or_type: Mapping[str, Any], *, default: Any = ..., **options: Unpack[AskOptions]
    ) -> Soon[Any]: ...
    def ask(question: str, options_or_type: Any = str, **options: Any) -> Soon[Any]: ...

else:
    __all__ = segue.__all__

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'segue.aio' has no attribute {name!r}")
        if name in ("Graph", "as_agent", "build", "converge", "gate", "loop", "notes", "pipeline", "verify"):
            value = getattr(importlib.import_module("segue.aio.patterns"), name)
        else:
            value = awaitable(getattr(segue, name)) if name in ("ask", "sh", "sleep") else getattr(segue, name)
        globals()[name] = value
        return value
