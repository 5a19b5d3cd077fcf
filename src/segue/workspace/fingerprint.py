"""How a loop tells that a turn changed no file."""

from __future__ import annotations

import contextlib
import itertools
from pathlib import Path

from segue.core.branch import current
from segue.core.inputs import digest
from segue.core.steps import perform
from segue.core.work import Live, Minor
from segue.workspace.git import GitError
from segue.workspace.site import Site
from segue.workspace.tracker import track

_MOST_STAMPS = 100_000


def fingerprint() -> str | None:
    """A hash of the files at this point of the flow, as a small step. Outside git, of their sizes and times."""
    branch = current("fingerprint")
    tracker = track(branch.attempt)

    def look() -> str | None:
        if not (tracker.in_git or branch.site):
            return _stamps(branch.attempt.cwd)
        try:
            site = branch.site if isinstance(branch.site, Site) else tracker.checkout()
        except GitError:
            return None
        return site.position(lambda change: branch.history.covers(change.stretch))

    def read(live: Live) -> str | None:
        return None if branch.attempt.dry_run else live.blocking(look)

    work = Minor("fingerprint", read)
    work.harmless = not branch.attempt.replay
    found: str | None = perform(work, branch)
    return found


def _stamps(folder: Path) -> str | None:
    """None for a folder too large to look through."""
    paths = list(itertools.islice(folder.rglob("*"), _MOST_STAMPS))
    with contextlib.suppress(OSError):
        stamps = sorted((str(path), (stat := path.lstat()).st_size, stat.st_mtime_ns) for path in paths)
        return digest(repr(stamps)) if len(paths) < _MOST_STAMPS else None
    return None
