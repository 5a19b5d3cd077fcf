"""A keeper: the parent of one program, which outlives all that the program starts."""

from __future__ import annotations

import marshal
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

assert sys.platform != "win32"

from .table import GRACE, LINUX, PATIENCE, TICK, Entry, families, kill, terminate
from .wire import BAD_DIRECTORY, BAD_PROGRAM, EXITED, LENGTH, ORDER, REPORT, STARTED, readable, receive, send

LINGER = 0.25
"""Seconds that a program's leftovers get to finish by themselves."""
LAST_WORDS = 8.0
"""Seconds for a program that runs after Segue's death. The next owner of the run waits 15 for its lock."""


class Keeper:
    """Watches one program, and does not return while anything that it started is alive.

    The program leads a new session, so the groups of its descendants hold nobody else. Signals go to those
    groups, which also reaches a child that is being forked at that moment.
    """

    def __init__(self, line: socket.socket, program: int, child_exits: int) -> None:
        self.line = line
        self.program = program
        self.child_exits = child_exits
        self.running = True
        self.listening = True
        self.groups = {program}
        self.deadline = float("inf")
        """When the grace is over. Infinite until the tree is to end."""

    def keep(self) -> None:
        while not self.is_empty() and self.running and not self.ending:
            self.pause(None)
        leftovers_due = time.monotonic() + LINGER
        if self.empties(lambda: 0 if self.ending else leftovers_due):
            return
        if not self.ending:
            self.end_within(GRACE)
        if not self.ask_to_end():
            self.force_to_end()

    def ask_to_end(self) -> bool:
        asked = set()
        if LINUX and self.running:
            # Most trees are a single group, and end before anyone has had to read the process table.
            terminate(-self.program)
            asked.add(self.program)
            soon = time.monotonic() + 2 * TICK
            if self.empties(lambda: min(soon, self.deadline)):
                return True
        for group in self.groups_of(self.members()):
            if group not in asked:
                terminate(-group)
        return self.empties(lambda: self.deadline)

    def force_to_end(self) -> None:
        progress = time.monotonic()
        while not self.is_empty() and time.monotonic() < progress + PATIENCE:
            members = self.members()
            for group in self.groups_of(members):
                kill(-group)
            if any(entry.alive and kill(entry.pid, 0) for entry in members):
                progress = time.monotonic()
            self.pause(TICK)

    @property
    def ending(self) -> bool:
        return self.deadline != float("inf")

    def end_within(self, grace: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + min(grace, 1e9))

    def members(self) -> list[Entry]:
        if LINUX:
            me = os.getpid()
            return families(lambda entry: entry.parent == me)
        # Orphans go to init here, so their group is all that they can be known by.
        members = families(lambda entry: entry.group in self.groups)
        self.groups = {entry.group for entry in members}
        return members

    def groups_of(self, members: list[Entry]) -> list[int]:
        """The program's own comes first, or a wrapper could see its child die and exit with success."""
        groups = dict.fromkeys(entry.group for entry in members)
        return sorted(groups, key=lambda group: group != self.program)

    def is_empty(self) -> bool:
        """Reap the dead, report the program's exit, and say whether the whole tree is gone."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.program and self.running:
                    self.running = False
                    send(self.line, REPORT.pack(EXITED, os.waitstatus_to_exitcode(child[1])))
        except ChildProcessError:
            # A subreaper inherits every orphan, so no children means no descendants.
            return LINUX or not any(kill(-group, 0) for group in self.groups)
        return False

    def empties(self, by: Callable[[], float]) -> bool:
        """Wait for the tree to be gone, up to a time that an order may bring forward."""
        while not self.is_empty():
            if (left := by() - time.monotonic()) <= 0:
                return False
            self.pause(left if LINUX else min(left, TICK))
        return True

    def pause(self, timeout: float | None) -> None:
        """Sleep until a child exits or Segue has news."""
        line = [self.line.fileno()] if self.listening else []
        for fd in readable([self.child_exits, *line], timeout):
            if fd == self.child_exits:
                os.read(fd, 4096)
            elif order := receive(self.line, ORDER.size):
                self.end_within(*ORDER.unpack(order))
            else:
                self.listening = False
                self.end_within(GRACE)


SIGNALS = {int(number) for number in signal.valid_signals()} - {signal.SIGKILL, signal.SIGSTOP}


def run_program(line: socket.socket, stdio: Sequence[int], busy: tuple[int, int]) -> None:
    """The life of a keeper."""
    length = receive(line, LENGTH.size)
    if not (body := length and receive(line, *LENGTH.unpack(length))):
        return
    program, argv, cwd, env, open_files, after_death = marshal.loads(body)
    if after_death and not _outlives_segue(line, busy):
        return
    child_exits = watch_children()[0]
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, open_files)
    for target, fd in enumerate(stdio):
        os.dup2(fd, target)
    failure = BAD_DIRECTORY
    try:
        os.chdir(cwd)
        failure = BAD_PROGRAM
        pid = os.posix_spawn(program, argv, env, setsid=True, setsigdef=SIGNALS)
    except OSError as error:
        send(line, REPORT.pack(failure, error.errno))
        return
    send(line, REPORT.pack(STARTED, pid))
    # Only the program may hold its pipes and its directory.
    for target, fd in enumerate(stdio):
        os.dup2(child_exits, target)
        os.close(fd)
    os.chdir("/")
    keeper = Keeper(line, pid, child_exits)
    if after_death:
        keeper.listening = False
        due = time.monotonic() + LAST_WORDS
        keeper.empties(lambda: due)
        keeper.end_within(GRACE)
    keeper.keep()


def _outlives_segue(line: socket.socket, busy: tuple[int, int]) -> bool:
    """Wait until Segue has died and the other keepers have ended their trees, or until it calls the wait off."""
    os.close(busy[1])
    send(line, REPORT.pack(STARTED, os.getpid()))
    if receive(line, ORDER.size):
        send(line, REPORT.pack(EXITED, 0))
        return False
    readable([busy[0]], GRACE + PATIENCE + 1)
    return True


def watch_children() -> tuple[int, int]:
    """A pipe that becomes readable when a child exits."""
    read, write = os.pipe()
    os.set_blocking(write, False)
    signal.set_wakeup_fd(write, warn_on_full_buffer=False)
    return read, write
