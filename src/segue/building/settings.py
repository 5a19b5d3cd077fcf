"""The `[build]` table of the settings. docs/build.md explains each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from segue.extend import settings_for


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
    allow: Sequence[str] = ()
    planner: str | None = None
    worker: str | None = None
    reviewer: str | None = None

    @classmethod
    def read(cls) -> Settings:
        return cls(**settings_for("build"))

    @property
    def checks(self) -> dict[str, str]:
        """The command for each kind that is configured. An empty one turns that kind off."""
        given = {"lint": self.lint, "types": self.types, "test": self.test}
        return {kind: command for kind, command in given.items() if command is not None}
