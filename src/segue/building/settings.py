"""The `[build]` table of the settings. docs/build.md explains each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    question_threshold: int = 5
    research: bool = True
    limit: int = 8
    attempts: int = 3
    repairs: int = 2
    reserve: float = 0.15
    lint: str | None = None
    types: str | None = None
    test: str | None = None
    setup: str | None = None
    copy: Sequence[str] = ()
    protect: Sequence[str] = ()
    planner: str | None = None
    worker: str | None = None
    reviewer: str | None = None
