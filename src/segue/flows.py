"""`@flow`: a function that starts a run when it is called, or is a sub-flow inside one."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

from segue import traces
from segue.agents.config import Config
from segue.agents.config import load as load_config
from segue.core import source
from segue.core.attempt import Attempt
from segue.core.branch import active, current
from segue.core.errors import NotRecordable, UsageError
from segue.core.events import Listener
from segue.core.inputs import digest
from segue.core.narration import Group
from segue.core.options import Options
from segue.core.runs import Owner, Run, RunUnfinished
from segue.core.styles import Style, present_style
from segue.core.values import Codec, annotation, for_display

P = ParamSpec("P")
T = TypeVar("T")
_OPTIONS = {each.name for each in fields(Options)} - {"stand_in", "outputs"}
_SECRET = re.compile(r"(api_?key|token|secret|password)$", re.IGNORECASE)
_FLAGS = frozenset({"--dry-run", "--agent", "--model", "--json", "--id", "--help", "-h"})

Attach = Callable[[Attempt], AbstractContextManager[object]]
ambient: ContextVar[tuple[Attach, ...]] = ContextVar("segue_ambient", default=())
"""Attached to every attempt that starts in this context. That is how a test gets at one."""


@dataclass
class Launch:
    """Everything that one attempt starts from."""

    arguments: dict[str, Any]
    id: str | None = None
    options: Options = field(default_factory=Options)
    defaults: dict[str, Any] = field(default_factory=dict)
    """`agent`, `model` and `command`, for agents that name none."""
    folder: Path | None = None
    """The journal's, if it is not that of the working directory."""
    attachments: list[Attach] = field(default_factory=list)
    """Views and listeners, which last as long as the attempt."""
    workers: dict[str, Any] = field(default_factory=dict)
    """What the command line says of other machines."""
    announced: bool = True
    """Whether the user's `notify` command and collector of traces hear of it."""


