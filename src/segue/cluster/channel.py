"""One step's workflow, as a two-way log: each side sends signals, and follows the history for the other's.

So all that was said is still there for a run that was killed and comes back, and nobody polls.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import json
import queue
import re
import threading
import time
from collections.abc import Coroutine
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from segue.cluster import wire
from segue.core.errors import SegueError

try:
    from temporalio.api.history.v1 import HistoryEvent
    from temporalio.client import Client
    from temporalio.envconfig import ClientConfig
    from temporalio.runtime import Runtime, TelemetryConfig
    from temporalio.service import RPCError, RPCStatusCode
except ImportError:
    raise wire.missing_extra() from None

T = TypeVar("T")
PATIENCE = 60.0
"""For a server, or for any worker at all, to answer."""
_CONNECTING_SECONDS = 15
_ENDINGS = (
    *("activity_task_timed_out", "activity_task_failed", "activity_task_canceled", "workflow_execution_failed"),
    *("workflow_execution_terminated", "workflow_execution_timed_out", "workflow_execution_canceled"),
)


class NoServer(SegueError):
    """Temporal does not answer, or refuses."""

    code = "no_server"


class Note(NamedTuple):
    kind: str
    """A signal's name; `done`, with the result; `lost`; `unknown`; `down`; or `alive`, once some worker is heard of."""
    text: str = ""


async def connect(address: str) -> Client:
    """The namespace, TLS and API key are Temporal's own settings: its TEMPORAL_* variables and temporal.toml."""
    try:
        settings = ClientConfig.load_client_connect_config() | {"target_host": address}
        quiet = Runtime(telemetry=TelemetryConfig(logging=None))  # It would log to stdout.
        client = await asyncio.wait_for(Client.connect(**settings, runtime=quiet), _CONNECTING_SECONDS)
        await asyncio.wait_for(client.count_workflows(f"WorkflowType = '{wire.WORKFLOW}'"), _CONNECTING_SECONDS)
    except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
        quoted = re.findall(r'message: "(.*?)"', str(error))  # The cause, from inside a dump of Rust's.
        raise NoServer(
            f"Temporal at {address} cannot be used: {(quoted or [str(error)[:300]])[-1] or 'it does not answer'}\n"
            "Check the address and any TEMPORAL_* variables. For a trial server: temporal server start-dev"
        ) from None
    return client


class Link:
    """A client for threads. Its event loop is given, or else has a thread of its own."""

    def __init__(self, client: Client, loop: asyncio.AbstractEventLoop) -> None:
        self.client, self.loop = client, loop

    @classmethod
    def to(cls, address: str) -> Link:
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, name="segue-temporal", daemon=True).start()
        return cls(asyncio.run_coroutine_threadsafe(connect(address), loop).result(), loop)

    def start(self, id: str, order: wire.Json) -> None:
        # A frozen worker may take the workflow's task with it. Another then has it soon.
        options: dict[str, Any] = {"task_queue": wire.SHARED_QUEUE, "task_timeout": timedelta(seconds=2)}
        if "step" not in order:  # Nobody waits for it, or would end it.
            options["execution_timeout"] = timedelta(minutes=5)
        self.call(self.client.start_workflow(wire.WORKFLOW, order, id=id, **options))

    def call(self, request: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run_coroutine_threadsafe(asyncio.wait_for(request, PATIENCE), self.loop).result()
        except (RPCError, TimeoutError) as error:
            raise NoServer(f"Temporal has stopped answering: {error or 'it timed out'}") from error


class Channel:
    def __init__(self, link: Link, id: str) -> None:
        self._link, self._handle = link, link.client.get_workflow_handle(id)
        self._notes: queue.SimpleQueue[Note] = queue.SimpleQueue()
        self._seen = 0
        self._following: concurrent.futures.Future[None] | None = None

    def so_far(self) -> list[Note]:
        """All that was said before now. Call it before `next`."""
        self._link.call(self._read(wait=False))
        return [self._notes.get() for _ in range(self._notes.qsize())]

    def next(self, seconds: float) -> Note | None:
        self._following = self._following or asyncio.run_coroutine_threadsafe(self._follow(), self._link.loop)
        try:
            return self._notes.get(timeout=seconds)
        except queue.Empty:
            return None

    def send(self, signal: str, text: str) -> bool:
        """False if the workflow has ended."""
        return self._link.call(_unless_gone(self._handle.signal(signal, text)))

    def close(self) -> None:
        if self._following:
            self._following.cancel()

    async def _follow(self) -> None:
        failing_since = None
        while True:
            began = time.monotonic()
            try:
                return await self._read(wait=True)
            except RPCError as error:
                failing_since = failing_since if failing_since and time.monotonic() - began < 30 else time.monotonic()
                if time.monotonic() - failing_since > PATIENCE:
                    return self._notes.put(Note("down", str(error)))
                await asyncio.sleep(1)

    async def _read(self, wait: bool) -> None:
        try:
            async for event in self._handle.fetch_history_events(wait_new_event=wait):
                if event.event_id > self._seen and (note := _note(event)):
                    self._notes.put(note)
                self._seen = max(self._seen, event.event_id)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            self._notes.put(Note("unknown"))


def _note(event: HistoryEvent) -> Note | None:
    name = (event.WhichOneof("attributes") or "").removesuffix("_event_attributes")
    if name == "workflow_execution_signaled":
        signal = event.workflow_execution_signaled_event_attributes
        return Note(signal.signal_name, json.loads(signal.input.payloads[0].data))
    if name == "activity_task_completed":
        return Note("done", json.loads(event.activity_task_completed_event_attributes.result.payloads[0].data))
    return Note("lost") if name in _ENDINGS else Note("alive") if name == "workflow_task_completed" else None


async def _unless_gone(request: Coroutine[Any, Any, None]) -> bool:
    try:
        await request
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    return True
