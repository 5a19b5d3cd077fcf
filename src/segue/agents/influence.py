"""Keeps a turn from leaving notes or settings for later agents.

The policy sees which file an edit tool changes, but not which part of it, nor what a shell writes.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from segue.agents import config
from segue.core import home
from segue.core.errors import UsageError
from segue.core.work import Live
from segue.workspace import trees
from segue.workspace.git import Repository
from segue.workspace.ledger import PROJECT
from segue.workspace.site import Site
from segue.workspace.tracker import track

_FOLDER = ".segue"
_NOTES = ".segue/notes/"
_UNDONE = (
    'The turn "{turn}" changed {paths}. That is undone, and will not be merged. '
    "Segue's settings are for a person to change. For a note that a person can accept, use `notes.draft`."
)
_LEFT = (
    'These changed during the turn "{turn}": {paths}. If neither you nor the flow made the change, read them, and '
    "undo what you do not want. Settings are in force. A note is a draft until: segue notes activate ID"
)
Stamps = dict[str, object]


@contextlib.contextmanager
def guarding_influence(live: Live, directory: Path) -> Iterator[None]:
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
            changed = site.repo.changes(began, present)
            seen = {path for path in changed if path.lower().partition("/")[0] == _FOLDER}
            seen |= {path for path in changed if _settings_differ(site.repo, path, began, present)}
            # In the checkout, the edits may be the user's own, and those are never discarded.
            if seen and site.past.is_worktree:
                site.folder.switch(present, site.repo.restore(present, began, seen))
                site.touch()
                paths, message = seen, _UNDONE
            paths |= seen
    if message is _LEFT and root == home.project_root(live.branch.attempt.cwd):
        _hold(root, paths)
    if paths:
        text = message.format(turn=live.name, paths=", ".join(sorted(paths)[:50]))
        live.emit("log", {"level": "warning", "message": text})


def _hold(root: Path, paths: set[str]) -> None:
    """Leave the marks by which `notes/holding.py` takes these notes for drafts."""
    held = home.project_folder(root) / "notes" / "held"
    for path in paths:
        if path.lower().startswith(_NOTES) and (file := root / path).is_file() and not file.is_symlink():
            held.mkdir(0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError, PermissionError), file.open("rb") as stream:
                name = hashlib.file_digest(stream, "sha256").hexdigest()
                with (held / name).open("ab") as mark:
                    mark.write(os.fsencode(path[len(_NOTES) :]) + b"\0")


def _settings_differ(repo: Repository, path: str, *trees: str) -> bool:
    """Only for the file that is no control file, as most of it is any agent's to edit."""
    if path != config.BORROWED_FILE:
        return False
    versions = (repo.run("cat-file", "blob", f"{tree}:{path}", ok=(0, 128)).stdout for tree in trees)
    return len({_settings(Path(path), data) for data in versions}) > 1


def _settings(file: Path, data: bytes) -> str | None:
    try:
        table = config.parse(file, data)
    except UsageError:
        return "broken"
    return None if table is None else repr(table)


def _stamps(root: Path) -> Stamps:
    """For each note and file of settings, a value that changes when it does. Git may be ignoring them."""
    stamps: Stamps = {}
    for file in (root / config.PROJECT_FILE, root / config.BORROWED_FILE):
        with contextlib.suppress(OSError):
            if file.is_file() and (settings := _settings(file, file.read_bytes())):
                stamps[file.name] = settings
    for folder, _, names in os.walk(root / _FOLDER):
        prefix = Path(folder).relative_to(root).as_posix()
        for name in names:
            with contextlib.suppress(OSError):
                facts = os.lstat(os.path.join(folder, name))
                stamps[f"{prefix}/{name}"] = facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size
    return stamps
