"""Reading lines from the terminal without blocking, so that a prompt can be taken back."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

if sys.platform == "win32":
    import msvcrt

    class Keyboard:
        def __init__(self) -> None:
            self._typed = ""

        def discard(self) -> None:
            self._typed = ""
            while msvcrt.kbhit():
                msvcrt.getwch()

        def line(self) -> str | None:
            while msvcrt.kbhit():
                key = msvcrt.getwche()
                if key in "\x04\x1a":
                    raise EOFError
                if key == "\r":
                    msvcrt.putwch("\n")
                    line, self._typed = self._typed, ""
                    return line
                self._typed = self._typed[:-1] if key == "\b" else self._typed + key
            return None

else:
    import select
    import termios

    class Keyboard:
        """The terminal itself edits and echoes the line, so its settings are never changed."""

        def __init__(self) -> None:
            self._typed = b""

        def discard(self) -> None:
            """Forget all that was typed so far, a half-typed line too."""
            self._typed = b""
            with suppress(termios.error, OSError, ValueError):
                termios.tcflush(sys.stdin.fileno(), termios.TCIFLUSH)

        def line(self) -> str | None:
            """The next line, if Enter was pressed. Raises `EOFError` when there will be no more."""
            try:
                if not select.select([sys.stdin], [], [], 0)[0]:
                    return None
                typed = os.read(sys.stdin.fileno(), 65536)
            except (OSError, ValueError):
                typed = b""
            if not typed:
                raise EOFError
            line, enter, _ = (self._typed + typed).partition(b"\n")
            self._typed = b"" if enter else line
            return line.decode(sys.stdin.encoding, "replace") if enter else None
