"""Answers every step from a recording, and keeps note of where the flow departs from it.

A resume needs a step's whole key to match. Here a step that has changed borrows the likeliest record, so that the
flow goes on and one replay shows every difference.
"""

from __future__ import annotations

import difflib
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from segue.core.branch import Branch
from segue.core.consent import Consent, Edits, Grant
from segue.core.inputs import Aliases
from segue.core.recording import Node, Record, Recording
from segue.core.replay import Replay
from segue.core.span import label
from segue.core.work import Work

Inputs = dict[str, str]
_NOUNS = {"agent": "turn", "command": "command", "step": "step"}
_PROTECTION = "segue: protected files"


class _Change(NamedTuple):
    title: str
    inputs: Inputs
    borrowed: Record | None


class Playback(Replay):
    def __init__(self, recording: Recording, moved: Aliases) -> None:
        super().__init__(recording, Consent(recording, Grant(), Edits(), [], False), set(), 0)
        self._moved = moved
        self._unmatched: dict[Record, Inputs] = {}
        self._by_items: dict[tuple[str, ...], list[Record]] = defaultdict(list)
        self._borrowed: set[Record] = set()
        self._changes: dict[tuple[str, str], _Change] = {}
        self._out_of_order: list[str] = []
        for record in sorted(recording.by_key.values(), key=lambda each: each.id):
            if record.finished:
                record.form = record.form.removesuffix("+secret")  # A test has no keys, so placeholders stay.
                self._unmatched[record] = self._read(record.kind, record.inputs)
                self._by_items[_items(record.node)].append(record)

    def find(self, branch: Branch, work: Work, key: str) -> Record | None:
        inputs = self._read(work.kind, self._moved.apply(branch.secrets.hide_in_json(work.shown())))
        with self._lock:
            near = [each for each in self._by_items[_items(branch)] if each.kind == work.kind]
            left = [each for each in near if each in self._unmatched and (branch.is_new or each.node.id == branch.id)]
            if same := [each for each in left if self._unmatched[each] == inputs]:
                record = min(same, key=lambda each: (each in self._borrowed, each.key != key))
                del self._unmatched[record]
                if _matters(record, inputs) and record.key.partition(".")[0] != key.partition(".")[0]:
                    self._out_of_order.append(f"Comes after other steps than it did: {_title(record)}")
                return record
            if work.harmless:
                return None
            title = _describe(work.kind, label(branch.secrets.hide(work.name)), branch)
            borrowed = self._borrow(left, label(work.name), inputs, named=work.kind == "step")
            self._changes[branch.id, key] = _Change(title, inputs, borrowed)
            return borrowed

    def may_reuse(self, branch: Branch, record: Record, work: Work) -> bool:
        return True

    def make_way(self, branch: Branch, work: Work, key: str, previous: Record | None) -> None:
        """Only what a dry run would run can run. Any other step ends its branch, as nothing can answer it."""
        if not work.harmless:
            if previous and (branch.id, key) not in self._changes:
                raise AssertionError(f"{_title(previous)}: {work.doubt}")
            branch.suspend()

    def returned(self, branch: Branch) -> None:
        """Nothing is retired."""

    def joined(self, branch: Branch, place: str) -> None:
        """Nothing is retired."""

    def differences(self, finished: bool) -> list[str]:
        """Unless the flow `finished`, there is no telling which of the other steps it would have reached."""
        found = [self._explain(change) for change in self._changes.values()]
        left = [each for each, inputs in self._unmatched.items() if _matters(each, inputs)]
        verdict = "No longer reached" if finished else "Not reached before the replay had to end"
        if finished or found:
            found += [f"{verdict}: {_title(each)}" for each in left if each not in self._borrowed]
        return found or self._out_of_order  # Any other change moves the steps after it.

    def _borrow(self, left: list[Record], name: str, inputs: Inputs, named: bool) -> Record | None:
        def likeness(record: Record) -> tuple[bool, bool]:
            old, new = (" ".join(each.values()).split() for each in (self._unmatched[record], inputs))
            return record.name == name, difflib.SequenceMatcher(None, old, new).quick_ratio() > 0.6

        free = [each for each in left if each not in self._borrowed and (each.name == name or not named)]
        if record := max(free, key=likeness, default=None):
            self._borrowed.add(record)
        return record

    def _explain(self, change: _Change) -> str:
        # If a later step matched the record exactly, this one was put in before it.
        if change.borrowed not in self._unmatched:
            text = change.inputs.get("prompt", "")
            return "\n".join([f"New: {change.title}", *(f"+{line}" for line in text.splitlines())])
        return "\n".join([f"Changed: {change.title}", *_diff(self._unmatched[change.borrowed], change.inputs)])

    def _read(self, kind: str, inputs: str) -> Inputs:
        """Less what differs between machines, and what an agent is never sent."""
        ignored = {"env", "earlier results", *(["code"] if kind == "agent" else [])}
        return {
            name: value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)
            for name, value in json.loads(inputs).items()
            if name not in ignored
        }


def _matters(record: Record, inputs: Inputs) -> bool:
    """All do but reading functions, the flow's or Segue's, which just run. The check of `protect` is a safeguard."""
    return record.mode != "read" or inputs.get("step") in (None, _PROTECTION)


def _diff(old: Inputs, new: Inputs) -> Iterator[str]:
    for name in old | new:
        before, after = old.get(name, ""), new.get(name, "")
        if name == "code" and before != after:  # Only its hash is an input.
            yield "Its code is not the one that was recorded."
        else:
            was, now = (text.split("\n") if text else [] for text in (before, after))
            yield from difflib.unified_diff(was, now, f"{name}, recorded", f"{name}, now", lineterm="")


def _items(branch: Branch | Node) -> tuple[str, ...]:
    """What it and the branches above it work on. Unlike its id, that outlasts an edit to the steps before it."""
    return (*_items(branch.parent), branch.traits.rpartition(" ")[2]) if branch.parent else ()


def _title(record: Record) -> str:
    return _describe(record.kind, record.name, record.node)


def _describe(kind: str, name: str, branch: Branch | Node) -> str:
    return f"the {_NOUNS[kind]} {name!r}" + (f" in the branch {branch.name}" if branch.parent else "")