class BaseFlow:
    """What plain and async flows share."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function):
            raise UsageError(f"@flow goes on a function, and takes no options. It was given {function!r}.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(
                f"The flow `{function.__name__}` has a `yield`. Return its result, and `report` as it goes."
            )
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self.function, self.name = function, function.__name__
        self.signature = inspect.signature(function)
        self.file = source.adopt(function)
        self.is_async = inspect.iscoroutinefunction(inspect.unwrap(function))

    def __repr__(self) -> str:
        return f"<flow {self.name}>"

    def type_of(self, parameter: str) -> Any:
        """Its annotation, or else the type of its default."""
        written, declared = annotation(self.function, parameter), self.signature.parameters[parameter]
        if declared.kind is declared.VAR_POSITIONAL:
            return tuple[written, ...]  # type: ignore[valid-type]
        if declared.kind is declared.VAR_KEYWORD:
            return dict[str, written]  # type: ignore[valid-type]
        return type(declared.default) if written is Any and declared.default not in (declared.empty, None) else written

    def codec(self, parameter: str) -> Codec:
        return Codec(f"The argument `{parameter}`", lambda: self.type_of(parameter))

    def launch(self, launch: Launch, style: Style) -> Run[Any]:
        """Make one attempt, in the caller's thread or task."""
        if self.is_async and not style.is_async:
            import asyncio

            from segue.core import tasks

            return asyncio.run(tasks.run_blocking_code(lambda: self.launch(launch, tasks.Tasks())))
        owner = Owner(self.name, launch.id, style, launch.options, launch.folder)
        # Announcers end last, so that the run's lock is not held while they wait for the outside world.
        with contextlib.ExitStack() as announcers, contextlib.closing(owner):
            attempt = owner.attempt
            changed = self._remember(attempt, launch.arguments)
            arguments = self._recall(attempt, launch.arguments)
            calls = [self._bind(arguments)]
            attempt.config = config = load_config(attempt.cwd)
            limits = {name.removeprefix("max_"): each for name, each in config.limits.items()}
            attempt.load(self.file, changed, limits, digest(repr((config.profiles, config.build))))
            attempt.open_files = _open_files
            defaults = attempt.setup["defaults"] = _with_defaults(
                attempt.setup.get("defaults", _configured(config)), launch.defaults
            )

            def body() -> Any:
                # A restart gets new copies, in case the flow changed its arguments.
                lasting = {name: value for name, value in launch.arguments.items() if not attempt.setup["args"][name]}
                call = calls.pop() if calls else self._bind(self._recall(attempt, lasting))
                return style.call(self.function, call.args, call.kwargs)

            if launch.announced and not (launch.options.dry_run or launch.options.stand_in):
                _announce(attempt, config, announcers)
            with contextlib.ExitStack() as stack:
                for attach in (*launch.attachments, *ambient.get()):
                    stack.enter_context(attach(attempt))
                shown = {name: for_display(value) for name, value in arguments.items()}
                attempt.begin(file=self.file, args=shown, agent=defaults.get("agent"), model=defaults.get("model"))
                try:
                    style.run_root(lambda: attempt.execute(body), attempt.stop)
                finally:
                    style.blocking(attempt.end, None)
            if attempt.keyboard_interrupt:
                raise attempt.keyboard_interrupt
            return owner.result()

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any], style: Style, from_script: bool) -> Any:
        """A sub-flow inside a run. Outside, a run whose result is returned, shown if a person is likely watching."""
        if active.get():
            branch = current(self.name)
            with Group("flow", self.name):
                return branch.attempt.style.call(self.function, args, kwargs)
        launch = Launch(self.signature.bind(*args, **kwargs).arguments)
        if not (from_script or (sys.stderr and sys.stderr.isatty())):
            return _result_of(self.launch(launch, style))
        if from_script:
            _refuse_unread_flags()
        from segue.terminal import session

        launch.attachments += [session.shown, _ending_quietly]
        if from_script and not style.is_async and threading.active_count() == 1:
            launch.attachments.append(session.owning_the_process)
        return _result_of(self.launch(launch, style))

    def start(self, args: Sequence[Any], keywords: Mapping[str, Any], style: Style) -> Run[Any]:
        if active.get():
            raise UsageError(f"`{self.name}.run` starts a separate run. Inside a flow, call `{self.name}(...)` itself.")
        reserved = {
            "id",
            "on_event",
            "agent",
            "model",
            "command",
            *_OPTIONS,
        } - self.signature.parameters.keys()
        ours = {name: value for name, value in keywords.items() if name in reserved}
        theirs = {name: value for name, value in keywords.items() if name not in reserved}
        options = Options(**{name: ours[name] for name in _OPTIONS & ours.keys()})
        if not isinstance(ours.get("agent"), str | None):
            options.stand_in = ours.pop("agent")
        defaults = check_defaults(ours.get("agent"), ours.get("model"), ours.get("command"))
        launch = Launch(self.signature.bind_partial(*args, **theirs).arguments, ours.get("id"), options, defaults)
        if on_event := ours.get("on_event"):
            launch.attachments.append(functools.partial(_listening, style.listener(on_event)))
        return self.launch(launch, style)

    def _bind(self, arguments: dict[str, Any]) -> inspect.BoundArguments:
        for name, parameter in self.signature.parameters.items():
            variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if name not in arguments and parameter.default is parameter.empty and not variadic:
                flag = name.replace("_", "-")
                raise UsageError(f"The flow `{self.name}` needs `{name}`. On the command line, that is --{flag}.")
        call = inspect.BoundArguments(self.signature, arguments.copy())
        call.apply_defaults()
        return call

    def _remember(self, attempt: Attempt, given: dict[str, Any]) -> list[str]:
        """Keep the arguments for later attempts, and name those that have changed."""
        secret = {name: value for name, value in given.items() if isinstance(value, str) and _SECRET.search(name)}
        attempt.secrets = attempt.root.secrets = attempt.secrets.adding(secret)
        before = attempt.setup.get("args", {})
        stored = attempt.setup["args"] = dict(before)
        for name, value in given.items():
            try:
                form, text = self.codec(name).encode(value)
                hidden = attempt.secrets.hide_in_json(text)
                stored[name] = [form, hidden, hidden is not text]
            except NotRecordable:
                stored[name] = None
        return [name for name in given if stored[name] != before.get(name)]

    def _recall(self, attempt: Attempt, given: dict[str, Any]) -> dict[str, Any]:
        """The given arguments, over those that the run had."""
        arguments = dict(given)
        for name in attempt.setup["args"].keys() & self.signature.parameters.keys() - given.keys():
            try:
                form, text, masked = attempt.setup["args"][name]
                arguments[name] = self.codec(name).decode(
                    form, attempt.secrets.restore_in_json(text) if masked else text
                )
            except (ValueError, LookupError, TypeError):
                raise UsageError(
                    f"The argument `{name}` is a secret, was not recordable, or no longer fits its type. "
                    f"Give it again, to `{self.name}.run` or as a flag of `segue run FILE --id {attempt.run.id}`."
                ) from None
        return arguments


