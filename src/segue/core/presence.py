"""Whether a person is watching a run from another process, such as the dashboard.

Each watcher holds a lock that the kernel releases, so one that dies never leaves a run waiting for it.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from segue.core import home
from segue.core.journal import Journal
from segue.core.lock import RunLock


@contextlib.contextmanager
def watching(journal: Journal, run_id: str) -> Iterator[None]:
    """For this block the run is attended: it waits for answers and approvals. It need not have begun yet."""
    assert journal.folder
    folder = _folder(journal.folder)
    folder.mkdir(exist_ok=True)
    lock = RunLock(folder / f"{home.check_run_id(run_id)}@{os.urandom(6).hex()}")
    with lock.taken():
        try:
            yield
        finally:
            lock.discard()


def is_watched(journal: Journal, run_id: str) -> bool:
    locks = _folder(journal.folder).glob(f"{run_id}@*") if journal.folder else ()
    return any(RunLock(each).is_held() for each in locks)


def _folder(project: Path) -> Path:
    return project / "locks" / "watchers"
