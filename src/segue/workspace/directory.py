"""The directory that commands and agents work in."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from segue.core import files
from segue.core.branch import Branch, anywhere
from segue.core.work import Live
from segue.workspace.commands import StrPath
from segue.workspace.environment import redirected
from segue.workspace.ledger import PROJECT
from segue.workspace.rehearsal import Rehearsal
from segue.workspace.site import Site
from segue.workspace.tracker import track


class Directory(NamedTuple):
    path: Path
    name: str
    """What stands for it among a step's inputs, so that a project can move."""
    site: files.Site | None

    def during(self, live: Live) -> Path:
        """Its place in the step's own view of the files, if it has one."""
        if not live.view:
            return self.path
        (copy, root), path = live.view, self.path.resolve()
        return copy / path.relative_to(root) if path.is_relative_to(root) else self.path

    def environment(self, live: Live, env: Mapping[str, str]) -> dict[str, str]:
        """`env`, with whatever else a program needs in order to use this directory's code and not the checkout's."""
        site = self.site if isinstance(self.site, Site) else track(live.branch.attempt).sites.get(PROJECT)
        if not site or not (live.view or site.past.is_worktree):
            return dict(env)
        return redirected(site.repo.root, live.view[0] if live.view else site.path, site.prefix, env)


def cwd() -> Path:
    """Where this branch's commands and agents work: its worktree, or the directory that the run was started in."""
    branch = anywhere("cwd")
    directory = _base(branch, branch.site)
    if branch.live and branch.live.view:
        return directory.during(branch.live)
    return path_of(branch, branch.site) if branch.site else directory.path


def path_of(branch: Branch, site: files.Site) -> Path:
    """A worktree's directory for the flow's own code, which may well look into it."""
    if isinstance(site, Rehearsal):
        return site.fill()
    assert isinstance(site, Site)
    site.exposed |= not branch.live
    if not (site.folder or branch.attempt.dry_run):
        site.materialise()
    return _base(branch, site).path


def locate(branch: Branch, given: StrPath | None, otherwise: files.Site | None = None) -> Directory:
    tracker = track(branch.attempt)
    base = _base(branch, branch.site or otherwise)
    if given is None:
        return base
    path = Path(os.path.normpath(base.path / given))
    if path.is_relative_to(tracker.home) and not path.is_relative_to(base.path):  # As in cwd=other_tree.path
        site = tracker.sites.get(path.relative_to(tracker.home).parts[0].rpartition("-")[2])
        base = _base(branch, site) if site else base
    elif isinstance(base.site, Site) and path.resolve().is_relative_to(base.site.repo.root):  # Back in the checkout.
        base = _base(branch, tracker.sites[base.site.past.checkout])
    return Directory(
        path, (path.relative_to(base.path) if path.is_relative_to(base.path) else path).as_posix(), base.site
    )


def content_at(branch: Branch, directory: Directory, path: Path, most: int) -> bytes:
    """A file as it was at this point of the flow, though recorded steps after it may have changed it."""
    tracker = track(branch.attempt)
    site = directory.site if isinstance(directory.site, Site) else tracker.sites.get(PROJECT)
    if site and (real := path.resolve()).is_relative_to(site.path):
        name = real.relative_to(site.path).as_posix()
        later = (
            each
            for each in tracker.ahead_of(branch, site)
            if name in site.repo.changes(each.before, each.after or each.before)
        )
        tree = next((each.before for each in later), None if site.folder else site.past.known)
        if tree and site.repo.resolve(f"{tree}:{name}"):
            return site.repo.run("cat-file", "--filters", f"{tree}:{name}").stdout[:most]
        if directory.site:
            path_of(branch, site)
    with path.open("rb") as file:
        return file.read(most)


def _base(branch: Branch, site: files.Site | None) -> Directory:
    path = site.path / site.prefix if isinstance(site, Site) else branch.attempt.cwd
    return Directory(path, ".", site)
