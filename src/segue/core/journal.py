"""The SQLite record of one project's runs. docs/journal.md describes the schema."""

from __future__ import annotations

import contextlib
import json
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from segue.core import home
from segue.core.errors import JournalError, UsageError
from segue.core.lock import RunLock

VERSION = 2
FILE = "journal.db"
SEQ_BITS = 32
"""An event's row id is its run's number, then its `seq`. So a run's rows lie together without an index,
and a commit touches one tree."""

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, flow TEXT NOT NULL,
        status TEXT NOT NULL, created REAL NOT NULL, updated REAL NOT NULL, attempts INTEGER NOT NULL,
        stop INTEGER NOT NULL, setup TEXT NOT NULL, usage TEXT NOT NULL)""",
    """CREATE TABLE IF NOT EXISTS events (
        id INTEGER PRIMARY KEY, ts REAL NOT NULL, type TEXT NOT NULL, span INTEGER NOT NULL,
        parent INTEGER NOT NULL, name TEXT NOT NULL, data TEXT NOT NULL,
        key TEXT NOT NULL, branch TEXT NOT NULL, form TEXT NOT NULL, body TEXT NOT NULL)""",
    """CREATE TABLE IF NOT EXISTS questions (
        run INTEGER NOT NULL, id TEXT NOT NULL, question TEXT NOT NULL, answer TEXT,
        PRIMARY KEY (run, id))""",
    """CREATE TABLE IF NOT EXISTS messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, step INTEGER NOT NULL, text TEXT NOT NULL)""",
)
_EVENT_COLUMNS = "id, ts, type, span, parent, name, data"
_STEP_BRACKETS = """SELECT span, type, name FROM events WHERE id BETWEEN ? AND ? AND (
    type IN ('step_done', 'command_done', 'agent_done')
    OR type IN ('step_started', 'command_started', 'agent_started') AND data NOT LIKE '%"inner":true%')"""

Event = dict[str, Any]
Row = tuple[int, float, str, int, int, str, str, str, str, str, str]
"""A row of `events`."""


class RunRow(NamedTuple):
    number: int
    id: str
    flow: str
    status: str
    created: float
    updated: float
    attempts: int
    stop: int
    setup: dict[str, Any]
    usage: dict[str, Any]


def to_event(run_id: str, row: Sequence[Any]) -> Event:
    id, ts, type, span, parent, name, data = row[:7]
    event = {"seq": id % (1 << SEQ_BITS), "ts": ts, "run_id": run_id, "type": type, "span_id": span}
    if name:
        event["parent_id"], event["name"] = parent or None, name
    return event | json.loads(data) if data else event


class Journal:
    """One connection, which any thread may use. With no folder, the journal is kept in memory."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._lock = threading.RLock()
        try:
            if folder:
                (folder / "locks").mkdir(parents=True, exist_ok=True)
                folder.chmod(0o700)
            self._db = sqlite3.connect(
                folder / FILE if folder else ":memory:", timeout=60, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise self._explain(error) from None
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    @classmethod
    def here(cls, create: bool = True) -> Journal:
        """The journal of the project around the working directory. Without `create`, a missing one is empty."""
        folder = home.project_folder(home.project_root(Path.cwd()))
        return cls(folder if create or (folder / FILE).exists() else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def sql(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._db.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise self._explain(error) from error

    # Runs

    def add_run(self, id: str, flow: str) -> RunRow:
        """The run with this id, made now if there is none."""
        now = time.time()
        self.sql(
            "INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?, 'running', ?, ?, 0, 0, '{}', '{}')",
            id,
            flow,
            now,
            now,
        )
        return self.run(id)

    def find(self, id: str) -> RunRow | None:
        return next(iter(self._runs("WHERE id = ?", id)), None)

    def run(self, id: str) -> RunRow:
        if run := self.find(id):
            return run
        raise UsageError(f"There is no run {id!r} in this project. `segue ls` lists them.")

    def runs(self, limit: int = -1) -> list[RunRow]:
        """The most recently active first."""
        return self._runs("ORDER BY updated DESC LIMIT ?", limit)

    def status(self, run: RunRow) -> str:
        """The run's status now. One whose owner died is `interrupted`."""
        if run.status != "running" or self.lock(run).is_held():
            return run.status
        status = self.run(run.id).status  # It may have ended since `run` was read.
        return "interrupted" if status == "running" else status

    def update(self, run: RunRow, **columns: object) -> None:
        values = [json.dumps(value) if isinstance(value, dict) else value for value in columns.values()]
        assignments = "".join(f", {column} = ?" for column in columns)
        self.sql(f"UPDATE runs SET updated = ?{assignments} WHERE number = ?", time.time(), *values, run.number)

    def lock(self, run: RunRow) -> RunLock:
        assert self.folder
        return RunLock(self.folder / "locks" / str(run.number))

    def remove(self, run: RunRow) -> None:
        """Delete a run whose lock the caller holds."""
        self.sql("PRAGMA secure_delete = ON")  # Or its prompts could still be read in the file's free pages.
        self._together(
            ("DELETE FROM events WHERE id BETWEEN ? AND ?", [_range(run)]),
            ("DELETE FROM questions WHERE run = ?", [(run.number,)]),
            ("DELETE FROM messages WHERE run = ?", [(run.number,)]),
            ("DELETE FROM runs WHERE number = ?", [(run.number,)]),
        )

    def shrink(self) -> None:
        """Give freed space back, once it is a quarter of the file. Until then, later runs use it.

        That rewrites the whole file and holds writers up, so it is not done while a run is running.
        """
        [(free,)], [(pages,)] = self.sql("PRAGMA freelist_count"), self.sql("PRAGMA page_count")
        if 4 * free >= pages and all(self.status(run) != "running" for run in self._runs("WHERE status = 'running'")):
            with contextlib.suppress(JournalError):  # Only the file's size is at stake.
                self.sql("VACUUM")

    def _runs(self, clause: str, *values: object) -> list[RunRow]:
        rows = self.sql(f"SELECT * FROM runs {clause}", *values)
        try:
            return [RunRow._make((*row[:-2], json.loads(row[-2]), json.loads(row[-1]))) for row in rows]
        except (ValueError, TypeError) as error:
            raise self._damaged(f"the row of a run: {error}") from None

    # Events

    def append(self, rows: Sequence[Row]) -> None:
        """All of the rows are on disk when this returns, or none."""
        if len(rows) == 2:  # A quick step's two events: one statement needs no BEGIN and COMMIT.
            self.sql(
                "INSERT INTO events VALUES (?,?,?,?,?,?,?,?,?,?,?), (?,?,?,?,?,?,?,?,?,?,?)",
                *rows[0],
                *rows[1],
            )
        else:
            self._together(("INSERT INTO events VALUES (?,?,?,?,?,?,?,?,?,?,?)", rows))

    def fill(self, run: RunRow, rows: Iterable[Sequence[Any]], answers: Iterable[Sequence[Any]]) -> None:
        """Give a new run the `rows` and the questions of another."""
        self._together(
            (
                "INSERT INTO events VALUES (?,?,?,?,?,?,?,?,?,?,?)",
                ((_range(run)[0] + row[0], *row[1:]) for row in rows),
            ),
            ("INSERT INTO questions VALUES (?,?,?,?)", ((run.number, *row) for row in answers)),
        )

    def last_seq(self, run: RunRow, only: str = "1") -> int:
        """0 if it has no event. `only` is a condition in SQL, here and below."""
        [(last,)] = self.sql(f"SELECT max(id) FROM events WHERE id BETWEEN ? AND ? AND ({only})", *_range(run))
        return int(last or 0) % (1 << SEQ_BITS)

    def events(self, run: RunRow, after: int = 0, only: str = "1") -> Iterator[Event]:
        for row in self._pages(_EVENT_COLUMNS, only, run, after):
            yield self._event(run, row)

    def event(self, run: RunRow, seq: int) -> Event:
        """Empty if there is none."""
        first, last = _range(run)
        rows = self.sql(f"SELECT {_EVENT_COLUMNS} FROM events WHERE id = ?", min(first + seq, last))
        return self._event(run, rows[0]) if rows else {}

    def result(self, run: RunRow, step_id: int) -> Any:
        """What a `@step` returned, as JSON data. Events leave it out, as it may be large."""
        first, last = _range(run)
        query = "SELECT form, body FROM events WHERE id BETWEEN ? AND ? AND span = ? AND type = 'step_done' LIMIT 1"
        start = min(first + step_id, last)
        rows = self.sql(query, start, last, start - first)
        return next((json.loads(body) for form, body in rows if form.startswith(("json", "typed"))), None)

    def progress(self, run: RunRow) -> tuple[int, list[dict[str, Any]]]:
        """Of its last attempt: how many steps are done, and the `id`, `kind` and `name` of those that are not."""
        first, last = _range(run)
        rows = self.sql(_STEP_BRACKETS, first + self.last_seq(run, "type IN ('run_started', 'restart')"), last)
        done = {span for span, type, _ in rows if type.endswith("_done")}
        begun = [row for row in rows if row[1].endswith("_started")]
        working = [{"id": span, "kind": type[:-8], "name": name} for span, type, name in begun if span not in done]
        return len(begun) - len(working), working

    def records(self, run: RunRow) -> Iterator[tuple[int, str, int, str, str, str, str, str]]:
        """The rows that replay needs."""
        return self._pages("id, type, span, name, key, branch, form, body", "key != ''", run, 0)

    def rows(self, run: RunRow) -> Iterator[list[Any]]:
        """Every row, with its `seq` in place of its id."""
        return ([row[0] % (1 << SEQ_BITS), *row[1:]] for row in self._pages("*", "1", run, 0))

    def _event(self, run: RunRow, row: Sequence[Any]) -> Event:
        try:
            return to_event(run.id, row)
        except (ValueError, TypeError) as error:
            raise self._damaged(f"event {row[0] % (1 << SEQ_BITS)} of run {run.id}: {error}") from None

    def _pages(self, columns: str, condition: str, run: RunRow, after: int) -> Iterator[Any]:
        first, last = _range(run)
        query = f"SELECT {columns} FROM events WHERE id > ? AND id <= ? AND ({condition}) ORDER BY id LIMIT 2000"
        seen = first + after
        while rows := self.sql(query, seen, last):
            if not seen < rows[0][0] <= rows[-1][0]:  # Or this would never end.
                raise self._damaged("its rows are out of order")
            yield from rows
            seen = rows[-1][0]

    # Messages for working turns

    def post(self, run: RunRow, step: int, text: str) -> int:
        [(id,)] = self.sql("INSERT INTO messages VALUES (NULL, ?, ?, ?) RETURNING id", run.number, step, text)
        return int(id)

    def collect(self, run: RunRow, step: int) -> list[tuple[int, str]]:
        """Take out the ids and texts that were posted to a step."""
        which = "FROM messages WHERE run = ? AND step = ?"
        waiting = self.sql(f"SELECT 1 {which}", run.number, step)  # Asked often, so without a write lock.
        return waiting and sorted(self.sql(f"DELETE {which} RETURNING id, text", run.number, step))

    # The file

    def verify(self) -> None:
        if (found := self.sql("PRAGMA quick_check(1)")) != [("ok",)]:
            raise self._damaged(found[0][0].splitlines()[-1])

    def _together(self, *statements: tuple[str, Iterable[Sequence[object]]]) -> None:
        with self._lock:
            try:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    for statement, rows in statements:
                        self._db.executemany(statement, rows)
            except sqlite3.Error as error:
                raise self._explain(error) from error

    def _prepare(self) -> None:
        [(version,)] = self.sql("PRAGMA user_version")
        if version > VERSION:
            raise JournalError(
                f"The journal in {self.folder} was written by a newer Segue (format {version}; this one reads "
                f"up to {VERSION}). It is untouched. Upgrade Segue to use it."
            )
        self.sql("PRAGMA synchronous = FULL")
        # A short log is soon overwritten in place, and that syncs faster than a file that grows.
        self.sql("PRAGMA wal_autocheckpoint = 128")
        if version < VERSION:
            self._create()

    def _create(self) -> None:
        """Or bring up to date: so far, later versions have only added tables."""
        # SQLite does not wait for a busy file when it changes the journal mode, so first runs take turns.
        with RunLock(self.folder / "locks" / "schema").taken() if self.folder else contextlib.nullcontext():
            if self.sql("PRAGMA user_version") < [(VERSION,)]:
                self.sql("PRAGMA journal_mode = WAL")
                for statement in ("BEGIN", *_SCHEMA, f"PRAGMA user_version = {VERSION}", "COMMIT"):
                    self.sql(statement)

    def _damaged(self, how: object) -> JournalError:
        return JournalError(
            f"The journal in {self.folder} is damaged ({how}). It is untouched. Restore {FILE} from a backup, "
            "salvage it with the `.recover` command of sqlite3, or move the folder aside to start afresh."
        )

    def _explain(self, error: Exception) -> JournalError:
        where = f"The journal in {self.folder}"
        cause = getattr(error, "sqlite_errorname", "")
        if cause.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return self._damaged(error)
        if cause.startswith("SQLITE_CONSTRAINT"):  # A run has one writer, which never uses an id twice.
            self.verify()
        if str(error).startswith("Could not decode"):
            return self._damaged("a value is not text")
        if cause.startswith("SQLITE_BUSY"):
            return JournalError(f"{where} has been locked by another program for a minute. Close that, then resume.")
        if isinstance(error, NotADirectoryError | FileExistsError):
            return JournalError(f"{where} cannot be made, as a file is in the way. Point SEGUE_HOME at a folder.")
        return JournalError(
            f"{where} cannot be written ({error}). Free some disk space or check the folder's permissions, "
            "then resume: what was recorded is safe. SEGUE_HOME moves the folder."
        )


def _range(run: RunRow) -> tuple[int, int]:
    return run.number << SEQ_BITS, ((run.number + 1) << SEQ_BITS) - 1
