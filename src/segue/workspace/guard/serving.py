"""The guard and the sweeper, as programs."""

from __future__ import annotations

import errno
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress

assert sys.platform != "win32"

from .keeper import run_program, watch_children
from .marks import Mark
from .table import LINUX, end_all, families
from .wire import BAD_PROGRAM, REPORT, close_all, readable, send


class Guard:
    """Forks a keeper for each request, and stands in for any keeper that is killed."""

    def __init__(self, line: socket.socket) -> None:
        self.line = line
        self.become_subreaper = _subreaper_call()
        self.become_subreaper()
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.child_exits = watch_children()
        self.busy = os.pipe()
        """Nothing is written to it. It reads as ended once Segue and every ordinary keeper are gone."""
        self.keepers: dict[int, list[int]] = {}
        """For each keeper, copies of its lock and its line, in the order in which to close them."""

    def serve(self) -> None:
        watched = [self.child_exits[0], self.line.fileno()]
        while self.line.fileno() in watched or self.keepers:
            for fd in readable(watched, None):
                if fd == self.child_exits[0]:
                    os.read(fd, 4096)
                    self.reap()
                elif not self.accept():
                    watched.remove(fd)
                    os.close(self.busy[1])

    def accept(self) -> bool:
        try:
            asked, fds, _, _ = socket.recv_fds(self.line, 1, 5)
        except ConnectionError:
            return False
        if not asked:
            return False
        send(self.line, b"!")
        stdio, held = fds[:3], fds[3:]
        try:
            pid = os.fork()
        except OSError as error:
            with suppress(OSError):
                os.write(held[-1], REPORT.pack(BAD_PROGRAM, error.errno or errno.EAGAIN))
            close_all(fds)
            return True
        if pid == 0:
            self.become_keeper(stdio, held)
        self.keepers[pid] = held
        close_all(stdio)
        return True

    def become_keeper(self, stdio: list[int], held: list[int]) -> None:
        status = 1
        try:
            self.become_subreaper()
            signal.set_wakeup_fd(-1)
            close_all([self.line.detach(), *self.child_exits])
            for others in self.keepers.values():
                close_all(others)
            for fd in stdio + held:
                os.set_inheritable(fd, False)
            line = socket.socket(fileno=held[-1])
            run_program(line, stdio, self.busy)
            # The lock before the line: Segue takes the end of the line to mean that both are released.
            close_all(held)
            status = 0
        finally:
            os._exit(status)

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = child
                if (held := self.keepers.pop(pid, None)) is not None:
                    if status:
                        end_all(self.orphans, grace=0)
                    close_all(held)

    def orphans(self) -> list[int]:
        me = os.getpid()
        found = families(lambda entry: entry.parent == me and entry.pid not in self.keepers)
        return [entry.pid for entry in found if entry.alive]


def _subreaper_call() -> Callable[[], object]:
    """A function that makes its caller, in place of init, the parent of its orphaned descendants."""
    if not LINUX:
        return lambda: None
    import ctypes

    set_child_subreaper = 36
    prctl = ctypes.CDLL(None).prctl
    arguments = [ctypes.c_ulong(number) for number in (1, 0, 0, 0)]
    return lambda: prctl(set_child_subreaper, *arguments)


def serve(marks: Iterable[Mark]) -> None:
    # A guard is no stray: its keepers must be left to finish their work.
    for mark in marks:
        mark.take_off()
    # Whoever signals Segue by name or by cgroup may hit us too. We end when it has.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.chdir("/")
    close_all(fd for fd in map(int, os.listdir("/dev/fd")) if fd > 2)
    # Segue may raise its own limit later. Each program gets the one that Segue has at that time.
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (10240 if hard == resource.RLIM_INFINITY else hard, hard))
    line = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)
    Guard(line).serve()


def main() -> None:
    match sys.argv[1:]:
        case ["serve", *marks]:
            serve(map(Mark.parse, marks))
        case ["sweep", mark, owner]:
            Mark.parse(mark).end_bearers(spare=[int(owner)])
    os._exit(0)
