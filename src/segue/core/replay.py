"""Retirement (rule 5): which recorded steps must give way, and when.

Reuse itself needs no logic here. A step's key holds all that it depends on, so it is found or it is not;
and once an execution is retired, no key that depended on it can come up again.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from segue.core.consent import Consent, Why
from segue.core.explain import Change, explain
from segue.core.recording import Node, Record, Recording
from segue.core.values import dumps

if TYPE_CHECKING:
    from segue.core.branch import Branch
    from segue.core.work import Work


class Replay:
    def __init__(self, recording: Recording, consent: Consent, pinned: set[int], redo: int) -> None:
        self.recording, self.consent = recording, consent
        self.redo = redo
        """The step chosen with `--from`."""
        self.put_off: dict[int, Record] = {}
        """Steps that gave way while the run was holding. They are not retired yet."""
        self._pinned = pinned
        self._unreplayed = list(recording.nodes.values())
        self._reason = ""
        self._lock, self._retiring = threading.Lock(), threading.Lock()

    def find(self, branch: Branch, work: Work, key: str) -> Record | None:
        """The step's record. Tests replay with a looser match."""
        return self.recording.by_key.get(key)

    def may_reuse(self, branch: Branch, record: Record, work: Work) -> bool:
        if record.id == self.redo or (work.fresh and record.id not in self._pinned):
            return False
        if (files := branch.attempt.files) and (doubt := files.doubts(branch, record, work)):
            work.doubt, self.consent.outside = doubt, True
        return not work.doubt

    def make_way(self, branch: Branch, work: Work, key: str, previous: Record | None) -> None:
        """Get ready to run a step live. `previous` is an earlier execution under the same key."""
        if previous and not previous.finished:
            previous.node.steps.pop(previous.id, None)  # Taken up again, not replaced.
        if work.mode != "read":
            if not branch.diverged:
                self._let_those_above_replay(branch)
                with self._lock:
                    waiting = branch.waiting_for_it() if self._has_steps_left() else ()
                    nodes = [each.node for each in (branch, *waiting) if each.node]
                    doomed = [record for node in nodes for record in node.records()]
                self._retire(branch, doomed, lambda: explain(self.recording, branch, work, key, doomed), nodes)
                branch.diverged = True
        elif work.kind == "agent" and not (previous and not previous.finished):
            # A reading turn retires nothing. But if it takes a finished one's place, that is paying twice.
            rivals = [previous] if previous else list(self._rivals(branch, key))
            self.consent.require(branch, rivals, lambda: explain(self.recording, branch, work, key, rivals))
        if previous:
            previous.node.steps.pop(previous.id, None)
        self.consent.before_live(branch, work)

    def returned(self, branch: Branch) -> None:
        """A branch that returns retires what it did not replay."""
        if branch.node and (branch.node.steps or branch.node.children):
            self._retire_unreached(branch, branch.node.records(), [branch.node])

    def joined(self, branch: Branch, place: str) -> None:
        """After a join that moved the branch on from `place`, branches recorded there can never open."""
        if branch.node and branch.node.children and branch.place != place:
            passed = [node for node in branch.node.opened_at.get(place, ()) if node.id in branch.node.children]
            self._retire_unreached(branch, (record for node in passed for record in node.records()), passed)
            for node in passed:
                del branch.node.children[node.id]

    def settle(self, branch: Branch) -> bool:
        """With nothing running, retire what was put off, if that is agreed."""
        files = branch.attempt.files
        if not (files and self.put_off):
            return False
        rewind = files.rewind(branch, list(self.put_off.values()))
        if not self.consent.agrees_to(branch, rewind):
            return False
        # A person may have edited the same files while they were being asked.
        rewind = files.rewind(branch, list(self.put_off.values()))
        if not self.consent.agrees_to(branch, rewind):
            return False
        grant = self.consent.grant
        rewind.carry_out(branch, grant.files == "keep", lambda: self._record(branch, rewind.records, self._reason))
        if grant.through:  # What depended on these may be from this attempt too.
            grant.through = branch.attempt.log.seq
            branch.attempt.save(grant=asdict(grant))
        return True

    def _has_steps_left(self) -> bool:
        """Once it has none, each node of a long graph need not look through all that come after it."""
        while self._unreplayed and not self._unreplayed[-1].steps:
            self._unreplayed.pop()
        return bool(self._unreplayed)

    def _let_those_above_replay(self, branch: Branch) -> None:
        """Until they wait for this branch, there is no telling which of their steps come after it."""

        def settled() -> bool:
            waiting = None
            for above in branch.ancestors():
                if above.node and not above.closing and (above.node.steps or above.node.children):
                    waiting = waiting or set(branch.waiting_for_it())
                    if above not in waiting and any(record.costly for record in above.node.records()):
                        return False
            return True

        branch.poll(settled)

    def _rivals(self, branch: Branch, key: str) -> Iterator[Record]:
        """Unreplayed turns that a new one looks like an edit of."""
        place, inputs, _ = key.split(".")
        if branch.node:
            for record in branch.node.steps.values():
                if record.kind == "agent" and (record.key.startswith(place + ".") or inputs in record.key):
                    yield record
        for new in (branch, *branch.ancestors()):
            if new.is_new and new.parent and new.parent.node and new.parent.node.children:
                self._let_those_above_replay(branch)
                for node in list(new.parent.node.children.values()):
                    # A branch has a place, a function and an item. An edit changes one of the three.
                    if sum(a == b for a, b in zip(node.traits.split(), new.traits.split(), strict=True)) == 2:
                        yield from node.records()

    def _retire_unreached(self, branch: Branch, records: Iterable[Record], nodes: list[Node]) -> None:
        doomed = list(records)

        def why() -> Change:
            first = next((record for record in doomed if record.costly), doomed[0])
            return Change(first.name, "the flow no longer reaches it")

        self._retire(branch, doomed, why, nodes)

    def _retire(self, branch: Branch, doomed: list[Record], why: Why, nodes: list[Node]) -> None:
        files, consent, change = branch.attempt.files, self.consent, why() if doomed else Change("", "")
        if files and not files.contained(doomed):
            consent.hold(branch, doomed, lambda: change)
        else:
            consent.require(branch, doomed, lambda: change)
        # One at a time, and even with nothing left to retire: a sibling may be halfway through the same steps.
        branch.poll(lambda: self._retiring.acquire(blocking=False))
        try:
            if doomed := [record for record in doomed if record.id in record.node.steps]:
                self._take_out(branch, doomed, change, nodes)
        finally:
            self._retiring.release()

    def _take_out(self, branch: Branch, doomed: list[Record], change: Change, nodes: list[Node]) -> None:
        files, consent, reason = branch.attempt.files, self.consent, f"{change.name}: {change.why}"
        rewind = files.rewind(branch, doomed) if files and not consent.holding else None
        if rewind and (rewind.conflicts or len(rewind.records) > len(doomed)):
            consent.hold(branch, doomed, lambda: change)
        with self._lock:
            for record in doomed:
                self.recording.drop(record)
            for node in nodes:
                node.children.clear()
        if consent.holding:
            self.put_off.update((record.id, record) for record in doomed)
            self._reason, branch.refused = self._reason or reason, True
        elif rewind:
            rewind.carry_out(branch, False, lambda: self._record(branch, doomed, reason))
        else:
            self._record(branch, doomed, reason)
        # On disk before the world changes. Otherwise a crash and an undone edit would bring them back.
        branch.attempt.flush()

    def _record(self, branch: Branch, retired: list[Record], why: str) -> None:
        if ids := [record.id for record in retired]:
            fields = {"steps": ids, "finished": sum(record.costly for record in retired), "why": why}
            branch.span.emit("retired", fields, key="retired", body=dumps(ids))
