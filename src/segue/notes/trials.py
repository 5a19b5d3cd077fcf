"""Which notes are in force: the active ones, unless an experiment says otherwise."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import replace

from segue.notes.compose import listed
from segue.notes.note import Note
from segue.notes.shelf import Shelf, open_shelf

overrides: ContextVar[dict[str, bool] | None] = ContextVar("segue_notes_trial", default=None)
"""In a trial, whether each note that it names is in force."""


@contextlib.contextmanager
def trial(*, add: Iterable[str] = (), drop: Iterable[str] = ()) -> Iterator[None]:
    """In this block the notes in `add` count as active, and those in `drop` as absent.

    Nothing is recorded, drafted or counted in it, so that an experiment teaches nothing to the next one.
    """
    named = dict.fromkeys(listed("add", add), True) | dict.fromkeys(listed("drop", drop), False)
    with open_shelf() as shelf:
        for id in named:  # With a mistyped id, an experiment would compare a thing with itself.
            shelf.find(id)
    token = overrides.set((overrides.get() or {}) | named)
    try:
        yield
    finally:
        overrides.reset(token)


def in_trial() -> bool:
    return overrides.get() is not None


def in_force(shelf: Shelf, notes: Iterable[Note]) -> Iterator[Note]:
    named = overrides.get() or {}
    for note in notes:
        if named.get(note.id, shelf.as_it_stands(note).status == "active"):
            yield replace(note, status="active")
