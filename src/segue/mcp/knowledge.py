"""The tools that read what a project has learnt. Their docstrings are what a model reads."""

from __future__ import annotations

from typing import Any

from segue import notes


def list_skills() -> dict[str, Any]:
    """This project's active skills: ways of working that succeeded before. Read a skill's `file` to follow it."""
    shown = ("id", "title", "file", "uses", "wins")
    entries = (entry.to_json() for entry in notes.listing("skill", "active"))
    return {"skills": [{name: entry[name] for name in shown} for entry in entries]}
