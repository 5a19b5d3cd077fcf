"""Arithmetic on a site's changes: its files without some of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from segue.workspace.git import Entry, Repository
from segue.workspace.ledger import Change, Past


def undo(repo: Repository, tree: str, changes: Iterable[Change]) -> tuple[str, list[str]]:
    """`tree` without the changes, and the files where something else has been written over them. Those stay."""
    stretches: list[tuple[str, str, float]] = []
    for change in sorted(changes, key=lambda change: change.start):
        before, after, end = change.before, change.after or tree, change.end
        # Steps that overlap hold each other's edits, and steps that follow on need only one merge.
        if stretches and (change.start < stretches[-1][2] or before == stretches[-1][1]):
            before, last_after, last_end = stretches.pop()
            after, end = (after, end) if end > last_end else (last_after, last_end)
        stretches.append((before, after, end))
    conflicts: set[str] = set()
    for before, after, _ in reversed(stretches):
        tree, found = repo.carry(tree, after, before)
        conflicts.update(found)
    return tree, sorted(conflicts)


def paths_of(repo: Repository, changes: Iterable[Change]) -> set[str]:
    return {path for change in changes for path in repo.changes(change.before, change.after or change.before)}


def work_in(repo: Repository, past: Past, tree: str) -> str:
    """A worktree's files less what `setup` did, and the files that its reading steps made, such as a test's caches.

    A reading step's edit to an existing file stays: if a check mends a file and passes, the mended one must land.
    """
    writers = [change for change in past.changes if change.kind != "read"]
    litter: dict[str, tuple[Entry, Entry]] = {}
    for change in past.changes:
        # Beside a writer, there is no telling whose edit is whose.
        if change.kind == "read" and change.after and not any(map(change.overlaps, writers)):
            for path, (old, new) in repo.changes(change.before, change.after).items():
                if old is None or path in litter or not change.step:
                    litter[path] = (litter[path][0] if path in litter and litter[path][1] == old else old), new
    now = repo.changes(past.merged, tree) if litter else {}
    return repo.edit(tree, {path: old for path, (old, new) in litter.items() if path in now and now[path][1] == new})


class Without:
    """A site's files less a list of changes that keeps growing, as it does while siblings open and land."""

    def __init__(self, repo: Repository) -> None:
        self._repo = repo
        self._last: tuple[Sequence[Change], str, str] | None = None

    def __call__(self, tree: str, excluded: Sequence[Change], others: Sequence[Change]) -> str:
        repo = self._repo
        if self._last and excluded[: len(self._last[0])] == self._last[0] and _apart(excluded):
            # From the last answer, or the hundredth worktree would undo 99 merges one by one.
            earlier, was, answer = self._last
            result = repo.carry(answer, was, undo(repo, tree, excluded[len(earlier) :])[0])[0]
        else:
            result = undo(repo, tree, excluded)[0]
            for other in others:  # One that ran beside an excluded step was undone with it.
                if other.start < other.end and other.after and any(map(other.overlaps, excluded)):
                    result = repo.carry(result, other.before, other.after)[0]
        self._last = (excluded, tree, result) if excluded and _apart(excluded) else None
        return result


def _apart(changes: Sequence[Change]) -> bool:
    return all(change.kind == "merge" for change in changes)
