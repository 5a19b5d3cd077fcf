"""Programs that cannot outlive their run.

Everything that a program starts ends with it, and with Segue, even after `kill -9`, before the run's lock is
free. `guard` keeps that promise on POSIX and `windows` on Windows; this is Segue's side of it. All calls
block, and may come from any thread.
"""

from __future__ import annotations

import atexit
import errno
import io
import os
import socket
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, Self

from segue.core.errors import StartFailed

if TYPE_CHECKING:
    from pathlib import Path

if sys.platform == "win32":
    from segue.workspace import windows

    launching: Any = None
    marks: Any = None
    table: Any = None
    wire: Any = None
else:
    from segue.workspace.guard import launching, marks, table, wire

_KILLED = -9


class _Tree(Protocol):
    """A program and its descendants, as one system holds them."""

    pid: int
    pipes: tuple[BinaryIO, BinaryIO, BinaryIO]

    def wait(self, timeout: float | None) -> int | None: ...
    def end(self, grace: float) -> None: ...


class Process:
    """A running program. Whatever it leaves behind is ended a quarter of a second after it exits."""

    def __init__(self, tree: _Tree) -> None:
        self._tree = tree
        self.pid = tree.pid
        self.stdin, self.stdout, self.stderr = tree.pipes

    def wait(self, timeout: float | None = None) -> int | None:
        """The program's exit code (negative for a signal), or None if it still runs after `timeout`."""
        return self._tree.wait(timeout)

    def end(self, grace: float = 0.5) -> None:
        """Send SIGTERM to the whole tree, and SIGKILL after `grace`. Returns when all of it is gone.

        What it wrote can still be read, up to EOF.
        """
        self._tree.end(grace)

    def close(self) -> None:
        """End the tree and close the pipes."""
        self.end()
        for pipe in self._tree.pipes:
            with suppress(OSError):  # Input that the program never took cannot be flushed.
                pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def start(argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], lock: int | None = None) -> Process:
    """Start a program with three pipes, no terminal, and `env` as its whole environment.

    `argv[0]` is looked up on the PATH in `env`. `lock` is the descriptor of the run's lock: if Segue dies, it
    stays locked until the program and all its descendants are gone.
    """
    if not argv or not argv[0]:
        raise StartFailed("Cannot start an empty command. Give the program's name first.")
    try:
        _check_text(argv, env)
        directory = os.fspath(cwd.absolute())
        if not os.path.isdir(directory):
            os.stat(directory)
            raise _os_error(errno.ENOTDIR, directory)
        if sys.platform == "win32":
            return Process(windows.Job(argv, directory, env))
        return Process(_KeptTree(_find(argv[0], directory, env), argv, directory, env, lock))
    except (OSError, ValueError) as error:
        raise StartFailed(f"Cannot start {argv[0]!r}: {_explain(error, cwd, env)}") from error


def after_death(script: str, *, env: Mapping[str, str], lock: int | None) -> Process | None:
    """Have a shell script run if Segue dies: after its programs are gone, and before `lock` is free.

    Closing the result calls that off. Windows has no such thing.
    """
    if sys.platform == "win32":
        return None
    return Process(_KeptTree("/bin/sh", ["sh", "-c", f"exec >/dev/null 2>&1; {script}"], "/", env, lock, True))


@contextmanager
def adopt_strays(lock: int) -> Iterator[None]:
    """End every process that this one starts by other means, such as `subprocess`, during the block.

    They end when the block does or, if Segue dies in it, before `lock` is free. This takes in all threads, so
    it is only for a process that does nothing but one run. It does nothing on Windows.
    """
    if sys.platform == "win32":
        yield
        return
    owner = os.getpid()
    with ExitStack() as stack:
        with _link.lock:
            mark = marks.Mark.new()
            line, far = _socket_pair()
            _link.private.add(stack.enter_context(line))
            with far:
                # First, so that the sweeper is not marked itself, and no stray is ever without one.
                sweeper = launching.launch_sweeper(far.fileno(), lock, mark)
            mark.put_on()
            _link.marks.append(mark)
        try:
            yield
        finally:
            if os.getpid() == owner:  # A fork may unwind through here too.
                with _link.lock:
                    mark.take_off()
                    _link.marks.remove(mark)
                # If this is interrupted, the line closes and the sweeper finishes the job.
                mark.end_bearers(spare=[owner, _link.pid])
                launching.dismiss(sweeper)


