"""One reading of a graph, taken in the current folder and printed as JSON.

python contenders.py race LIBRARY FORM COUNT SEED
python contenders.py size wide|deep COUNT
"""

import asyncio
import contextlib
import functools
import json
import operator
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, TypedDict

from nodes import Node, check, critical_path, random_graph, work, work_async

Ready = AsyncIterator[Callable[[], Any]]
"""Gives a function that runs the graph, which is built already. In an async form, its result is to be awaited."""


class State(TypedDict):
    done: Annotated[list[str], operator.add]


def written(nodes: list[Node], function: object) -> list[dict[str, Any]]:
    return [
        {"id": id, "needs": needs, "call": function, "with": {"id": id, "seconds": seconds}}
        for id, needs, seconds in nodes
    ]


async def segue(nodes: list[Node], form: str, id: str) -> Ready:
    from segue import Graph, aio

    if form == "async":
        graph = aio.Graph(written(nodes, work_async), limit=len(nodes))
    else:
        graph = Graph(written(nodes, work), limit=len(nodes))
    yield lambda: graph.run(id=id)


async def langgraph(nodes: list[Node], form: str, id: str) -> Ready:
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    style, _, manner = form.partition("-")
    build = {"graph": as_graph, "tasks": as_tasks}[style]
    options = {"config": {"configurable": {"thread_id": id}, "max_concurrency": len(nodes) + 1}, "durability": "sync"}
    if manner == "async":
        async with AsyncSqliteSaver.from_conn_string("langgraph.db") as saver:
            yield functools.partial(build(nodes, saver, True).ainvoke, {"done": []}, **options)
    else:
        with SqliteSaver.from_conn_string("langgraph.db") as saver:
            yield functools.partial(build(nodes, saver, False).invoke, {"done": []}, **options)


def as_graph(nodes: list[Node], saver: Any, is_async: bool) -> Any:
    from langgraph.graph import START, StateGraph

    def plain(node: Node, state: State) -> State:
        return {"done": [work(node.id, node.seconds)]}

    async def awaited(node: Node, state: State) -> State:
        return {"done": [await work_async(node.id, node.seconds)]}

    graph = StateGraph(State)
    for node in nodes:
        graph.add_node(node.id, functools.partial(awaited if is_async else plain, node))
        graph.add_edge(node.needs or START, node.id)
    return graph.compile(saver)


def as_tasks(nodes: list[Node], saver: Any, is_async: bool) -> Any:
    """Tasks have no edges, so each waits for its needs by itself."""
    from langgraph.func import entrypoint, task

    futures: dict[str, Any] = {}

    @task
    def plain(id: str, needs: list[str], seconds: float) -> str:
        for need in needs:
            futures[need].result()
        return work(id, seconds)

    @task
    async def awaited(id: str, needs: list[str], seconds: float) -> str:
        for need in needs:
            await futures[need]
        return await work_async(id, seconds)

    def run(state: State) -> list[str]:
        for node in nodes:
            futures[node.id] = plain(*node)
        return [future.result() for future in futures.values()]

    async def run_async(state: State) -> list[str]:
        for node in nodes:
            futures[node.id] = awaited(*node)
        return await asyncio.gather(*futures.values())

    return entrypoint(saver)(run_async if is_async else run)


async def bare(nodes: list[Node], form: str, id: str) -> Ready:
    """Records nothing, so it shows how late this machine wakes a sleeper."""
    tasks: dict[str, asyncio.Task[str]] = {}

    async def one(node: Node) -> str:
        for need in node.needs:
            await tasks[need]
        return await work_async(node.id, node.seconds)

    def run() -> Awaitable[list[str]]:
        tasks.update({node.id: asyncio.create_task(one(node)) for node in nodes})
        return asyncio.gather(*tasks.values())

    yield run


def race(library: str, form: str, count: str, seed: str) -> dict[str, float]:
    ready = contextlib.asynccontextmanager({"Segue": segue, "LangGraph": langgraph, "asyncio": bare}[library])

    async def timed(nodes: list[Node], id: str) -> float:
        async with ready(nodes, form, id) as run:
            began = time.perf_counter()
            await (run() if form.endswith("async") else asyncio.to_thread(run))
            seconds = time.perf_counter() - began
        check(nodes)
        return seconds

    asyncio.run(timed([Node("first", [], 0), Node("second", ["first"], 0)], "warm-up"))  # For lazy imports.
    nodes = random_graph(int(count), int(seed))
    return {"ratio": asyncio.run(timed(nodes, "race")) / critical_path(nodes), "path": critical_path(nodes)}


def size(shape: str, count: str) -> dict[str, float]:
    import yaml

    from segue import Graph

    nodes = [each._replace(seconds=0) for each in random_graph(int(count), 0, 10 if shape == "deep" else None)]
    listed, file = written(nodes, work), Path("graph.yaml")
    file.write_text(yaml.safe_dump({"nodes": written(nodes[:2], "work")}))
    Graph.load(file, tools=[work]).run(id="warm-up")  # For lazy imports.
    check(nodes[:2])
    file.write_text(yaml.safe_dump({"nodes": written(nodes, "work")}))
    graph, seconds = Graph(listed), {}
    for name, action, runs in (
        ("Check a Python list", lambda: Graph(listed), []),
        ("Read and check a YAML file", lambda: Graph.load(file, tools=[work]), []),
        ("Run", lambda: graph.run(id="run"), nodes),
        ("Resume, with all done", lambda: graph.run(id="run"), []),
    ):
        began = time.perf_counter()
        action()
        seconds[name] = time.perf_counter() - began
        check(runs)
    return seconds


if __name__ == "__main__":
    print(json.dumps({"race": race, "size": size}[sys.argv[1]](*sys.argv[2:])))
