"""Finding processes, and ending them."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

assert sys.platform != "win32"

LINUX = sys.platform == "linux"

GRACE = 0.5
"""Seconds between SIGTERM and SIGKILL, unless Segue asks for another time."""
PATIENCE = 1.0
"""Seconds after which processes that we may not signal, such as those under sudo, are left alone."""
TICK = 0.01


class Entry:
    """A row of the system's process table."""

    def __init__(self, pid: int, parent: int, group: int, alive: bool) -> None:
        self.pid, self.parent, self.group, self.alive = pid, parent, group, alive


def process_table() -> list[Entry]:
    if LINUX:
        return [entry for pid in all_pids() if (entry := entry_of(pid))]
    rows = map(bytes.split, ps("-o", "pid=,ppid=,pgid=,stat="))
    return [Entry(int(pid), int(up), int(group), state[:1] != b"Z") for pid, up, group, state in rows]


def all_pids() -> list[int]:
    """Newest first, as those are the likeliest to be gone in a moment."""
    return [int(name) for name in reversed(os.listdir("/proc")) if name.isdigit()]


def proc_file(pid: int, name: str) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read()
    return b""


def entry_of(pid: int) -> Entry | None:
    # The fields follow the program's name, which may itself hold spaces and brackets.
    fields = proc_file(pid, "stat").rpartition(b")")[2].split(None, 18)
    if not fields:
        return None
    # A process reads as a zombie once its first thread is done, though others may still run.
    alive = fields[0] not in b"ZX" or int(fields[17]) > 1
    return Entry(pid, int(fields[1]), int(fields[2]), alive)


def ps(*options: str) -> list[bytes]:
    import subprocess

    return subprocess.run(["/bin/ps", "-A", *options], capture_output=True, env={}).stdout.splitlines()


def families(is_root: Callable[[Entry], bool]) -> list[Entry]:
    """The chosen processes and all their descendants."""
    found: list[Entry] = []
    children: dict[int, list[Entry]] = {}
    for entry in process_table():
        (found if is_root(entry) else children.setdefault(entry.parent, [])).append(entry)
    for entry in found:
        found += children.pop(entry.pid, ())
    return found


def kill(target: int, number: int = signal.SIGKILL) -> bool:
    """Signal a process, or a group if `target` is negative. Says whether the signal was delivered."""
    if abs(target) <= 1:  # These would mean init, our own group, or everybody.
        return False
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def terminate(target: int) -> None:
    kill(target, signal.SIGTERM)
    kill(target, signal.SIGCONT)  # A stopped process would never see the first.


def end_all(find: Callable[[], list[int]], grace: float) -> None:
    """End processes until `find` finds no more."""
    pids = find()
    for pid in pids:
        terminate(pid)
    deadline = time.monotonic() + grace
    while pids:
        if time.monotonic() >= deadline:
            if sum(map(kill, pids)):
                deadline = time.monotonic()
            elif time.monotonic() > deadline + PATIENCE:
                return
        time.sleep(TICK)
        pids = find()
