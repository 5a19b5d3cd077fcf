"""The flows that fill the journal, and those that the commands start.

python flows.py work ID BRANCHES       records a run of about 100 events a branch, which ends waiting for an answer
python flows.py library                times runs from Python, and prints the seconds as JSON
"""

import asyncio
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from segue import agent, aio, ask, flow, parallel, sh, sleep, step
from segue.agents.driver import ToolCall
from segue.agents.drivers.mock import StandIn, StandInTurn


class Reader(StandIn):
    def respond(self, turn: StandInTurn) -> str:
        for number in range(5):
            turn.observer.tool_started(str(number), ToolCall("read", "Read", f"file{number}.py"))
            turn.observer.tool_ended(str(number))
        return "It looks fine. " * 20


@step(readonly=True)
def look(item: int, part: int) -> str:
    return f"{item} {part} " + "x" * 200


@step
def last() -> None:
    pass


@flow
def work(branches: int) -> bool:
    def review(item: int) -> None:
        for part in range(42):
            look(item, part)
        agent(access="read")(f"Review item {item}.")

    sh("echo changed > changed.txt")
    parallel(review, range(branches), limit=8)
    last()
    return ask("Ship it?", bool)


@flow
def idle() -> None:
    sleep(600)


@flow
def chain(steps: int) -> None:
    for part in range(steps):
        look(0, part)


@aio.step(readonly=True)
async def look_async(part: int) -> str:
    return f"{part} " + "x" * 200


@aio.flow
async def chain_async(steps: int) -> None:
    for part in range(steps):
        await look_async(part)


def library() -> dict[str, float]:
    styles: dict[str, Callable[..., Any]] = {
        "plain": chain.run,
        "async": lambda *args, **options: asyncio.run(chain_async.run(*args, **options)),
    }
    seconds = {}
    for style, run in styles.items():
        run(1)  # For lazy imports.
        first, second = os.urandom(4).hex(), os.urandom(4).hex()
        for work, steps, id in (("a run of 1 step", 1, first), ("of 100", 100, second), ("its resume", 100, second)):
            began = time.perf_counter()
            ended = run(steps, id=id)
            seconds[f"Library, {style}: {work}"] = time.perf_counter() - began
            assert ended.status == "completed" and len(ended.steps) == steps
    return seconds


if __name__ == "__main__":
    if sys.argv[1] == "library":
        print(json.dumps(library()))
    else:
        ended = work.run(int(sys.argv[3]), id=sys.argv[2], agent=Reader(), max_turns=10_000)
        assert ended.status == "waiting", ended.error