def _check_text(argv: Sequence[str], env: Mapping[str, str]) -> None:
    # No value is quoted: it may be a secret.
    for position, argument in enumerate(argv):
        if "\0" in argument:
            raise ValueError(f"argument {position} holds a NUL character. Pass such data in a file")
    for name, value in env.items():
        if not name or "=" in name[1:] or "\0" in name:
            raise ValueError(f"{name!r} cannot be the name of an environment variable")
        if "\0" in value:
            raise ValueError(f"the environment variable {name} holds a NUL character")


def _find(name: str, cwd: str, env: Mapping[str, str]) -> str:
    """The file that a shell in `cwd` would run. `shutil.which` knows only Segue's own directory."""
    if "/" in name:
        return os.path.join(cwd, name)
    unusable = None
    for folder in os.get_exec_path(env):
        if os.path.isfile(path := os.path.join(cwd, folder, name)):
            if os.access(path, os.X_OK):
                return path
            unusable = unusable or path
    raise _os_error(errno.EACCES, unusable) if unusable else _os_error(errno.ENOENT, name)


def _os_error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def _explain(error: OSError | ValueError, cwd: Path, env: Mapping[str, str]) -> str:
    if not isinstance(error, OSError) or error.errno is None:
        return f"{error}."
    path = error.filename or ""
    if path == os.fspath(cwd.absolute()):
        problem = "does not exist" if error.errno == errno.ENOENT else f"cannot be used ({error.strerror})"
        return f"its working directory {path} {problem}."
    match error.errno:
        case errno.ENOENT if not os.path.isabs(path):
            folders = os.pathsep.join(os.get_exec_path(env))
            return f"it was not found on PATH ({folders}). Install it, or give its full path."
        case errno.ENOENT if os.path.exists(path):
            return f"the interpreter that {path} needs was not found. Check its #! line."
        case errno.ENOENT:
            return f"{path} was not found."
        case errno.EACCES if os.path.isdir(path):
            return f"{path} is a directory, not a program."
        case errno.EACCES if path:
            return f"{path} is not executable. Allow it with chmod +x, or name its interpreter first."
        case errno.ENOEXEC:
            return f"{path} is not a program for this machine. If it is a script, give it a #! line."
        case errno.E2BIG:
            return "its arguments and environment are too long. Pass long text in a file or on stdin."
        case errno.EMFILE:
            return "too many files are open. Run fewer branches at once, or raise the limit with ulimit -n."
    return f"{error.strerror}."


class _KeptTree:
    """A program under a keeper, which reports its pid and its exit code, and hangs up when all are gone."""

    def __init__(
        self,
        program: str,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        lock: int | None,
        after_death: bool = False,
    ) -> None:
        request = wire.request(program, argv, cwd, launching.unmarked(env, _link.marks), after_death)
        self._owner = os.getpid()
        self._code: int | None = None
        self._waiting = threading.Lock()
        self._ordering = threading.Lock()
        self._ending = threading.Lock()
        with ExitStack() as undo:
            self._line, (stdin, stdout, stderr) = _link.new_keeper(lock, undo)
            wire.send(self._line, request)
            if not (report := wire.receive(self._line, wire.REPORT.size)):
                raise OSError("the process that was to watch over it was killed")
            kind, number = wire.REPORT.unpack(report)
            if kind != wire.STARTED:
                self._await_hang_up()
                raise _os_error(number, cwd if kind == wire.BAD_DIRECTORY else program)
            undo.pop_all()
        self.pid: int = number
        self.pipes: tuple[BinaryIO, BinaryIO, BinaryIO]
        self.pipes = io.BufferedWriter(stdin), io.BufferedReader(stdout), io.BufferedReader(stderr)

    def wait(self, timeout: float | None) -> int | None:
        if self._code is not None:
            return self._code
        began = time.monotonic()
        # One thread reads the line. The others queue here, and then find the code set.
        if not self._waiting.acquire(timeout=-1 if timeout is None else min(max(timeout, 0), 1e9)):
            return self._code
        try:
            left = None if timeout is None else timeout - (time.monotonic() - began)
            if self._code is None and wire.readable([self._line.fileno()], left):
                self._code = self._read_code()
            return self._code
        finally:
            self._waiting.release()

    def end(self, grace: float) -> None:
        if os.getpid() != self._owner:
            return
        with self._ordering:
            wire.send(self._line, wire.ORDER.pack(grace))
        self.wait(None)
        with self._ending:
            self._await_hang_up()
            with self._ordering:
                self._line.close()

    def _read_code(self) -> int:
        if report := wire.receive(self._line, wire.REPORT.size):
            return int(wire.REPORT.unpack(report)[1])
        # The keeper was killed. If the guard was too, the program's group is all that can be reached.
        if os.getpid() == self._owner:
            table.kill(-self.pid)
        return _KILLED

    def _await_hang_up(self) -> None:
        wire.receive(self._line, 1)


