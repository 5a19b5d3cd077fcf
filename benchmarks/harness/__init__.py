"""What the benchmarks share: new processes, generated repositories, and Markdown."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    quick: bool
    """Small sizes and single readings, to see that it all works."""
    details: bool
    cap: float
    agents: list[str]
