"""Styled lines, and making other people's text safe and short enough to put in them."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any, TextIO

from segue.core.usage import Usage

Event = dict[str, Any]
Line = list[tuple[str, str]]
"""Pieces of text, each with the name of its style. The text is never read as markup."""

VERBATIM = "none"
"""The style of plain text that must not be wrapped, as its line breaks have a meaning."""
BAR = (" │ ", "dim")
MARKS = {
    "running": ("▸", "cyan"),
    "completed": ("✓", "green"),
    "reused": ("↺", "blue"),
    "failed": ("✗", "red"),
    "partial": ("!", "yellow"),
    "waiting": ("?", "yellow"),
    "skipped": ("–", "dim"),
    "unstarted": ("○", "dim"),
}

_UNSAFE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and cursor moves
    r"|\x1b[\]PX^_][^\x07\x1b\n]*"  # titles, links and the clipboard, up to their terminator
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
    r"|[\u2028-\u202e\u2066-\u2069\ud800-\udfff]"  # these reorder a line, or cannot be encoded
)
_ASCII = str.maketrans("●┤┼┴╰╯○–▸✓↺✗■│├└━─·›…⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏", "*|+^`'o->+=x#||`#-->~-\\|/-\\|/-/")


def clean(text: str) -> str:
    """Drop all that a terminal would obey rather than show. Only newlines survive."""
    if text.isprintable():
        return text
    return _UNSAFE.sub("", text.replace("\r\n", "\n").replace("\r", "\n")).expandtabs(4)


def one_line(value: object, width: int = 160) -> str:
    """Clean text on one line. A long one loses its middle, as paths differ at the end."""
    text = str(value)
    if len(text) <= width and text.isidentifier() and text.isascii():  # Most names.
        return text
    if len(text) > width * 8:
        text = f"{text[: width * 4]} {text[-width * 4 :]}"
    text = " ".join(clean(text).split())
    if len(text) <= width:
        return text
    return f"{text[: width - width // 3 - 1]}…{text[-(width // 3) :]}"


def excerpt(text: str, limit: int | None, *, tail: bool = False, hint: str = "") -> list[str]:
    """The first (or last) `limit` clean lines, and a note of what was left out, which ends in `hint`."""
    if limit is None:
        return clean(text).strip("\n").split("\n")
    # Cut before cleaning, so that the cost does not depend on the size of the text.
    room = limit * 120
    if tail:
        kept = "\n".join(text[-room:].rstrip("\n").split("\n")[-limit:])
    else:
        kept = "\n".join(text[:room].split("\n")[:limit])
    lines = excerpt(kept, None)
    left = len(text) - len(kept) - text.endswith("\n")
    if left <= 0:
        return lines
    note = f"… {count(left, 'earlier character' if tail else 'more character')}{hint}"
    return [note, *lines] if tail else [*lines, note]


def quote(
    label: str, text: str, limit: int | None, style: str = "", *, tail: bool = False, hint: str = ""
) -> list[Line]:
    """A text behind a bar, so that it cannot pass for a line of ours."""
    labels = iter([label])
    return [
        [(f"{next(labels, ''):>10}", style or "dim"), BAR, (line, style)]
        for line in excerpt(text, limit, tail=tail, hint=hint)
    ]


def mark(status: str) -> tuple[str, str]:
    symbol, style = MARKS.get(status, ("■", "yellow"))
    return f"{symbol} ", style


def indent(lines: Iterable[Line], by: int = 2) -> list[Line]:
    return [[(" " * by, ""), *line] if line else line for line in lines]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def dotted(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 0.0995:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def amount(measure: str, number: float, *, unit: bool = True) -> str:
    """So many dollars, seconds, tokens or turns."""
    if measure == "usd":
        return f"${number:,.{4 if 0 < number < 0.1 and round(number, 2) != number else 2}f}"
    if measure == "seconds":
        return duration(number)
    return count(round(number), one_line(measure).removesuffix("s")) if unit else f"{round(number):,}"


def out_of(measure: str, spent: float, limit: float) -> str:
    return f"{amount(measure, spent, unit=False)} of {amount(measure, limit)}"


def moment(ts: float) -> str:
    """A local time, with the date unless that is today."""
    then = time.localtime(ts)
    return time.strftime("%H:%M:%S" if then[:3] == time.localtime()[:3] else "%Y-%m-%d %H:%M", then)


def usage_of(fields: Mapping[str, Any] | None) -> Usage:
    fields = fields or {}
    tokens = (fields.get(name) or 0 for name in ("input", "output", "cache_read", "cache_write"))
    return Usage(*tokens, usd=fields.get("usd", 0.0))  # type: ignore[misc]


def cost(fields: Mapping[str, Any] | None) -> str:
    """An event's usage in words, or nothing if nothing was used."""
    if not fields:
        return ""
    usage = usage_of(fields)
    return str(usage) if usage.tokens or usage.usd else ""


def plain(lines: Iterable[Line], prefix: str = "") -> str:
    return "".join([(prefix + "".join([text for text, _ in line])).rstrip() + "\n" for line in lines])


def write(stream: TextIO, text: str) -> None:
    """Write now, in ASCII if the stream's encoding lacks our symbols."""
    try:
        text.encode(getattr(stream, "encoding", None) or "utf-8")
    except UnicodeEncodeError:
        text = text.translate(_ASCII).encode(stream.encoding, "replace").decode(stream.encoding)
    stream.write(text)
    stream.flush()
