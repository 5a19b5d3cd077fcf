"""One run's share of one repository: its refs, its branches and its directories."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from segue.workspace.git import GitError, Repository
from segue.workspace.ledger import Ledger
from segue.workspace.pool import Pool


def ref_prefix(project: Path, run_id: str) -> str:
    """Several journals may use one repository, and none may take another's refs for its own."""
    tag = hashlib.blake2b(os.fsencode(project.resolve()), digest_size=6).hexdigest()
    return f"refs/segue/{tag}/{run_id}/"


class Store:
    def __init__(
        self, repo: Repository, prefix: str | None, home: Path, ledger: Ledger, on_branch: Callable[[str, str], None]
    ) -> None:
        """With no `prefix`, as in a preview, it writes no ref."""
        self.repo, self.pool = repo, Pool(repo, home)
        self.prefix, self._ledger, self._on_branch = prefix, ledger, on_branch
        self._anchored: set[str] = set()
        self._loose = False
        self.start_commit = functools.lru_cache(64)(self._start_commit)

    def anchor(self, id: str) -> str:
        """Keep an object from `git gc`. A ref to a tree stays out of `git log --all`."""
        if self.prefix and id not in self._anchored:
            self.repo.git("update-ref", f"{self.prefix}{id}", id)
            self._anchored.add(id)
            self._loose = True
        return id

    def _start_commit(self, tree: str, origin: str | None) -> str:
        """A worktree's first HEAD, which holds just its files, so that `git diff` there shows only its own work."""
        if origin and self.repo.tree_of(origin) == tree:
            return origin
        return self.repo.commit(tree, origin, "Uncommitted files that this work began from")

    def anchored_already(self, ids: Iterable[str]) -> None:
        self._anchored.update(ids)

    def tidy(self) -> None:
        """Put the trees under one ref, since thousands of refs would slow the user's git."""
        if not (self.prefix and self._loose):
            return
        refs = [line.split() for line in self.refs("%(objecttype) %(objectname) %(refname)")]
        trees = {ref: id for kind, id, ref in refs if kind == "tree" and not ref.startswith(f"{self.prefix}saved-")}
        if len(trees) < 2:
            return
        bundle = f"{self.prefix}snapshots"
        lines = {f"040000 tree {id}\t{id}" for ref, id in trees.items() if ref != bundle}
        lines.update(self.repo.git("ls-tree", "--full-tree", bundle).splitlines() if bundle in trees else ())
        self.repo.git("update-ref", bundle, self.repo.git("mktree", input="".join(f"{line}\n" for line in lines)))
        with contextlib.suppress(GitError):  # Another git may be packing refs. They can wait.
            self.repo.git("update-ref", "--stdin", input="".join(f"delete {ref}\n" for ref in trees if ref != bundle))

    def refs(self, format: str = "%(refname)") -> list[str]:
        return self.repo.git("for-each-ref", f"--format={format}", self.prefix).splitlines() if self.prefix else []

    # Branches

    def may_set(self, name: str) -> bool:
        """Whether a branch is free, or is just as this run left it. Any other is the user's."""
        pattern = f"refs/heads/{name}"
        found = self.repo.git("for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)", pattern).split(
            " ", 2
        )
        if found == [""]:
            above = [f"refs/heads/{each.as_posix()}" for each in Path(name).parents[:-1]]
            return not any(map(self.repo.resolve, above))
        return found[0] == pattern and found[1] in self._ledger.branches.get(name, ()) and not found[2]

    def set_branch(self, name: str, commit: str) -> bool:
        if name.startswith("segue") and name not in self._ledger.branches:  # Git refuses one that is taken.
            self._on_branch(name, commit)
            return not self.repo.run(
                "update-ref", "-m", "segue", f"refs/heads/{name}", commit, "", ok=(0, 128)
            ).returncode
        now = self.repo.resolve(f"refs/heads/{name}")
        if now != commit:
            if not self.may_set(name):
                return False
            self._on_branch(name, commit)  # First, or a crash would leave a branch that looks like the user's.
            self.repo.git("update-ref", "-m", "segue", f"refs/heads/{name}", commit, now or "")
        return True

    def delete_branch(self, name: str) -> None:
        if self.may_set(name):
            self.repo.git("update-ref", "-d", f"refs/heads/{name}")
