"""A full-text index of the notes' files. It is only a cache: whoever opens it first brings it up to date."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from segue.notes import markdown
from segue.notes.note import Kind, Note, NoteError
from segue.notes.words import keywords, plain

_FILE = "index-3.sqlite"
"""The number goes up with any change to the tables, or to how notes are read and split into words."""
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS files (number INTEGER PRIMARY KEY, draft, name, stamp, id, kind, scope, problem);
CREATE INDEX IF NOT EXISTS files_by_id ON files (id);
CREATE INDEX IF NOT EXISTS faulty_files ON files (problem) WHERE problem IS NOT NULL;
CREATE VIRTUAL TABLE IF NOT EXISTS texts USING fts5 (heading, body, note UNINDEXED, tokenize = ascii);
CREATE VIRTUAL TABLE IF NOT EXISTS vocabulary USING fts5vocab (texts, row);
"""
_NOTES = "SELECT note FROM files CROSS JOIN texts ON texts.rowid = number"
_UNSHADOWED = "NOT (draft AND EXISTS (SELECT 1 FROM files AS own WHERE own.id = files.id AND NOT own.draft))"
"""A note in the checkout hides a draft with its id, as when a colleague has activated the same one."""
_RANKED = """
SELECT number FROM texts CROSS JOIN files ON texts.rowid = number
WHERE texts MATCH :words AND kind = coalesce(:kind, kind) AND scope IN ('', coalesce(:scope, scope))
ORDER BY bm25(texts, 3, 1), id
"""
_WORDS_AT_ONCE = 64
"""Ranking costs the words times the notes that have any, so a long query is searched by its rarest words first."""
_TICK_NS = 2_000_000_000
"""The coarsest clock of a file system. A file this young can change again, and keep its times."""
_UNSURE = 0


class Index:
    """Holds the write lock until it is closed, so processes take turns and none sees another's half-made update."""

    def __init__(self, cache: Path, notes: Path, drafts: Path) -> None:
        self._file, self._folders = cache / _FILE, (notes, drafts)
        try:
            self._open()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            self._file.unlink(missing_ok=True)
            self._open()

    def close(self) -> None:
        with contextlib.closing(self._db):
            self._db.commit()

    def all(self, kind: Kind | None = None) -> list[Note]:
        return self._select("kind = coalesce(?, kind)", kind)

    def get(self, id: str) -> Note | None:
        return next(iter(self._select("id = ?", plain(id))), None)

    def file(self, note: Note) -> Path:
        draft, name = self._db.execute(
            "SELECT draft, name FROM files WHERE id = ? ORDER BY draft", [note.id]
        ).fetchone()
        return Path(self._folders[draft], os.fsdecode(name))

    def search(self, query: str, kind: Kind | None = None, scope: str | None = None) -> Iterator[Note]:
        """The notes that share a keyword with the query, best first."""
        known = "SELECT term FROM json_each(?) CROSS JOIN vocabulary ON term = value ORDER BY doc, term"
        asked = keywords(query) or keywords(query, short=True)
        terms = [f'"{term}"' for (term,) in self._db.execute(known, [json.dumps(sorted(set(asked)))])]
        seen = set()
        for at in range(0, len(terms), _WORDS_AT_ONCE):
            wanted = {"words": " OR ".join(terms[at : at + _WORDS_AT_ONCE]), "kind": kind, "scope": scope}
            for (number,) in self._db.execute(_RANKED, wanted).fetchall():
                if number not in seen:
                    seen.add(number)
                    yield from self._select("number = ?", number)

    def problems(self) -> list[str]:
        rows = self._db.execute("SELECT problem FROM files WHERE problem IS NOT NULL ORDER BY problem")
        return [problem for (problem,) in rows]

    def _select(self, condition: str, value: object) -> list[Note]:
        rows = self._db.execute(f"{_NOTES} WHERE {condition} AND {_UNSHADOWED} ORDER BY id", [value])
        return [Note.from_json(json.loads(note)) for (note,) in rows]

    def _open(self) -> None:
        self._db = sqlite3.connect(self._file, timeout=120, isolation_level=None)
        try:
            self._db.executescript(_SCHEMA)
            self._update(draft=False)
            self._update(draft=True)
        except BaseException:
            self._db.close()
            raise

    def _update(self, draft: bool) -> None:
        present = _stamps(os.fsencode(self._folders[draft]), time.time_ns() - _TICK_NS)
        for number, name, stamp in self._db.execute(
            "SELECT number, name, stamp FROM files WHERE draft = ?", [draft]
        ).fetchall():
            if stamp != _UNSURE and present.get(name) == stamp:
                del present[name]
            else:
                self._db.execute("DELETE FROM files WHERE number = ?", [number])
                self._db.execute("DELETE FROM texts WHERE rowid = ?", [number])
        for name, stamp in present.items():
            self._add(draft, name, stamp)

    def _add(self, draft: bool, name: bytes, stamp: int) -> None:
        insert = "INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
        try:
            note = markdown.read(self._folders[draft], os.fsdecode(name))
        except NoteError as error:  # It is read again each time, as the cause may lie outside the file.
            self._db.execute(insert, [draft, name, _UNSURE, None, None, None, plain(str(error))])
            return
        if draft or note.id != plain(note.id):
            note = replace(note, id=plain(note.id), status="draft" if draft else note.status)
        number = self._db.execute(insert, [draft, name, stamp, note.id, note.kind, note.scope, None]).lastrowid
        parts = " ".join([note.title, *note.tags]), note.body
        heading, body = (" ".join(keywords(part, characters=True, short=True)) for part in parts)
        self._db.execute(
            "INSERT INTO texts (rowid, heading, body, note) VALUES (?, ?, ?, ?)",
            [number, heading, body, json.dumps(note.to_json())],
        )


def _stamps(top: bytes, settled: int) -> dict[bytes, int]:
    """For each note's file, a number that changes when it does. Links are not followed: they may lead anywhere."""
    stamps: dict[bytes, int] = {}
    folders = [(top, b"")]
    for folder, prefix in folders:  # It grows, by each one's own.
        for entry in _entries(folder, prefix):
            name = entry.name
            if entry.is_dir(follow_symlinks=False):
                folders.append((entry.path, prefix + name + b"/"))
            elif name[-3:].lower() == b".md" and entry.is_file(follow_symlinks=False):
                try:
                    facts = entry.stat()
                except FileNotFoundError:
                    continue
                stamp = hash((facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size, facts.st_ino))
                stamps[prefix + name] = stamp if facts.st_ctime_ns < settled else _UNSURE
    return stamps


def _entries(folder: bytes, prefix: bytes) -> list[os.DirEntry[bytes]]:
    try:
        entries = list(os.scandir(folder))
    except FileNotFoundError:
        return []
    if prefix.startswith(b"skills/") and prefix != b"skills/":  # A skill's other files are not notes.
        return [entry for entry in entries if entry.name.lower() == b"skill.md"]
    return [entry for entry in entries if not entry.name.startswith(b".")]
