"""A flow's parameters as command-line flags."""

from __future__ import annotations

import enum
import inspect
import json
import types
import typing
from pathlib import Path
from typing import Any

import click

from segue.core.errors import UsageError
from segue.core.values import Codec
from segue.flows import BaseFlow

PREFIX = "flow__"
"""Keeps their names apart from those of Segue's own options."""
_SIMPLE: dict[Any, click.ParamType[Any]] = {
    Any: click.STRING,
    str: click.STRING,
    int: click.INT,
    float: click.FLOAT,
    Path: click.Path(path_type=Path),
}


def options_for(flow: BaseFlow) -> list[click.Option]:
    """None is required or has a default here: `--args`, an earlier attempt or the function may supply it."""
    options = []
    for name, parameter in flow.signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        flag, wanted = name.strip("_").replace("_", "-"), _bare(_type_of(flow, name))
        note = "[required]" if parameter.default is parameter.empty else f"[default: {_shown(parameter.default)}]"
        item = _bare(next(iter(typing.get_args(wanted)), Any)) if list in (wanted, typing.get_origin(wanted)) else None
        if wanted is bool:
            options.append(click.Option([f"--{flag}/--no-{flag}", PREFIX + name], default=None, help=note))
        elif item is not None and (kind := _plain(item)):
            options.append(
                click.Option([f"--{flag}", PREFIX + name], type=kind, multiple=True, help=f"Repeat for more. {note}")
            )
        else:
            options.append(
                click.Option([f"--{flag}", PREFIX + name], type=_plain(wanted) or _Typed(flow.codec(name)), help=note)
            )
    return options


def arguments_from(
    flow: BaseFlow, options: list[click.Option], parsed: dict[str, Any], as_json: str | None
) -> dict[str, Any]:
    """The flow's arguments: its flags over `--args`. Takes them out of `parsed`."""
    arguments = _from_json(flow, as_json) if as_json is not None else {}
    for option in options:
        assert option.name
        value = parsed.pop(option.name)
        if value is not None and not (option.multiple and not value):
            arguments[option.name.removeprefix(PREFIX)] = list(value) if option.multiple else value
    return arguments


class _Typed(click.ParamType[Any]):
    """Any other type: as JSON, or as the bare text of a JSON string, such as a date."""

    name = "value"

    def __init__(self, codec: Codec) -> None:
        self._codec = codec

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        problems = []
        for text in (value, json.dumps(value)) if _is_json(value) else (json.dumps(value),):
            try:
                return self._codec.convert(text)
            except Exception as error:
                problems.append(_problem(error))
        return self.fail(f"{value!r}: {problems[0]}", param, ctx)


def _from_json(flow: BaseFlow, text: str) -> dict[str, Any]:
    try:
        given = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"""--args is not valid JSON ({error}). Write it like --args '{{"name": "value"}}'."""
        ) from None
    if not isinstance(given, dict):
        raise UsageError("""--args is an object that names each argument, like --args '{"name": "value"}'.""")
    arguments = {}
    for name, value in given.items():
        if name not in flow.signature.parameters:
            known = ", ".join(flow.signature.parameters) or "none"
            raise UsageError(f"--args has {name!r}, but `{flow.name}` has no such parameter. It has: {known}.")
        try:
            arguments[name] = flow.codec(name).convert(json.dumps(value))
        except Exception as error:
            raise UsageError(f"{name!r} in --args does not fit its type: {_problem(error)}") from None
    return arguments


def _type_of(flow: BaseFlow, name: str) -> Any:
    try:
        return flow.type_of(name)
    except (NameError, AttributeError, TypeError) as error:
        raise UsageError(f"The annotation of `{name}` in `{flow.name}` cannot be evaluated: {error}") from None


def _bare(wanted: Any) -> Any:
    """`X` for `X | None`."""
    members = [each for each in typing.get_args(wanted) if each is not type(None)]
    return members[0] if typing.get_origin(wanted) in (typing.Union, types.UnionType) and len(members) == 1 else wanted


def _plain(wanted: Any) -> click.ParamType[Any] | None:
    if typing.get_origin(wanted) is typing.Literal:
        return click.Choice(typing.get_args(wanted))
    if inspect.isclass(wanted) and issubclass(wanted, Path):
        return _SIMPLE[Path]
    return _SIMPLE.get(wanted) if inspect.isclass(wanted) else None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _problem(error: Exception) -> str:
    if not callable(details := getattr(error, "errors", None)):
        return str(error).splitlines()[0]
    return "; ".join(" ".join([*map(str, each["loc"][1:]), each["msg"]]) for each in details()[:5])


def _shown(default: object) -> object:
    return default.value if isinstance(default, enum.Enum) else default
