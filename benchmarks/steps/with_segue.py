"""Segue, with its default settings. `workload.py` says how to run one case alone."""

import asyncio
from typing import Any

import workload

import segue
from segue import aio


@segue.step
def produce(index: int) -> str:
    return workload.produce(index)


@segue.step
def wait(index: int) -> int:
    return workload.wait(index)


@segue.flow
def chain(count: int) -> int:
    checksum = 0
    for index in range(count):
        checksum = workload.fold(checksum, produce(index))
    return checksum


@segue.flow
def fan_out(count: int) -> list[int]:
    return segue.parallel(wait, range(count), limit=workload.LIMIT)


@aio.step
async def produce_async(index: int) -> str:
    return workload.produce(index)


@aio.step
async def wait_async(index: int) -> int:
    return await workload.wait_async(index)


@aio.flow
async def chain_async(count: int) -> int:
    checksum = 0
    for index in range(count):
        checksum = workload.fold(checksum, await produce_async(index))
    return checksum


@aio.flow
async def fan_out_async(count: int) -> list[int]:
    return await aio.parallel(wait_async, range(count), limit=workload.LIMIT)


def result_of(run: segue.Run[Any]) -> Any:
    if run.status != "completed":
        raise RuntimeError(f"The run ended {run.status}.") from run.error
    return run.result


def run_chain(count: int) -> int:
    return result_of(chain.run(count, id="chain"))


def run_chain_async(count: int) -> int:
    return result_of(asyncio.run(chain_async.run(count, id="chain")))


if __name__ == "__main__":
    workload.main(
        {
            "sync": workload.Form(run_chain, run_chain, lambda count: result_of(fan_out.run(count))),
            "async": workload.Form(
                run_chain_async, run_chain_async, lambda count: result_of(asyncio.run(fan_out_async.run(count)))
            ),
        }
    )
