"""A frame that redraws in place under the scrollback, and keeping `print()` out of its way."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TextIO

from segue.terminal.paint import Painter
from segue.terminal.text import Line, write

# Start a line down: tmux copies the screen to its history when it is erased from the top corner.
_ERASE = "\r\x1b[K\n\x1b[J\x1b[A"
_BEGIN, _END = "\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h"  # cursor and line wrap: off, then on


class Screen:
    """Between frames the cursor rests on a blank line above the frame, and no terminal mode is left set.

    So erasing never counts lines, which a resize, a key press or a child process's output would make wrong.
    """

    def __init__(self, stream: TextIO) -> None:
        self.painter = Painter(stream)
        self._stream = stream
        self._drawn = False

    def draw(self, scrollback: Sequence[Line], frame: Sequence[Line] = ()) -> None:
        """Add lines for good, and replace the frame. One write, so that nothing flickers."""
        text = _ERASE if self._drawn and (scrollback or not frame) else ""
        text += self.painter.lines(scrollback)
        self._drawn = bool(frame) and self.painter.animates
        if self._drawn:
            rows = "".join(f"\x1b[K\n{self.painter.line(line)}" for line in frame)
            text += f"{_BEGIN}\r{rows}\x1b[J\x1b[{len(frame)}A\r{_END}"
        if text:
            write(self._stream, text)

    def say(self, line: Line) -> None:
        """Write with no newline, while there is no frame."""
        write(self._stream, self.painter.line(line))


class Diverted:
    """Stands in for `sys.stdout` or `sys.stderr`, and hands on what is written, in whole lines."""

    def __init__(self, name: str, take: Callable[[str], None]) -> None:
        self._name = name
        self._stream: TextIO = getattr(sys, name)
        self._take: Callable[[str], None] | None = take
        self._unfinished: list[str] = []
        setattr(sys, name, self)

    def write(self, text: str) -> int:
        if (take := self._take) is None:  # A logging handler may hold on to this object.
            return self._stream.write(text)
        lines, newline, rest = text.rpartition("\n")
        if newline:
            before, self._unfinished = self._unfinished, []
            take("".join(before) + lines)
        if rest:
            self._unfinished.append(rest)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def end_line(self) -> None:
        if self._unfinished:
            self.write("\n")

    def restore(self) -> None:
        self.end_line()
        self._take = None
        if getattr(sys, self._name) is self:
            setattr(sys, self._name, self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def divert_prints(take: Callable[[str], None]) -> list[Diverted]:
    """Divert the standard streams that go to a terminal. A piped one cannot tear the frame."""
    streams = {"stdout": sys.stdout, "stderr": sys.stderr}
    return [Diverted(name, take) for name, stream in streams.items() if stream and stream.isatty()]