class _Link:
    """This process's line to its guard, which is started when first needed and again if it is killed."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        """Also held during a fork, which therefore sees no descriptor that is not yet in `private`."""
        self.private: weakref.WeakSet[socket.socket | io.FileIO] = weakref.WeakSet()
        """Lines and pipes whose closing is a message, so that no fork may keep them open."""
        self.marks: list[Any] = []
        self.line: socket.socket | None = None
        self.pid = 0

    def new_keeper(self, lock: int | None, undo: ExitStack) -> tuple[socket.socket, list[io.FileIO]]:
        """Our ends of a new keeper's line and of its three pipes. `undo` closes them."""
        with self.lock:
            for _ in range(3):
                with ExitStack() as ours, ExitStack() as theirs:
                    pipes, fds = [], []
                    for mode in "wrr":
                        read, write = os.pipe()
                        near, far = (write, read) if mode == "w" else (read, write)
                        theirs.callback(os.close, far)
                        pipes.append(ours.enter_context(io.FileIO(near, mode)))
                        fds.append(far)
                    line, far_line = _socket_pair()
                    ours.enter_context(line)
                    fds += [] if lock is None else [lock]
                    fds.append(theirs.enter_context(far_line).fileno())
                    if self._hand_over(fds):
                        self.private.update([line, *pipes])
                        undo.push(ours.pop_all())
                        return line, pipes
        raise OSError(f"Segue's guard process does not start under {sys.executable}")

    def _hand_over(self, fds: list[int]) -> bool:
        self.line = self.line or self._launch()
        taken = False
        try:
            taken = bool(wire.hand_over(self.line, fds))
        finally:
            # Also after an interrupt, or the next request would take this one's answer for its own.
            if not taken:
                self.hang_up()
        return taken

    def _launch(self) -> socket.socket:
        if self.pid:
            launching.dismiss(self.pid)
            self.pid = 0
        line, far = _socket_pair()
        with far, ExitStack() as undo:
            undo.enter_context(line)
            self.pid = launching.launch_guard(far.fileno(), self.marks)
            undo.pop_all()
        self.private.add(line)
        return line

    def hang_up(self) -> None:
        """The guard exits once its last keeper has."""
        line, self.line = self.line, None
        if line is not None:
            line.close()

    def disown(self) -> None:
        """In a fork, let go of the parent's processes."""
        # Replaced rather than closed: objects in the fork still own these numbers, and will close them.
        with open(os.devnull, "r+b", buffering=0) as nothing:
            for file in self.private:
                with suppress(ValueError, OSError):
                    os.dup2(nothing.fileno(), file.fileno(), inheritable=False)
        self.hang_up()
        self.private.clear()
        self.lock, self.marks, self.pid = threading.RLock(), [], 0


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    if socket.getdefaulttimeout() is not None:  # A flow's default must not cut our waits short.
        for end in pair:
            end.settimeout(None)
    return pair


_link = _Link()
if sys.platform != "win32":
    atexit.register(_link.hang_up)
    os.register_at_fork(
        before=lambda: _link.lock.acquire(),
        after_in_parent=lambda: _link.lock.release(),
        after_in_child=_link.disown,
    )
