"""How notes have fared for this user. Unlike the index, it cannot be made again from the files."""

from __future__ import annotations

import sqlite3
import time
from pathlib import Path
from typing import NamedTuple

_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS standings (id PRIMARY KEY, uses DEFAULT 0, wins DEFAULT 0, confirmed, retired DEFAULT '');
CREATE TABLE IF NOT EXISTS counted (id, run, key, PRIMARY KEY (id, run, key));
CREATE TABLE IF NOT EXISTS successes (run, goal, summary, PRIMARY KEY (run, goal));
"""


class Standing(NamedTuple):
    uses: int = 0
    wins: int = 0
    confirmed: float | None = None
    retired: str = ""
    """Why, if it is."""


class Success(NamedTuple):
    goal: str
    summary: str


class Tally:
    """One transaction, which is lost unless it is committed."""

    def __init__(self, folder: Path) -> None:
        self._db = sqlite3.connect(folder / "tally.sqlite", timeout=120, isolation_level=None)
        self._db.executescript(_SCHEMA)

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def standing(self, id: str) -> Standing:
        row = self._db.execute("SELECT uses, wins, confirmed, retired FROM standings WHERE id = ?", [id]).fetchone()
        return Standing(*row or ())

    def count(self, id: str, run: str, key: str, won: bool) -> None:
        if self._db.execute("INSERT OR IGNORE INTO counted VALUES (?, ?, ?)", [id, run, key]).rowcount:
            was = self.standing(id)
            confirmed = time.time() if won else was.confirmed
            self._set(id, was._replace(uses=was.uses + 1, wins=was.wins + won, confirmed=confirmed))

    def confirm(self, id: str) -> None:
        self._set(id, self.standing(id)._replace(confirmed=time.time()))

    def retire(self, id: str, why: str) -> None:
        self._set(id, self.standing(id)._replace(retired=why))

    def forget(self, id: str) -> None:
        self._db.execute("DELETE FROM standings WHERE id = ?", [id])

    def add_success(self, run: str, success: Success) -> None:
        self._db.execute("INSERT OR IGNORE INTO successes VALUES (?, ?, ?)", [run, *success])

    def successes(self) -> list[Success]:
        """The oldest first."""
        return [Success(*row) for row in self._db.execute("SELECT goal, summary FROM successes ORDER BY rowid")]

    def _set(self, id: str, standing: Standing) -> None:
        self._db.execute("REPLACE INTO standings VALUES (?, ?, ?, ?, ?)", [id, *standing])
