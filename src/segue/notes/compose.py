"""A new note from text that nobody has checked, such as an agent's or a command's."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace

from segue import UsageError
from segue.extend import hide
from segue.notes.markdown import LONGEST_DESCRIPTION, split_items, split_title
from segue.notes.note import FOLDERS, Kind, Note, Status
from segue.notes.words import plain

_LONGEST_SLUG = 48
"""With a hash after it, still within the 64 characters of a skill's name."""
_KEYS = re.compile(
    r"\b(?:gh[pousr]_\w{36}|github_pat_\w{40}|glpat-[\w-]{20}|xox[abprs]-[\w-]{20}|npm_\w{36}|AIza[\w-]{35}"
    r"|A[KS]IA[A-Z\d]{16}|[sr]k_live_\w{20}|sk-(?=[\w-]{0,60}[A-Z])[\w-]{32})[\w-]*"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]{0,20}PRIVATE KEY-----|\Z)"
)
"""Those that show by their form what they are, wherever they came from."""
_PASSWORD = re.compile(r"(://[^\s/:@]{0,100}:)(?!\[secret)[^\s/@]{1,200}@")


def compose(
    kind: Kind,
    status: Status,
    title: str,
    body: str,
    *,
    tags: Iterable[str] = (),
    paths: Iterable[str] = (),
    scope: str = "",
    name: str = "",
) -> Note:
    """The note as it will read back from its file, which is named after `name` or else the title."""
    if kind not in FOLDERS:
        raise UsageError(f"A note's kind is one of {', '.join(FOLDERS)}, not {kind!r}.")
    title, body = safe(title), safe(body)
    if kind == "skill":
        title = one_line(title)[:LONGEST_DESCRIPTION].rstrip()
    else:
        title, more = split_title(title)
        body = f"{more}\n\n{body}".strip("\n")
    if not title:
        raise UsageError(f"This {kind} has no text. Say what it is about in its first line.")
    id = f"{FOLDERS[kind]}/{_slug(safe(name) or title)}"
    return Note(id, kind, status, title, body, _items("tags", tags), _items("paths", paths), one_line(scope))


def with_suffix(note: Note, hash: str) -> Note:
    return replace(note, id=note.id + ("" if note.id.endswith("/") else "-") + hash[:8])


def safe(text: str) -> str:
    """Fit to be committed. A secret may hold what `plain` drops, or be broken up by it, so it is sought twice."""
    text = _PASSWORD.sub(r"\1[secret]@", _KEYS.sub("[secret]", hide(plain(hide(str(text))))))
    return re.sub(r"\[secret:(\w*):\w+\]", r"[secret:\1]", text).strip()  # The last part differs from run to run.


def one_line(text: str) -> str:
    return " ".join(safe(text).split())


def listed(option: str, values: Iterable[object]) -> list[str]:
    if isinstance(values, str):
        raise UsageError(f"`{option}` is a list. Write {option}=[{values!r}].")
    return [str(value) for value in values]


def clip(text: str, limit: int) -> str:
    """A long text loses its middle: output begins with what was run, and ends with how it went."""
    if len(text) <= limit:
        return text
    half = max(limit - 5, 2) // 2
    return f"{text[:half]}\n[…]\n{text[-half:]}"


def _items(option: str, values: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item for value in listed(option, values) for item in split_items(safe(value))))


def _slug(text: str) -> str:
    """Only ASCII letters, digits and hyphens, so that it leads nowhere else and suits every file system."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text).lower())
    slug = "-".join(re.findall("[a-z0-9]+", unaccented))
    return slug if len(slug) <= _LONGEST_SLUG else slug[: _LONGEST_SLUG + 1].rsplit("-", 1)[0][:_LONGEST_SLUG]
