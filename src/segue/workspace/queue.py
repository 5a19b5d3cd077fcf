"""The merge queue: merges that wait together are tested together, and only what was tested lands."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from segue.core.branch import Branch
from segue.core.errors import Stopped, TimedOut
from segue.core.lock import RunLock
from segue.core.work import Aside, Effort, Live
from segue.workspace import patterns, pool
from segue.workspace.commands import Completed, display, failure, run_within
from segue.workspace.complaints import new_complaints
from segue.workspace.environment import redirected
from segue.workspace.folder import Folder, ignored
from segue.workspace.ledger import Change
from segue.workspace.site import Recipe, Site

_GATHER_SECONDS = 0.15
"""How long after one arrival another may still share its gate run."""
_LONGEST_GATHER = 3.0
_MOST_RETESTS = 2
_NOISE = re.compile(r"\d+(\.\d+)? ?(ms|s|sec|seconds)\b|0x[0-9a-f]+")


class Gate(NamedTuple):
    command: str | list[str]
    recipe: Recipe
    timeout: float | None


class Verdict(NamedTuple):
    outcome: str
    """`landed`, `conflict`, `blocked` (by ignored files), `renamed` (into protected ones), `red`, or `already red`."""
    detail: Any = None
    target: str = ""
    merged: str = ""
    """The target's files at the time, and those with this work applied."""
    is_own: bool = False
    """The gate fails in the same way on this work alone."""


@dataclass(eq=False)
class Request:
    live: Live
    source: Site
    gate: Gate | None
    message: str
    may_fix_alone: bool
    arrived: float = field(default_factory=time.monotonic)
    work: str = ""
    """Empty until the source's snapshot is taken."""
    retests: int = 0
    verdict: Verdict | None = None


def queue_of(target: Site) -> MergeQueue:
    queue: MergeQueue = target.tracker.queues.setdefault(target.past.id, MergeQueue(target))
    return queue


def gate_again(branch: Branch, target: Site, merge: Change) -> bool:
    """Run a landed merge's gate on the target as it is now."""
    facts = json.loads(branch.secrets.restore_in_json(json.dumps(merge.gate)))
    gate = Gate(facts["command"], Recipe(**facts["recipe"]), facts["timeout"])
    queue, runner = queue_of(target), Aside(branch)

    def check() -> Completed:
        with queue.leading(runner):
            return queue.test(runner, gate, target.present())

    try:
        passed = runner.blocking(check).ok
    finally:
        branch.check()
    if passed:
        target.tracker.note("verified", step=merge.step)
    return passed


