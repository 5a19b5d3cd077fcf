"""Which worker has a worktree, and whose turn it is to use it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from segue.core.errors import Stopped
from segue.core.work import Live
from segue.workspace import pool
from segue.workspace.site import Site
from segue.workspace.tracker import track


class Place:
    """Files travel whole, before and after a step. So steps take turns, except readers of the same files."""

    def __init__(self, site: Site, live: Live) -> None:
        self.site, self._topic = site, f"worker of {site.name}"
        self.worker: str | None = next(reversed(live.branch.attempt.memory.recall(live, self._topic)), None)
        self._users, self._shared_tree = 0, ""
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def taken(self, live: Live) -> Iterator[tuple[str, str | None]]:
        """Gives the files that the step starts from, and their HEAD."""
        with self._changed:
            while self._users and not (self.worker and self._sharing(live) == self._shared_tree != ""):
                if live.halted:
                    raise Stopped
                self._changed.wait(0.1)
            folder = track(live.branch.attempt).folder_of(live)
            files = self._tree(live), pool.head_of(folder)
            self._users, self._shared_tree = self._users + 1, files[0] if live.work.mode == "read" else ""
        try:
            yield files
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    def move_to(self, worker: str | None, live: Live) -> None:
        if worker != self.worker:
            self.worker = worker
            live.branch.attempt.memory.remember(live, self._topic, worker)

    def receive(self, live: Live, before: str, after: str, head: str | None) -> None:
        """Make the change here that the step made there. What a person has saved here meanwhile stays."""
        if live.view:  # That was a copy, which is thrown away.
            return
        site = self.site
        with site.lock:
            assert site.folder
            present = site.present()
            site.folder.switch(present, site.repo.carry(present, before, after)[0])
            if head and head != pool.head_of(site.folder) and live.work.kind == "command":  # The flow's `git commit`.
                pool.set_head(site.folder, head)
            site.touch()

    def _sharing(self, live: Live) -> str:
        return self._tree(live) if live.work.mode == "read" and self._shared_tree else ""

    def _tree(self, live: Live) -> str:
        return track(live.branch.attempt).folder_of(live).snapshot() if live.view else self.site.present()
