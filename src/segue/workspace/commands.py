"""Running a command to its end, and what comes of it."""

from __future__ import annotations

import os
import shlex
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import BinaryIO

from segue.core.errors import SegueError, TimedOut, UsageError
from segue.core.span import Span
from segue.core.work import Effort, Live
from segue.workspace import process

StrPath = str | os.PathLike[str]
Command = str | Sequence[StrPath]
MAX_OUTPUT_BYTES = 64_000_000


@dataclass(frozen=True)
class Completed:
    """A command's outcome. It is truthy when the command succeeded."""

    code: int
    stdout: str = ""
    stderr: str = ""

    @property
    def ok(self) -> bool:
        return self.code == 0

    def __bool__(self) -> bool:
        return self.ok

    def tail(self, characters: int = 2000) -> str:
        """The end of what it printed on each stream."""
        streams = [text.rstrip() for text in (self.stdout, self.stderr) if text.strip()]
        share = characters // max(len(streams), 1)
        # Cut at a line's start, so that no secret is left in halves that cannot be recognised.
        return "\n".join(text if len(text) <= share else "...\n" + text[-share:].partition("\n")[2] for text in streams)


class CommandFailed(SegueError):
    """A command exited with an error. `result` has its code and output."""

    code = "command_failed"

    def __init__(self, message: str, outcome: tuple[int, str, str] = (1, "", "")) -> None:
        super().__init__(message)
        self._outcome = outcome

    @property
    def result(self) -> Completed:
        return Completed(*self._outcome)


def as_command(command: Command) -> str | list[str]:
    words = command if isinstance(command, str) else as_argv(command)
    if not words:
        raise UsageError("The command is empty.")
    if isinstance(words, list) and len(words) == 1 and " " in words[0] and not os.path.dirname(words[0]):
        raise UsageError(
            f"In a list, each word stands alone: write {words[0].split()!r}, or pass one string for the shell."
        )
    return words


def as_argv(command: Sequence[StrPath]) -> list[str]:
    if isinstance(command, list | tuple) and all(isinstance(word, str | os.PathLike) for word in command):
        return [str(os.fspath(word)) for word in command]
    raise UsageError(f'A command is a list of strings or paths, such as ["pytest", "-q"], not {command!r}.')


def as_environment(env: Mapping[str, StrPath] | None) -> dict[str, str]:
    for name, value in (env or {}).items():
        if not isinstance(value, str | os.PathLike):
            raise UsageError(f"env[{name!r}] must be a string or a path, not {type(value).__name__}.")
    return {name: str(os.fspath(value)) for name, value in (env or {}).items()}


def display(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(as_argv(command))


def failure(name: str, result: Completed) -> CommandFailed:
    return CommandFailed(f"`{name}` exited with code {result.code}\n{result.tail()}".strip(), astuple(result))


def run_within(
    live: Effort, command: str | list[str], folder: Path, env: Mapping[str, str], timeout: float | None = None
) -> Completed:
    """Run a command as part of something else, such as a merge. It is shown, and not recorded."""
    outer = live.branch.span
    live.branch.span = live if isinstance(live, Live) else outer
    span = Span(live.branch, "command", display(command), {"inner": True})
    live.branch.span = outer
    try:
        result = execute(live, span, command, folder, env, timeout)
    except BaseException as error:
        span.end(live.branch.halt or error)
        raise
    span.end(None, {"code": result.code, "output": result.tail()})
    return result


def start(span: Span, command: str | list[str], folder: Path, env: Mapping[str, str]) -> process.Process:
    running = launch(command, folder, env, span.branch.attempt.lock)
    span.emit("process_started", {"pid": running.pid, "program": _argv(command)[0]})
    return running


def execute(
    live: Effort, span: Span, command: str | list[str], folder: Path, env: Mapping[str, str], timeout: float | None
) -> Completed:
    with start(span, command, folder, env) as running:
        return finish(
            running, span.name, timeout, lambda: live.halted, lambda line: span.emit("command_progress", {"text": line})
        )


def launch(command: str | list[str], folder: Path, env: Mapping[str, str], lock: int | None) -> process.Process:
    running = process.start(_argv(command), cwd=folder, env={**os.environ, "PWD": str(folder), **env}, lock=lock)
    running.stdin.close()
    return running


def finish(
    running: process.Process,
    name: str,
    timeout: float | None,
    halted: Callable[[], bool],
    show: Callable[[str], object],
) -> Completed:
    """See a command to its end, and `show` its latest line as it goes."""
    deadline, output = time.monotonic() + (timeout or float("inf")), Output(running.stdout, running.stderr)
    while (code := running.wait(0.1)) is None:
        if halted() or output.overflowed or time.monotonic() >= deadline:
            running.end()
            break
        if line := output.news():
            show(line)
    stdout, stderr = output.finish()
    if output.overflowed:
        raise CommandFailed(f"`{name}` printed over {MAX_OUTPUT_BYTES // 10**6} MB. Send its output to a file.")
    if code is not None:
        return Completed(code, stdout, stderr)
    if halted():
        raise CommandFailed(f"`{name}` was interrupted.")
    raise TimedOut(f"`{name}` was ended after {timeout:g} s\n{Completed(1, stdout, stderr).tail()}".strip())


class Output:
    """Drains both of a program's streams, so that neither can fill and stall it."""

    def __init__(self, *pipes: BinaryIO, rolling: bool = False) -> None:
        """When `rolling`, only the last megabyte or so of each is kept."""
        self._rolling = rolling
        self._buffers = [bytearray() for _ in pipes]
        self._latest: bytearray | None = None
        self._readers = [
            threading.Thread(target=self._drain, args=pair, daemon=True)
            for pair in zip(pipes, self._buffers, strict=True)
        ]
        for reader in self._readers:
            reader.start()

    @property
    def overflowed(self) -> bool:
        return sum(map(len, self._buffers)) > MAX_OUTPUT_BYTES

    def news(self) -> str:
        """The last whole line, if anything was printed since the last call."""
        buffer, self._latest = self._latest, None
        lines = buffer[-1000:].split(b"\n")[len(buffer) > 1000 : -1] if buffer else []
        return lines[-1].decode(errors="replace").strip() if lines else ""

    def so_far(self) -> list[str]:
        return [buffer.decode(errors="replace") for buffer in self._buffers]

    def finish(self) -> list[str]:
        for reader in self._readers:
            reader.join()
        return self.so_far()

    def _drain(self, pipe: BinaryIO, buffer: bytearray) -> None:
        while chunk := os.read(pipe.fileno(), 1 << 16):
            if self._rolling and len(buffer) > 2_000_000:
                del buffer[:1_000_000]
            if not self.overflowed:
                buffer += chunk
                self._latest = buffer


def _argv(command: str | list[str]) -> list[str]:
    if not isinstance(command, str):
        return command
    if sys.platform == "win32":
        return [os.environ.get("COMSPEC", "cmd.exe"), "/d", "/s", "/c", command]
    return ["/bin/sh", "-c", command]
