"""DBOS on SQLite. Its branches are concurrent steps of one workflow, which record less than a queue of workflows."""

import asyncio
import contextlib
import contextvars
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import workload
from dbos import DBOS, SetWorkflowID

FILE = "dbos.db"
produce = DBOS.step()(workload.produce)


@DBOS.workflow()
def chain(count: int) -> int:
    checksum = 0
    for index in range(count):
        checksum = workload.fold(checksum, produce(index))
    return checksum


@DBOS.workflow()
def fan_out(count: int) -> list[int]:
    with ThreadPoolExecutor(workload.LIMIT) as pool:
        futures = [
            pool.submit(contextvars.copy_context().run, DBOS.reserve_step().run, None, workload.wait, index)
            for index in range(count)
        ]
    return [future.result() for future in futures]


@DBOS.step()
async def produce_async(index: int) -> str:
    return workload.produce(index)


@DBOS.workflow()
async def chain_async(count: int) -> int:
    checksum = 0
    for index in range(count):
        checksum = workload.fold(checksum, await produce_async(index))
    return checksum


@DBOS.workflow()
async def fan_out_async(count: int) -> list[int]:
    slots = asyncio.Semaphore(workload.LIMIT)

    async def branch(reserved: Any, index: int) -> int:
        async with slots:
            return await reserved.run_async(None, workload.wait_async, index)

    return await asyncio.gather(*(branch(DBOS.reserve_step(), index) for index in range(count)))


def launch() -> None:
    # DBOS leaves SQLite on its rollback journal. The log that the others use is as safe, and takes fewer syncs.
    with contextlib.closing(sqlite3.connect(FILE)) as db:
        db.execute("PRAGMA journal_mode = WAL")
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{FILE}", "enable_otlp": False})
    DBOS.launch()


def run(workflow: Callable[[], Any]) -> Any:
    launch()
    workload.start_clock()
    with SetWorkflowID("run"):
        return workflow()


def resume(_: int) -> int:
    launch()  # It puts unfinished workflows on a queue, whose first poll comes about a second later.
    return DBOS.retrieve_workflow("run").get_result(polling_interval_sec=0.1)


if __name__ == "__main__":
    workload.main(
        {
            "sync": workload.Form(
                chain=lambda count: run(lambda: chain(count)),
                resume=resume,
                fan_out=lambda count: run(lambda: fan_out(count)),
            ),
            "async": workload.Form(
                chain=lambda count: run(lambda: asyncio.run(chain_async(count))),
                resume=resume,
                fan_out=lambda count: run(lambda: asyncio.run(fan_out_async(count))),
            ),
        }
    )
