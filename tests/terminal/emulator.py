"""A real pseudo-terminal, with just enough emulation to say what a person would see on it."""

from __future__ import annotations

import fcntl
import os
import re
import select
import struct
import termios
import threading
import time
from collections.abc import Callable

_TOKEN = re.compile(r"\x1b\[([?\d;]*)([A-Za-z])|(.)", re.DOTALL)


class Terminal:
    def __init__(self, columns: int = 80, rows: int = 24) -> None:
        self._master, slave = os.openpty()
        self.resize(columns, rows)
        self.input = open(os.dup(slave), encoding="utf-8")  # noqa: SIM115
        self.output = open(slave, "w", encoding="utf-8")  # noqa: SIM115
        self._received = b""
        self._open = True
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self) -> None:
        while self._open:
            if select.select([self._master], [], [], 0.02)[0]:
                self._received += os.read(self._master, 65536)

    def resize(self, columns: int, rows: int) -> None:
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys: str) -> None:
        os.write(self._master, keys.encode())

    @property
    def raw(self) -> str:
        return self._received.decode(errors="ignore")

    @property
    def text(self) -> str:
        """The scrollback and the screen, after all the cursor moves and erasing."""
        lines, row, column = [""], 0, 0
        for number, command, character in _TOKEN.findall(self.raw):
            if command == "A":
                row = max(row - int(number or 1), 0)
            elif command in ("J", "K"):
                lines[row] = lines[row][:column]
                del lines[row + 1 if command == "J" else len(lines) :]
            elif character == "\r":
                column = 0
            elif character == "\n":
                row += 1
                lines += [""] * (row + 1 - len(lines))
            elif character:
                lines[row] = lines[row][:column].ljust(column) + character + lines[row][column + 1 :]
                column += 1
        return "\n".join(line.rstrip() for line in lines).strip()

    def until(self, wanted: str | Callable[[], object]) -> str:
        """Wait for a text to be seen or a condition to hold. The deadline only turns a hang into a report."""
        deadline = time.monotonic() + 60
        while not (wanted in self.text if isinstance(wanted, str) else wanted()):
            assert time.monotonic() < deadline, self.text
            time.sleep(0.01)
        return self.text

    def close(self) -> None:
        self._open = False
        self._reader.join()
        self.input.close()
        self.output.close()
        os.close(self._master)
