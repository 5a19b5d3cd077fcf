"""Where a project's notes are: people's in the checkout, and drafts, counts and the index in the private folder."""

from __future__ import annotations

import contextlib
import os
import re
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from segue import UsageError
from segue.extend import project
from segue.notes import markdown
from segue.notes.compose import with_suffix
from segue.notes.holding import Holds
from segue.notes.index import Index
from segue.notes.note import Note, NoteError, digest
from segue.notes.tally import Tally

_UNFIT_NAME = re.compile(r"|con|prn|aux|nul|(com|lpt)\d")
"""None, as from a title in Chinese, or one that Windows keeps for a device."""


@dataclass(frozen=True)
class Shelf:
    notes: Path
    drafts: Path
    index: Index
    tally: Tally
    holds: Holds

    def as_it_stands(self, note: Note) -> Note:
        """Retirements and holds are kept apart, so that they change nobody's file."""
        if self.tally.standing(note.id).retired:
            return replace(note, status="retired")
        is_held = self.holds.files and self.index.get(note.id) and self.index.file(note) in self.holds.files
        return replace(note, status="draft") if is_held and note.status == "active" else note

    def find(self, id: str) -> Note:
        if found := self.index.get(id):
            return found
        faults = "".join(f"\n{problem}" for problem in self.index.problems() if id in problem.replace(os.sep, "/"))
        raise UsageError(f"There is no note {id!r} that can be read. `segue notes` lists them.{faults}")

    def add(self, note: Note) -> Note:
        """Put it under a name that no other note has."""
        wanted = note
        while _UNFIT_NAME.fullmatch(note.id.partition("/")[2]) or self._is_taken(note):
            note = with_suffix(wanted, digest(note.id, note.version))
        self.put(note)
        self.tally.forget(note.id)  # Of a note that had this name before.
        return note

    def put(self, note: Note) -> None:
        """Write a new note, whole or not at all. A file that is there already stays as it is."""
        file = (self.drafts if note.status == "draft" else self.notes) / markdown.file_name(note)
        if len(content := markdown.render(note).encode()) > markdown.MAX_BYTES:
            raise NoteError(f"{note.id} was not written. {markdown.TOO_LARGE}")
        if note.status != "draft":
            self.holds.vouch(content)
        write_new(file, content)

    def _is_taken(self, note: Note) -> bool:
        return any(os.path.lexists(folder / markdown.file_name(note)) for folder in (self.notes, self.drafts))


@contextlib.contextmanager
def open_shelf() -> Iterator[Shelf]:
    """This project's notes, as the files now are. One caller has them at a time."""
    root, private = project()
    notes, own = root / ".segue" / "notes", private / "notes"
    try:
        for folder in (private.parent.parent, private.parent, private, own):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        with (
            contextlib.closing(Index(own, notes, own / "drafts")) as index,
            contextlib.closing(Tally(own)) as tally,
        ):
            yield Shelf(notes, own / "drafts", index, tally, Holds(own, notes))
            tally.commit()
    except OSError as error:
        raise NoteError(f"Notes cannot be kept in {error.filename or notes}: {error.strerror}.") from None
    except sqlite3.Error as error:
        advice = "Its index can be deleted at no loss; tally.sqlite holds the counts."
        raise NoteError(f"A database in {own} cannot be used: {error}. {advice}") from None


def write_new(file: Path, content: bytes) -> None:
    if os.path.lexists(file):
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.partial")  # The next try takes up what a kill leaves.
    partial.unlink(missing_ok=True)
    with partial.open("xb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    partial.replace(file)
