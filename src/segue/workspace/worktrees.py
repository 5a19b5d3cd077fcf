"""`worktree`: a directory of its own for a block of the flow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from segue.core import files, home
from segue.core.branch import Branch, anywhere, current
from segue.core.errors import UsageError
from segue.core.span import label
from segue.core.steps import perform
from segue.core.values import dumps
from segue.core.waits import check_seconds
from segue.core.work import Live, Reading, Work
from segue.workspace import hints, keeping, merging, patterns, protection, strays, trees
from segue.workspace.commands import Command, StrPath, as_command
from segue.workspace.directory import path_of
from segue.workspace.git import GitError, Repository
from segue.workspace.queue import Gate
from segue.workspace.rehearsal import Rehearsal
from segue.workspace.site import Recipe, Site
from segue.workspace.tracker import track


class Worktree:
    """A `with` block whose agents and commands work in a git worktree of their own.

    It starts from the enclosing directory's files, uncommitted ones included. Its work reaches them only by `merge`.
    Otherwise it is kept on a branch under segue/.

    repo: Another repository than the one that the flow runs in.
    base: A commit to start from instead.
    branch: Commit the work on this new branch, on top of `base` or HEAD, with none of the uncommitted files.
    copy: Ignored files to bring, such as ".env". They are never committed.
    setup: A command that makes it ready, such as "uv sync".
    protect: Files that must stay as they are, or no gate or merge in it can pass.
    """

    def __init__(
        self,
        *,
        repo: StrPath | None = None,
        base: str | None = None,
        branch: str | None = None,
        copy: patterns.Patterns = (),
        setup: Command | None = None,
        protect: patterns.Patterns = (),
    ) -> None:
        self.branch = branch
        self._repo, self._base = repo, base
        self._copy, self._protect = patterns.checked("copy", copy), patterns.checked("protect", protect)
        self._setup = None if setup is None else as_command(setup)
        self._site: Site | Rehearsal | None = None
        self._enclosing: files.Site | None = None

    @property
    def path(self) -> Path:
        """The flow's directory in it. That is the same in every attempt."""
        return path_of(anywhere("path"), self._entered())

    def diff(self) -> str:
        """Its work as a patch: since it began, or last merged."""
        site = self._entered()

        def read(live: Live) -> str:
            if not isinstance(site, Site):
                return "(placeholder diff)"
            work = site.position(lambda change: live.branch.history.covers(change.stretch))
            merges = (each.merged for each in reversed(site.past.changes) if live.branch.history.covers(each.stretch))
            return site.repo.patch(next(filter(None, merges), site.past.base), work)

        with self._inside("diff") as branch:
            patch: str = perform(Reading("diff", lambda live: live.blocking(lambda: read(live))), branch)
            return patch

    def commit(self, message: str) -> str:
        """Commit its work so far, if there is any that is new, and return the id of its HEAD."""
        with self._inside("commit") as branch:
            commit: str = perform(_Commit(self._entered(), branch.secrets.hide(message)), branch)
            return commit

    def merge(
        self,
        *,
        gate: Command | None = None,
        fix: merging.Fix = None,
        message: str | None = None,
        attempts: int = 3,
        timeout: float | None = None,
    ) -> None:
        """Land its work in the directory that it was opened from: as a commit in a worktree, as edits in a checkout.

        `gate` must pass on the merged result first, within `timeout` seconds. A conflict or a red gate goes back to
        `fix`, `attempts` times at most; then `MergeFailed` is raised. It may be called after the block.
        """
        check_seconds("timeout", timeout)
        if not isinstance(attempts, int) or attempts < 0:
            raise UsageError(f"`attempts` is a whole number, 0 or more, not {attempts!r}.")
        site, command = self._entered(), None if gate is None else as_command(gate)
        with self._inside("merge") as branch:
            if isinstance(site, Site) and site.outer:
                text = branch.secrets.hide(message or f"Work on {site.past.label}")
                checked = None if command is None else Gate(command, site.recipe, timeout)
                merging.merge(branch, site, site.outer, checked, fix, text, attempts)
                if site.outer.branch and not branch.attempt.dry_run:
                    branch.attempt.style.blocking(lambda: _publish(site.outer), None)

    def __enter__(self) -> Self:
        branch = current("worktree")
        if self._site:
            raise UsageError("A worktree is entered once. Call `worktree()` again for another.")
        tracker, enclosing = track(branch.attempt), branch.site
        opening = _Open(self._repo, self._base, self.branch)
        id = perform(opening, branch)
        self._site = site = tracker.sites.get(str(id)) or branch.attempt.shared(
            self, lambda: Rehearsal(branch.attempt.cwd / (self._repo or ""))
        )
        if isinstance(site, Site):
            inner = isinstance(enclosing, Site) and enclosing.store is site.store
            outer = site.outer = (
                enclosing if inner and isinstance(enclosing, Site) else tracker.sites[site.past.checkout]
            )
            site.recipe = Recipe(
                [*outer.recipe.copy, *patterns.from_root(self._copy, site.prefix)], self._setup or outer.recipe.setup
            )
            site.protect = [*outer.protect, *patterns.from_root(self._protect, site.prefix)]
            if self.branch and any(
                each.branch == self.branch and each.store is site.store for each in list(tracker.sites.values())
            ):
                raise UsageError(f"Two worktrees of this run have branch={self.branch!r}. Give each its own.")
            site.branch, site.opened, site.in_block = self.branch, True, True
            site.seen_red = set(outer.seen_red)
            if opening.ran and (self._protect or self._copy):
                branch.attempt.style.blocking(
                    lambda: hints.warn_of_typos(branch, site, self._protect, self._copy), None
                )
        strays.watch()
        self._enclosing, branch.site = enclosing, site
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        branch, site, finished = anywhere("worktree"), self._site, error is None
        try:
            if finished and self.branch and isinstance(site, Site):
                finished = False
                perform(_Commit(site, None), branch)
                finished = True
        finally:
            branch.site = self._enclosing
            if isinstance(site, Site):
                site.in_block = False
                self._put_away(branch, site, finished)

    def _put_away(self, branch: Branch, site: Site, finished: bool) -> None:
        def put_away() -> None:
            if finished and site.branch:
                _publish(site)
            keeping.at_exit(site, finished)

        if not (branch.attempt.dry_run or branch.attempt.journal_error):
            branch.attempt.style.blocking(put_away, None)

    def _entered(self) -> Site | Rehearsal:
        if not self._site:
            raise UsageError("A worktree exists only once it is entered: with worktree() as tree: ...")
        return self._site

    @contextlib.contextmanager
    def _inside(self, what: str) -> Iterator[Branch]:
        branch, site = current(what), self._entered()
        was, branch.site, finished = branch.site, site, False
        try:
            yield branch
            finished = True
        finally:
            branch.site = was
            if isinstance(site, Site) and not site.in_block:
                self._put_away(branch, site, finished)


