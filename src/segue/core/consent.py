"""Finished work is never redone without consent (rule 8)."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from segue.core import source
from segue.core.questions import Question
from segue.core.recording import NO_USAGE, Record, Recording
from segue.core.span import label

if TYPE_CHECKING:
    from segue.core.branch import Branch
    from segue.core.work import Work

_DIFF_LINES = 60
_MOST_CHANGES = 20


class Change(NamedTuple):
    name: str
    why: str
    diff: str


@dataclass
class Grant:
    """What the user agreed to. It outlives a crash, and lapses when the source changes again."""

    through: int = 0
    """Steps up to this id may be dropped. Later ones were made from this very source."""
    keep_done: bool = False


class Consent:
    Why: TypeAlias = Callable[[], Change]

    def __init__(self, recording: Recording, grant: Grant, files: list[str], flags: list[str], preview: bool) -> None:
        self.grant = grant
        self.holding = preview
        """Nothing more runs live. Replay goes on, to learn all that would be dropped."""
        self._recording = recording
        self._files, self._flags = files, flags
        self._dropped: dict[int, Record] = {}
        self._changes: dict[Change, None] = {}
        self._next: list[str] = []
        self._protected: set[int] = set()
        self._asking = threading.Lock()
        self._preview = preview

    def require(self, branch: Branch, records: Iterable[Record], why: Why) -> None:
        """Return once these may be dropped, or the run is holding."""
        costly = [each for each in records if each.costly and (self._preview or not self._allows(each))]
        if not costly:
            return
        self._dropped.update((record.id, record) for record in costly)
        if len(self._changes) < _MOST_CHANGES:
            self._changes[why()] = None
        branch.poll(lambda: self._asking.acquire(blocking=False))
        try:
            if not self.holding and not all(map(self._allows, costly)):
                self._ask(branch)
        finally:
            self._asking.release()
        branch.refused |= self.holding

    def protect(self, records: Iterable[Record]) -> None:
        """Take these out of the grant."""
        self._protected.update(record.id for record in records)

    def before_live(self, branch: Branch, work: Work) -> None:
        if self._asking.locked():
            branch.poll(lambda: not self._asking.locked())
        if self.holding and not (self._preview and work.harmless):
            self._next.append(label(branch.secrets.hide(work.name)))
            branch.suspend()

    def plan(self) -> dict[str, Any]:
        """The `plan` of docs/events.md."""
        dropped = sorted(self._dropped.values(), key=lambda record: record.id)
        unchecked = [
            record
            for record in list(self._recording.by_key.values())
            if record.costly and record.id in record.node.steps and record.id not in self._dropped
        ]
        return {
            "dropped": [{"step_id": r.id, "kind": r.kind, "name": r.name, "usage": asdict(r.usage)} for r in dropped],
            "usage": _cost(dropped),
            "changes": [change._asdict() for change in list(self._changes)],
            "files": self._files,
            "next": self._next[:_MOST_CHANGES],
            "unchecked": {"steps": len(unchecked), "usage": _cost(unchecked)},
            "flags": self._flags,
        }

    def _allows(self, record: Record) -> bool:
        return record.id <= self.grant.through and record.id not in self._protected

    def _ask(self, branch: Branch) -> None:
        attempt = branch.attempt
        if attempt.attended:
            branch.pause(0.1)  # Branches that met the same edit add their share to the plan.
            question = Question(f"consent-{attempt.number}", "Drop this finished work and go on?", {"type": "boolean"})
            if question.put(branch.span, branch.pause, lasting=False, plan=self.plan()) is True:
                self.grant.through = attempt.first_seq
                self._protected.clear()
                attempt.save(grant=asdict(self.grant), edited=[])
                return
        self.holding = True


def changed_files(recorded: dict[str, str]) -> list[str]:
    return [path for path, hash in recorded.items() if source.remember(path) != hash]


def explain(recording: Recording, branch: Branch, work: Work, key: str, dropped: list[Record]) -> Change:
    """Why a step that runs live displaces recorded ones."""
    name, (place, inputs, _) = label(branch.secrets.hide(work.name)), key.split(".")
    for record in dropped:
        if record.key == key:
            return Change(name, "it was chosen, or its recorded result can no longer be read", "")
    for record in dropped:
        if inputs in record.key:
            return Change(name, "the steps before it changed", "")
    alike = [record for record in dropped if record.node is branch.node and record.kind == work.kind]
    alike.sort(key=lambda record: (record.name != name, not record.key.startswith(place + "."), record.id))
    if alike and (alike[0].name == name or alike[0].key.startswith(place + ".")):
        old = _as_lines(alike[0].inputs, recording.sources.get)
        new = _as_lines(branch.secrets.hide_in_json(work.shown()), lambda _: branch.secrets.hide(work.source))
        if changed := [each for each in old | new if old.get(each) != new.get(each)]:
            diff = [line for each in changed for line in _diff(each, old.get(each, []), new.get(each, []))]
            clipped = diff if len(diff) <= _DIFF_LINES else [*diff[:_DIFF_LINES], "..."]
            return Change(alike[0].name, f"its {' and '.join(changed)} changed", "\n".join(clipped))
    if branch.is_new:
        return Change(name, f"it is in a new branch, {branch.name}", "")
    return Change(name, "it runs now, and these came after it", "")


def _as_lines(inputs: str, source_of: Callable[[str], str | None]) -> dict[str, list[str]]:
    lines = {}
    for name, value in json.loads(inputs).items():
        if name == "code":
            value = source_of(value) or value
        text = value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)
        lines[name] = text.split("\n")
    return lines


def _diff(name: str, old: list[str], new: list[str]) -> list[str]:
    import difflib

    # The matching is quadratic at worst, so a long text is compared from its first difference only.
    start = max(
        0,
        next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new))) - 2,
    )
    old, new = old[start : start + 500], new[start : start + 500]
    lines = difflib.unified_diff(old, new, f"{name}, recorded", f"{name}, now", lineterm="", n=2)
    return [line if len(line) <= 400 else line[:400] + "..." for line in lines]


def _cost(records: list[Record]) -> dict[str, Any]:
    return asdict(sum((record.usage for record in records), NO_USAGE))
