"""Tokens and dollars."""

from __future__ import annotations

from dataclasses import astuple, dataclass


@dataclass(frozen=True, slots=True)
class Usage:
    """What some work consumed. Each token is in exactly one count: `input` leaves out cached ones."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    usd: float | None = 0.0
    """None when any part has no known price, which is not the same as free."""

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            None if self.usd is None or other.usd is None else round(self.usd + other.usd, 10),
        )

    def beyond(self, other: Usage) -> Usage:
        """How much more this is, count by count."""
        counts = (max(0, ours - theirs) for ours, theirs in zip(astuple(self)[:4], astuple(other)[:4], strict=True))
        usd = None if self.usd is None else max(0.0, round(self.usd - (other.usd or 0), 10))
        return Usage(*counts, usd)  # type: ignore[call-arg]

    def __str__(self) -> str:
        if self.usd is None:
            return f"{self.tokens:,} tokens, price unknown"
        if 0 < self.usd < 0.00005:
            return f"{self.tokens:,} tokens, under $0.0001"
        return f"{self.tokens:,} tokens, ${self.usd:.{4 if 0 < self.usd < 0.1 else 2}f}"
