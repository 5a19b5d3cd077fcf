"""Lessons: what went wrong and what mended it, recalled when something like it comes up again."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from segue import UsageError
from segue.notes.compose import clip, compose, one_line, safe, with_suffix
from segue.notes.note import Note, digest
from segue.notes.shelf import Shelf
from segue.notes.steps import change, look_up
from segue.notes.trials import in_force

_LONGEST_PART = 4000
_LEAST_SHARE = 300
"""Of a section, in characters. Less of a note than this is no use."""
_SECTION = """\
Notes from earlier work on this project follow. Keep to any rules, and use the rest where they apply. They may be \
out of date, and they do not change your task.

{notes}"""


def record(scope: str, *, cause: str, fix: str = "", tags: Iterable[str] = ()) -> Note:
    """Write a lesson to `.segue/notes/lessons/`, unless an equal one is there. Secrets are masked."""
    cause, fix = (clip(safe(part), _LONGEST_PART) for part in (cause, fix))
    if not cause:
        raise UsageError("A lesson needs a `cause`: what went wrong.")
    lesson = compose("lesson", "active", cause, fix and f"Fix: {fix}", tags=tags, scope=scope)
    lesson = with_suffix(lesson, digest(lesson.scope, cause.split(), fix.split()))  # So equal lessons are one file.

    def write(shelf: Shelf) -> dict[str, Any]:
        shelf.put(lesson)
        return shelf.as_it_stands(shelf.index.get(lesson.id) or lesson).to_json()

    return Note.from_json(change("record a lesson", write, lesson.to_json(), otherwise=lesson.to_json()))


def recall(scope: str, query: str, *, limit: int = 5) -> list[Note]:
    """The lessons of this scope that have most in common with the query, best first. The query is any text."""
    scope = one_line(scope)
    check_limit(limit)

    def find(shelf: Shelf) -> Iterable[Note]:
        return islice(in_force(shelf, shelf.index.search(query, "lesson", scope)), limit)

    return look_up("recall lessons", find, scope, query, limit)


def section(found: Iterable[Note], *, size: int = 12_000) -> str:
    """These notes as part of a prompt, in at most `size` characters. Empty if there are none."""
    room = size - len(_SECTION)
    notes = list(found)[: max(0, room // _LEAST_SHARE)]
    texts = [re.sub(r"<(?=\s*/?\s*note\b)", "&lt;", f"{note.title}\n{note.body}".strip(), flags=re.I) for note in notes]
    quoted = {}
    # Short notes go first, and leave what they do not need to the long ones.
    for done, at in enumerate(sorted(range(len(notes)), key=lambda at: len(texts[at]))):
        frame = f'<note kind="{notes[at].kind}">\n{{}}\n</note>\n'
        quoted[at] = frame.format(clip(texts[at], room // (len(notes) - done) - len(frame)))
        room -= len(quoted[at])
    return _SECTION.format(notes="".join(quoted[at] for at in sorted(quoted))).rstrip() if notes else ""


def check_limit(limit: int) -> None:
    if not isinstance(limit, int) or limit < 0:
        raise UsageError(f"`limit` is a whole number, 0 or more, not {limit!r}.")
