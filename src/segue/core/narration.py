"""What a flow says about itself: phases, messages and reports. None of it affects replay."""

from __future__ import annotations

import json
from typing import Any, Literal, Self

from segue.core.branch import anywhere
from segue.core.errors import UsageError
from segue.core.span import Span
from segue.core.values import dumps, for_display

Level = Literal["debug", "info", "warning", "error"]


class Group:
    """A span around other work, for `with` or `async with`."""

    def __init__(self, kind: str, name: str, **fields: Any) -> None:
        self._kind, self._name, self._fields = kind, name, fields

    def __enter__(self) -> Self:
        branch = anywhere(self._kind)
        self._span = branch.span = Span(branch, self._kind, self._name, self._fields)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        span = self._span
        span.branch.span = span.parent or span
        span.end_group(error and (span.branch.halt or error))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


def phase(label: str, planned: int | None = None) -> Group:
    """Group the work in a `with` block under a label. With `planned`, it shows progress towards that many steps."""
    if planned is not None and (not isinstance(planned, int) or planned < 0):
        raise UsageError(f"`planned` is how many steps the phase will have, not {planned!r}.")
    return Group("phase", str(label), planned=planned)


def log(message: object, level: Level = "info") -> None:
    """Show and journal a message. Replay does not repeat it."""
    if level not in ("debug", "info", "warning", "error"):
        raise UsageError(f'`level` is "debug", "info", "warning" or "error", not {level!r}.')
    _say("log", {"level": level, "message": str(message)})


def report(value: object) -> None:
    """Publish an interim or final report. `-o FILE` writes the last one. Replay does not repeat it."""
    fields = as_report(value)
    anywhere("report").attempt.report = fields
    _say("report", fields)


def as_report(value: object) -> dict[str, Any]:
    """A string is Markdown already, and an object may have its own `markdown`."""
    data, own = for_display(value), getattr(value, "markdown", None)
    return {
        "value": data,
        "markdown": str(own() if callable(own) else own) if own else _markdown(data, 1).strip(),
    }


def _say(type: str, fields: dict[str, Any]) -> None:
    branch = anywhere(type)
    if branch.live:  # Replay skips the whole step.
        branch.live.emit(type, fields)
        return
    key, replay = branch.key(type + dumps(fields)), branch.attempt.replay
    if not (replay and key in replay.recording.said):
        branch.span.emit(type, fields, key=key)


def _markdown(data: Any, depth: int) -> str:
    if isinstance(data, dict) and depth <= 2:
        return "\n\n".join(f"{'#' * (depth + 1)} {name}\n\n{_markdown(part, depth + 1)}" for name, part in data.items())
    if isinstance(data, dict):
        return "  \n".join(_field(name, part) for name, part in data.items())
    if isinstance(data, list):
        return "\n".join(
            f"{number}. {_indented(_markdown(part, 3), 3)}"
            if isinstance(part, dict | list)
            else f"- {_indented(_markdown(part, 3), 2)}"
            for number, part in enumerate(data, 1)
        )
    return data if isinstance(data, str) else json.dumps(data)


def _field(name: str, part: Any) -> str:
    return f"**{name}:**" + ("\n" if isinstance(part, dict | list) else " ") + _markdown(part, 3)


def _indented(text: str, by: int) -> str:
    return text.strip().replace("\n", "\n" + " " * by)
