"""One owner per run, by a lock that the kernel releases."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from segue.core.errors import RunBusy

_GUARD_SECONDS = 15  # How long a dead owner's guard may take to end its processes.
_held: set[RunLock] = set()

if sys.platform == "win32":
    import msvcrt

    def _take(fd: int) -> None:
        os.lseek(fd, 64, os.SEEK_SET)  # Past the pid, because a locked byte cannot be read.
        msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _take(fd: int) -> None:
        # flock, because it lasts while any process holds the descriptor: the guard gets a copy.
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _let_go() -> None:
        """A forked worker that outlived the run would otherwise keep it locked."""
        for lock in list(_held):
            lock.release()

    os.register_at_fork(after_in_child=_let_go)


class RunLock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.fd: int | None = None

    def acquire(self, run_id: str) -> None:
        began = time.monotonic()
        while not self._try():
            # A short wait gets past `segue ls`, which takes the lock for an instant to test it.
            waited, owner = time.monotonic() - began, self.owner()
            if waited > 0.2 and (waited > _GUARD_SECONDS or is_alive(owner)):
                raise RunBusy(
                    f"Run {run_id} is already running, in process {owner}. "
                    f"Watch it with `segue logs {run_id} -f`, or end it with `segue stop {run_id}`."
                )
            time.sleep(0.01)
        assert self.fd is not None
        os.lseek(self.fd, 0, os.SEEK_SET)
        os.write(self.fd, b"%-20d" % os.getpid())
        _held.add(self)

    @contextlib.contextmanager
    def owning(self, run_id: str) -> Iterator[None]:
        """Hold it for a block, or raise `RunBusy`."""
        self.acquire(run_id)
        try:
            yield
        finally:
            self.release()

    @contextlib.contextmanager
    def taken(self, pause: Callable[[float], object] = time.sleep) -> Iterator[None]:
        """Hold it for a block, however long that takes to begin."""
        while not self._try():
            pause(0.005)
        try:
            yield
        finally:
            self.release()

    def release(self) -> None:
        _held.discard(self)
        fd, self.fd = self.fd, None
        if fd is not None:
            os.close(fd)

    def discard(self) -> None:
        """Release the lock of a run that is gone. Its number is never used again."""
        self.release()
        self._path.unlink(missing_ok=True)

    def is_held(self) -> bool:
        """Whether anyone owns the run now."""
        for _ in range(3):  # Somebody else may be testing it too.
            if not self._path.exists() or self._try():
                self.release()
                return False
            time.sleep(0.002)
        return True

    def owner(self) -> int:
        return int(self._path.read_bytes().strip() or 0)

    def _try(self) -> bool:
        fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            _take(fd)
        except (BlockingIOError, PermissionError):
            os.close(fd)
            return False
        self.fd = fd
        return True


def is_alive(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
