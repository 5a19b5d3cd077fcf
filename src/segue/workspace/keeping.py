"""What becomes of a worktree after its block: unmerged work goes on a branch, and the directory is recycled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from segue.workspace.git import GitError
from segue.workspace.site import Site

MOST_HELD = 8
"""How many unfinished worktrees keep their directories, for a person to look at and a resume to go on in."""


def at_exit(site: Site, finished: bool) -> None:
    tracker = site.tracker
    holding = tracker.attempt.replay and tracker.attempt.replay.consent.holding
    with site.still():
        if not holding:
            keep(site)
        if site.folder and not site.running:
            has_room = holding or sum(each.held for each in list(tracker.sites.values())) < MOST_HELD
            site.held = not finished and bool(has_room)
            if not site.held:
                site.let_go(recycle=True)


def at_end(site: Site, finished: bool) -> None:
    """At the end of the attempt. Once the run is finished, nothing will come back for the directory."""
    recycle = finished and site.past.is_worktree and not site.held and not site.tracker.attempt.dry_run
    if recycle and site.folder and (site.opened or site.past.drifts):
        keep(site)
    site.let_go(recycle)


def keep(site: Site) -> None:
    """See that its work is merged, or committed on its own branch, or else on one under segue/."""
    with site.lock:
        past, run = site.past, site.tracker.attempt.run.id
        work = site.work(site.lately())
        if work == past.merged or (site.branch and past.tip and work == site.repo.tree_of(past.tip)):
            if past.kept:
                site.store.delete_branch(past.kept["branch"])
                site.note("kept", run=run, **{"as": None})
        elif not past.kept or past.kept["tree"] != work:
            # Its parent is where the work began, so that the commit is the work and nothing else.
            as_it_began = site.branch or past.merged == past.base
            parent = past.tip if as_it_began else site.repo.commit(past.merged, past.origin, "Files before this work")
            commit = site.repo.commit(work, parent, f"Unmerged work of {past.label}")
            name = f"{run}/{past.name}"
            names = (f"segue/{name}", f"segue/{name}-{commit[:8]}", f"segue-{commit[:12]}")
            branch = next((each for each in names if site.store.set_branch(each, commit)), None)
            if branch is None:
                raise GitError(f"No branch could be made for unmerged work. It is the commit {commit}.")
            site.note("kept", run=run, **{"as": {"branch": branch, "commit": commit, "tree": work}})


def summary(worktrees: Sequence[Site]) -> dict[str, Any]:
    kept = [
        {"branch": site.past.kept["branch"], "name": site.past.label, "path": str(site.path) if site.folder else None}
        for site in worktrees
        if site.past.kept
    ]
    return {
        "kept": kept,
        "branches": sorted(
            {site.branch for site in worktrees if site.branch}
            & {name for site in worktrees for name in site.tracker.ledger.branches}
        ),
    }
