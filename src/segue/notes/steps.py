"""Reading and changing the shelf, as steps where steps can be taken.

All are reading steps. A writing one would make the rest of the flow depend on whether a note was taken.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from segue import log
from segue.extend import recorded, this_run
from segue.notes.note import Note
from segue.notes.shelf import Shelf, open_shelf
from segue.notes.trials import overrides

T = TypeVar("T")


def look_up(name: str, find: Callable[[Shelf], Iterable[Note]], *inputs: object) -> list[Note]:
    def read() -> list[dict[str, Any]]:
        with open_shelf() as shelf:
            for problem in shelf.index.problems():
                _warn_once(run_id(), f"A note is left out. {problem}")
            return [note.to_json() for note in find(shelf)]

    return [Note.from_json(fields) for fields in _step(name, read, inputs)]


def change(name: str, write: Callable[[Shelf], T], *inputs: object, otherwise: T) -> T:
    """A dry run and a trial get `otherwise`. After a kill `write` may be called again, so it must be idempotent."""

    def attempt() -> T:
        if overrides.get() is not None or ((run := this_run()) and run.dry_run):
            return otherwise
        with open_shelf() as shelf:
            return write(shelf)

    return _step(name, attempt, inputs)


def run_id() -> str:
    return run.id if (run := this_run()) else ""


def warn(message: str) -> None:
    if this_run():
        log(message, "warning")
    else:
        logging.getLogger("segue.notes").warning(message)


@functools.lru_cache(1024)
def _warn_once(run: str, message: str) -> None:
    warn(message)


def _step(name: str, function: Callable[[], T], inputs: tuple[object, ...]) -> T:
    if (run := this_run()) is None or run.in_step:
        return function()
    named = overrides.get()
    result: T = recorded(name, function, *inputs, {"trial": None if named is None else sorted(named.items())})
    return result
