"""Finds the file in an agent's answer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from segue.authoring.checking import is_graph, syntax_error

_OPENING = re.compile(r"^(`{3,})[ \t]*([\w-]*)[^`\n]*\n", re.MULTILINE)
_GRAPH = ("yaml", "yml", "json"), re.compile(r"""\b(nodes|id)["']?\s*:""")
_PYTHON = ("python", "python3", "py"), re.compile(r"^\s*(@\w|def |async def |from \S+ import )", re.MULTILINE)


class Unclear(Exception):
    """The answer does not hold one whole file. The message is for its author."""


class _Block(NamedTuple):
    language: str
    text: str
    closed: bool


def file_in(answer: str, path: Path) -> str:
    """Its one block of that kind of code. Others, such as a command to run it with, are passed over."""
    languages, looks = _GRAPH if is_graph(path) else _PYTHON
    blocks = list(_blocks(answer, path))
    likely = [each for each in blocks if each.language in languages or looks.search(each.text)] or blocks
    if len(likely) > 1:
        raise Unclear(f"It has {len(likely)} code blocks that could be the file. Give no excerpts.")
    if not (likely and likely[0].closed and likely[0].text.strip()):
        raise Unclear("It has no complete code block.")
    return likely[0].text


def _blocks(answer: str, path: Path) -> Iterator[_Block]:
    """A fence inside a Python string does not end a block, as the code so far would not parse."""
    while opening := _OPENING.search(answer):
        language, rest = opening[2].lower(), answer[opening.end() :]
        if not (closings := list(re.finditer(rf"^{opening[1]}[ \t]*$", rest, re.MULTILINE))):
            yield _Block(language, rest, closed=False)
            return
        fitting = (each for each in closings if is_graph(path) or not syntax_error(rest[: each.start()], path))
        closing = next(fitting, closings[0])
        yield _Block(language, rest[: closing.start()], closed=True)
        answer = rest[closing.end() :]
