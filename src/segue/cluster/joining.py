"""Gives a run its workers, and remembers them for its resumes. With none, temporalio is not imported."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from segue.core.attempt import Attempt
from segue.core.errors import UsageError
from segue.core.journal import Journal, RunRow

WORKER_TIMEOUT = 20.0


@contextlib.contextmanager
def joined(given: dict[str, Any], attempt: Attempt) -> Iterator[None]:
    """`given` has those of `address`, `remote` and `worker_timeout` that are on the command line."""
    wanted = {"address": "none", "worker_timeout": WORKER_TIMEOUT} | attempt.setup.get("workers", {}) | given
    if wanted["address"] == "none" and given.keys() - {"address"}:
        raise UsageError("--git-remote and --worker-timeout are for a run on workers. Add --temporal ADDRESS.")
    if wanted["address"] != "none" and not attempt.dry_run:
        from segue.cluster.fleet import Fleet

        if "remote" not in wanted:
            raise UsageError("Files reach the workers through a git remote that all can push to. Add --git-remote URL.")
        if "remote" in given:
            wanted["remote"] = _checked(given["remote"], attempt.cwd)
            attempt.setup["remotes"] = sorted({*attempt.setup.get("remotes", ()), wanted["remote"]})
        attempt.executor = fleet = attempt.shared("fleet", lambda: Fleet(attempt, **wanted))
        if given:  # Now, and not after the flow has begun. A plain resume may not need the server at all.
            fleet.link  # noqa: B018
    if given:
        attempt.setup["workers"] = wanted
    yield


def clear_remotes(journal: Journal, run: RunRow) -> None:
    """Delete what a run has pushed. Raises `GitError`."""
    from segue.cluster.shuttle import Shuttle
    from segue.workspace.git import Repository
    from segue.workspace.store import ref_prefix

    assert journal.folder
    for url in run.setup.get("remotes", ()):
        Shuttle(Repository(Path(run.setup["cwd"])), url, ref_prefix(journal.folder, run.id)).clear()


def _checked(remote: str, folder: Path) -> str:
    """The URL that a worker can use for it."""
    from segue.cluster import wire
    from segue.cluster.shuttle import Shuttle, Unreachable
    from segue.workspace.git import GitError, Repository

    try:
        repo = Repository(folder)
    except GitError as error:
        raise UsageError(f"Workers take the steps in worktrees, which need a git repository.\n{error}") from None
    url = repo.config.get(f"remote.{remote}.url", remote)
    if wire.has_password(url):
        raise UsageError(
            "The remote's URL has a login in it, and keys never travel. "
            "Give the URL without it, and let each machine's git have its own credentials."
        )
    url = os.path.abspath(folder / url) if (folder / url).exists() else url
    try:
        Shuttle(repo, url, "refs/segue/none/").refs()
    except Unreachable as error:
        raise UsageError(str(error)) from None
    return url
