"""Random graphs, the work in their nodes, and the check that each node ran once and after its needs."""

import asyncio
import random
import sys
import time
from typing import NamedTuple

MOST_NEEDS = 3
MEDIAN_SECONDS = 0.05


class Node(NamedTuple):
    id: str
    needs: list[str]
    seconds: float


# A plain container that the nodes add to, so that Segue takes it for state and not for an input.
_ran: list[tuple[str, float, float]] = []


def random_graph(count: int, seed: int, reach: int | None = None) -> list[Node]:
    """A node needs up to three earlier ones, among the last `reach`. Times have a long tail, as agents' turns do."""
    chance, nodes = random.Random(seed), []
    for number in range(count):
        earlier = range(number)[-(reach or count) :]
        needs = chance.sample(earlier, min(chance.randint(1 if reach else 0, MOST_NEEDS), number))
        seconds = min(MEDIAN_SECONDS * chance.lognormvariate(0, 1), 1.0)
        nodes.append(Node(f"n{number}", [f"n{each}" for each in needs], round(seconds, 4)))
    return nodes


def critical_path(nodes: list[Node]) -> float:
    ends: dict[str, float] = {}
    for node in nodes:
        ends[node.id] = node.seconds + max((ends[need] for need in node.needs), default=0)
    return max(ends.values())


def work(id: str, seconds: float) -> str:
    began = time.perf_counter()
    if seconds:
        time.sleep(seconds)
    _ran.append((id, began, time.perf_counter()))
    return id


async def work_async(id: str, seconds: float) -> str:
    began = time.perf_counter()
    if seconds:
        await asyncio.sleep(seconds)
    _ran.append((id, began, time.perf_counter()))
    return id


def check(nodes: list[Node]) -> None:
    """That just these have run since the last check."""
    if sorted(id for id, *_ in _ran) != sorted(node.id for node in nodes):
        sys.exit("Not every node ran exactly once.")
    began, ended = ({each[0]: each[at] for each in _ran} for at in (1, 2))
    if any(began[node.id] < ended[need] for node in nodes for need in node.needs):
        sys.exit("A node began before its needs had ended.")
    _ran.clear()
