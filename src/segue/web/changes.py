"""What a run and its steps did to the files, and why steps ran again. It reads the whole record, so pages ask apart."""

from __future__ import annotations

import functools
import os

from segue.core.journal import Journal, RunRow
from segue.core.secrets import Secrets
from segue.web.records import Records
from segue.web.reruns import Reruns
from segue.web.timeline import Json
from segue.workspace.git import GitError
from segue.workspace.stored import StoredRun

_LONGEST_PATCH = 2_000_000


class Changes:
    def __init__(self, journal: Journal, run: RunRow) -> None:
        self._stored, self._records = StoredRun(journal, run), Records(journal, run)
        self._records.catch_up(run)
        self._secrets = Secrets.of(run.setup.get("salt", ""), os.environ)
        self._reruns = functools.cache(lambda attempt: Reruns(self._records, self._stored.recording, attempt))

    def of_step(self, id: int) -> Json:
        attempt = self._records.attempt_at(id)
        rerun = self._reruns(attempt).why(id) if attempt > 1 else None
        try:
            return {"rerun": rerun} | self._shown(self._stored.step_diff(id, "-p"), f" {id}")
        except GitError as error:
            return {"rerun": rerun, "patch": "", "note": str(error)}

    def of_run(self) -> Json:
        try:
            diffs = list(self._stored.diffs("-p"))
        except GitError as error:
            return {"places": [], "note": str(error)}
        places = [{"title": self._stored.title(past)} | self._shown(patch) for past, patch in diffs]
        return {"places": places, "note": self._stored.why_no_diffs()}

    def _shown(self, patch: str, step: str = "") -> Json:
        patch = self._secrets.hide(patch)  # It comes from git, so the journal has not masked it.
        note = f"This is only the start. For all of it: segue diff {self._records.run.id}{step}"
        return {"patch": patch[:_LONGEST_PATCH], "note": note if len(patch) > _LONGEST_PATCH else ""}
