"""What the user asks of one attempt."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Options:
    """How an attempt is to go. None of it is an input to any step."""

    yes: bool = False
    keep_done: bool = False
    rewind: bool = False
    keep_files: bool = False
    retry_failed: bool = False
    from_step: str | int | None = None
    dry_run: bool = False
    raw: bool = False
    max_usd: float | None = None
    max_tokens: int | None = None
    max_seconds: float | None = None
    max_turns: int | None = None
    outputs: list[str] = field(default_factory=list)
    """Files that are written about the run, and so are no part of its work."""
    stand_in: Any = None
    """A driver that takes the place of every agent."""
