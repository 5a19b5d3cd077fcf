"""Styled lines as a terminal's characters: colours, widths and wrapping."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.style import Style
from rich.text import Text

from segue.terminal.text import BAR, VERBATIM, Line, plain

WIDEST = 110
_UNWRAPPED = ("bold cyan", "cyan", VERBATIM)
"""The first two are the styles of commands and of paths."""
_WORD = re.compile(r"segue (?:show|logs) .*|[^ ]+ *| +")
"""A command at the end of a hint counts as one."""


class Painter:
    """Paints for one stream. If that is no terminal, the text is plain and unwrapped."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._console = console = Console(file=stream)
        self.animates = console.is_terminal and not (console.is_dumb_terminal or console.legacy_windows)

    @property
    def size(self) -> tuple[int, int]:
        """The columns that we use, and the rows."""
        columns, rows = self._terminal_size()
        return min(columns, WIDEST), rows

    def _terminal_size(self) -> tuple[int, int]:
        """The last column is left out, as writing there wraps."""
        columns = rows = 0
        # Ask the terminal first: COLUMNS and LINES do not follow a resize.
        with suppress(OSError, ValueError):
            columns, rows = os.get_terminal_size(self._stream.fileno())
        if not (columns and rows):
            columns, rows = self._console.size if self.animates else (100, 25)
        return max(columns - 1, 1), rows

    def line(self, line: Line) -> str:
        return "".join(self._style(style).render(text) if style else text for text, style in line)

    def lines(self, lines: Iterable[Line]) -> str:
        if not self.animates:
            return plain(lines)
        width = self.size[0]
        return "".join(f"{self.line(part)}\n" for line in lines for part in self._wrap(line, width))

    def _style(self, name: str) -> Style:
        style = Style.parse(name if self.animates else "none")
        return style.without_color if self._console.no_color else style

    def _wrap(self, line: Line, width: int) -> Iterator[Line]:
        """Wrap quoted text behind its bar. A command or a path is left to the terminal, so that it copies whole."""
        margin = width_of(line[:-1])
        if width_of(line) <= width:
            yield line
            return
        *lead, (text, style) = line
        if lead[-1:] == [BAR] and width - margin >= 10:
            for part in Text(text).wrap(self._console, width - margin):
                yield [*lead, (part.plain.rstrip(), style)]
                lead = [(" " * (margin - len(BAR[0])), ""), BAR]
        elif margin and style == "dim" and text.startswith("  "):  # The details after a heading.
            yield from self._wrap(lead, width)
            yield from self._wrap([(text, style)], width)
        elif style in _UNWRAPPED or width_of(line) <= (columns := self._terminal_size()[0]):
            yield line
        else:
            yield from _by_words(line, columns)


def _by_words(line: Line, width: int) -> Iterator[Line]:
    """Later lines keep the indent. A word that is too long for any line is left whole."""
    whole = "".join(text for text, _ in line)
    margin = " " * min(len(whole) - len(whole.lstrip(" ")), width // 2)
    part: Line = []
    used = 0
    for text, style in line:
        for word in _WORD.findall(text):
            if used > len(margin) and used + cell_len(word.rstrip(" ")) > width:
                yield _trimmed(part)
                part, used, word = [(margin, "")], len(margin), word.lstrip(" ")
            part.append((word, style))
            used += cell_len(word)
    yield _trimmed(part)


def _trimmed(line: Line) -> Line:
    return [*line[:-1], (line[-1][0].rstrip(" "), line[-1][1])]


def width_of(line: Line) -> int:
    return sum(cell_len(text) for text, _ in line)


def crop(line: Line, width: int) -> Line:
    if width_of(line) <= width:
        return line
    kept: Line = []
    for text, style in line:
        if cell_len(text) >= width:
            return [*kept, (set_cell_size(text, width - 1) + "…" if width > 0 else "", style)]
        kept.append((text, style))
        width -= cell_len(text)
    return kept
