"""The keywords of the async forms, for type checkers alone. A test keeps them in step with the plain ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypedDict

from segue import aio
from segue.agents.driver import Access
from segue.agents.tools import Tool
from segue.workspace.commands import Command, StrPath
from segue.workspace.merging import Fix
from segue.workspace.patterns import Patterns
from segue.workspace.services import Ready


class AgentOptions(TypedDict, total=False):
    model: str | None
    command: Sequence[StrPath] | None
    env: Mapping[str, StrPath] | None
    cwd: StrPath | None
    access: Access | None
    allow: Sequence[str] | None
    scope: Sequence[StrPath] | None
    instructions: str | None
    tools: Sequence[Tool] | None
    fallback: Sequence[str | aio.Agent] | None
    timeout: float | None
    retries: int | None
    max_tool_calls: int | None
    focus: bool | None
    concurrency: int | None


class WorktreeOptions(TypedDict, total=False):
    repo: StrPath | None
    base: str | None
    branch: str | None
    copy: Patterns
    setup: Command | None
    protect: Patterns


class MergeOptions(TypedDict, total=False):
    gate: Command | None
    fix: Fix
    message: str | None
    attempts: int
    timeout: float | None


class ServiceOptions(TypedDict, total=False):
    ready: Ready
    cwd: StrPath | None
    env: Mapping[str, StrPath] | None
    timeout: float
