"""A run's files as they lie at rest, for commands that do not run it."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from segue.core import home
from segue.core.journal import Journal, RunRow
from segue.core.recording import Recording
from segue.workspace import pool, trees
from segue.workspace.folder import Folder
from segue.workspace.git import GitError, Repository
from segue.workspace.ledger import PROJECT, Ledger, Past
from segue.workspace.store import Store, ref_prefix


@contextlib.contextmanager
def checkout_folder(repo: Repository) -> Iterator[Folder]:
    with tempfile.TemporaryDirectory(prefix="segue-") as private:
        yield Folder.of_checkout(repo, Path(private))


class StoredRun:
    def __init__(self, journal: Journal, run: RunRow) -> None:
        assert journal.folder
        self.run, self.recording = run, Recording.load(journal, run, False)
        self.ledger = Ledger(run.id, self.recording)
        self.home, self.prefix = home.worktree_folder(journal.folder, run.id), ref_prefix(journal.folder, run.id)
        self.store = functools.cache(self._store)

    def stores(self) -> list[Store]:
        """One for each of its repositories that still exists."""
        found = []
        for past in self.ledger.sites.values():
            with contextlib.suppress(GitError):
                found += [] if past.is_worktree else [self.store(past.id)]
        return found

    def last_seen(self, past: Past) -> str:
        """A site's files when the run last ended, or was killed."""
        last = past.watch and self.store(past.checkout).repo.resolve(self.prefix + past.last_ref(past.watch))
        return last or past.known

    def edits_since(self) -> Iterator[dict[str, Any]]:
        """Notes of what a person has done in its worktrees since, for a copy that will not have the directories."""
        for past in (each for each in self.ledger.sites.values() if each.is_worktree):
            if gitdir := pool.gitdir_of(path := self.home / past.name):
                store, last = self.store(past.checkout), self.last_seen(past)
                if (now := store.anchor(pool.reopen(store.repo, path, gitdir).snapshot())) != last and not past.moving:
                    for step in {change.step for change in past.changes if change.after is None}:
                        yield {"is": "ended", "site": past.id, "step": step, "tree": last}
                    yield {"is": "drift", "site": past.id, "before": last, "after": now}
                    yield {"is": "seen", "site": past.id, "tree": now, "watch": 0}

    def step_diff(self, step: int, *options: str) -> str:
        changes = [each for each in self.ledger.by_step.get(step, ()) if each.before != each.after]
        pasts = [self.ledger.sites[change.site] for change in changes]
        return "".join(
            self.store(past.checkout).repo.patch(change.before, change.after or self.last_seen(past), *options)
            for change, past in zip(changes, pasts, strict=True)
        )

    def diffs(self, *options: str) -> Iterator[tuple[Past, str]]:
        """What its steps have done to each checkout, and the work of each worktree that has not been merged."""
        for past in (each for each in self.ledger.sites.values() if not each.dead):
            repo, tree = self.store(past.checkout).repo, self.last_seen(past)
            if past.is_worktree:
                old, new = past.merged, trees.work_in(repo, past, tree)
            else:
                standing = [change for change in past.changes if change.counts]
                # Up to its own last change, so that the user's later edits are not in it.
                new = max(standing, key=lambda change: change.end).after or tree if standing else tree
                old = trees.undo(repo, new, standing)[0]
            if old != new:
                yield past, repo.patch(old, new, *options)

    def title(self, past: Past) -> str:
        """For one of its `diffs`."""
        if not past.is_worktree:
            return "In your checkout" if past.id == PROJECT else f"In {past.id}"
        if past.label in self.ledger.branches:
            return f"On the branch {past.label}"
        return f"Not merged: {past.label}" + (f", on the branch {past.kept['branch']}" if past.kept else "")

    def why_no_diffs(self) -> str:
        return "" if self.ledger.sites else "It took no snapshots: it ran outside git, or only @step functions."

    def unsaved(self) -> list[Path]:
        """Its directories that hold work which is neither merged nor on a branch. The caller holds its lock."""
        found = []
        named = {past.name: past for past in self.ledger.sites.values() if past.is_worktree}
        for path in sorted(self.home.glob("*")):
            past, gitdir = named.get(path.name), pool.gitdir_of(path)
            if not path.name.startswith(pool.SPARE) and not (past and gitdir and self._is_saved(past, path, gitdir)):
                found.append(path)
        return found

    def kept_branches(self) -> Iterator[tuple[Store, str, bool]]:
        """Each branch under segue/ that is as the run left it, and whether the checkout has its work by now."""
        for past in (each for each in self.ledger.sites.values() if each.kept):
            with contextlib.suppress(GitError):
                store, kept = self.store(past.checkout), past.kept or {}
                if store.repo.resolve(f"refs/heads/{kept['branch']}") and store.may_set(kept["branch"]):
                    present = self._present(store.repo)
                    yield store, kept["branch"], store.repo.apply(present, past.merged, kept["tree"]) == (present, [])

    @functools.cache  # noqa: B019  It lives for one command.
    def _present(self, repo: Repository) -> str:
        with checkout_folder(repo) as folder:
            return folder.snapshot()

    def _is_saved(self, past: Past, path: Path, gitdir: Path) -> bool:
        try:
            repo = self.store(past.checkout).repo
            folder = pool.reopen(repo, path, gitdir)
            work = trees.work_in(repo, past, folder.snapshot())
            on_a_branch = any(past.tip in commits for commits in self.ledger.branches.values())
            kept = past.kept if past.kept and repo.resolve(f"refs/heads/{past.kept['branch']}") else {}
            saved = (past.merged, kept.get("tree"), past.tip and on_a_branch and repo.tree_of(past.tip))
            return work in saved and not pool.nested_edits(repo, folder, past.merged, work)
        except GitError:
            return False

    def _store(self, checkout: str) -> Store:
        repo = Repository(Path(self.run.setup["cwd"] if checkout == PROJECT else checkout))
        return Store(repo, self.prefix, self.home, self.ledger, lambda name, commit: None)
