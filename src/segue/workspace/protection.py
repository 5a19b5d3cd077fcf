"""`protect`: the files that must stay as they are."""

from __future__ import annotations

from collections.abc import Sequence

from segue.core.branch import current
from segue.core.errors import UsageError
from segue.core.steps import perform
from segue.core.work import Live, Reading
from segue.workspace import patterns
from segue.workspace.folder import ignored_but_for_tools
from segue.workspace.git import GitError
from segue.workspace.site import Site
from segue.workspace.tracker import track

_LONGEST_PATCH = 20_000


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


def violations(site: Site, work: str, protect: Sequence[str]) -> str:
    if not protect:
        return ""
    began = site.past.merged
    matches, changed = patterns.matcher(protect), site.repo.changes(began, work)
    paths = list(filter(matches, changed))
    if site.folder and (lists := [path for path in changed if path.endswith(".gitignore")]):
        hidden = (each for each in ignored_but_for_tools(site.repo, site.path) if each not in site.folder.private)
        paths += lists if any(map(matches, hidden)) else []
    if not paths:
        return ""
    patch = site.repo.patch(began, site.repo.restore(began, work, paths), "-p", "--no-renames")
    return f"{', '.join(paths[:50])}\n\n{patch[:_LONGEST_PATCH]}"
