"""A worktree in a dry run, which leaves no trace in the repository."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from pathlib import Path

from segue.workspace.git import Repository, split


class Rehearsal:
    """A plain copy of the files, made only if the flow's own code asks for the path."""

    name = "worktree"

    def __init__(self, source: Path) -> None:
        self._source = source
        self._copy: tempfile.TemporaryDirectory[str] | None = None

    def fill(self) -> Path:
        if not self._copy:
            self._copy = tempfile.TemporaryDirectory(prefix="segue-dry-run-")
            listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
            for name in split(Repository(self._source).git(*listing, cwd=self._source)):
                target = Path(self._copy.name, name)
                target.parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(OSError):  # A deleted file, or a submodule.
                    shutil.copy2(self._source / name, target)
        return Path(self._copy.name)

    def close(self) -> None:
        if self._copy:
            self._copy.cleanup()
