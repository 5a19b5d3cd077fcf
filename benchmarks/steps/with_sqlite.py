"""The floor: a row for each step in bare SQLite, with Segue's settings and nothing else."""

import sqlite3

import workload


def connect() -> sqlite3.Connection:
    db = sqlite3.connect("floor.db", isolation_level=None)
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA wal_autocheckpoint = 128")
    db.execute("CREATE TABLE IF NOT EXISTS steps (id INTEGER PRIMARY KEY, result)")
    return db


def chain(count: int) -> int:
    db, checksum = connect(), 0
    recorded = dict(db.execute("SELECT id, result FROM steps"))
    for index in range(count):
        if (result := recorded.get(index)) is None:
            result = workload.produce(index)
            db.execute("INSERT INTO steps VALUES (?, ?)", (index, result))
        checksum = workload.fold(checksum, result)
    return checksum


def fan_out(count: int) -> list[int]:
    """Steps that end together share a commit. No worker goes on before its result is on disk."""
    import asyncio

    db, indexes, results = connect(), iter(range(count)), [0] * count
    unsaved: list[tuple[int, int]] = []

    async def worker() -> None:
        for index in indexes:
            results[index] = await workload.wait_async(index)
            unsaved.append((index, results[index]))
            await asyncio.sleep(0)
            if unsaved:
                with db:
                    db.execute("BEGIN")
                    db.executemany("INSERT INTO steps VALUES (?, ?)", unsaved)
                unsaved.clear()

    async def work() -> None:
        await asyncio.gather(*(worker() for _ in range(workload.LIMIT)))

    workload.start_clock()
    asyncio.run(work())
    return results


if __name__ == "__main__":
    workload.main({"bare": workload.Form(chain, chain, fan_out)})
