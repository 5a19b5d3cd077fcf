"""The work inside the steps, which is the same for every contender, and the checks that it was really done.

A contender is a script that works in the current folder, and prints what it measured as JSON:

    python with_segue.py FORM TASK COUNT

`chain` runs COUNT steps in a row, and `fan_out` runs COUNT branches of one step. `crash` is a chain that is killed
in its last step, and `resume` finishes it.
"""

import itertools
import json
import os
import signal
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

LIMIT = 200
PAUSE = 0.05
_LAP = 100
_FILLER = bytes(range(256)).hex() * 2


class Form(NamedTuple):
    """One way to write the flows. Each function takes the number of steps."""

    chain: Callable[[int], int]
    resume: Callable[[int], int]
    fan_out: Callable[[int], list[int]]


# Plain containers that the steps add to, so that Segue takes them for state and not for inputs.
_calls: list[int] = []
_running: set[int] = set()
_at_once: set[int] = set()
_laps: list[float] = []
_first_step: list[float] = []
_began: list[float] = []


def produce(index: int) -> str:
    """A step of a chain. It takes no time and returns 1 KB."""
    if not _calls:
        _first_step.append(time.perf_counter())
    if index % _LAP == 0:
        _laps.append(time.perf_counter())
    if sys.argv[2] == "crash" and index == int(sys.argv[3]) - 1:  # A variable would be one of the step's inputs.
        os.kill(os.getpid(), signal.SIGKILL)
    _calls.append(index)
    return _payload(index)


def fold(checksum: int, result: str) -> int:
    """A chain returns the checksum of all its results, so none can be lost or out of order."""
    return zlib.crc32(result.encode(), checksum)


def wait(index: int) -> int:
    """The step of a branch."""
    _enter(index)
    time.sleep(PAUSE)
    return _leave(index)


async def wait_async(index: int) -> int:
    import asyncio  # Not at the top, where a sync contender's whole process would pay for it.

    _enter(index)
    await asyncio.sleep(PAUSE)
    return _leave(index)


def start_clock() -> None:
    """Call it again to leave out set-up that a long-lived program would do only once."""
    _began.append(time.perf_counter())


def main(forms: dict[str, Form]) -> None:
    form, task, count = forms[sys.argv[1]], sys.argv[2], int(sys.argv[3])
    measure = {"chain": _chain, "crash": _chain, "resume": _resume, "fan_out": _fan_out}[task]
    print(json.dumps(measure(form, count)))


def _chain(form: Form, count: int) -> dict[str, Any]:
    checksum = form.chain(count)
    seconds = time.perf_counter() - _first_step[0]
    _check_checksum(checksum, count)
    _require(_calls == list(range(count)), "Not every step ran exactly once and in order.")
    laps = [end - start for start, end in itertools.pairwise(_laps)]
    fifth = len(laps) // 5
    # The best laps, because a slow spell of the disk would otherwise pass for growth, or hide it.
    return {"seconds": seconds / count, "growth": min(laps[-fifth:]) / min(laps[:fifth]) if fifth else None}


def _resume(form: Form, count: int) -> dict[str, Any]:
    """Modules named after COUNT are imported first, which keeps lazy imports off the clock."""
    for module in sys.argv[4:]:
        if module not in sys.modules:
            __import__(module)
    before = set(sys.modules)
    start_clock()
    checksum = form.resume(count)
    _check_checksum(checksum, count)
    _require(_calls == sorted({*_calls, count - 1}), "The unfinished steps did not run once and in order.")
    imported = [name for name, module in list(sys.modules.items()) if name not in before and module.__spec__]
    return {"seconds": _first_step[0] - _began[-1], "lost": len(_calls) - 1, "imported": imported}


def _fan_out(form: Form, count: int) -> dict[str, Any]:
    start_clock()
    results = form.fan_out(count)
    seconds = time.perf_counter() - _began[-1]
    megabytes = _peak_megabytes()
    _require(results == [index * 2 for index in range(count)], "The results are wrong, or out of order.")
    _require(sorted(_calls) == list(range(count)), "Not every step ran exactly once.")
    _require(max(_at_once) <= LIMIT, f"{max(_at_once)} steps ran at once, and the limit is {LIMIT}.")
    return {"seconds": seconds, "megabytes": megabytes}


def _check_checksum(checksum: int, count: int) -> None:
    expected = 0
    for index in range(count):
        expected = fold(expected, _payload(index))
    _require(checksum == expected, "The checksum of the results is wrong.")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        sys.exit(problem)


def _payload(index: int) -> str:
    return f"{index:08}{_FILLER[8:]}"


def _enter(index: int) -> None:
    _calls.append(index)
    _running.add(index)
    _at_once.add(len(_running))


def _leave(index: int) -> int:
    _running.discard(index)
    return index * 2


def _peak_megabytes() -> float:
    """Not `ru_maxrss`, which starts from the peak of the parent process."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
