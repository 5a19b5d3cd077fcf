"""The set of writing executions that happened before a point in a flow (rule 1).

Only its digest is ever needed. That is the sum of a random-looking mark for each execution, so it does not
depend on the order of joins, and a new step costs one addition. To count each execution once where branches
meet, a history also knows which stretches it covers: a stretch is the part of a branch between two forks.
"""

from __future__ import annotations

import hashlib
import threading

_MODULUS = 1 << 64


def mark(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


class Stretches:
    """The sum of the marks in each stretch of one attempt."""

    def __init__(self) -> None:
        self.sums: list[int] = []
        self._lock = threading.Lock()

    def begin(self) -> int:
        with self._lock:
            self.sums.append(0)
            return len(self.sums) - 1


class History:
    __slots__ = ("_covered", "_stretches", "digest", "stretch")

    def __init__(self, stretches: Stretches, digest: int = 0, covered: int = 0) -> None:
        self.digest = digest
        self.stretch: int | None = None
        """The one that it is adding to. It is kept apart, so that siblings share one `_covered`."""
        self._stretches = stretches
        self._covered = covered  # A bit for each stretch.

    def add(self, marks: int) -> None:
        if self.stretch is None:
            self.stretch = self._stretches.begin()
        self._stretches.sums[self.stretch] += marks
        self.digest = (self.digest + marks) % _MODULUS

    def covers(self, stretch: int | None) -> bool:
        return stretch is not None and (stretch == self.stretch or bool(self._covered >> stretch & 1))

    def fork(self) -> History:
        """The history of a branch that opens here."""
        self._covered, self.stretch = self._all(), None
        return History(self._stretches, self.digest, self._covered)

    def join(self, other: History) -> None:
        """Take in the history of a branch that has ended."""
        mine, theirs = self._all(), other._all()
        self._covered = mine | theirs
        only_mine, only_theirs = self._covered ^ theirs, self._covered ^ mine
        # Start from the side that lacks less: along a chain of branches, that side lacks nothing.
        if only_mine.bit_count() < only_theirs.bit_count():
            digest, missing = other.digest, only_mine
        else:
            digest, missing = self.digest, only_theirs
        while missing:
            index = missing.bit_length() - 1
            missing ^= 1 << index
            digest += self._stretches.sums[index]
        self.digest = digest % _MODULUS

    def _all(self) -> int:
        return self._covered if self.stretch is None else self._covered | 1 << self.stretch
