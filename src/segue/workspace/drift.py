"""Files that changed while the run was not looking, and which finished steps that puts in doubt."""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import filterfalse

from segue.core.recording import Record
from segue.workspace import trees
from segue.workspace.ledger import Change, Drift
from segue.workspace.site import Site

GONE = "its changes to the files are gone"
OLD_GREEN = "files have changed since it ran"


class Drifts:
    """Judges one site, by its files at the start of the attempt."""

    def __init__(self, site: Site, is_own: Callable[[str], bool], sources: Collection[str]) -> None:
        self._site, self._repo, self._past = site, site.repo, site.past
        self._is_own, self._sources = is_own, sources
        self._present = site.past.known
        standing = [change for change in site.past.changes if change.counts]
        self._last_change = max((change.end for change in standing), default=0)
        self._last_direct = max((change.end for change in standing if change.kind == "write"), default=0)

    def catch_up(self) -> None:
        """Work out what became of the files since the last attempt, and finish what it left half done."""
        site, past = self._site, self._past
        last = self._repo.resolve(site.last_ref(past.watch)) if past.watch else None
        last = site.folder.without_private(last, past.known) if last and site.folder else last
        present = site.present()
        if past.moving:
            last, whole = last and self._completed(last), self._completed(present)
            if site.folder and not site.tracker.attempt.dry_run:
                site.folder.switch(present, whole)
            present = site.store.anchor(whole)
            site.note("moved")
        interrupted = {change.step for change in past.changes if change.after is None}
        # Without the guard's last snapshot, whatever is new counts as the interrupted step's.
        expected = past.known if past.asking else last or (present if interrupted else past.known)
        site.unsure = bool(interrupted and not last)
        for step in interrupted:
            site.note("ended", step=step, tree=site.store.anchor(last or present))
        present = present if site.folder else site.store.anchor(last or present)
        self.observe(site.store.anchor(expected), present)
        site.note("seen", tree=present, watch=0)

    def observe(self, expected: str, present: str) -> bool:
        if drifted := self._differ(expected, present):
            self._site.note("drift", before=expected, after=present)
        return drifted

    def of_reading(self, record: Record) -> str | None:
        """What was read after the last change to the files is read again once they differ."""
        return OLD_GREEN if record.id > self._last_change and self._drifted_since(record.id) else None

    def of_change(self, change: Change) -> str | None:
        if change.counts and change.after and change.before != change.after:
            lost = (drift for drift in self._past.drifts if drift.seq > change.end and self._loses(drift, change))
            if any(lost) and not self._holds(self._present, change):
                return GONE
        return None

    def needs_gate(self, merge: Change) -> bool:
        """Whether a merge's green is no longer about these files."""
        return merge.suspect or (merge.end > self._last_direct and self._drifted_since(merge.checked))

    def _drifted_since(self, seq: float) -> bool:
        # Files that have come back to what they were, as after `git stash pop`, have not.
        first = next((drift for drift in self._past.drifts if drift.seq > seq), None)
        return first is not None and self._differ(first.before, self._present)

    def _differ(self, old: str, new: str) -> bool:
        paths = set(filterfalse(self._is_own, self._repo.changes(old, new)))
        if not paths or not paths.issubset(self._sources):
            return bool(paths)
        # A module that the flow imports is its source, unless it is also what the steps work on.
        return not paths.isdisjoint(trees.paths_of(self._repo, (each for each in self._past.changes if each.counts)))

    def _loses(self, drift: Drift, change: Change) -> bool:
        touched = not trees.paths_of(self._repo, [change]).isdisjoint(self._repo.changes(drift.before, drift.after))
        return touched and self._holds(drift.before, change) and not self._holds(drift.after, change)

    def _holds(self, tree: str, change: Change) -> bool:
        """Whether there is anything of the change in the tree to undo."""
        undone, conflicts = trees.undo(self._repo, tree, [change])
        return not all(map(self._is_own, [*conflicts, *self._repo.changes(tree, undone)]))

    def _completed(self, tree: str) -> str:
        """A tree in which the move is complete. Files that are in neither of its states are a person's."""
        assert self._past.moving
        before, after = self._past.moving
        departed = self._repo.changes(before, tree)
        return self._repo.edit(
            tree, {path: new for path, (_, new) in self._repo.changes(before, after).items() if path not in departed}
        )
