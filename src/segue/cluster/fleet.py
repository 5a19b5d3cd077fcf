"""The executor that hands a run's steps to workers, each as a workflow of one activity."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from segue.cluster import orphans, wire
from segue.cluster.channel import Channel, Link, NoServer
from segue.cluster.following import Following, Listener, NoWorker
from segue.cluster.places import Place, Visit
from segue.cluster.remote_agent import RemoteDriver, WorkerLost
from segue.cluster.shuttle import Shuttle, Unreachable
from segue.core.attempt import Attempt
from segue.core.errors import SegueError, Stopped, TimedOut, WorkerFailed
from segue.core.recording import Recording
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
        self._name = wire.run_name(attempt.run.id, self._prefix, attempt.setup["salt"])
        self._places: dict[Site, Place] = {}
        self._taken_up: dict[int, int] = defaultdict(int)
        """For each step, how many of the workflows in its checkpoint it has been through."""
        self._numbers = itertools.count(1)
        self._link: Link | None = None
        self._shuttle: Shuttle | None = None
        self._lock = threading.RLock()
        self.driver = functools.cache(lambda name: RemoteDriver(name, self))

    def connect(self) -> Link:
        with self._lock:
            self._link = self._link or Link.to(self._address)
            return self._link

    def execute(
        self, live: Live, command: str | list[str], folder: Path, env: Mapping[str, str], timeout: float | None
    ) -> Completed:
        job = {"command": command, "folder": str(folder), "timeout": timeout, "env": wire.by_name(env.items())}
        for tries_left in range(RECOVERIES, -1, -1):
            try:
                return Completed(*self.carry(live, job, _CommandListener(live)))
            except WorkerLost as error:
                if live.work.once is not None:  # As after a timeout, a resume asks whether it happened.
                    raise TimedOut(f"{error} It is not known whether `{live.name}` happened.") from None
                if not tries_left:
                    raise WorkerFailed(f"{error} It has had all its tries.") from None
        raise AssertionError

    def has_in_hand(self, live: Live) -> bool:
        return bool(self._recorded(live))

    def carry(self, live: Live, job: wire.Json, listener: Listener) -> Any:
        """Have a worker do the job, bring its files back, and return its result or raise its error."""
        visit = self._visit(live)
        try:
            with visit.place.taken(visit):
                for _ in range(_MOST_UNCLAIMED):
                    if "result" in (outcome := self._try(visit, job, listener).outcome):
                        return outcome["result"]
            raise NoWorker("Workers keep vanishing before they begin. See what they print, and resume.")
        except (NoServer, NoWorker, Unreachable) as error:
            # That is no failure of the step. Whatever is running goes on, and a resume attaches to it.
            self._attempt.stop(str(error))
            raise Stopped(str(error)) from None

    def close(self) -> None:
        """Settle the work of retired steps, and after the last attempt let the workers recycle their directories."""
        attempt = self._attempt
        has_ended = not attempt.root.error
        if has_ended and not self._shuttle and attempt.number == 1:
            message = "No step ran on a worker. Only turns and commands inside `with worktree():` do."
            attempt.span.emit("log", {"level": "warning", "message": message})
        with contextlib.suppress(SegueError):
            attempt.log.flush()
            recording = Recording.load(attempt.journal, attempt.run, False)
            given_up = (
                each for each in orphans.among(recording, self._name) if has_ended or each.key not in recording.by_key
            )
            if records := list(given_up):
                orphans.settle(self.connect(), attempt, records)
            if has_ended and self._link:
                orphans.release(self._link, recording, self._name)

    def _try(self, visit: Visit, job: wire.Json, listener: Listener) -> Following:
        """Returns only if it is done, or if no worker began it."""
        live = visit.live
        id, attaching = self._workflow_for(live)
        if not attaching:
            bench = visit.bench()
            order = {"remote": self._remote, "prefix": self._prefix, "worker": visit.place.worker}
            step = {"bench": self._bench(visit.place.site), "id_size": len(bench["commit"])}
            step["job"] = visit.encode(job | {"name": live.name, "bench": bench})
            self.connect().start(
                id, order | {"timeout": self._timeout, "closed": self._closed(visit.place), "step": step}
            )
        following = Following(Channel(self.connect(), id), visit, listener, attaching)
        listener.attached(id)
        ending = following.to_its_end()
        if ending == "done" and not following.raised:
            return following
        if ending != "left":
            self._forget(live, id)
        if ending == "lost" or (ending == "unclaimed" and not following.outcome):
            visit.lost(following.worker)
        if following.raised or listener.interrupted:
            raise following.raised or WorkerFailed("The step was interrupted.")
        name = wire.name_of(following.worker or "that had it")
        if ending == "failed":
            raise wire.to_error(following.outcome["error"], name)
        if ending == "lost":
            raise WorkerLost(f"The worker {name} was lost.", with_its_files=True)
        if ending == "cut":
            why = following.outcome.get("why")
            raise WorkerLost(
                f"The step on {name} did not count, as {why or 'it was cut short'}.", with_its_files=bool(why)
            )
        return following

    def _recorded(self, live: Live) -> list[str]:
        """The workflows of an interrupted execution, or else those of this one so far."""
        known = [each for each in (live.saved or {}).get("workflows", []) if each.startswith(f"segue-{self._name}-")]
        return known if live.previous and live.previous.form == "open" else known[: self._taken_up[live.id]]

    def _workflow_for(self, live: Live) -> tuple[str, bool]:
        """Its id, and whether an earlier attempt has started it. A turn with corrections takes several."""
        known, at = self._recorded(live), self._taken_up[live.id]
        self._taken_up[live.id] += 1
        if at < len(known):
            return known[at], True
        id = f"segue-{self._name}-{live.id}-{next(self._numbers)}"
        live.checkpoint((live.saved or {}) | {"workflows": [*known, id]})  # On disk first, or a kill would orphan it.
        return id, False

    def _forget(self, live: Live, id: str) -> None:
        """It gave no result, so there is nothing to come back to."""
        saved = live.saved or {}
        kept = saved["workflows"][: saved["workflows"].index(id)]
        self._taken_up[live.id] = len(kept)
        live.checkpoint(saved | {"workflows": kept}, sync=False)

    def _visit(self, live: Live) -> Visit:
        site = live.work.site
        assert isinstance(site, Site)
        with self._lock:
            self._shuttle = self._shuttle or Shuttle(site.repo, self._remote, self._prefix)
            self._places[site] = self._places.get(site) or Place(site, live)
            return Visit(live, self._places[site], self._shuttle)

    def _closed(self, beside: Place) -> list[str]:
        """The worktrees that its worker can recycle. It is told of each once, along with a step."""
        with self._lock:
            there = (site for site, each in self._places.items() if beside.worker and each.worker == beside.worker)
            closed = [site for site in there if not (site.in_block or site.running or site.folder)]
            for site in closed:
                del self._places[site]
            return list(map(self._bench, closed))

    def _bench(self, site: Site) -> str:
        return f"{self._name}-{site.past.id}.w"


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
