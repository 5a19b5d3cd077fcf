"""A directory that steps work in, live: the user's checkout, or a worktree.

A worktree is a list of changes first and a directory second. It gets one only while something needs its files,
so replaying a finished worktree costs no checkout.
"""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from segue.workspace import pool, process, trees
from segue.workspace.commands import display, failure, run_within
from segue.workspace.environment import redirected
from segue.workspace.folder import Folder
from segue.workspace.git import GitError
from segue.workspace.ledger import Change, Past
from segue.workspace.store import Store

if TYPE_CHECKING:
    from segue.core.work import Live
    from segue.workspace.tracker import Tracker


T = TypeVar("T")
_MOMENT = 1.0


@dataclass(frozen=True)
class Recipe:
    """What a worktree needs besides its files."""

    copy: list[str] = field(default_factory=list)
    setup: str | list[str] | None = None


class Site:
    def __init__(self, tracker: Tracker, store: Store, past: Past, folder: Folder | None = None) -> None:
        self.tracker, self.store, self.repo, self.past, self.folder = tracker, store, store.repo, past, folder
        self.name = f"worktree {past.id}"
        self.path = store.pool.home / past.name if past.is_worktree else self.repo.root
        cwd = tracker.attempt.cwd.resolve()
        self.prefix = cwd.relative_to(self.repo.root).as_posix() if cwd.is_relative_to(self.repo.root) else "."
        """The flow's directory within the repository."""
        self.lock = threading.RLock()
        self.running = 0
        self.unsure = False
        """The guard died too, so an interrupted step's changes may include a person's."""
        self.without = trees.Without(self.repo)
        # The rest is what the flow says of a worktree, in each attempt.
        self.recipe = Recipe()
        self.protect: list[str] = []
        self.branch: str | None = None
        self.outer: Site | None = None
        self.opened = self.in_block = self.held = False
        self.seen_red: set[str] = set()
        """Commands that the flow has seen fail here."""
        self._copied: list[str] | None = None
        self.exposed = False
        """Something other than a step knows its path, and may write there at any time."""
        self._latest: tuple[float, str] | None = None
        self._last_start: tuple[object, float, Any] | None = None
        self._watcher: process.Process | None = None
        self._preparing = threading.Lock()

    def note(self, kind: str, /, **fields: Any) -> int:
        return self.tracker.note(kind, site=self.past.id, **fields)

    def warn(self, message: str) -> None:
        self.tracker.attempt.span.emit("log", {"level": "warning", "message": message})

    def save(self, tree: str) -> str:
        """Put files that are about to be undone under a ref that a person can be told of."""
        ref = f"{self.store.prefix}saved-{self.tracker.attempt.log.seq}"
        self.repo.git("update-ref", ref, tree)
        return ref

    def present(self) -> str:
        with self.lock:
            if not self.folder:
                return self.past.known
            self._latest = time.monotonic(), self.store.anchor(self.folder.snapshot())
            return self._latest[1]

    def lately(self) -> str:
        """As `present`, but a worktree that nothing can have written in since a moment ago is not looked at again."""
        with self.lock:
            quiet = self.past.is_worktree and not (self.running or self.exposed)
            latest = self._latest
            return latest[1] if quiet and latest and time.monotonic() - latest[0] < _MOMENT else self.present()

    @contextlib.contextmanager
    def still(self) -> Iterator[None]:
        """A block in which no code of the flow's runs, so that one look at the files serves for all of it."""
        with self.lock:
            self.lately()
            exposed, self.exposed = self.exposed, False
            try:
                yield
            finally:
                self.exposed |= exposed

    def touch(self) -> None:
        self._latest = None

    def work(self, tree: str | None = None) -> str:
        """What there is to merge or commit."""
        with self.lock:
            return self.store.anchor(trees.work_in(self.repo, self.past, tree or self.present()))

    def start_for(self, sibling_of: object, choose: Callable[[], T]) -> T:
        """Where a worktree of its starts. Siblings that open within a moment of each other share one look."""
        with self.lock:
            last = self._last_start
            if not (sibling_of and last and last[0] == sibling_of and time.monotonic() - last[1] < _MOMENT):
                last = self._last_start = sibling_of, time.monotonic(), choose()
            start: T = last[2]
            return start

    def position(self, is_before: Callable[[Change], bool]) -> str:
        """Its present files, less the changes of steps that did not happen before some point."""
        with self.lock:
            standing = [change for change in self.past.changes if change.counts]
            tree = self.work() if self.past.is_worktree else self.present()
            excluded = [change for change in standing if not is_before(change)]
            return (
                self.without(tree, excluded, [change for change in standing if is_before(change)]) if excluded else tree
            )

    def move(self, before: str, after: str, changes: Sequence[dict[str, Any]] = (), **more: Any) -> None:
        """Change its files, once or not at all: the intent is on disk first, and a resume completes it.

        The caller holds `lock`.
        """
        on_disk = bool(self.folder) and before != after
        self.note("move", before=before, after=self.store.anchor(after), changes=changes, on_disk=on_disk, **more)
        self.finish_move()

    def finish_move(self) -> None:
        self.tracker.attempt.flush()
        if self.past.moving and self.folder:
            before, after = self.past.moving
            try:
                saved = self.folder.switch(before, after)
            except (OSError, GitError) as error:  # Nothing may build on half a change. A resume completes it.
                self.tracker.attempt.stop(f"files in {self.path} could not be changed, so mend that first ({error})")
                raise
            self.touch()
            self.note("moved")
            if saved:
                self.note("drift", before=after, after=self.present())
                self.warn(f"You saved {', '.join(saved)} while Segue was changing it. Your version stays.")
                self.tracker.attempt.restart = "files changed while they were being landed"
        self.follow_tip()

    def follow_tip(self) -> None:
        if self.folder and self.past.is_worktree and (tip := self.past.tip):
            marker = self.folder.gitdir / "segue-head"
            if not marker.exists() or marker.read_text() != tip:
                pool.set_head(self.folder, tip)

    # Its directory

    def materialise(self) -> Folder:
        with self.lock:
            if not self.folder:
                assert self.past.tip
                self.folder = self.store.pool.take(self.past.known, self.past.tip, self.path)
                (self.path / self.prefix).mkdir(parents=True, exist_ok=True)
                pool.copy_ignored(self.folder, self.recipe.copy)
                self._copied, self._latest = self.recipe.copy, (time.monotonic(), self.past.known)
            self.watch()
            return self.folder

    def prepare(self, live: Live) -> None:
        """Make it ready for a step."""
        with self._preparing:
            marker, recipe = self.materialise().gitdir / "segue-ready", json.dumps(vars(self.recipe))
            if self.past.is_worktree and not (marker.exists() and marker.read_text() == recipe):
                assert self.folder
                if self._copied != self.recipe.copy:
                    pool.copy_ignored(self.folder, self.recipe.copy)
                if self.recipe.setup:
                    self._set_up(live, self.recipe.setup)
                marker.write_text(recipe)

    def watch(self) -> None:
        """If Segue is killed, have its files noted then. Later edits can so be told from an interrupted step's."""
        with self.lock:
            if self.folder and not self._watcher and self.store.prefix:
                watch = self.tracker.attempt.log.seq + 1
                script, env = self.folder.script_to_snapshot(self.last_ref(watch))
                self._watcher = process.after_death(script, env=env, lock=self.tracker.attempt.lock)
                self.note("seen", tree=self.past.known, watch=watch)

    def last_ref(self, watch: int) -> str:
        return self.tracker.ref_prefix + self.past.last_ref(watch)

    def let_go(self, recycle: bool) -> None:
        """Note its files, and stop watching them."""
        with self.lock:
            try:
                if self.folder:
                    self.note("seen", tree=self.lately(), watch=0)
                    self.tracker.attempt.flush()
            finally:
                watcher, self._watcher = self._watcher, None
                if watcher:
                    watcher.close()
            if recycle and self.folder and not self.nested_edits():
                folder, self.folder = self.folder, None
                self.store.pool.give_back(folder)

    def nested_edits(self) -> list[str]:
        return pool.nested_edits(self.repo, self.folder, self.past.merged, self.past.known)

    def _set_up(self, live: Live, setup: str | list[str]) -> None:
        # As a reading step of no record, so that what it leaves is not merged.
        self.note("began", step=0, kind="read", tree=self.present())
        try:
            env = redirected(self.repo.root, self.path, self.prefix, {}, installing=True)
            result = run_within(live, setup, self.path / self.prefix, env)
        finally:
            self.note("ended", step=0, tree=self.present())
        if not result:
            raise failure(display(setup), result)
