"""What a note is."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any, Literal

from segue import SegueError

Kind = Literal["lesson", "rule", "skill", "knowledge"]
Status = Literal["draft", "active", "retired"]

FOLDERS: dict[Kind, str] = {"lesson": "lessons", "rule": "rules", "skill": "skills", "knowledge": "knowledge"}
STATUSES: tuple[Status, ...] = ("draft", "active", "retired")


class NoteError(SegueError):
    """A note cannot be read or written."""

    code = "note"


@dataclass(frozen=True)
class Note:
    id: str
    """Its file below `.segue/notes/`, less `.md`. For a skill, its folder."""
    kind: Kind
    status: Status
    title: str
    """For a skill, its description."""
    body: str
    tags: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    scope: str = ""
    """Of a lesson. One with none is recalled in every scope."""

    @property
    def version(self) -> str:
        """A hash of its text, whatever the file's line endings and layout."""
        return digest(self.title, self.body, self.tags, self.paths, self.scope)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Note:
        return replace(cls(**fields), tags=tuple(fields["tags"]), paths=tuple(fields["paths"]))

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"tags": list(self.tags), "paths": list(self.paths)}


def digest(*values: object) -> str:
    return hashlib.blake2b(json.dumps(values).encode(), digest_size=6).hexdigest()
