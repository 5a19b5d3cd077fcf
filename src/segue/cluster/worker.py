"""A worker: takes new worktrees from the shared queue while it has room, and their later steps from its own."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from segue.cluster import wire
from segue.cluster.channel import Channel, Link, connect
from segue.cluster.reporting import Reporter
from segue.cluster.steps import Workshop

# After `channel`, which says how to install it.
# isort: split
from temporalio import activity, worker, workflow
from temporalio.common import RawValue, RetryPolicy

_LONGEST_STEP = timedelta(days=30)
_HEARTBEAT_SECONDS = 0.5
_QUEUED = 10_000
"""Steps for its own worktrees are taken at once, and wait here. Temporal would take a wait for its death."""


@workflow.defn(name=wire.WORKFLOW, sandboxed=False)
class Step:
    @workflow.run
    async def run(self, order: dict[str, Any]) -> None:
        timeout, own = timedelta(seconds=order["timeout"]), order["worker"]
        await workflow.execute_activity(
            wire.ACTIVITY,
            order,
            task_queue=wire.own_queue(own) if own else wire.SHARED_QUEUE,
            schedule_to_start_timeout=timeout if own else None,
            start_to_close_timeout=_LONGEST_STEP,
            heartbeat_timeout=timeout,
            retry_policy=RetryPolicy(maximum_attempts=1),  # Only the run knows whether and where to try again.
        )

    @workflow.signal(dynamic=True)
    def said(self, name: str, arguments: Sequence[RawValue]) -> None:
        """Both sides read the signals from the history."""


class Worker:
    def __init__(self, name: str, slots: int, workshop: Workshop, say: Callable[[str], None]) -> None:
        self._name, self._workshop, self._say = f"{name}#{os.urandom(3).hex()}", workshop, say
        self._slots, self._openings = asyncio.Semaphore(slots), _Openings(slots)
        self._threads = ThreadPoolExecutor(2 * slots + 2)
        self._link: Link

    async def serve(self, address: str, ending: asyncio.Event) -> None:
        """Until `ending` is set, and then until its steps are done."""
        client = await connect(address)
        self._link = Link(client, asyncio.get_running_loop())
        one = worker.PollerBehaviorSimpleMaximum(1)
        common: dict[str, Any] = {
            "activities": [self._step],
            "identity": self._name,
            "graceful_shutdown_timeout": _LONGEST_STEP,
            "max_heartbeat_throttle_interval": timedelta(seconds=_HEARTBEAT_SECONDS),
            "disable_eager_activity_execution": True,
        }
        many = worker.FixedSizeSlotSupplier(100)
        tuner = worker.WorkerTuner.create_composite(
            workflow_supplier=many, activity_supplier=self._openings, local_activity_supplier=many, nexus_supplier=many
        )
        workflows = worker.Worker(
            client,
            task_queue=wire.SHARED_QUEUE,
            workflows=[Step],
            identity=self._name,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            disable_eager_activity_execution=True,
        )
        shared = worker.Worker(
            client, task_queue=wire.SHARED_QUEUE, tuner=tuner, activity_task_poller_behavior=one, **common
        )
        own = worker.Worker(client, task_queue=wire.own_queue(self._name), max_concurrent_activities=_QUEUED, **common)
        async with workflows, own, shared:
            self._say(f"The worker {wire.name_of(self._name)} is ready.")
            while not ending.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(ending.wait(), 10)
                await asyncio.to_thread(self._workshop.tidy, [])
            await asyncio.gather(shared.shutdown(), own.shutdown())
        self._workshop.agents.tidy(everything=True)

    @activity.defn(name=wire.ACTIVITY)
    async def _step(self, order: dict[str, Any]) -> str:
        await asyncio.to_thread(self._workshop.tidy, order["closed"])
        if "step" not in order:
            return json.dumps({})
        id = activity.info().workflow_id
        assert id
        reporter = Reporter(Channel(self._link, id), self._name)
        work = asyncio.ensure_future(self._when_there_is_a_slot(order, reporter))
        self._openings.own += bool(order["worker"])
        try:
            while not work.done():
                activity.heartbeat()
                try:
                    await asyncio.wait([work], timeout=_HEARTBEAT_SECONDS)
                except asyncio.CancelledError:  # Temporal no longer counts on this worker for it.
                    reporter.stop()
            return work.result()
        finally:
            self._openings.own -= bool(order["worker"])

    async def _when_there_is_a_slot(self, order: wire.Json, reporter: Reporter) -> str:
        def do() -> str:
            if reporter.stopped.is_set() or not reporter.begin():
                return json.dumps({"cut": True, "calls": reporter.close()})
            return self._workshop.do(order, reporter)

        async with self._slots:
            return await asyncio.get_running_loop().run_in_executor(self._threads, do)


class _Openings(worker.CustomSlotSupplier):
    """Lets the worker ask for a new worktree only while those that it has leave a slot free."""

    def __init__(self, slots: int) -> None:
        self.own = self._reserved = 0
        self._slots, self._lock = slots, threading.Lock()

    async def reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit:
        while not (permit := self.try_reserve_slot(ctx)):
            await asyncio.sleep(0.01)
        return permit

    def try_reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit | None:
        with self._lock:
            if self._reserved + self.own >= self._slots:
                return None
            self._reserved += 1
            return worker.SlotPermit()

    def mark_slot_used(self, ctx: worker.SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: worker.SlotReleaseContext) -> None:
        with self._lock:
            self._reserved -= 1
