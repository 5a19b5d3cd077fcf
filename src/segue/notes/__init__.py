"""What a project has learnt, as Markdown files that people edit and commit."""

from segue.notes.curating import Entry, activate, add, delete, get, listing, problems, retire, search
from segue.notes.globs import Paths
from segue.notes.learning import count, draft, has_knowledge, query_knowledge, rules_for, skills_for, succeeded
from segue.notes.memory import recall, record, section
from segue.notes.note import Kind, Note, NoteError, Status
from segue.notes.tally import Success
from segue.notes.trials import in_trial, trial

__all__ = [
    "Entry",
    "Kind",
    "Note",
    "NoteError",
    "Paths",
    "Status",
    "Success",
    "activate",
    "add",
    "count",
    "delete",
    "draft",
    "get",
    "has_knowledge",
    "in_trial",
    "listing",
    "problems",
    "query_knowledge",
    "recall",
    "record",
    "retire",
    "rules_for",
    "search",
    "section",
    "skills_for",
    "succeeded",
    "trial",
]

STEPS = ("count", "draft", "has_knowledge", "recall", "record", "rules_for", "skills_for", "succeeded")
"""The functions that are steps inside a flow, which `segue.aio` makes awaitable."""