class Flow(BaseFlow, Generic[P, T]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run it and return its result. Raises its error if it fails, and `RunUnfinished` if it waits or stops."""
        result: T = self.call(args, kwargs, present_style(), called_from_script())
        return result

    def run(self, *args: Any, **keywords: Any) -> Run[T]:
        """Run it quietly and return the `Run`, whatever its status. If the `id` exists, that run is resumed.

        Besides the flow's own arguments, which win where names meet: `id`, `on_event`, `agent`, `model`,
        `command`, and the flags of `segue resume`: `yes`, `keep_done`, `rewind`, `keep_files`, `retry_failed`,
        `from_step`, `max_usd`, `max_tokens`, `max_seconds`, `max_turns`, `dry_run` and `raw`.
        """
        return self.start(args, keywords, present_style())


def flow(function: Callable[P, T]) -> Flow[P, T]:
    """Make a function a durable flow. Its parameters become the flags of `segue run`."""
    if inspect.iscoroutinefunction(function):
        raise UsageError(f"`{function.__name__}` is async, so it needs the async decorator: from segue.aio import flow")
    return Flow(function)


def called_from_script() -> bool:
    """Whether the caller's caller is in the program's main script."""
    return sys._getframe(2).f_globals.get("__name__") == "__main__"


def check_defaults(agent: str | None, model: str | None, command: Sequence[str] | None) -> dict[str, Any]:
    if agent:
        from segue.agents.options import named

        named(None, agent, {})
    if command:
        from segue.workspace.commands import as_argv

        command = as_argv(command)
    return {name: value for name, value in (("agent", agent), ("model", model), ("command", command)) if value}


def _announce(attempt: Attempt, config: Config, stack: contextlib.ExitStack) -> None:
    if traces.wanted():
        from segue.traces.exporting import tracing

        stack.enter_context(tracing(attempt))
    if config.notify:
        from segue.notify import notifying

        stack.enter_context(notifying(attempt, config.notify))


def _open_files(attempt: Attempt) -> None:
    from segue.workspace.tracker import track

    track(attempt)


def _refuse_unread_flags() -> None:
    """`python flow.py --dry-run` must not run for real because the script never looks at its flags."""
    flags = [word for word in sys.argv[1:] if word.partition("=")[0] in _FLAGS]
    if flags and sys.modules.keys().isdisjoint({"argparse", "click", "docopt", "fire", "getopt", "optparse"}):
        script = getattr(sys.modules["__main__"], "__file__", None)
        if script and "argv" not in source.of_module(script).text:
            words = " ".join(sys.argv)
            print(f"Error: This script does not read {flags[0]}. For Segue's flags: segue run {words}", file=sys.stderr)
            sys.exit(2)


def _configured(config: Config) -> dict[str, Any]:
    return {name: value for name, value in (("agent", config.agent), ("model", config.model)) if value}


def _with_defaults(pinned: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Another agent has other models and another program, so it inherits neither."""
    switched = "agent" in given and given["agent"] != pinned.get("agent", given["agent"])
    return given if switched else pinned | given


def _result_of(run: Run[T]) -> T | None:
    if run.error:
        raise run.error
    if run.status in ("waiting", "stopped"):
        raise RunUnfinished(run)
    return run.result


@contextlib.contextmanager
def _listening(listener: Listener, attempt: Attempt) -> Iterator[None]:
    attempt.log.listen(listener)
    yield


@contextlib.contextmanager
def _ending_quietly(attempt: Attempt) -> Iterator[None]:
    """The summary has said what happened. If the script lets that escape, exit as `segue run` would."""
    from segue.terminal.session import exit_code

    usual, id = sys.excepthook, attempt.run.id

    def hook(kind: type[BaseException], escaped: BaseException, traceback: Any) -> None:
        if (outcome := attempt.outcome) and (
            escaped is attempt.root.error or (isinstance(escaped, RunUnfinished) and escaped.run.id == id)
        ):
            sys.exit(exit_code(outcome))
        if isinstance(escaped, KeyboardInterrupt):  # As `asyncio.run` reports Ctrl-C.
            sys.exit(130)
        usual(kind, escaped, traceback)

    try:
        yield
    finally:
        if attempt.root.error and not hasattr(sys, "ps1"):
            sys.excepthook = hook
