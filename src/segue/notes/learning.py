"""Rules, skills and knowledge. A model drafts them, a person activates them, and their record decides if they stay."""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import islice
from typing import Any

from segue.extend import project
from segue.notes.compose import clip, compose, listed, safe
from segue.notes.globs import Paths
from segue.notes.likeness import are_alike, fit, mentions, say_the_same
from segue.notes.memory import check_limit, section
from segue.notes.note import Kind, Note
from segue.notes.shelf import Shelf, open_shelf
from segue.notes.steps import change, look_up, run_id, warn
from segue.notes.tally import Success
from segue.notes.trials import in_force

_FAIR_TRIAL = 5
"""The uses that a skill gets before its wins are judged."""
_RIPE = 3
"""The like successes that a skill is written from."""
_MOST_EXAMPLES = 10


def draft(
    kind: Kind, title: str, body: str, *, tags: Iterable[str] = (), paths: Iterable[str] = (), name: str = ""
) -> Note:
    """Propose a note. It stays outside the checkout, and has no effect, until a person activates it.

    If a note of any status says nearly the same, that one is confirmed and returned instead. A skill's `title` is
    its description. `name` names its file or folder, in place of the title.
    """
    note = compose(kind, "draft", title, body, tags=tags, paths=paths, name=name)

    def write(shelf: Shelf) -> dict[str, Any]:
        for known in shelf.index.all(kind):
            if say_the_same(note, known):
                shelf.tally.confirm(known.id)
                return shelf.as_it_stands(known).to_json()
        return shelf.add(note).to_json()

    return Note.from_json(change(f"draft a {kind} note", write, note.to_json(), otherwise=note.to_json()))


def rules_for(text: str, paths: Iterable[str | os.PathLike[str]] = ()) -> list[Note]:
    """The active rules for a task: those with a tag in its text, with a path that meets its own, or with neither."""
    places, root = listed("paths", paths), project()[0]
    task = Paths(places, root)

    def fits(rule: Note) -> bool:
        return (
            not (rule.tags or rule.paths)
            or Paths(rule.paths, root).meet(task)
            or any(mentions(text, tag) for tag in rule.tags)
        )

    return look_up("find rules", lambda shelf: filter(fits, in_force(shelf, shelf.index.all("rule"))), text, places)


def skills_for(goal: str, limit: int = 2) -> list[Note]:
    """The active skills that match a goal, best first."""
    check_limit(limit)

    def find(shelf: Shelf) -> list[Note]:
        matching = [skill for skill in in_force(shelf, shelf.index.all("skill")) if fit(skill, goal)]
        return sorted(matching, key=lambda skill: -fit(skill, goal))[:limit]

    return look_up("find skills", find, goal, limit)


def count(used: Iterable[Note], *, won: bool, key: str) -> None:
    """Count a use of each note, once for this run and key. A win confirms it. A skill that mostly loses is retired."""
    kinds = {note.id: note.kind for note in used}

    def write(shelf: Shelf) -> None:
        for id, kind in kinds.items():
            shelf.tally.count(id, run_id(), safe(key), bool(won))
            uses, wins, _, retired = shelf.tally.standing(id)
            if kind == "skill" and not retired and uses >= _FAIR_TRIAL and 2 * wins < uses:
                shelf.tally.retire(id, why := f"it won {wins} of {uses} uses")
                warn(f"The note {id} is retired: {why}. To give it another try: segue notes activate {id}")

    change("count uses of notes", write, sorted(kinds), bool(won), str(key), otherwise=None)


def succeeded(goal: str, summary: str) -> list[Success]:
    """Remember a verified success. Once three are alike and no skill covers them, return them to write one from."""
    success = Success(clip(safe(goal), 4000), clip(safe(summary), 4000))

    def write(shelf: Shelf) -> list[list[str]]:
        shelf.tally.add_success(run_id(), success)
        alike = [each for each in shelf.tally.successes() if are_alike(each.goal, success.goal)][-_MOST_EXAMPLES:]
        # Drafts and retired skills cover them too, or a person would be offered the same one again and again.
        skills = shelf.index.all("skill")
        covered = sum(any(fit(skill, each.goal) for skill in skills) for each in alike)
        return [list(each) for each in alike] if len(alike) >= _RIPE and 2 * covered < len(alike) else []

    ripe: list[list[str]] = change("remember a success", write, *success, otherwise=[])
    return [Success(*each) for each in ripe]


def has_knowledge() -> bool:
    """Whether `query_knowledge` has anything to find."""
    return bool(look_up("look for knowledge", lambda shelf: islice(in_force(shelf, shelf.index.all("knowledge")), 1)))


def query_knowledge(query: str) -> str:
    """Search this project's specifications and past decisions, and return the best matches.

    Use it before you choose a design or assume a requirement: it may have been settled already. It matches words,
    not meaning, so give a few specific ones, such as "session token expiry", and try others if nothing is found.
    """
    with open_shelf() as shelf:
        found = list(islice(in_force(shelf, shelf.index.search(query, "knowledge")), 3))
    return section(found, size=24_000) or "No specification or decision has any of these words."