class _Open(Work):
    """Chooses where a worktree starts. Its result is its own id, which is an input of every step in the worktree."""

    name, mode = "worktree", "read"

    def __init__(self, repo: StrPath | None, base: str | None, branch: str | None) -> None:
        self._repo, self._base, self._branch, self.ran = repo, base, branch, False
        self.inputs = dumps({"repo": repo and str(repo), "base": base, "on a branch": bool(branch)})

    def run(self, live: Live) -> int:
        live.blocking(lambda: self._open(live))
        self.ran = True
        return live.id

    def placeholder(self) -> None:
        return None

    def _open(self, live: Live) -> None:
        tracker, enclosing = track(live.branch.attempt), live.branch.site
        given = live.branch.attempt.cwd / self._repo if self._repo else None
        try:
            checkout = (
                tracker.sites[enclosing.past.checkout]
                if isinstance(enclosing, Site) and not given
                else tracker.checkout(given)
            )
        except GitError as error:
            if home.is_checkout(home.project_root((given or live.branch.attempt.cwd).resolve())):
                raise
            raise UsageError(
                f"`worktree` needs a git repository. If this folder is none yet, run `git init`.\n{error}"
            ) from None
        checkout.watch()
        outer = enclosing if isinstance(enclosing, Site) and enclosing.store is checkout.store else checkout
        repo, branch = checkout.repo, live.branch

        def choose() -> tuple[str, str, str | None]:
            origin = outer.past.origin if outer.past.is_worktree else repo.resolve("HEAD")
            if self._base or self._branch:
                head = self._start(repo, outer, origin)
                return repo.tree_of(head), head, head
            base = outer.position(lambda change: branch.history.covers(change.stretch))
            return base, checkout.store.start_commit(base, origin), origin

        if self._branch:
            _check_branch(checkout, self._branch)
        group = live.parent and live.parent.parent
        alike = (group.id, branch.place, self.inputs) if group and group.kind == "parallel" else None
        base, head, origin = outer.start_for(alike, choose)
        name = label(live.branch.secrets.hide(self._branch or live.branch.name))
        anchor = checkout.store.anchor
        tracker.add_worktree(live.id, checkout, base=anchor(base), head=anchor(head), origin=origin, label=name)

    def _start(self, repo: Repository, outer: Site, origin: str | None) -> str:
        if self._base:
            if commit := repo.resolve(f"{self._base}^{{commit}}"):
                return commit
            raise UsageError(f"base={self._base!r} is not a commit in {repo.root}. Fetch it first, or check its name.")
        return (outer.past.tip if outer.branch else origin) or repo.commit(repo.git("mktree"), None, "Start")


