"""The steps that wait: `ask` for a person, and `sleep` for the clock."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict, TypeVar, Unpack, overload

from segue.core.branch import current
from segue.core.errors import TimedOut, UsageError
from segue.core.inputs import digest
from segue.core.questions import NO_ANSWER, ask_within
from segue.core.recording import Record
from segue.core.schemas import Shape, example
from segue.core.steps import perform
from segue.core.values import dumps
from segue.core.work import Live, Work

T = TypeVar("T")


class AskOptions(TypedDict, total=False):
    timeout: float | None
    patch: str | None


@overload
def ask(question: str, *, default: str = ..., **options: Unpack[AskOptions]) -> str: ...
@overload
def ask(
    question: str, options_or_type: type[T] | Sequence[T], *, default: T = ..., **options: Unpack[AskOptions]
) -> T: ...
@overload
def ask(
    question: str, options_or_type: Mapping[str, Any], *, default: Any = ..., **options: Unpack[AskOptions]
) -> Any: ...
def ask(
    question: str,
    options_or_type: Any = str,
    *,
    default: Any = NO_ANSWER,
    timeout: float | None = None,
    patch: str | None = None,
) -> Any:
    """Ask a person for text, one of some options, or a value of a type.

    With nobody attached, the run ends `waiting` until `segue answer`. Once `timeout` seconds have passed since
    it was first asked, the answer is `default`, or `TimedOut` is raised if there is none.
    A `patch` is shown with it, and makes it an approval, which no agent can give in a person's place.
    """
    branch = current("ask")
    check_seconds("timeout", timeout)
    shape = Shape(options_or_type)
    work = _Question(question, shape, default, timeout, branch.results, patch)
    data = perform(work, branch)
    return default if data is None else shape.build(data[0])


def sleep(seconds: float) -> None:
    """Wait until `seconds` after this was first reached. Time that passes between attempts counts."""
    check_seconds("seconds", seconds, zero=True)
    perform(_Sleep(seconds), current("sleep"))


def check_seconds(name: str, seconds: object, zero: bool = False) -> None:
    if seconds is None and not zero:
        return
    if not isinstance(seconds, int | float) or not 0 <= seconds < 1e9 or (seconds == 0 and not zero):
        raise UsageError(f"`{name}` is a number of seconds{'' if zero else ' above 0'}, not {seconds!r}.")


class _Question(Work):
    """Its result is `[answer]`, or None where the default applied."""

    mode = "read"
    waits_for_person = True

    def __init__(
        self, text: str, shape: Shape, default: Any, timeout: float | None, results: int, patch: str | None
    ) -> None:
        self.name, self._shape, self._timeout = text, shape, timeout
        self._default = {} if default is NO_ANSWER else {"default": shape.data_for(default)}
        if default not in (NO_ANSWER, None) and (errors := shape.errors(self._default["default"])):
            raise UsageError(f"The default for {text!r} is not a possible answer: {errors[0]}")
        self._approval = {} if patch is None else {"approval": True, "patch": patch}
        inputs = {"question": text, "schema": shape.schema, "earlier results": f"{results:x}"} | self._default
        self.inputs = dumps(inputs | ({} if patch is None else {"patch": digest(patch)}))

    def run(self, live: Live) -> Any:
        saved = live.saved if live.saved and live.previous and live.previous.form == "open" else None
        saved = saved or {"deadline": None if self._timeout is None else time.time() + self._timeout}
        live.checkpoint(saved | {"fresh": sorted(_flatten(live.branch.fresh))})
        text = self.name
        for round in range(1_000):
            try:
                data = ask_within(
                    live, f"{round}", text, self._shape.schema, saved["deadline"], **self._default, **self._approval
                )
            except TimedOut:
                if self._default:
                    return None
                raise
            try:
                self._shape.build(data)
            except ValueError as error:  # The type's own validators, which a schema cannot express.
                text = f"{self.name}\n(The last answer was refused: {error})"
            else:
                return [data]
        raise UsageError(f"No valid answer was given to: {self.name}")

    def placeholder(self) -> Any:
        return None if self._default else [example(self._shape.schema)]


class _Sleep(Work):
    mode = "read"

    def __init__(self, seconds: float) -> None:
        self.name, self.inputs = f"sleep {seconds:g} s", dumps({"seconds": seconds})
        self._until = time.time() + seconds

    def starting(self, previous: Record | None) -> dict[str, Any]:
        if previous and previous.checkpoint and not previous.finished:
            self._until = previous.checkpoint["until"]
        return {"until": self._until}

    def run(self, live: Live) -> None:
        live.checkpoint({"until": self._until}, sync=False)
        while (left := self._until - time.time()) > 0:
            live.branch.pause(min(left, 10))  # The wall clock decides, and it runs on while a laptop sleeps.

    def placeholder(self) -> None:
        return None


def _flatten(tree: tuple[Any, ...]) -> Iterator[int]:
    seen, stack = set(), [tree]
    while stack:
        part = stack.pop()
        if isinstance(part, int):
            yield part
        elif id(part) not in seen:
            seen.add(id(part))
            stack += part
