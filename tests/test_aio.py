import asyncio
import inspect
import sys

import pytest
from support import alive, of_type

import segue
from segue import aio
from segue.aio import options
from segue.testing import ScriptedAgent

pytestmark = pytest.mark.usefixtures("here")


def test_every_kind_of_step_runs_and_replays():
    calls = []

    @aio.step
    async def fetch(n: int) -> tuple[int, int]:
        await asyncio.sleep(0)
        calls.append(n)
        return n, n

    @aio.step(readonly=True)
    def blocking(n):
        calls.append(n)
        return n

    @aio.flow
    async def inner():
        await aio.sleep(0.01)
        await aio.gate([sys.executable, "-c", "pass"])
        return (await aio.sh([sys.executable, "-c", "print('hi')"])).stdout.strip()

    @aio.flow
    async def main():
        aio.log("no await")
        await aio.log("await")
        first = aio.spawn(blocking, 9)
        async with aio.phase("all"), aio.agent() as dev:
            said = [await dev("Hello"), await dev.check("Sure?"), await dev.fork().choose("Which?", ["a", "b"])]
        return [await aio.parallel(fetch, [1, 2]), await aio.spawn(inner, after=[first]).result(), said]

    agent = ScriptedAgent(["Hi", True, "b"])
    for _ in range(2):
        assert asyncio.run(main.run(id="r", agent=agent)).result == [[(1, 1), (2, 2)], "hi", ["Hi", True, "b"]]
    assert (sorted(calls), len(agent.prompts)) == ([1, 2, 9], 3)


def test_cancelling_the_task_stops_the_run_and_its_processes():
    cleaned = []

    @aio.flow
    async def main():
        try:
            await aio.parallel(
                lambda n: aio.sh([sys.executable, "-c", "import time; time.sleep(100)"]) if n else asyncio.sleep(100),
                [0, 1],
            )
        finally:
            await aio.step(lambda: cleaned.append(1))()

    async def cancel():
        events = asyncio.Queue()
        task = asyncio.create_task(main.run(on_event=events.put_nowait))
        while (event := await events.get())["type"] != "process_started":
            pass
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return event["pid"], [events.get_nowait() for _ in range(events.qsize())]

    pid, rest = asyncio.run(cancel())
    assert (rest[-1]["type"], rest[-1]["status"], alive(pid), cleaned) == ("run_done", "stopped", False, [])


def test_runs_share_a_loop():
    @aio.flow
    async def meet(mine, other):
        mine.set()
        await other.wait()
        return await aio.step(lambda: 1)()

    async def both():
        a, b = asyncio.Event(), asyncio.Event()
        return await asyncio.gather(meet(a, b), meet(b, a))

    assert asyncio.run(both()) == [1, 1]


def test_what_a_finally_ran_is_dropped_unasked(here):
    @aio.step
    async def flaky():
        (here / "mended").read_text()

    @aio.flow
    async def main():
        try:
            await flaky()
        finally:
            await aio.step(lambda: "cleanup")()

    assert asyncio.run(main.run(id="r")).status == "failed"
    (here / "mended").touch()
    events = []
    assert asyncio.run(main.run(id="r", on_event=events.append)).status == "completed"
    assert not of_type(events, "step_done", reused=True)


def test_an_agent_block_outside_a_flow_opens_a_run():
    async def talk():
        async with aio.agent("mock") as dev:
            return await dev.check("Fine?")

    assert asyncio.run(talk()) is True


async def too_slow():
    async with asyncio.timeout(0.01):
        await aio.sleep(60)


async def async_function():
    return 1


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: segue.sh("true"), "Import it from `segue.aio`"),
        (lambda: segue.agent("mock")("Hi"), "Import it from `segue.aio`"),
        (lambda: asyncio.gather(aio.sleep(0)), "Use `parallel` or `spawn`"),
        (lambda: aio.spawn(async_function), "await branch.result()"),
        (lambda: [aio.gate("false")] and asyncio.sleep(0), "`gate` was never awaited"),
        (lambda: aio.agent("mock").check("?") and asyncio.sleep(0), "`check` was never awaited"),
        (lambda: too_slow(), "use its `timeout=`"),
    ],
)
def test_mistakes_in_an_async_flow_show_the_right_call(mistake, advice):
    @aio.flow
    async def main():
        await mistake()

    assert advice in str(asyncio.run(main.run()).error)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: aio.sh("true"), "Import it from `segue`"),
        (lambda: segue.spawn(async_function).result(), "from `segue.aio`"),
        (lambda: segue.step(async_function), "from segue.aio import step"),
        (lambda: segue.flow(async_function), "from segue.aio import flow"),
        (lambda: aio.flow(lambda: 1), "from segue import flow"),
    ],
)
def test_mistakes_in_a_plain_flow_show_the_right_call(mistake, advice):
    assert advice in str(segue.flow(mistake).run().error)


def test_the_async_forms_declare_the_keywords_of_the_plain_ones():
    for declared, plain in {
        options.AgentOptions: segue.Agent,
        options.WorktreeOptions: segue.Worktree,
        options.MergeOptions: segue.Worktree.merge,
        options.ServiceOptions: segue.Service,
    }.items():
        parameters = inspect.signature(plain).parameters.values()
        assert list(declared.__annotations__) == [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
