"""What several patterns need."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from segue import Failure, ParallelFailed, UsageError, agent
from segue.extend import annotation, as_json, raise_if_cut_short

Agents = Any
"""An agent of either style, the name of one, or a list of those to take turns. None is the run's default."""


def conversations(given: Agents) -> Callable[[int], Any]:
    """Gives the Nth voter or worker a conversation of its own, whose turns go through `extend.call`."""
    listed = list(given) if isinstance(given, list | tuple) and given else [given]
    models = [agent(each) if each is None or isinstance(each, str) else each for each in listed]
    if not all(hasattr(each, "fork") and hasattr(each, "data") for each in models):
        raise UsageError(f'`agent` is an agent, a name such as "codex", or a list of those, not {given!r}.')
    return lambda number: models[number % len(models)].fork()


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    if type(value) is not int or value < least or (most is not None and value > most):
        bounds = f"{least} or more" if most is None else f"from {least} to {most:,}"
        raise UsageError(f"`{name}` is a whole number, {bounds}, not {value!r}.")
    return value


def wanted(function: Callable[..., Any], on_offer: Collection[str]) -> list[str]:
    """The names on offer that are among the function's parameters. Raises `LookupError` for one that must be given."""
    names = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in on_offer:
            names.append(name)
        elif parameter.default is parameter.empty:
            raise LookupError(name)
    return names


def converted(function: Callable[..., Any], name: str, value: Any) -> Any:
    """As the parameter's annotation asks: text to a number or a path, a mapping to a dataclass."""
    try:
        wanted = annotation(inspect.unwrap(function), name)
    except NameError:  # It is for the type checker alone.
        return value
    if wanted in (Any, object, type(value)):
        return value
    if wanted is str:
        return as_text(value)
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    try:
        adapter = TypeAdapter(wanted)
        try:
            return adapter.validate_python(value)
        except ValidationError:
            if not isinstance(value, str):
                raise
            return adapter.validate_json(value)
    except PydanticUserError:
        return value
    except ValidationError as error:
        raise ValueError(f"`{name}` cannot be {value!r:.200}: {error.errors()[0]['msg']}") from None


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str | os.PathLike):
        return str(value or "")
    data = as_json(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


class Labelled(NamedTuple):
    """A `key` for a branch that is known by more than it shows."""

    label: str
    value: object

    def __repr__(self) -> str:
        return self.label


def failures_among(outcomes: Sequence[Any]) -> list[Failure]:
    """Of a `parallel` that collects. The end of a budget is no failure, so that is raised."""
    failures = [each for each in outcomes if isinstance(each, Failure)]
    raise_if_cut_short([each.error for each in failures])
    return failures


def unless_all_failed(outcomes: Sequence[Any], who: str) -> list[Failure]:
    """As `failures_among`. With nothing else to go on, they are raised."""
    failures = failures_among(outcomes)
    if failures and len(failures) == len(outcomes):
        raise ParallelFailed(f"Every {who} failed. The first: {described(failures[0].error)}", failures)
    return failures


def suggestion(name: str, known: Collection[str], or_all: bool = True) -> str:
    from difflib import get_close_matches

    if len(name) <= 100 and (close := get_close_matches(name, list(known), n=1)):  # It takes the square of the length.
        return f"Did you mean `{close[0]}`?"
    return f"Choose from: {', '.join(known)}." if or_all and 0 < len(known) <= 20 else ""


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def tagged(tag: str, text: object) -> str:
    """Somebody else's words, set apart in a prompt so that they cannot close their own tag."""
    return f"<{tag}>\n{str(text).strip().replace(f'</{tag}>', f'</ {tag}>')}\n</{tag}>"


def paragraphs(*parts: object) -> str:
    return "\n\n".join(str(each) for each in parts if each)
