"""The executor that hands a run's steps to workers, each as a workflow of one activity."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from segue.cluster import wire
from segue.cluster.channel import Channel, Link, NoServer
from segue.cluster.following import Following, Listener, NoWorker
from segue.cluster.places import Place
from segue.cluster.remote_agent import RemoteDriver, WorkerLost
from segue.cluster.shuttle import Shuttle, Unreachable
from segue.core.attempt import Attempt
from segue.core.errors import SegueError, Stopped, TimedOut, WorkerFailed
from segue.core.work import Live
from segue.workspace.commands import Completed
from segue.workspace.site import Site
from segue.workspace.store import ref_prefix

RECOVERIES = 2
"""How often a command is run again after its worker is lost."""
_MOST_UNCLAIMED = 10
"""How often in a row a step may be lost before any worker has begun it."""


class Fleet:
    """For one attempt."""

    def __init__(self, attempt: Attempt, address: str, remote: str, worker_timeout: float) -> None:
        assert attempt.folder
        self._attempt, self._address, self._remote, self._timeout = attempt, address, remote, worker_timeout
        self._prefix = ref_prefix(attempt.folder, attempt.run.id)
        # Runs of one name on two machines, or a run and its fork, must not meet in one workflow.
        tag = hashlib.blake2b(f"{self._prefix}{attempt.setup['salt']}".encode(), digest_size=5).hexdigest()
        self._name = f"{attempt.run.id}-{tag}"
        self._places: dict[Site, Place] = {}
        self._taken_up: dict[int, int] = defaultdict(int)
        """For each step, how many of the workflows in its checkpoint it has been through."""
        self._numbers = itertools.count(1)
        self._link: Link | None = None
        self._shuttle: Shuttle | None = None
        self._lock = threading.RLock()
        self.driver = functools.cache(lambda name: RemoteDriver(name, self))

    @property
    def link(self) -> Link:
        with self._lock:
            self._link = self._link or Link.to(self._address)
            return self._link

    def execute(
        self, live: Live, command: str | list[str], folder: Path, env: Mapping[str, str], timeout: float | None
    ) -> Completed:
        job = {"command": command, "name": live.name, "folder": str(folder), "timeout": timeout}
        for tries_left in range(RECOVERIES, -1, -1):
            try:
                return Completed(*self.carry(live, job | {"env": wire.by_name(env.items())}, _CommandListener(live)))
            except WorkerLost as error:
                if live.work.once is not None:  # As after a timeout, a resume asks whether it happened.
                    raise TimedOut(f"{error} It is not known whether `{live.name}` happened.") from None
                if not tries_left:
                    raise WorkerFailed(f"{error} That was its third. The command may be what ends them.") from None
        raise AssertionError

    def carry(self, live: Live, job: wire.Json, listener: Listener) -> Any:
        """Have a worker do the job, bring its files back, and return its result or raise its error."""
        place = self._place_of(live)
        try:
            with place.taken(live) as files:
                for _ in range(_MOST_UNCLAIMED):
                    if (outcome := self._try(live, place, files, job, listener)) is not None:
                        return outcome["result"]
            raise NoWorker("Workers keep vanishing before they begin. See what they print, and resume.")
        except (NoServer, NoWorker, Unreachable) as error:
            # That is no failure of the step. Whatever is running goes on, and a resume attaches to it.
            self._attempt.stop(str(error))
            raise Stopped(str(error)) from None

    def close(self) -> None:
        """Let the workers reuse the directories of this attempt's worktrees."""
        with contextlib.suppress(SegueError):
            for worker in {each.worker for each in self._places.values() if each.worker} if self._link else ():
                if (closed := self._closed_on(worker)) and self._shuttle:
                    self._start(f"segue-{self._name}-{self._attempt.number}-{worker}", worker, closed, None)

    def _try(
        self, live: Live, place: Place, files: tuple[str, str | None], job: wire.Json, listener: Listener
    ) -> wire.Json | None:
        """None if no worker began it."""
        assert self._shuttle
        shuttle, translator = self._shuttle, wire.Translator(live.view[0] if live.view else place.site.path)

        def encode(message: Any) -> str:
            return shuttle.pack(translator.encode(message))

        id, attaching = self._workflow_for(live)
        if not attaching:
            site, closed = place.site, self._closed_on(place.worker)
            bench = {"name": self._bench(site), "commit": shuttle.send(*files), "reading": live.work.mode == "read"}
            bench |= {"subfolder": site.prefix, "setup": site.recipe.setup, "copy": site.recipe.copy}
            self._start(id, place.worker, closed, {"bench": bench, "job": encode(job)})
        following = Following(
            live, Channel(self.link, id), listener, lambda text: translator.decode(shuttle.unpack(text)), encode
        )
        following.on_begin = lambda worker: self._began(live, place, worker, attaching)
        listener.attached(id)
        outcome = following.outcome(attaching)
        if outcome and "commit" in outcome:
            place.receive(live, outcome["before"], *shuttle.fetch(outcome["commit"]))
        if outcome and "result" in outcome and not following.raised:
            return outcome
        self._forget(live, id)
        if following.raised or (listener.interrupted and not (outcome and "error" in outcome)):
            raise following.raised or WorkerFailed("The step was interrupted.")
        if outcome and (listener.interrupted or not outcome.get("cut")):
            raise wire.to_error(outcome["error"], following.worker or "that took it")
        if not outcome:
            if lost := following.worker or place.worker:
                live.emit("worker", {"worker": lost, "state": "lost"})
            place.move_to(None, live)
        if following.worker:
            raise WorkerLost(f"The worker {following.worker} {'cut the step short' if outcome else 'was lost'}.")
        return None

    def _began(self, live: Live, place: Place, worker: str, attaching: bool) -> None:
        live.emit("worker", {"worker": worker, "state": "attached" if attaching else "working"})
        place.move_to(worker, live)

    def _workflow_for(self, live: Live) -> tuple[str, bool]:
        """Its id, and whether an earlier attempt has started it. A turn with corrections takes several."""
        saved, at = live.saved or {}, self._taken_up[live.id]
        interrupted = live.previous and live.previous.form == "open"
        known = [each for each in saved.get("workflows", []) if each.startswith(f"segue-{self._name}-")]
        known = known if interrupted else known[:at]
        self._taken_up[live.id] += 1
        if at < len(known):
            return known[at], True
        id = f"segue-{self._name}-{live.id}-{next(self._numbers)}"
        live.checkpoint(saved | {"workflows": [*known, id]})  # On disk first, or a kill would orphan it.
        return id, False

    def _forget(self, live: Live, id: str) -> None:
        """It gave no result, so there is nothing to come back to."""
        saved = live.saved or {}
        kept = saved["workflows"][: saved["workflows"].index(id)]
        self._taken_up[live.id] = len(kept)
        live.checkpoint(saved | {"workflows": kept}, sync=False)

    def _start(self, id: str, worker: str | None, closed: list[str], step: wire.Json | None) -> None:
        order: wire.Json = {"version": wire.VERSION, "remote": self._remote, "prefix": self._prefix, "closed": closed}
        order |= {"worker": worker, "timeout": self._timeout, "step": step}
        # A frozen worker may take the workflow's task with it. Another then has it soon.
        options: dict[str, Any] = {"task_queue": wire.SHARED_QUEUE, "task_timeout": timedelta(seconds=2)}
        self.link.call(self.link.client.start_workflow(wire.WORKFLOW, order, id=id, **options))

    def _place_of(self, live: Live) -> Place:
        site = live.work.site
        assert isinstance(site, Site)
        with self._lock:
            self._shuttle = self._shuttle or Shuttle(site.repo, self._remote, self._prefix)
            self._places[site] = self._places.get(site) or Place(site, live)
            return self._places[site]

    def _closed_on(self, worker: str | None) -> list[str]:
        """Each is told once, along with the worker's next step."""
        with self._lock:
            closed = [site for site, each in self._places.items() if worker and each.worker == worker]
            closed = [site for site in closed if not (site.in_block or site.running or site.folder)]
            for site in closed:
                del self._places[site]
            return list(map(self._bench, closed))

    def _bench(self, site: Site) -> str:
        return f"{self._name}-{site.past.id}"


class _CommandListener:
    def __init__(self, live: Live) -> None:
        self._live = live

    @property
    def interrupted(self) -> bool:
        return self._live.halted

    @contextlib.contextmanager
    def queued(self) -> Iterator[None]:
        with self._live.branch.attempt.budgets.not_counting(self._live.branch):
            yield

    def attached(self, id: str) -> None:
        pass

    def hear(self, name: str, arguments: list[Any], awaited: bool) -> None:
        if name in ("output", "notice"):
            self._live.emit("command_progress", {"text": arguments[0]})
