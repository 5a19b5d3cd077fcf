"""Gives a run its workers, and remembers them for its resumes. With none, temporalio is not imported."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from segue.core.attempt import Attempt
from segue.core.errors import SegueError, UsageError
from segue.core.journal import Journal, RunRow
from segue.core.recording import Recording

WORKER_TIMEOUT = 20.0


@contextlib.contextmanager
def joined(given: dict[str, Any], attempt: Attempt) -> Iterator[None]:
    """`given` has those of `address`, `remote` and `worker_timeout` that are on the command line."""
    wanted = {"address": "none", "worker_timeout": WORKER_TIMEOUT} | attempt.setup.get("workers", {}) | given
    if wanted["address"] == "none" and given.keys() - {"address"}:
        raise UsageError("--git-remote and --worker-timeout are for a run on workers. Add --temporal ADDRESS.")
    if attempt.dry_run:
        pass
    elif wanted["address"] != "none":
        attempt.executor = _fleet(attempt, wanted, given)
    elif (earlier := attempt.setup.get("workers", wanted)["address"]) != "none" and attempt.replay:
        from segue.cluster import orphans
        from segue.cluster.channel import Link

        if records := orphans.among(attempt.replay.recording, _name(attempt.journal, attempt.run)):
            with contextlib.suppress(SegueError):  # The server's absence may be just why the run is coming home.
                orphans.settle(Link.to(earlier), attempt, records)
    if given:
        attempt.setup["workers"] = wanted
    yield


def stop_orphans(journal: Journal, run: RunRow, for_good: bool = False) -> int:
    """Stop the steps of a killed run that workers still have, and say how many. Raises `SegueError`."""
    if (address := run.setup.get("workers", {}).get("address", "none")) == "none":
        return 0
    from segue.cluster import orphans
    from segue.cluster.channel import Link

    recording, name = Recording.load(journal, run, False), _name(journal, run)
    records = orphans.among(recording, name)
    if records or (for_good and run.status not in ("completed", "partial")):
        orphans.stop(link := Link.to(address), records)
        if for_good:
            orphans.release(link, recording, name)
    return len(records)


def leave(journal: Journal, run: RunRow) -> Iterator[str]:
    """Remove what a run has on workers and remotes. Yields a warning for whatever cannot be reached."""
    from segue.cluster.shuttle import Shuttle
    from segue.workspace.git import Repository

    try:
        stop_orphans(journal, run, for_good=True)
    except SegueError as error:
        yield f"Its workers were not told. {error}"
    for url in run.setup.get("remotes", ()):
        try:
            Shuttle(Repository(Path(run.setup["cwd"])), url, _prefix(journal, run)).clear()
        except SegueError as error:
            yield f"If {url} still exists, delete {_prefix(journal, run)}* there yourself. {error}"


def _fleet(attempt: Attempt, wanted: dict[str, Any], given: dict[str, Any]) -> object:
    from segue.cluster.fleet import Fleet

    if "remote" not in wanted:
        raise UsageError("Files reach the workers through a git remote that all can push to. Add --git-remote URL.")
    if "remote" in given:
        wanted["remote"] = _checked(given["remote"], attempt.cwd)
        attempt.setup["remotes"] = sorted({*attempt.setup.get("remotes", ()), wanted["remote"]})
    fleet = Fleet(attempt, **wanted)
    if given:  # Now, and not after the flow has begun. A plain resume may not need the server at all.
        fleet.connect()
    return attempt.shared("fleet", lambda: fleet)


def _prefix(journal: Journal, run: RunRow) -> str:
    from segue.workspace.store import ref_prefix

    assert journal.folder
    return ref_prefix(journal.folder, run.id)


def _name(journal: Journal, run: RunRow) -> str:
    from segue.cluster import wire

    return wire.run_name(run.id, _prefix(journal, run), run.setup["salt"])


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
