"""A note as a file: Markdown below YAML front matter. A skill's follows the Agent Skills format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from segue.notes.note import FOLDERS, STATUSES, Kind, Note, NoteError
from segue.notes.words import plain

if TYPE_CHECKING:
    import yaml

T = TypeVar("T", bound=str)

SKILL_FILE = "SKILL.md"
LONGEST_TITLE = 120
LONGEST_DESCRIPTION = 1024
MAX_BYTES = 4_000_000
MAX_DEPTH = 100
TOO_LARGE = f"A note is up to {MAX_BYTES // 10**6} MB. Split it, or keep only what an agent needs."

_OPENING = re.compile(r"\s*---$", re.MULTILINE)
_CLOSING = re.compile(r"^(---|\.\.\.)$", re.MULTILINE)
_SKILL_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*")
_NESTING = {"SequenceStartEvent": 1, "MappingStartEvent": 1, "SequenceEndEvent": -1, "MappingEndEvent": -1}
_KINDS = {folder: kind for kind, folder in FOLDERS.items()}


def file_name(note: Note) -> str:
    return f"{note.id}/{SKILL_FILE}" if note.kind == "skill" else f"{note.id}.md"


def render(note: Note) -> str:
    import yaml

    fields: dict[str, Any]
    if note.kind == "skill":  # The format has no fields of ours, and its `metadata` holds only strings.
        ours = _filled({"tags": ", ".join(note.tags), "paths": ", ".join(note.paths)})
        fields = {"name": note.id.rpartition("/")[2], "description": note.title, "metadata": ours}
    else:
        fields = {"title": note.title, "scope": note.scope, "tags": list(note.tags), "paths": list(note.paths)}
    front = yaml.safe_dump(_filled(fields), allow_unicode=True, sort_keys=False, width=2 * LONGEST_DESCRIPTION)
    return f"---\n{front}---\n\n{note.body}".rstrip() + "\n"


def read(folder: Path, name: str) -> Note:
    """The note in the file `name` below `folder`. Raises `NoteError`, with the file and line."""
    file = folder / name
    try:
        with open(file, "rb", buffering=0) as stream:
            if os.fstat(stream.fileno()).st_size > MAX_BYTES:
                raise NoteError(f"{file}:1: {TOO_LARGE}")
            text = plain(stream.readall().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NoteError(f"{file}:{line}: This is not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise NoteError(f"{file}: {error.strerror}.") from None
    front = _FrontMatter(file, text)
    body, kind = front.rest.strip("\n"), _KINDS.get(name.partition("/")[0], "lesson")
    if kind == "skill":
        id, title = name.rpartition("/")[0], _description(front)
    else:
        kinds: tuple[Kind, ...] = ("lesson", "rule", "knowledge")
        id, title, kind = name[: -len(".md")], front.text("title"), front.choice("kind", kinds, kind)
        title, body = (title, body) if title else split_title(body)
    if not title:
        front.fail("title", "This note is empty. Write something in it, or delete it.")
    status = front.choice("status", STATUSES, "active")
    return Note(id, kind, status, title, body, front.items("tags"), front.items("paths"), front.text("scope"))


def split_title(text: str) -> tuple[str, str]:
    """Its first line, and the rest. A line too long for a title also stays in the rest."""
    first, _, rest = text.strip().partition("\n")
    title = " ".join(re.sub(r"^#+\s", "", first).split())
    if len(title) > LONGEST_TITLE:
        return title[: LONGEST_TITLE - 1] + "…", text.strip()
    return title, rest.strip("\n")


def split_items(text: str) -> list[str]:
    return [item for part in re.split("[,;，、；]", text) if (item := " ".join(part.split()))]


class _FrontMatter:
    """Keeps YAML's nodes, which know their lines. Every value is text, so `no` and `1.10` stay as they were typed."""

    def __init__(self, file: Path, text: str) -> None:
        self.file, self.rest = file, text
        self._fields: dict[str, yaml.Node] = {}
        if opening := _OPENING.match(text):
            above = opening[0].count("\n")
            if not (closing := _CLOSING.search(text, opening.end())):
                self._fail_at(above, "The front matter never ends. Put a line of --- below it.")
            self.rest = text[closing.end() :]
            self._parse("\n" * above + text[opening.end() : closing.start()])  # Lines keep their numbers.

    def text(self, name: str) -> str:
        value = self._fields[name].value if name in self._fields else ""
        if not isinstance(value, str):
            self.fail(name, f"`{name}` is text, not a list or a table. Put it in quotes.")
        return " ".join(plain(value).split())  # YAML has escapes for what a file's text has lost.

    def items(self, name: str) -> tuple[str, ...]:
        value = self._fields[name].value if name in self._fields else ""
        # An alias is the same node again, and many of a long one would fill the memory.
        texts = [value] if isinstance(value, str) else [getattr(item, "value", None) for item in dict.fromkeys(value)]
        if not all(isinstance(text, str) for text in texts):
            self.fail(name, f"`{name}` is a plain list. Write it as {name}: [one, two]")
        return tuple(item for text in texts for item in split_items(plain(str(text))))

    def choice(self, name: str, options: tuple[T, ...], default: T) -> T:
        value = self.text(name).lower() or default
        if value not in options:
            self.fail(name, f"`{name}` cannot be {value!r:.60}. Write one of: {', '.join(options)}.")
        return options[options.index(value)]

    def fail(self, name: str, problem: str) -> NoReturn:
        self._fail_at(self._fields[name].start_mark.line if name in self._fields else 0, problem)

    def _parse(self, text: str) -> None:
        import yaml

        loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
        try:
            if sum(map(text.count, "[{-?:")) > MAX_DEPTH:  # Each level takes one of these.
                self._check_depth(yaml.parse(text, loader))
            table = yaml.compose(text, loader)
        except yaml.MarkedYAMLError as error:
            mark = error.context_mark if "flow" in str(error.context) else error.problem_mark  # Where [ was opened.
            advice = 'Put a value that holds : or * in quotes, such as paths: ["*.py"]'
            self._fail_at(mark.line if mark else 0, f"This is not valid YAML ({error.problem}). {advice}")
        except UnicodeError:
            self._fail_at(0, "This is not valid YAML. Put a value that starts with ! in quotes.")
        if table:
            self._take(table)
        if isinstance(metadata := self._fields.get("metadata"), yaml.MappingNode):
            self._fields = {key.value: value for key, value in metadata.value if key.id == "scalar"} | self._fields

    def _check_depth(self, events: Iterable[Any]) -> None:
        """Composing calls itself in C, where too much of that ends the process."""
        depth = 0
        for event in events:
            depth += _NESTING.get(type(event).__name__, 0)
            if depth > MAX_DEPTH:
                self._fail_at(event.start_mark.line, f"This is nested over {MAX_DEPTH} deep. Move it into the text.")

    def _take(self, table: Any) -> None:
        if table.id != "mapping" or any(key.id != "scalar" for key, _ in table.value):
            self._fail_at(table.start_mark.line, "Front matter is lines of `name: value`, such as tags: [one, two]")
        for key, value in table.value:
            if (name := key.value.lower()) in self._fields:
                self._fail_at(key.start_mark.line, f"`{name:.60}` is given twice. Keep one.")
            self._fields[name] = value

    def _fail_at(self, lines_above: int, problem: str) -> NoReturn:
        raise NoteError(f"{self.file}:{lines_above + 1}: {problem}") from None


def _description(front: _FrontMatter) -> str:
    """Of a skill, which must keep to the format's limits."""
    name, description = front.text("name"), front.text("description")
    if front.file.name != SKILL_FILE:
        front.fail("", f"A skill is a folder. Move this file to skills/NAME/{SKILL_FILE}")
    if not _SKILL_NAME.fullmatch(name) or name != front.file.parent.name:
        front.fail("name", "A skill's `name` is its folder's: up to 64 lowercase letters, digits and single hyphens.")
    if not 0 < len(description) <= LONGEST_DESCRIPTION:
        front.fail("description", "A skill needs a `description` of up to 1,024 characters: what it does, and when.")
    return description


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
