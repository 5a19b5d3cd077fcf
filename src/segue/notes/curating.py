"""What a person does with notes, from the command line or any other way in. None of it is a step."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from segue import UsageError
from segue.notes import markdown
from segue.notes.compose import compose
from segue.notes.note import FOLDERS, STATUSES, Kind, Note, Status
from segue.notes.shelf import Shelf, open_shelf, write_new

_STALE_DAYS = 90


@dataclass(frozen=True)
class Entry:
    """A note, and how it has fared."""

    note: Note
    file: Path
    uses: int
    wins: int
    confirmed: float
    """When it last won, or was drafted again, activated or edited, as Unix time."""
    retirement_proposed: bool
    reason: str
    """Why it is retired, or that is proposed."""

    @property
    def awaits_person(self) -> bool:
        return self.note.status == "draft" or self.retirement_proposed

    def to_json(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "note"}
        return self.note.to_json() | own | {"version": self.note.version, "file": str(self.file)}


def listing(kind: Kind | None = None, status: Status | None = None) -> list[Entry]:
    """Every note: those that await a person, then the active, then the retired."""
    if kind not in (None, *FOLDERS) or status not in (None, *STATUSES):
        raise UsageError(f"The kinds are {', '.join(FOLDERS)}, and the statuses are {', '.join(STATUSES)}.")
    with open_shelf() as shelf:
        entries = [_entry(shelf, note) for note in shelf.index.all(kind)]
    wanted = (entry for entry in entries if status in (None, entry.note.status))
    return sorted(wanted, key=lambda entry: (not entry.awaits_person, STATUSES.index(entry.note.status)))


def search(query: str, kind: Kind | None = None, *, limit: int = 20) -> list[Entry]:
    """The notes of any status that match, best first."""
    with open_shelf() as shelf:
        return [_entry(shelf, note) for note in islice(shelf.index.search(query, kind), limit)]


def get(id: str) -> Entry:
    with open_shelf() as shelf:
        return _entry(shelf, shelf.find(id))


def problems() -> list[str]:
    """What is wrong with each file that cannot be read, and on which line."""
    with open_shelf() as shelf:
        return shelf.index.problems()


def add(
    kind: Kind,
    title: str,
    body: str = "",
    *,
    tags: Iterable[str] = (),
    paths: Iterable[str] = (),
    scope: str = "",
    name: str = "",
) -> Entry:
    """Write a person's note in the checkout, where it is active at once."""
    note = compose(kind, "active", title, body, tags=tags, paths=paths, scope=scope, name=name)
    with open_shelf() as shelf:
        if shelf.index.get(note.id) != note:
            note = shelf.add(note)
    return get(note.id)


def activate(id: str) -> Entry:
    """Move a draft into the checkout, bring a retired note back with no uses counted, or confirm an active one."""
    with open_shelf() as shelf:
        note = shelf.find(id)
        file = shelf.index.file(note)
        is_draft = file.is_relative_to(shelf.drafts)
        if note.status != "active" and not is_draft:
            raise UsageError(f"{file} says `status: {note.status}`. Remove that line to activate it.")
        shelf.holds.vouch(file.read_bytes())
        if is_draft:
            target = shelf.notes / file.relative_to(shelf.drafts)
            if target.exists():
                raise UsageError(f"{target} is in the way of this draft. Rename or delete that file first.")
            write_new(target, file.read_bytes())
            _remove(file)
        if shelf.tally.standing(id).retired:
            shelf.tally.forget(id)
        shelf.tally.confirm(id)
    return get(id)


def retire(id: str) -> Entry:
    """Stop giving a note out, or turn a draft down. Its file stays, so that it is not drafted again."""
    with open_shelf() as shelf:
        note = shelf.find(id)
        shelf.tally.retire(id, "by a person")
        return _entry(shelf, note)


def delete(id: str) -> None:
    """Remove a note's file and its counts. Of a skill's folder, only SKILL.md goes."""
    with open_shelf() as shelf:
        _remove(shelf.index.file(shelf.find(id)))
        shelf.tally.forget(id)


def _entry(shelf: Shelf, note: Note) -> Entry:
    file, (uses, wins, confirmed, retired) = shelf.index.file(note), shelf.tally.standing(note.id)
    note, confirmed = shelf.as_it_stands(note), max(confirmed or 0, file.stat().st_mtime)
    days = int((time.time() - confirmed) / 86_400)
    stale = note.kind == "rule" and note.status == "active" and days >= _STALE_DAYS
    return Entry(note, file, uses, wins, confirmed, stale, f"unconfirmed for {days} days" if stale else retired)


def _remove(file: Path) -> None:
    file.unlink()
    if file.name == markdown.SKILL_FILE and not any(file.parent.iterdir()):
        file.parent.rmdir()