class _Commit(Work):
    """With no message, it is the commit of whatever is left at the end of a block with a `branch`."""

    name = "commit"

    def __init__(self, site: Site | Rehearsal, message: str | None) -> None:
        self._site, self._message, self.inputs = site, message, dumps({"message": message})
        self.mode = "tidy" if message is None else "write"

    def run(self, live: Live) -> str:
        return live.blocking(lambda: self._commit(live))

    def placeholder(self) -> str:
        return "0" * 40

    def _commit(self, live: Live) -> str:
        site = self._site
        assert isinstance(site, Site) and site.past.tip
        with site.lock:
            present, tip = site.present(), site.past.tip
            work = trees.work_in(site.repo, site.past, present)
            if site.branch and (patch := protection.violations(site, work, site.protect)):
                raise merging.MergeFailed(
                    f"{site.branch} gets no commit that changes protected files: {patch.splitlines()[0]}"
                )
            if work != site.repo.tree_of(tip):
                head = site.store.anchor(
                    site.repo.commit(work, tip, self._message or f"Work of {live.branch.attempt.run.flow}")
                )
                change: dict[str, Any] = {"step": live.id, "site": site.past.id, "kind": "write", "head": head}
                site.move(present, present, [change | {"before": present, "after": present}])
            _publish(site, again=True)
            return site.past.tip


def _check_branch(checkout: Site, name: str) -> None:
    repo = checkout.repo
    if (
        name.startswith("-")
        or name == "HEAD"
        or repo.run("check-ref-format", f"refs/heads/{name}", ok=(0, 1)).returncode
    ):
        raise UsageError(f"{name!r} cannot be the name of a git branch. Use letters, digits, '-' and '/'.")
    if not checkout.store.may_set(name):
        raise _taken(name)


def _publish(site: Site | None, again: bool = False) -> None:
    """Put a worktree's branch at its tip. Replay does not do so again: a person may have moved it since."""
    if site and site.branch and site.past.tip:
        with site.lock:
            set_to = site.tracker.ledger.branches.get(site.branch, [])
            stale = set_to[-1:] != [site.past.tip] or site.repo.resolve(f"refs/heads/{site.branch}") in set_to[:-1]
            empty = not set_to and site.past.tip == site.past.head
            if (stale or again) and not empty and not site.store.set_branch(site.branch, site.past.tip):
                raise _taken(site.branch)


def _taken(name: str) -> UsageError:
    return UsageError(
        f"The branch {name} exists and is not as this run left it, or is checked out, and Segue never moves yours. "
        "Give the worktree another `branch`, and resume."
    )


worktree = Worktree
