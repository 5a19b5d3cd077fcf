"""Keeps a turn from leaving notes for later agents. The policy sees its edit tools, but not what its shell writes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from segue.core import home
from segue.core.work import Live
from segue.workspace import trees
from segue.workspace.ledger import PROJECT
from segue.workspace.site import Site
from segue.workspace.tracker import track

_FOLDER = ".segue"
_UNDONE = (
    'The turn "{turn}" changed {paths}. That is undone, and will not be merged. '
    "For a note that a person can accept, use `notes.draft`."
)
_LEFT = (
    'These changed during the turn "{turn}": {paths}. Later agents are given the notes there. '
    "If neither you nor the flow made the change, read them, and undo what you do not want."
)
Stamps = dict[str, tuple[int, ...]]


@contextlib.contextmanager
def guarding_notes(live: Live, directory: Path) -> Iterator[None]:
    """It also acts on a turn that fails, as the flow may catch that and merge."""
    if live.work.mode == "read":
        yield
        return
    root, style = home.project_root(directory), live.branch.attempt.style
    before = style.blocking(lambda: _stamps(root), None)
    try:
        yield
    finally:
        style.blocking(lambda: _review(live, root, before), None)


def _review(live: Live, root: Path, before: Stamps) -> None:
    paths = {path for path, _ in before.items() ^ _stamps(root).items()}
    tracker, message = track(live.branch.attempt), _LEFT
    site = live.work.site if isinstance(live.work.site, Site) else tracker.sites.get(PROJECT)
    # Stamps spare most turns a snapshot. But only git knows what a turn did before it was interrupted.
    if site and site.folder and tracker.tracks(live) and (paths or live.previous):
        with site.lock:
            present, own = site.present(), [each for each in tracker.ledger.by_step[live.id] if not each.dropped]
            began = trees.undo(site.repo, present, own)[0]
            seen = {path for path in site.repo.changes(began, present) if path.lower().partition("/")[0] == _FOLDER}
            # In the checkout, the edits may be the user's own, and those are never discarded.
            if seen and site.past.is_worktree:
                site.folder.switch(present, site.repo.restore(present, began, seen))
                site.touch()
                paths, message = seen, _UNDONE
            paths |= seen
    if paths:
        text = message.format(turn=live.name, paths=", ".join(sorted(paths)[:50]))
        live.emit("log", {"level": "warning", "message": text})


def _stamps(root: Path) -> Stamps:
    """For each file or link in the folder, numbers that change when it does. Git may be ignoring them."""
    stamps: Stamps = {}
    for folder, _, names in os.walk(root / _FOLDER):
        prefix = Path(folder).relative_to(root).as_posix()
        for name in names:
            with contextlib.suppress(OSError):
                facts = os.lstat(os.path.join(folder, name))
                stamps[f"{prefix}/{name}"] = facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size
    return stamps
