"""LangGraph on its SQLite checkpointer with `durability="sync"`, as a graph and as tasks.

A graph waits for each checkpoint. Tasks are written in the background whatever `durability` says, so a kill loses
the latest ones. They count as a peer all the same, and the tables say how many were lost.
"""

import asyncio
import operator
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

import workload
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Send

Build = Callable[[BaseCheckpointSaver, bool], Pregel]
"""Makes a flow from a checkpointer, and whether it is to be async."""

FILE = "langgraph.db"
CONFIG = {"configurable": {"thread_id": "run"}, "recursion_limit": 1_000_000, "max_concurrency": workload.LIMIT}


class Chain(TypedDict, total=False):
    """Only the latest result is kept. With a list of them all, every checkpoint would be larger than the last."""

    count: int
    index: int
    latest: str
    result: int


class FanOut(TypedDict):
    count: int
    result: Annotated[list[int], operator.add]


def chain_graph(saver: BaseCheckpointSaver, is_async: bool) -> Pregel:
    def produce(state: Chain) -> Chain:
        index = state.get("index", 0)
        latest = workload.produce(index)
        return {"index": index + 1, "latest": latest, "result": workload.fold(state.get("result", 0), latest)}

    def route(state: Chain) -> str:
        return "produce" if state["index"] < state["count"] else END

    async def produce_async(state: Chain) -> Chain:
        return produce(state)

    async def route_async(state: Chain) -> str:
        return route(state)

    graph = StateGraph(Chain).add_node("produce", produce_async if is_async else produce).add_edge(START, "produce")
    return graph.add_conditional_edges("produce", route_async if is_async else route).compile(saver)


def fan_out_graph(saver: BaseCheckpointSaver, is_async: bool) -> Pregel:
    def wait(index: int) -> dict[str, list[int]]:
        return {"result": [workload.wait(index)]}

    async def wait_async(index: int) -> dict[str, list[int]]:
        return {"result": [await workload.wait_async(index)]}

    def spread(state: FanOut) -> list[Send]:
        return [Send("wait", index) for index in range(state["count"])]

    graph = StateGraph(FanOut).add_node("wait", wait_async if is_async else wait)
    return graph.add_conditional_edges(START, spread).compile(saver)


def chain_tasks(saver: BaseCheckpointSaver, is_async: bool) -> Pregel:
    produce = task(workload.produce)

    @task
    async def produce_async(index: int) -> str:
        return workload.produce(index)

    def chain(given: dict[str, int]) -> dict[str, int]:
        checksum = 0
        for index in range(given["count"]):
            checksum = workload.fold(checksum, produce(index).result())
        return {"result": checksum}

    async def chain_async(given: dict[str, int]) -> dict[str, int]:
        checksum = 0
        for index in range(given["count"]):
            checksum = workload.fold(checksum, await produce_async(index))
        return {"result": checksum}

    return entrypoint(saver)(chain_async if is_async else chain)


def fan_out_tasks(saver: BaseCheckpointSaver, is_async: bool) -> Pregel:
    wait = task(workload.wait_async if is_async else workload.wait)

    def fan_out(given: dict[str, int]) -> dict[str, list[int]]:
        futures = [wait(index) for index in range(given["count"])]
        return {"result": [future.result() for future in futures]}

    async def fan_out_async(given: dict[str, int]) -> dict[str, list[int]]:
        return {"result": await asyncio.gather(*(wait(index) for index in range(given["count"])))}

    return entrypoint(saver)(fan_out_async if is_async else fan_out)


def invoke(build: Build, given: dict[str, int] | None) -> Any:
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string(FILE) as saver:
        return build(saver, False).invoke(given, CONFIG, durability="sync")["result"]


def invoke_async(build: Build, given: dict[str, int] | None) -> Any:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async def run() -> Any:
        async with AsyncSqliteSaver.from_conn_string(FILE) as saver:
            return (await build(saver, True).ainvoke(given, CONFIG, durability="sync"))["result"]

    return asyncio.run(run())


def form(run: Callable[[Build, dict[str, int] | None], Any], chain: Build, fan_out: Build) -> workload.Form:
    return workload.Form(
        chain=lambda count: run(chain, {"count": count}),
        resume=lambda _: run(chain, None),
        fan_out=lambda count: run(fan_out, {"count": count}),
    )


if __name__ == "__main__":
    workload.main(
        {
            "graph-sync": form(invoke, chain_graph, fan_out_graph),
            "graph-async": form(invoke_async, chain_graph, fan_out_graph),
            "tasks-sync": form(invoke, chain_tasks, fan_out_tasks),
            "tasks-async": form(invoke_async, chain_tasks, fan_out_tasks),
        }
    )
