"""Notes that changed in the checkout during an agent's turn. Its shell may have written them, so they count as drafts.

Whoever watches the turn leaves a file in `held/`. Its name is the SHA-256 of the note's bytes, and it lists the paths,
each before a NUL. So an edit, which shows that a person has seen the note, ends the hold as activating does.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from functools import cached_property
from pathlib import Path


class Holds:
    def __init__(self, private: Path, notes: Path) -> None:
        self._held, self._vouched, self._notes = private / "held", private / "vouched", notes

    @cached_property
    def files(self) -> set[Path]:
        held = set()
        for mark in self._held.glob("*"):
            paths = [] if (self._vouched / mark.name).exists() else os.fsdecode(mark.read_bytes()).split("\0")[:-1]
            for file in map(self._notes.joinpath, paths):
                with contextlib.suppress(OSError):
                    if _name(file.read_bytes()) == mark.name:
                        held.add(file)
        return held

    def vouch(self, content: bytes) -> None:
        """For what Segue writes or a person accepts, though some turn may be running meanwhile."""
        self._vouched.mkdir(exist_ok=True)
        (self._vouched / _name(content)).touch()
        vars(self).pop("files", None)


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
