"""What a project has learnt, as Markdown files that people edit and commit."""

from segue.notes.memory import recall, record, section
from segue.notes.note import Note, NoteError
from segue.notes.trials import trial

__all__ = ["Note", "NoteError", "recall", "record", "section", "trial"]

STEPS = ("recall", "record")
"""The functions that are steps inside a flow, which `segue.aio` makes awaitable."""
