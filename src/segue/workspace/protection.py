"""What gates and loops ask of the files."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path

from segue.core.branch import Branch, current
from segue.core.errors import UsageError
from segue.core.inputs import digest
from segue.core.steps import perform
from segue.core.work import Live, Minor, Reading
from segue.workspace import patterns
from segue.workspace.folder import ignored
from segue.workspace.git import GitError, split
from segue.workspace.site import Site
from segue.workspace.tracker import track

_LONGEST_PATCH = 20_000
_MOST_STAMPS = 100_000
_TOOLS = ("__pycache__", "_cache", ".pyc", ".DS_Store", ".idea", ".vscode", ".hypothesis")


def protected_changes(protect: patterns.Patterns = ()) -> str:
    """A diff of the protected files that differ from where the worktree, or else the run, began. Empty if none do.

    They are those that match `protect`, or the worktree's own `protect`. This is a reading step, if there are any.
    """
    branch = current("protect")
    wanted = patterns.checked("protect", protect)
    inherited = branch.site.protect if isinstance(branch.site, Site) else []
    if not (wanted or inherited):
        return ""
    tracker = track(branch.attempt)

    def look(live: Live) -> str:
        try:
            site = branch.site if isinstance(branch.site, Site) else tracker.checkout()
        except GitError as error:
            raise UsageError(f"`protect` is judged from git's diff, so it needs a git checkout. {error}") from None
        work = site.position(lambda change: not live.view or branch.history.covers(change.stretch))
        return violations(site, work, [*inherited, *patterns.from_root(wanted, site.prefix)])

    def read(live: Live) -> str:
        return "" if branch.attempt.dry_run else live.blocking(lambda: look(live))

    work = Reading("protected files", read, wanted, inherited, sees_files=True)
    work.harmless = not branch.attempt.replay  # A preview cannot tell.
    found: str = perform(work, branch)
    return found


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


def violations(site: Site, work: str, protect: Sequence[str]) -> str:
    if not protect:
        return ""
    began = site.past.merged
    matches, changed = patterns.matcher(protect), site.repo.changes(began, work)
    paths = list(filter(matches, changed))
    if site.folder and (lists := [path for path in changed if path.endswith(".gitignore")]):
        hidden = (each for each in ignored(site.repo, site.path) if each not in site.folder.private)
        paths += lists if any(matches(each) and not each.rstrip("/").endswith(_TOOLS) for each in hidden) else []
    if not paths:
        return ""
    patch = site.repo.patch(began, site.repo.restore(began, work, paths), "-p", "--no-renames")
    return f"{', '.join(paths[:50])}\n\n{patch[:_LONGEST_PATCH]}"


def warn_of_typos(branch: Branch, site: Site, protect: list[str], copy: list[str]) -> None:
    """Once in an attempt for each pattern. It may be meant for files that do not exist yet, so it is no error."""
    checked, names = site.tracker.checked_patterns, set[str]()
    for option, pattern in [("protect", each) for each in protect] + [("copy", each) for each in copy]:
        if (option, pattern) in checked or pattern.startswith("!"):
            continue
        checked.add((option, pattern))
        [rooted] = patterns.from_root([pattern], site.prefix)
        if (site.repo.root / rooted.lstrip("/")).exists():
            continue
        names = names or set(split(site.repo.git("ls-tree", "-r", "-z", "--name-only", site.past.base)))
        unseen = ignored(site.repo, site.repo.root) if option == "copy" else []
        if rooted[1:] not in names and not any(map(patterns.matcher([rooted]), [*names, *unseen])):
            branch.span.emit(
                "log", {"level": "warning", "message": f"`{option}` has {pattern!r}, which matches no file."}
            )


def left_behind() -> str:
    """In a worktree, a hint at the checkout's ignored files that it lacks. Otherwise empty."""
    site = current("left_behind").site
    if not isinstance(site, Site):
        return ""
    names = (name for name in ignored(site.repo, site.repo.root) if not name.rstrip("/").endswith(_TOOLS))
    copied = patterns.matcher(site.recipe.copy)
    missing = [name for name in names if not (copied(name) or (site.path / name).exists())]
    if not missing:
        return ""
    missing.sort(key=lambda name: (".env" not in name, name.endswith("/")))
    return (
        f"\nThe worktree lacks the checkout's ignored files: {', '.join(missing[:5])}. "
        "If the check needs them, bring them with worktree(copy=[...]), or make them with setup=."
    )
