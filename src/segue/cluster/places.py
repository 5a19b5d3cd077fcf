"""The run's side of a worktree that a worker has: who has it, whose turn it is, and its files' way there and back."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from segue.cluster import wire
from segue.cluster.shuttle import Shuttle
from segue.core.errors import Stopped
from segue.core.work import Live
from segue.workspace import patterns, pool
from segue.workspace.site import Site
from segue.workspace.tracker import track

TOPIC = "worker of "
_SLOW_SECONDS = 3


class Place:
    """Files travel whole, before and after a step. So steps take turns, except readers of the same files."""

    def __init__(self, site: Site, live: Live) -> None:
        self.site, self._topic = site, TOPIC + site.name
        self.worker: str | None = next(reversed(live.branch.attempt.memory.recall(live, self._topic)), None)
        self._users = 0
        self._being_read: str | None = None
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def taken(self, visit: Visit) -> Iterator[None]:
        def reads() -> str | None:
            return visit.tree() if visit.live.work.mode == "read" else None

        with self._changed:
            while self._users and not (self.worker and self._being_read and self._being_read == reads()):
                if visit.live.halted:
                    raise Stopped
                self._changed.wait(0.1)
            self._users, self._being_read = self._users + 1, reads()
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    def move_to(self, worker: str | None, live: Live) -> None:
        if worker != self.worker:
            self.worker = worker
            live.branch.attempt.memory.remember(live, self._topic, worker)


class Visit:
    """One step's use of a place."""

    def __init__(self, live: Live, place: Place, shuttle: Shuttle) -> None:
        self.live, self.place, self._site, self._shuttle = live, place, place.site, shuttle
        self._folder = track(live.branch.attempt).folder_of(live)
        self._translator = wire.Translator(self._folder.path, shuttle.prefix)

    def encode(self, message: Any) -> str:
        return self._shuttle.pack(self._translator.encode(message))

    def decode(self, text: str) -> Any:
        return self._translator.decode(self._shuttle.unpack(text))

    def tree(self) -> str:
        return self._folder.snapshot() if self.live.view else self._site.present()

    def bench(self) -> wire.Json:
        """What a worker needs to make the same worktree."""
        site, config = self._site, self._site.repo.config
        brought = site.folder.private if site.folder else ()
        copied = [each for each in site.recipe.copy if each[0] == "!" or any(map(patterns.matcher([each]), brought))]
        remotes = {key: url for key, url in config.items() if key.startswith("remote.") and key.endswith(".url")}
        return {
            "commit": self.send(),
            "reading": self.live.work.mode == "read",
            "subfolder": site.prefix,
            "setup": site.recipe.setup,
            "copy": copied,
            "excludes": self._folder.own_excludes().decode(errors="replace"),
            "remotes": {key: url for key, url in remotes.items() if not wire.has_password(url)},
        }

    def send(self) -> str:
        slow = threading.Timer(_SLOW_SECONDS, self.say_queued, ["its files are still on their way to the git remote"])
        slow.start()
        try:
            return self._shuttle.send(self.tree(), pool.head_of(self._folder))
        finally:
            slow.cancel()

    def receive(self, before: str, commit: str) -> bool:
        """Make the change here that was made there. False, and nothing changes, if it conflicts with one made here."""
        after, head = self._shuttle.fetch(commit)
        if self.live.view:  # That is a copy, which is thrown away.
            return True
        with self._site.lock:
            present = self._site.present()
            merged, conflicts = self._site.repo.apply(present, before, after)
            if conflicts:
                return False
            self._folder.switch(present, merged)
            if head and head != pool.head_of(self._folder) and self.live.work.kind == "command":  # Its `git commit`.
                pool.set_head(self._folder, head)
            self._site.touch()
        return True

    def began_on(self, worker: str, attaching: bool) -> None:
        self.live.emit("worker", {"worker": wire.name_of(worker), "state": "attached" if attaching else "working"})
        self.place.move_to(worker, self.live)

    def lost(self, worker: str | None) -> None:
        if worker := worker or self.place.worker:
            self.live.emit("worker", {"worker": wire.name_of(worker), "state": "lost"})
        self.place.move_to(None, self.live)

    def say_queued(self, reason: str) -> None:
        self.live.emit("worker", {"worker": None, "state": "queued", "reason": reason})
