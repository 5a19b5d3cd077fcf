"""`@step`: a Python function whose result is recorded."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from segue.core import source
from segue.core.branch import current
from segue.core.code import Code
from segue.core.errors import NotRecordable, UsageError
from segue.core.failures import describe_error
from segue.core.inputs import NoValue, digest, identify
from segue.core.questions import ask_within
from segue.core.steps import check_options, is_on_record, perform
from segue.core.values import SCALARS, Codec, annotation, dumps
from segue.core.work import Live, Minor, Work

P = ParamSpec("P")
T = TypeVar("T")
Once = str | Callable[..., str] | None
IS_STEP = "_segue_step"
_LONGEST_SHOWN = 400


@overload
def step(function: Callable[P, T], /) -> Callable[P, T]: ...
@overload
def step(
    *,
    readonly: bool = False,
    fresh: bool = False,
    once: Once = None,
    retries: int = 0,
    version: str | int | None = None,
) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
def step(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Record a function's result, and reuse it while its arguments, its code and the writes before it stay the same.

    readonly: It changes nothing, so later steps do not depend on its having run.
    fresh: It reads the outside world, again on every attempt. Implies `readonly`.
    once: A key, or a function from the arguments to a key. Under that key it never happens twice in a run.
    retries: How many more tries it gets after an exception.
    version: Stands in for its code: it runs again when this changes, and not when the code does.
    """
    if function is None:
        return functools.partial(step, **options)
    if inspect.iscoroutinefunction(function):
        raise UsageError(f"`{function.__name__}` is async, so it needs the async decorator: from segue.aio import step")
    recorded = Recorded(function, **options)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return recorded.call(args, kwargs)

    return recorded.marking(call)


def decide(function: Callable[..., object], *args: object) -> bool:
    """The user's verdict, the same on replay. One that rests on no step, and so perhaps on files, is recorded."""
    branch, verdict = current("decide"), False
    inputs = branch.key("decide"), Code(function).read()[0], identify(args)
    work = Minor("verdict", lambda live: verdict, *inputs, sees_files=True)
    if not is_on_record(work, branch):
        before = branch.place, branch.results, branch.clock
        said = branch.attempt.style.call(function, args, {})
        if isinstance(said, str):  # "No" would be true.
            raise UsageError(f"A verdict is true or false, not the text {said!r:.80}. To ask an agent, use `.check`.")
        verdict = bool(said)
        if (branch.place, branch.results, branch.clock) != before:
            return verdict
    return bool(perform(work, branch))


class Recorded:
    """What is known of a step's function before any call."""

    def __init__(
        self,
        function: Callable[..., Any],
        readonly: bool = False,
        fresh: bool = False,
        once: Once = None,
        retries: int = 0,
        version: str | int | None = None,
    ) -> None:
        if not callable(function):
            raise UsageError(f"@step takes its options by name, as in @step(readonly=True), not {function!r}.")
        check_options(readonly, fresh, once)
        if not isinstance(retries, int) or retries < 0:
            raise UsageError(f"`retries` is a whole number, 0 or more, not {retries!r}.")
        self.name: str = getattr(function, "__name__", type(function).__name__)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"The step `{self.name}` is a generator, which has no result to record. Return a list.")
        self.function, self.readonly, self.fresh, self.once, self.retries = (
            function,
            readonly,
            fresh,
            once,
            retries,
        )
        self.is_async = inspect.iscoroutinefunction(function)
        self.codec = Codec(f"The result of the step `{self.name}`", lambda: annotation(function))
        self._code = Code(function)
        self._version = None if version is None else f'"version":{dumps(str(version))}'
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        plain = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
        self._names = [each.name for each in parameters] if plain else None
        self._head = f'{{"step":{dumps(self.name)},'
        source.adopt(function)

    def marking(self, wrapper: Callable[P, T]) -> Callable[P, T]:
        """So that a pattern can tell a step from a function that it must record itself."""
        vars(wrapper)[IS_STEP] = True
        return wrapper

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        branch = current(self.name)
        if self._names is not None and len(args) == len(self._names) and not kwargs:
            arguments = dict(zip(self._names, args, strict=True))
        else:  # So that f(1), f(x=1) and a default of 1 are one input.
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = bound.arguments
        work = _Call(self, args, kwargs)
        once = self.once
        work.set_mode(self.readonly, self.fresh, str(once(*args, **kwargs)) if callable(once) else once)
        work.harmless = work.mode == "read"
        if self._version:
            work.head = self._head + self._version
        else:
            code, work.source = self._code.read()
            work.head = f'{self._head}"code":"{code}"'
        work.arguments = "{}" if once else dumps(self._describe(arguments))
        work.inputs = f'{work.head},"arguments":{work.arguments}}}'
        return perform(work, branch)

    def _describe(self, arguments: dict[str, Any]) -> dict[str, Any]:
        for name, value in arguments.items():
            if type(value) not in SCALARS:
                try:
                    arguments[name] = self._code.describe(value)
                except (NoValue, RecursionError) as error:
                    holds = f"holds a {error}" if isinstance(error, NoValue) else "is nested too deeply"
                    raise NotRecordable(
                        f"The argument `{name}` of the step `{self.name}` {holds}, so there is no telling whether it "
                        "has changed on resume. Pass what it is made from, such as a path or a URL, and make it inside."
                    ) from None
        return arguments


class _Call(Work):
    sees_files = True
    head: str
    arguments: str

    def __init__(self, recorded: Recorded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._recorded, self._args, self._kwargs = recorded, args, kwargs
        self.name, self.codec = recorded.name, recorded.codec

    def shown(self) -> str:
        if len(self.arguments) <= _LONGEST_SHOWN:
            return self.inputs
        return f'{self.head},"arguments":"{len(self.arguments)} characters, hash {digest(self.arguments)}"}}'

    def run(self, live: Live) -> Any:
        for retry in range(1, self._recorded.retries + 1):
            try:
                return self._try(live)
            except Exception as error:
                live.emit("retry", {"attempt": retry, "error": describe_error(error)})
            live.branch.pause(min(0.1 * 2 ** (retry - 1), 30))
        return self._try(live)

    def _try(self, live: Live) -> Any:
        style, function = live.branch.attempt.style, self._recorded.function
        if style.is_async and not self._recorded.is_async:
            return live.blocking(lambda: function(*self._args, **self._kwargs))
        return style.call(function, self._args, self._kwargs)

    def placeholder(self) -> Any:
        from segue.core.schemas import Shape, example

        try:
            shape = Shape(annotation(self._recorded.function))
            return shape.build(example(shape.schema)) if shape.schema else None
        except (UsageError, NameError, ValueError):
            return None

    def assume(self, live: Live) -> Any:
        from segue.core.schemas import Shape

        shape = Shape(annotation(self._recorded.function))
        if not shape.errors(None):
            return None
        return shape.build(ask_within(live, "result", f"What did {self.name} return?", shape.schema))
