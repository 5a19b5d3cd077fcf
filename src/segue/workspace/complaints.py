"""Compares two outputs of one check."""

from __future__ import annotations

import re
from collections import Counter

_TALLY = re.compile(r"\b0 (?:(?:error|warning|problem|issue|test|item|file)s?|failed|passed|fixable)\b")
_PROGRESS = re.compile(r"^[.FEsxX]+$|\[ ?0%\]$")


def new_complaints(output: str, earlier: str) -> list[str]:
    """The lines that the earlier output lacks. Numbers are left aside, as lines move. So are totals and progress."""
    old = Counter(map(_shape, earlier.splitlines()))
    new = []
    for line in output.splitlines():
        old[shape := _shape(line)] -= 1
        if old[shape] < 0 and _says_something(shape):
            new.append(line)
    return new


def _shape(line: str) -> str:
    plain = re.sub(r"\x1b\[[\d;]*m", "", line)
    return re.sub(r"0x[0-9a-f]+|\d+", "0", " ".join(plain.split()))


def _says_something(shape: str) -> bool:
    has_place = ":0" in shape
    return has_place or (any(map(str.isalpha, shape)) and not (_TALLY.search(shape) or _PROGRESS.search(shape)))
