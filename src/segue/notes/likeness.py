"""When texts count as the same, as alike, or as fitting. All of it goes by words, with no model."""

from __future__ import annotations

import re
from difflib import SequenceMatcher

from segue.notes.note import Note
from segue.notes.words import keywords, words

_NEARLY_EQUAL = 0.85
_ALIKE = 0.5
_MOST_WORDS = 500
"""Longer texts must be equal in every word, as comparing their order can take the cube of their length."""
_FILLER = frozenset(words("a an the always please you should must"))
_NEGATION = re.compile(r"\b(?:no|not|never|cannot|avoid|without|dont)\b|n['’]t\b|[不别勿禁]|ない", re.IGNORECASE)


def say_the_same(one: Note, other: Note) -> bool:
    """Order and negation count, or a rule would be confirmed by its opposite. In knowledge, every word does."""
    texts = [f"{note.title}\n{note.body}" for note in (one, other)]
    if one.kind == "knowledge" or texts[0] == texts[1]:
        return texts[0] == texts[1]
    first, second = ([word for word in words(_NEGATION.sub(" not ", text)) if word not in _FILLER] for text in texts)
    if not first or first.count("not") != second.count("not"):
        return False
    if max(len(first), len(second)) > _MOST_WORDS:
        return first == second
    matcher = SequenceMatcher(None, first, second, autojunk=False)
    return matcher.quick_ratio() >= _NEARLY_EQUAL and matcher.ratio() >= _NEARLY_EQUAL


def are_alike(goal: str, other: str) -> bool:
    first, second = set(keywords(goal)), set(keywords(other))
    return bool(first & second) and 2 * len(first & second) >= _ALIKE * (len(first) + len(second))


def mentions(text: str, tag: str) -> bool:
    wanted = set(words(tag))
    return bool(wanted) and wanted.issubset(words(text, characters=True))


def fit(skill: Note, goal: str) -> int:
    """How many of the goal's keywords a skill's name, description and tags have. One among several is chance: 0."""
    wanted = set(keywords(goal))
    about = " ".join([skill.id.rpartition("/")[2], skill.title, *skill.tags])
    shared = len(wanted.intersection(keywords(about, characters=True)))
    return shared if shared >= min(2, len(wanted)) else 0
