"""Finished work is never redone without consent (rule 8), and the user's files are never rewound without it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from segue.core.explain import Change
from segue.core.questions import Question
from segue.core.recording import NO_USAGE, Record, Recording
from segue.core.span import label

if TYPE_CHECKING:
    from segue.core.branch import Branch
    from segue.core.files import Rewind
    from segue.core.work import Work

Why = Callable[[], Change]
_MOST_CHANGES = 20
_LONGEST_PATCH = 100_000


@dataclass
class Grant:
    """What the user agreed to. It outlives a crash, and lapses when the run completes or is edited again."""

    through: int = 0
    """Steps up to this id may be dropped. Later ones were made from this very source."""
    kept_through: int = 0
    """Branches that finished by then keep their results. This part outlives completion."""
    files: str = ""
    """`rewind` or `keep`, for what dropped steps changed in the checkout."""


@dataclass
class Edits:
    files: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)


class Consent:
    def __init__(self, recording: Recording, grant: Grant, edits: Edits, flags: list[str], preview: bool) -> None:
        self.grant = grant
        self.holding = self.preview = preview
        """While it holds, nothing more runs live. Replay goes on, to learn all that would be dropped."""
        self.outside = False
        """Whether something other than the flow is known to have changed."""
        self._recording, self._edits, self._flags = recording, edits, flags
        self._dropped: dict[int, Record] = {}
        self._changes: dict[Change, None] = {}
        self._next: list[str] = []
        self._protected: set[int] = set()
        self._rewind: Rewind | None = None
        self._declined = False
        self._asking = threading.Lock()

    def renewed(self, recording: Recording) -> Consent:
        renewed = Consent(recording, self.grant, self._edits, self._flags, self.preview)
        renewed.outside = self.outside
        return renewed

    def require(self, branch: Branch, records: Iterable[Record], why: Why) -> None:
        """Return once these may be dropped, or the run is holding."""
        costly = [each for each in records if each.costly]
        if not costly:
            return
        self._list(costly, why)
        branch.poll(lambda: self._asking.acquire(blocking=False))
        try:
            if not self.holding and not all(map(self._allows, costly)):
                if branch.attempt.attended:
                    branch.pause(0.1)  # Branches that met the same edit add their share to the plan.
                self.holding = not self._ask(branch, {"yes": ""})
        finally:
            self._asking.release()
        branch.refused |= self.holding

    def hold(self, branch: Branch, records: Iterable[Record], why: Why) -> None:
        """Put the decision off until nothing is running."""
        self._list([each for each in records if each.costly], why)
        self.holding = branch.refused = True

    def agrees_to(self, branch: Branch, rewind: Rewind) -> bool:
        """Whether all that was put off may go ahead."""
        self._rewind = rewind
        if more := [record for record in rewind.records if record.costly and record.id not in self._dropped]:
            self._list(more, lambda: Change(more[0].name, "it was done over files that dropped work had changed"))
        choices = {"yes": self.grant.files}
        if rewind.patch or rewind.conflicts:
            choices = ({} if rewind.conflicts else {"rewind": "rewind"}) | {"keep files": "keep"}
        if self.preview or self._declined:
            return False
        # Steps of this very attempt can be among them, where they wrote over the same files.
        earlier = [record for record in self._dropped.values() if record.id <= branch.attempt.first_seq]
        agreed = all(map(self._allows, earlier)) and (self.grant.through or not self._dropped)
        return bool(agreed and self.grant.files in choices.values()) or self._ask(branch, choices)

    def blame(self, change: Change) -> None:
        """Name a cause outside the flow."""
        self._changes[change], self.outside = None, True

    def protect(self, records: Iterable[Record]) -> None:
        """Take these out of the grant."""
        self._protected.update(record.id for record in records)

    def before_live(self, branch: Branch, work: Work) -> None:
        if self._asking.locked():
            branch.poll(lambda: not self._asking.locked())
        files = branch.attempt.files
        if self.holding and not (self.preview and work.harmless and (not files or files.ready_for(branch, work))):
            self._next.append(label(branch.secrets.hide(work.name)))
            branch.suspend()

    def plan(self) -> dict[str, Any]:
        """The `plan` of docs/events.md."""
        dropped, rewind = sorted(self._dropped.values(), key=lambda record: record.id), self._rewind
        unchecked = [
            record
            for record in list(self._recording.by_key.values())
            if record.costly and record.id in record.node.steps and record.id not in self._dropped
        ]
        return {
            "dropped": [_described(record) for record in dropped],
            "usage": _cost(dropped),
            "changes": [change._asdict() for change in list(self._changes)],
            "files": self._edits.files,
            "arguments": self._edits.arguments,
            "outside": self.outside,
            "next": self._next[:_MOST_CHANGES],
            "unchecked": {"steps": len(unchecked), "usage": _cost(unchecked)},
            "flags": self._flags,
            "keepable": not self.grant.kept_through and any(record.node.result for record in dropped),
            "patch": rewind.patch[:_LONGEST_PATCH] if rewind else "",
            "paths": rewind.paths if rewind else [],
            "conflicts": rewind.conflicts if rewind else [],
            "untracked": bool(rewind and rewind.untracked),
        }

    def _list(self, records: list[Record], why: Why) -> None:
        self._dropped.update((record.id, record) for record in records)
        if len(self._changes) < _MOST_CHANGES:
            self._changes[why()] = None

    def _allows(self, record: Record) -> bool:
        return record.id <= self.grant.through and record.id not in self._protected

    def _ask(self, branch: Branch, choices: dict[str, str]) -> bool:
        """`choices` maps each way of agreeing to what it means for the files."""
        attempt = branch.attempt
        if not attempt.attended:
            return False
        if "yes" in choices:
            question = Question(f"consent-{attempt.log.seq}", "Drop this finished work and go on?", {"type": "boolean"})
        else:
            text = "Drop this work? Its changes to your files can be undone, or kept."
            question = Question(f"consent-{attempt.log.seq}", text, {"enum": [*choices, "stop"]})
        answer = question.put(branch.span, branch.pause, lasting=False, plan=self.plan())
        self._declined = (answer := "yes" if answer is True else answer) not in choices
        if not self._declined:
            self.grant.through, self.grant.files = attempt.first_seq, choices[answer] or self.grant.files
            self._protected.clear()
            attempt.save(grant=asdict(self.grant), edits={})
        return not self._declined


def _described(record: Record) -> dict[str, Any]:
    facts = {"step_id": record.id, "kind": record.kind, "name": record.name, "branch": record.node.name}
    return facts | {"usage": asdict(record.usage)}


def _cost(records: list[Record]) -> dict[str, Any]:
    return asdict(sum((record.usage for record in records), NO_USAGE))
