"""JSON objects, one a line, to and from a process."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from segue.agents.drivers.reading import reading
from segue.agents.errors import AgentError
from segue.workspace.process import Process

Json = dict[str, Any]

MAX_LINE_BYTES = 256 * 1024 * 1024
"""Far above any real message. It only keeps a runaway process from filling the memory."""

_TAIL_BYTES = 2000


class Pipe:
    """Each stream has a thread of its own, so that a full one never holds up the others or the caller."""

    def __init__(self, process: Process, title: str) -> None:
        self.pid = process.pid
        self._process = process
        self._title = title
        self._outgoing: SimpleQueue[bytes | None] = SimpleQueue()
        self._tail = b""
        self._ended_because: str | None = None

    def start(self, on_frame: Callable[[Json], None], on_end: Callable[[str], None]) -> None:
        """Both are called on the reading thread and must not block. `on_end` is last, and says why."""
        self._writer = self._thread(self._write)
        self._drainer = self._thread(self._drain)
        self._thread(lambda: self._read(on_frame, on_end))

    def send(self, frame: Json) -> None:
        """Never blocks or fails. If the process is gone, `on_end` says so."""
        # Not as ASCII: Codex drops a line that holds an escaped lone surrogate, and never replies.
        self._outgoing.put(json.dumps(frame, ensure_ascii=False).encode(errors="replace") + b"\n")

    def end(self, because: str) -> None:
        """End the process and all that it started."""
        self._ended_because = self._ended_because or because
        self._process.end()

    def _thread(self, work: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=work, name=f"{self._title} {self.pid}", daemon=True)
        thread.start()
        return thread

    def _write(self) -> None:
        with suppress(OSError, ValueError):
            while line := self._outgoing.get():
                self._process.stdin.write(line)
                self._process.stdin.flush()

    def _drain(self) -> None:
        with suppress(OSError, ValueError):
            while chunk := os.read(self._process.stderr.fileno(), 65536):
                self._remember(chunk)

    def _read(self, on_frame: Callable[[Json], None], on_end: Callable[[str], None]) -> None:
        try:
            with reading(self._title):
                while line := self._next_line():
                    if frame := _parse(line):
                        on_frame(frame)
                    else:
                        self._remember(line)
        except AgentError as error:  # The frame that is lost may be a part of an answer.
            self.end(str(error))
        finally:
            on_end(self._finish())

    def _next_line(self) -> bytes:
        try:
            line = self._process.stdout.readline(MAX_LINE_BYTES + 1)
        except (OSError, ValueError):
            return b""
        if len(line) > MAX_LINE_BYTES:
            self.end(
                f"{self._title} sent a line of over {MAX_LINE_BYTES >> 20} MB, so Segue ended it. "
                "Ask for large results as files."
            )
            return b""
        return line

    def _remember(self, output: bytes) -> None:
        self._tail = (self._tail + output)[-_TAIL_BYTES:]

    def _finish(self) -> str:
        code = self._process.wait(2)
        self._process.end()
        self._outgoing.put(None)
        self._writer.join(2)
        self._drainer.join(2)
        self._process.close()
        return self._ended_because or self._describe_exit(code)

    def _describe_exit(self, code: int | None) -> str:
        if code is None:
            how = "closed its output"
        else:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        message = f"{self._title} {how}. If it happens again, check the agent with: segue doctor"
        tail = self._tail.decode(errors="replace").strip()
        return f"{message}\nIts last output:\n{tail}" if tail else message


def _parse(line: bytes) -> Json | None:
    """None for a line that is no frame, such as a wrapper's banner."""
    try:
        frame = json.loads(line.decode(errors="replace"))
    except json.JSONDecodeError:
        return None
    return frame if isinstance(frame, dict) else None
