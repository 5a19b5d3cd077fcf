"""Starts the guard and the sweeper."""

from __future__ import annotations

import fcntl
import os
import signal
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress

assert sys.platform != "win32"

from .marks import Mark
from .wire import close_all


def launch_guard(line: int, marks: Collection[Mark]) -> int:
    return _launch([*_script(), "serve", *map(str, marks)], unmarked(os.environ, marks), {0: line})


def unmarked(env: Mapping[str, str], marks: Collection[Mark]) -> dict[str, str]:
    """The environment for a process that is not to be taken for a stray."""
    variables = {mark.variable for mark in marks}
    return {name: value for name, value in env.items() if name not in variables}


def launch_sweeper(line: int, lock: int, mark: Mark) -> int:
    # A shell does the waiting, so that Python has to boot only if Segue dies.
    shell = ["/bin/sh", "-c", 'trap "" HUP INT TERM; read -r _; exec "$@"', "segue-sweeper"]
    return _launch([*shell, *_script(), "sweep", str(mark), str(os.getpid())], os.environ, {0: line, 3: lock})


def dismiss(pid: int) -> None:
    """End and reap a guard or a sweeper. Its keepers do not need it."""
    with suppress(ChildProcessError, ProcessLookupError):
        if not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _script() -> list[str]:
    # As a package of its own, and last on the path, so that its neighbours hide no standard module.
    beside = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    code = "import sys; sys.path.append(sys.argv.pop(1)); from guard.serving import main; main()"
    return [sys.executable, "-I", "-S", "-c", code, beside]


def _launch(argv: list[str], env: Mapping[str, str], fds: Mapping[int, int]) -> int:
    """Start a process in a session of its own, with `fds` and none of Segue's stdio."""
    # High copies, so that putting one descriptor in place cannot overwrite the next.
    copies = {target: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 10) for target, fd in fds.items()}
    try:
        place = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in copies.items()]
        mute = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
        return os.posix_spawn(argv[0], argv, env, file_actions=[*place, *mute], setsid=True, setsigmask=())
    finally:
        close_all(copies.values())
