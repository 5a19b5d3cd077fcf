"""Finds the run that a command names."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from segue.core import home
from segue.core.errors import JournalError, UsageError
from segue.core.journal import FILE, Journal, RunRow


@contextlib.contextmanager
def find_run(id: str | None, project: Path | None = None) -> Iterator[tuple[Journal, RunRow]]:
    """The run in this project, or else the only one with that id in any other. Without an id, the latest here."""
    with Journal(project) if project else Journal.here(create=False) as journal:
        run = next(iter(journal.runs(1)), None) if id is None else journal.find(home.check_run_id(id))
        if run:
            yield journal, run
            return
    if id is None:
        raise UsageError("This project has no runs yet. Start one with `segue run FILE`, or try `segue demo`.")
    found = [(other.folder, run) for other in every_journal() if (run := other.find(id))]
    if not found:
        raise UsageError(f"There is no run {id!r}. `segue ls` lists this project's runs, and `segue ls --all` all.")
    if len(found) > 1:
        places = "".join(f"\n  {run.setup.get('cwd')}" for _, run in found)
        raise UsageError(f"Several projects have a run {id!r}. Go to the one that you mean:{places}")
    with Journal(found[0][0]) as journal:
        yield journal, found[0][1]


def every_journal() -> Iterator[Journal]:
    """Each project's that can be read, open in turn."""
    for file in sorted(home.state_folder().glob(f"projects/*/{FILE}")):
        try:
            journal = Journal(file.parent)
        except JournalError:
            continue  # A command run in that project reports it.
        with journal:
            yield journal
