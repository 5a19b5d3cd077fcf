"""Taking retired steps' changes out of the files."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from segue.core.branch import Branch
from segue.core.recording import Record
from segue.workspace import trees
from segue.workspace.ledger import Change
from segue.workspace.site import Site

if TYPE_CHECKING:
    from segue.workspace.tracker import Tracker


class Rewind:
    """Works out what goes with the doomed steps, and the patch. Making one changes nothing."""

    def __init__(self, tracker: Tracker, doomed: Sequence[Record], current: Callable[[], dict[int, Record]]) -> None:
        self._tracker, self._current = tracker, current
        self._doomed = {record.id: record for record in doomed}
        while more := {id for site in self._sites() for id in self._fall_with(site) if id not in self._doomed}:
            self._doomed |= {record.id: record for record in _from(more, current())}
        self.records = list(self._doomed.values())
        self.patch, self.paths, self.conflicts = "", list[str](), list[str]()
        for site in self._sites():
            present, rewound, conflicts = self._undo(site)
            self.conflicts += [path if site.past.id == "." else str(site.path / path) for path in conflicts]
            if not site.past.is_worktree:
                self.patch += site.repo.patch(present, rewound)
                self.paths += site.repo.changes(present, rewound)
        self.untracked = any(
            record.kind == "step" and record.mode == "write" and record.id not in tracker.ledger.by_step
            for record in self.records
        )

    def carry_out(self, branch: Branch, keep_files: bool, retire: Callable[[], None]) -> None:
        branch.attempt.style.blocking(lambda: self._carry_out(branch, keep_files, retire), None)

    def _carry_out(self, branch: Branch, keep_files: bool, retire: Callable[[], None]) -> None:
        sites = self._sites()
        with contextlib.ExitStack() as locks:
            notes: list[tuple[Site, str, dict[str, Any]]] = []
            for site in sites:
                locks.enter_context(site.lock)
                present, rewound, conflicts = self._undo(site)  # Again: a person may have worked meanwhile.
                site.store.anchor(rewound)
                if conflicts or (keep_files and not site.past.is_worktree):
                    # What stays is now an outside edit, which the reading steps before it never saw.
                    notes.append((site, "drift", {"before": rewound, "after": present}))
                    rewound = present
                elif present != rewound and not site.past.is_worktree:
                    branch.span.emit(
                        "rewound", {"paths": list(site.repo.changes(present, rewound)), "saved": site.save(present)}
                    )
                move = {"before": present, "after": rewound, "on_disk": bool(site.folder) and present != rewound}
                notes.append((site, "move", move | self._survivors(site)))
            # One commit: steps retired without their files, or files without their steps, would both be stale.
            with branch.attempt.log.together():
                for site, kind, fields in notes:
                    site.note(kind, **fields)
                retire()
            for id in self._doomed:
                self._tracker.ledger.drop(id)
            for site in sites:
                site.finish_move()

    def _sites(self) -> list[Site]:
        """Those that doomed steps changed, less worktrees that go with them."""
        changes = (change for id in self._doomed for change in self._tracker.ledger.by_step.get(id, ()))
        ids = sorted({change.site for change in changes if change.counts})
        sites = [self._tracker.sites[id] for id in ids]
        return [
            site
            for site in sites
            if not (site.past.is_worktree and (site.past.dead or int(site.past.id) in self._doomed))
        ]

    def _changes(self, site: Site) -> list[Change]:
        return [change for change in site.past.changes if change.counts and change.step in self._doomed]

    def _later(self, site: Site) -> list[Change]:
        """The surviving changes that were made over doomed ones."""
        earliest = min(change.start for change in self._changes(site))
        later = (each for each in site.past.changes if each.end > earliest and each.step not in self._doomed)
        return [each for each in later if each.counts or (each.kind in ("failed", "merge") and not each.dropped)]

    def _fall_with(self, site: Site) -> Iterator[int]:
        doomed, repo = self._changes(site), site.repo
        touched = trees.paths_of(repo, doomed)
        for change in self._later(site):
            record = self._current().get(change.step)
            if record is None or record.mode == "once":
                continue
            if change.kind != "merge" or any(map(change.overlaps, doomed)):
                yield change.step
            elif not touched.isdisjoint(trees.paths_of(repo, [change])):
                without = trees.undo(repo, change.before, [each for each in doomed if each.end < change.start])[0]
                if repo.apply(without, change.before, change.after or change.before)[1]:
                    yield change.step

    def _undo(self, site: Site) -> tuple[str, str, list[str]]:
        present = site.present()
        rewound, conflicts = trees.undo(site.repo, present, self._changes(site))
        if not site.past.is_worktree:  # The flow may have been edited while a step ran. That edit is why we are here.
            own = set(filter(self._tracker.own_files(site), [*site.repo.changes(rewound, present), *conflicts]))
            rewound, conflicts = (
                site.repo.restore(rewound, present, own),
                [path for path in conflicts if path not in own],
            )
            conflicts += site.folder.in_the_way(present, rewound) if site.folder else []
        return present, rewound, conflicts

    def _survivors(self, site: Site) -> dict[str, Any]:
        """What becomes of the later merges that still apply: their gates run again."""
        doomed, merges = self._changes(site), [each for each in self._later(site) if each.kind == "merge"]
        notes: dict[str, Any] = {"suspect": [each.start for each in merges if each.gate]}
        if site.past.is_worktree and any(each.head for each in doomed):  # The survivors' commits get a clean line.
            first = min(each.start for each in doomed)
            tip = next(
                (
                    each.head
                    for each in reversed(site.past.changes)
                    if each.start < first and each.head and not each.dropped
                ),
                site.past.head,
            )
            notes["heads"] = {}
            for merge in (each for each in merges if each.head and each.after):
                assert tip and merge.after
                tree = site.repo.carry(site.repo.tree_of(tip), merge.before, merge.after)[0]
                tip = notes["heads"][str(merge.start)] = site.store.anchor(site.repo.commit(tree, tip, merge.message))
        return notes


def _from(ids: set[int], records: dict[int, Record]) -> Iterator[Record]:
    """These steps, and whatever comes after one in its own branch, as that can never be replayed again."""
    first = {records[id].node: id for id in sorted(ids, reverse=True)}
    own = [each for each in records.values() if each.node in first and each.mode != "once"]
    # An edit can add a reading step ahead of older ones. Then its id is higher, and only its place tells.
    earlier = {(each.node, each.place) for each in own if each.id <= first[each.node]}
    for node, id in first.items():
        for place, children in node.opened_at.items():
            if any(record.id < id for child in children for record in child.records()):
                earlier.add((node, place))
    for each in own:
        is_ahead = each.mode == "read" and (each.node, each.place) in earlier
        if each.id in ids or (each.id > first[each.node] and not is_ahead):
            yield each


def start_afresh(site: Site, changes: Sequence[Change]) -> None:
    """In a worktree, a step that is tried again begins where it began before. The caller holds the lock."""
    present = site.present()
    others = [each for each in site.past.changes if each.counts and each not in changes]
    if not any(change.overlaps(other) for change in changes for other in others):  # Or their work would go too.
        rewound = trees.undo(site.repo, present, changes)[0]
        if site.unsure and rewound != present:
            command = f"git diff {rewound[:12]} {site.save(present)}"
            site.warn(f"An interrupted step starts again. If you had edited {site.path} since, see: {command}")
        site.move(present, rewound, undone=[change.start for change in changes])
