"""How processes that a flow starts by itself are found once Segue is dead."""

from __future__ import annotations

import os
import resource
import sys
from collections.abc import Collection

assert sys.platform != "win32"

from .table import GRACE, LINUX, all_pids, end_all, entry_of, proc_file, ps


class Mark:
    """Something that all descendants of a process inherit, and by which they can be found once it is dead.

    On Linux it is a random, unreachably high value of a resource limit that has no effect anyway. Unlike a
    variable, that survives `env={}`, shows in forks, and is read with one system call. Nested runs each take
    another limit. Where none is to be had, the mark is a variable in the environment.
    """

    IDLE_LIMITS = (10, 15, resource.RLIMIT_RSS) if LINUX else ()  # RLIMIT_LOCKS and RLIMIT_RTTIME come first.
    UNLIMITED = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)
    NO_LIMIT = -1

    def __init__(self, limit: int, value: int) -> None:
        self.limit, self.value = limit, value
        self.variable = f"SEGUE_MARK_{value:X}"

    @classmethod
    def new(cls) -> Mark:
        free = (limit for limit in cls.IDLE_LIMITS if resource.getrlimit(limit) == cls.UNLIMITED)
        return cls(next(free, cls.NO_LIMIT), 1 << 62 | int.from_bytes(os.urandom(7)))

    @classmethod
    def parse(cls, text: str) -> Mark:
        return cls(*map(int, text.split(":")))

    def __str__(self) -> str:
        return f"{self.limit}:{self.value}"

    def put_on(self) -> None:
        if self.limit == self.NO_LIMIT:
            os.environ[self.variable] = "1"
        else:
            resource.setrlimit(self.limit, (self.value, resource.RLIM_INFINITY))

    def take_off(self) -> None:
        if self.limit == self.NO_LIMIT:
            os.environ.pop(self.variable, None)
        else:
            resource.setrlimit(self.limit, self.UNLIMITED)

    def end_bearers(self, spare: Collection[int]) -> None:
        end_all(lambda: [pid for pid in self._bearers() if pid not in spare], GRACE)

    def _bearers(self) -> list[int]:
        if not LINUX:
            rows = ps("-Eww", "-o", "pid=,command=")
            return [int(row.split()[0]) for row in rows if f"{self.variable}=1".encode() in row]
        found: list[int] = []
        seen: set[int] = set()
        # List again until nothing is new: a bearer may fork and exit between the listing and the look at it.
        for _ in range(100):
            if not (new := [pid for pid in all_pids() if pid not in seen]):
                break
            seen.update(new)
            found += [pid for pid in new if self._is_on(pid) and (entry := entry_of(pid)) and entry.alive]
        return found[::-1]  # Parents first, or a shell could see its child die and go on to its next command.

    def _is_on(self, pid: int) -> bool:
        if sys.platform == "linux" and self.limit != self.NO_LIMIT:
            try:
                return resource.prlimit(pid, self.limit)[0] == self.value
            except OSError:
                return False
        return f"{self.variable}=1".encode() in proc_file(pid, "environ")
