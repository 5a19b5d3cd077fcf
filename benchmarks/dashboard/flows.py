"""The flows that the pages watch. Each waits for the file `go`, and returns the seconds that it then took.

flows.py FLOW ID [NUMBER]
"""

import os
import random
import sys
import time

from segue import agent, flow, log, parallel, sh, step
from segue.agents.drivers.mock import StandIn, StandInTurn

CHECK = [sys.executable, "-c", "sum(range(10_000_000))"]


class Streamer(StandIn):
    """A turn of a second, at a hundred words a second."""

    def respond(self, turn: StandInTurn) -> str:
        for word in range(100):
            turn.observer.text(f"word{word} ")
            turn.pause(0.01)
        return "Done."


def go() -> float:
    while not os.path.exists("go"):
        time.sleep(0.01)
    time.sleep(0.5)  # For pages that have just opened to settle.
    return time.perf_counter()


@step
def work(number: int) -> str:
    return "x" * 1000


@flow
def chain(steps: int = 30_000) -> float:
    began = go()
    for number in range(steps):
        work(number)
    return time.perf_counter() - began


@flow
def agents() -> float:
    def task(number: int) -> None:
        dev = agent()
        for round in range(4):
            dev(f"Round {round} of task {number}")
            sh(CHECK, readonly=True)

    began = go()
    parallel(task, range(4))
    return time.perf_counter() - began


@flow
def logs(count: int) -> float:
    began = go()
    for _ in range(count):
        time.sleep(random.uniform(0, 0.3))
        log(str(time.time()))
    return time.perf_counter() - began


@flow
def short() -> None:
    work(0)


if __name__ == "__main__":
    name, id, *numbers = sys.argv[1:]
    if name == "short":  # The number is how many runs to make.
        for number in range(int(numbers[0])):
            short.run(id=f"{id}-{number}")
    else:
        print(globals()[name].run(*map(int, numbers), id=id, agent=Streamer()).result)