class MergeQueue:
    """For one target. There is no thread of its own: whichever merge is free takes the lead."""

    def __init__(self, target: Site) -> None:
        self._target, self._repo = target, target.repo
        self._waiting: list[Request] = []
        self._listing, self._lead = threading.Lock(), threading.Lock()
        self._benches: dict[str, tuple[Folder, list[str]]] = {}
        """For each recipe, a worktree and the ignored files that stay in it."""
        self._results: dict[tuple[str, str], Completed] = {}

    @contextlib.contextmanager
    def waiting(self, request: Request) -> Iterator[None]:
        with self._listing:
            self._waiting.append(request)
        try:
            yield
        finally:
            with self._listing:
                self._waiting.remove(request)

    def decide(self, request: Request) -> Verdict:
        while not request.verdict:
            if request.live.halted:  # It would never land, and would lead for ever.
                raise Stopped
            with contextlib.suppress(_Decided), self.leading(request.live, request):
                self._serve(request)
        return request.verdict

    @contextlib.contextmanager
    def leading(self, runner: Effort, request: Request | None = None) -> Iterator[None]:
        def pause(seconds: float) -> None:
            if runner.halted:
                raise Stopped
            time.sleep(seconds)

        while not self._lead.acquire(timeout=0.02):
            if request and request.verdict:
                raise _Decided
            pause(0)
        try:  # Other runs queue for the same checkout, so that none lands on what it did not test.
            lock = RunLock(self._repo.gitdir / "segue-merge.lock")
            with contextlib.nullcontext() if self._target.past.is_worktree else lock.taken(pause):
                yield
        finally:
            self._lead.release()

    def test(self, runner: Effort, gate: Gate, tree: str) -> Completed:
        """Run a gate on a tree, in a worktree that holds nothing else."""
        key = json.dumps([gate.command, asdict(gate.recipe)]), tree
        if key not in self._results:
            try:
                self._results[key] = self._run(runner, gate, tree)
            except TimedOut as error:  # Red like any other, so that a batch is split and the culprit found.
                self._results[key] = Completed(124, str(error))
        return self._results[key]

    def forget_reds(self) -> None:
        """A fix may mend something outside the files."""
        self._results = {key: result for key, result in self._results.items() if result}

    def _run(self, runner: Effort, gate: Gate, tree: str) -> Completed:
        name, target = json.dumps(asdict(gate.recipe)), self._target
        parent = target.past.tip if target.past.is_worktree else self._repo.resolve("HEAD")
        head = self._repo.commit(tree, parent, "Merge under test")
        bench, prepared = self._benches.pop(name, (None, []))
        if bench and not pool.submodules(bench):
            bench.reset(tree, keep=prepared)  # An earlier gate's build must not stand in for this one's.
            pool.set_head(bench, head)
        else:
            if bench:
                target.store.pool.give_back(bench)
            pool.copy_ignored(bench := target.store.pool.take(tree, head), gate.recipe.copy)
        (folder := bench.path / target.prefix).mkdir(parents=True, exist_ok=True)
        env = functools.partial(redirected, self._repo.root, bench.path, target.prefix, {})
        self._benches[name] = bench, list(bench.private)
        if setup := gate.recipe.setup:  # Each time, since the merge may have changed what it installs.
            if not (result := run_within(runner, setup, folder, env(installing=True))):
                return Completed(result.code, str(failure(display(setup), result)))
            self._benches[name] = bench, [*bench.private, *ignored(self._repo, bench.path)]
        return run_within(runner, gate.command, folder, env(), gate.timeout)

    def _serve(self, leader: Request) -> None:
        if leader.verdict:
            return
        deadline = time.monotonic() + _LONGEST_GATHER
        while leader.gate and time.monotonic() < deadline and self._more_are_coming(leader):
            time.sleep(0.01)
        with self._listing:
            batch = [each for each in self._waiting if each.work and not each.verdict and each.gate == leader.gate]
        self._try(leader, batch)
        self.forget_reds()

    def _more_are_coming(self, leader: Request) -> bool:
        with self._listing:
            waiting = [each for each in self._waiting if not each.verdict]
        alike = [each for each in waiting if each.gate == leader.gate]
        others = sum(
            bool(site.in_block and site.outer is self._target) for site in list(self._target.tracker.sites.values())
        )
        recent = time.monotonic() - max(each.arrived for each in alike) < _GATHER_SECONDS
        return not all(each.work for each in alike) or (recent and others > len(waiting))

    def _try(self, leader: Request, batch: list[Request]) -> None:
        """Land what is green. A red batch is split in halves, until each red merge stands alone."""
        target, gate = self._target.present(), leader.gate
        chain = self._stack(target, batch)
        if not chain:
            return
        batch, merged = [request for request, _, _ in chain], chain[-1][2]
        result = self.test(leader.live, gate, merged) if gate else Completed(0)
        if result:
            self._land(target, chain)
        elif len(batch) > 1:
            self._try(leader, batch[: len(batch) // 2])
            self._try(leader, batch[len(batch) // 2 :])
        elif gate:
            [request], baseline = batch, self.test(leader.live, gate, target)
            outcome = "already red" if _fails_as(baseline, result) else "red"
            alone = self.test(leader.live, gate, request.work) if request.may_fix_alone else Completed(0)
            if is_own := outcome == "red" and _explains(alone, result, baseline):
                result = alone  # Not even the output may show the fixer anybody else's work.
            detail = {"code": result.code, "output": result.tail(20_000), "red before": not baseline}
            request.verdict = Verdict(outcome, detail, target, merged, is_own)

    def _stack(self, target: str, batch: list[Request]) -> list[tuple[Request, str, str]]:
        """Apply each on the last. One that conflicts with another that has not landed waits for the next round."""
        chain, tree = list[tuple[Request, str, str]](), target
        for request in batch:
            merged, conflicts = self._repo.apply(tree, request.source.past.merged, request.work)
            folder = self._target.folder
            blocked = folder.in_the_way(tree, merged) if folder and not conflicts else []
            # The target may have renamed a file into a protected place, and the edit followed it.
            protect = request.source.protect
            if (
                protect
                and not conflicts
                and any(map(patterns.matcher(protect), touched := self._repo.changes(tree, merged)))
            ):
                request.verdict = Verdict("renamed", list(filter(patterns.matcher(protect), touched)), target, merged)
            elif not (conflicts or blocked):
                chain.append((request, tree, merged))
                tree = merged
            elif tree == target:
                request.verdict = Verdict("conflict" if conflicts else "blocked", conflicts or blocked, target, merged)
        return chain

    def _land(self, tested_on: str, chain: list[tuple[Request, str, str]]) -> None:
        site, repo = self._target, self._repo
        with site.lock, self._listing:
            present = site.present()
            batch = [request for request, _, _ in chain]
            if untested := present != tested_on and bool(batch[0].gate):
                # The merges stay in the queue, for another test. But a person who keeps saving other files must not
                # starve them: in the end they land, and their gates run again before the run can complete.
                for request in batch:
                    request.retests += 1
                apart = repo.changes(tested_on, present).keys().isdisjoint(repo.changes(tested_on, chain[-1][2]))
                if not apart or min(request.retests for request in batch) <= _MOST_RETESTS:
                    return
                site.tracker.attempt.restart = "files kept changing while a merge was tested"
            chain = chain if present == tested_on else self._stack(present, batch)
            if not chain or any(request not in self._waiting or request.live.halted for request, _, _ in chain):
                return
            changes, tip = list[dict[str, Any]](), site.past.tip
            for request, before, after in chain:
                landed = {"step": request.live.id, "site": site.past.id, "kind": "merge", "before": before}
                landed |= {"after": site.store.anchor(after), "gate": _recorded(request), "message": request.message}
                landed["suspect"] = untested
                if site.past.is_worktree and tip and before != after:
                    tree = repo.carry(repo.tree_of(tip), before, after)[0]
                    tip = landed["head"] = site.store.anchor(repo.commit(tree, tip, request.message))
                known = request.source.past.known
                source = {"step": request.live.id, "site": request.source.past.id, "kind": "write"}
                changes += [landed, source | {"before": known, "after": known, "merged": request.work}]
            site.move(present, chain[-1][2], changes)
            for request, _, _ in chain:
                request.verdict = Verdict("landed")


class _Decided(Exception):
    """Another merge led, and settled this one."""


def _fails_as(one: Completed, other: Completed) -> bool:
    return one.code == other.code and _NOISE.sub("", one.tail(10**6)) == _NOISE.sub("", other.tail(10**6))


def _explains(alone: Completed, merged: Completed, target: Completed) -> bool:
    """Whether the work alone fails as the merged result does. What a green target prints, such as its tests, aside."""
    own, together, theirs = (each.tail(10**6) for each in (alone, merged, target or Completed(0)))
    return alone.code == merged.code and not (
        new_complaints(together, f"{own}\n{theirs}") or new_complaints(own, together)
    )


def _recorded(request: Request) -> Any:
    """Its gate, as the ledger keeps it for `gate_again`."""
    if not (gate := request.gate):
        return None
    facts = {"command": gate.command, "recipe": asdict(gate.recipe), "timeout": gate.timeout}
    return json.loads(request.live.branch.secrets.hide_in_json(json.dumps(facts)))
