"""What the journal knows of the files. It is a fold over notes, the same live and on resume.

A **site** is a directory that steps work in: a checkout, or a worktree. A **change** is what one step did to one.
docs/journal.md lists the notes.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from segue.core.home import slug
from segue.core.recording import Recording

PROJECT = "."
"""The site of the checkout that the run was started in."""
UNENDED = 1 << 62


@dataclass(eq=False)
class Change:
    step: int
    site: str
    kind: Literal["write", "read", "merge", "failed"]
    """`read` is what a reading step left behind. `failed` is a merge that did not land."""
    before: str
    after: str | None = None
    """None while the step runs."""
    head: str | None = None
    """The worktree's new HEAD, if it moved."""
    merged: str | None = None
    """For a merge, in its source: the tree from which further work counts."""
    conflicts: Sequence[str] = ()
    """The files in which it left markers."""
    message: str = ""
    gate: dict[str, Any] | None = None
    start: float = 0
    end: float = UNENDED
    checked: float = 0
    """When a merge's gate last passed."""
    suspect: bool = False
    """That was with changes that have been undone since."""
    dropped: bool = False
    stretch: int | None = None
    """Its place in this attempt's history, once the step has run or been replayed."""

    @property
    def counts(self) -> bool:
        """Whether it is work that still stands."""
        return not self.dropped and self.kind != "read" and (self.before != self.after or self.head is not None)

    def overlaps(self, other: Change) -> bool:
        return self.start < other.end and other.start < self.end


class Drift(NamedTuple):
    """Files changed while the run was not looking."""

    seq: int
    before: str
    after: str


@dataclass(eq=False)
class Past:
    """One site's."""

    id: str
    checkout: str
    """The site of its repository's checkout. For another repository than the project's, that is its path."""
    base: str
    head: str | None
    label: str = ""
    origin: str | None = None
    """The user's commit that a worktree comes from. `head` may add their uncommitted files to it."""
    private: Sequence[str] = ()
    """A checkout's ignored files, when the run began."""
    known: str = ""
    """Its files when they were last seen."""
    changes: list[Change] = field(default_factory=list)
    drifts: list[Drift] = field(default_factory=list)
    moving: tuple[str, str] | None = None
    """A change of its files that was begun and may not be complete."""
    watch: int = 0
    """Names the ref in which a guard leaves its last snapshot."""
    asking: bool = False
    """Nothing has worked in it since a person was asked something."""
    kept: dict[str, str] | None = None
    dead: bool = False

    @property
    def is_worktree(self) -> bool:
        return self.id != self.checkout

    @property
    def name(self) -> str:
        """Of a worktree's directory, and of the branch that keeps its work."""
        return f"{slug(self.label) or 'worktree'}-{int(self.id)}"

    def last_ref(self, watch: int) -> str:
        return f"last-{watch}-{slug(self.id)}"

    @property
    def tip(self) -> str | None:
        return next((each.head for each in reversed(self.changes) if each.head and not each.dropped), self.head)

    @property
    def merged(self) -> str:
        return next((each.merged for each in reversed(self.changes) if each.merged and not each.dropped), self.base)


class Ledger:
    def __init__(self, run_id: str, recording: Recording | None = None) -> None:
        self.sites: dict[str, Past] = {}
        self.by_step: dict[int, list[Change]] = {}
        self.branches: dict[str, list[str]] = {}
        """For each git branch of this run's, the commits that it has set it to."""
        self._run_id = run_id
        if recording:
            self._load(recording)

    def take(self, seq: int, note: dict[str, Any]) -> None:
        past = self.sites.get(note.get("site", ""))
        match note["is"], past:
            case "site", _:
                fields = {name: value for name, value in note.items() if name not in ("is", "site")}
                self.sites[note["site"]] = Past(note["site"], **fields, known=note["base"])
            case "began", Past():
                past.known, past.asking = note["tree"], False
                self._add(Change(note["step"], past.id, note["kind"], note["tree"], start=seq))
            case "ended", Past():
                past.known = note["tree"]
                for change in self.by_step.get(note["step"], ()):
                    if change.after is None and change.site == past.id:
                        change.after, change.end, change.head = note["tree"], seq, note.get("head")
            case "seen", Past():
                past.known, past.asking = note["tree"], note.get("asking", False)
                past.watch = note.get("watch", past.watch)
            case "drift", Past():
                past.drifts.append(Drift(seq, note["before"], note["after"]))
            case "move", Past():
                self._move(seq, past, note)
            case "moved", Past():
                past.moving = None
            case "verified", _:
                for change in self.by_step[note["step"]]:
                    change.checked, change.suspect = seq, False
            case "kept", Past() if note["run"] == self._run_id:
                past.kept = note["as"]
            case "branch", _ if note["run"] == self._run_id:
                self.branches.setdefault(note["name"], []).append(note["commit"])

    def pass_on(self, step: int, heir: int) -> None:
        """A step that is taken up again answers for what it did before."""
        if changes := self.by_step.pop(step, None):
            for change in changes:
                change.step = heir
            self.by_step[heir] = changes + self.by_step.get(heir, [])

    def drop(self, step: int) -> None:
        for change in self.by_step.get(step, ()):
            change.dropped = True
        if past := self.sites.get(str(step)):  # A worktree is known by the step that opened it.
            past.dead = True

    def objects(self, checkout: str) -> Iterator[str]:
        """Every tree and commit that a resume in this repository may need."""
        for past in (each for each in self.sites.values() if each.checkout == checkout):
            found = [past.base, past.head, past.origin, past.known, *(past.moving or ())]
            found += [id for change in past.changes for id in (change.before, change.after, change.head, change.merged)]
            found += [id for drift in past.drifts for id in drift[1:]]
            yield from filter(None, found)

    def _move(self, seq: int, past: Past, note: dict[str, Any]) -> None:
        past.known, past.asking = note["after"], False
        past.moving = (note["before"], note["after"]) if note.get("on_disk") else None
        changes = note.get("changes", ())
        for at, fields in enumerate(changes):  # Merges that land together still have an order.
            when = seq + at / len(changes)
            self._add(Change(**fields, start=when, end=when, checked=when))
        for change in past.changes if note.keys() & {"undone", "suspect", "heads"} else ():
            change.dropped |= change.start in note.get("undone", ())
            change.suspect |= change.start in note.get("suspect", ())
            change.head = note.get("heads", {}).get(str(change.start), change.head)

    def _add(self, change: Change) -> None:
        self.sites[change.site].changes.append(change)
        self.by_step.setdefault(change.step, []).append(change)

    def _load(self, recording: Recording) -> None:
        heirs = sorted(recording.heirs.items(), key=lambda pair: pair[1], reverse=True)
        for seq, body in [*recording.files, (UNENDED, "")]:
            while heirs and heirs[-1][1] < seq:
                self.pass_on(*heirs.pop())
            if body:
                self.take(seq, json.loads(body))
        current = {record.id for record in recording.by_key.values()}
        for step in {*self.by_step, *(int(id) for id, past in self.sites.items() if past.is_worktree)} - current:
            self.drop(step)
