"""An agent's options: what the flow gives, over a profile, over the run's defaults."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from segue.agents import registry
from segue.agents.config import Config, load
from segue.agents.dialogue import Target
from segue.agents.driver import Access, Settings
from segue.agents.errors import AgentMissing
from segue.agents.tools import Toolbox
from segue.core.attempt import Attempt
from segue.core.errors import UsageError
from segue.core.inputs import digest
from segue.core.waits import check_seconds
from segue.workspace import patterns
from segue.workspace.commands import as_argv, as_environment


@dataclass(frozen=True)
class Options:
    agent: str | None = None
    """The driver's name."""
    model: str | None = None
    command: Sequence[str] | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    access: Access = "edit"
    allow: Sequence[str] = ()
    scope: Sequence[str] | None = None
    instructions: str | None = None
    timeout: float = 3600
    retries: int = 2
    fallback: Sequence[Any] = ()
    max_tool_calls: int | None = None
    focus: bool = False
    concurrency: int | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        given = dict(given)
        if isinstance(command := given.get("command"), str):
            raise UsageError(f"`command` is an argv, never a shell string. Write command={command.split()!r}.")
        if isinstance(given.get("fallback"), str):
            raise UsageError(f"`fallback` is a list. Write fallback=[{given['fallback']!r}].")
        for name, least in (("retries", 0), ("max_tool_calls", 0), ("concurrency", 1)):
            if name in given and (not isinstance(given[name], int) or given[name] < least):
                raise UsageError(f"`{name}` is a whole number, {least} or more, not {given[name]!r}.")
        check_seconds("timeout", given.get("timeout"))
        given |= {"command": tuple(as_argv(command)) if command else None, "env": as_environment(given.get("env"))}
        given["allow"] = _checked_allow(given.get("access", "edit"), given.get("allow", ()))
        if "scope" in given:
            given["scope"] = patterns.checked("scope", given["scope"])
        return cls(**given)

    def target(
        self, attempt: Attempt, directory: Path, tools: Toolbox, access: Access, instructions: str | None
    ) -> Target:
        """A fallback keeps the access and instructions of the agent that it stands in for."""
        stand_in = attempt.options.stand_in
        name = self.agent or ("scripted" if stand_in else registry.default_agent(attempt))
        env, command = tuple(sorted(self.env.items())), tuple(self.command or ()) or None
        extras = tools.functions, tuple(tools.servers), tools.own_tools, tools.web_search
        settings = Settings(directory, access, instructions, command, env, *extras)
        # What decides whose quota a turn uses. A limit on one account or model says nothing of another.
        provider = (self.model or "").partition(":")[0] if name == "api" else ""
        account = None if stand_in else f"{name}-{digest(repr((self.model, command, env)))}"
        title = f"{name}:{provider}" if provider else name
        return Target(title, stand_in or registry.driver(name), settings, self.model, account, self.concurrency)


def config_of(attempt: Attempt | None) -> Config:
    if attempt is None:
        return load(Path.cwd())
    attempt.config = config = attempt.config or load(attempt.cwd)
    assert isinstance(config, Config)
    return config


def named(attempt: Attempt | None, name: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """What the flow says, with the profile that it names. These are the inputs of its turns."""
    if name is None:
        return dict(given)
    config = config_of(attempt)
    merged = _over({"agent": name} | (config.profile(name) if name in config.profiles else {}), given)
    registry.check_name(merged["agent"], config.profiles)
    return merged


def in_force(attempt: Attempt, name: str | None, given: Mapping[str, Any]) -> Options:
    """With the run's defaults too, which are no inputs."""
    if (
        name is None
        and not attempt.options.stand_in
        and not config_of(attempt).profiles.keys().isdisjoint(registry.REAL)
    ):
        with contextlib.suppress(AgentMissing):  # A live turn reports that.
            registry.default_agent(attempt)  # It decides which profile applies.
    defaults = attempt.setup.get("defaults", {})
    merged = named(attempt, name or defaults.get("agent"), {})
    if name is None or name == defaults.get("agent", name):  # A model suits one agent only.
        flags = {each: defaults[each] for each in ("model", "command") if each in defaults}
        merged = merged | flags if name is None else flags | merged
    return Options.of(_over(merged, given))


def _over(under: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    return {**under, **given, "env": {**under.get("env", {}), **given.get("env", {})}}


def _checked_allow(access: str, allow: Sequence[str]) -> tuple[str, ...]:
    if access not in ("read", "edit", "full"):
        raise UsageError(f'`access` is "read", "edit" or "full", not {access!r}.')
    if isinstance(allow, str):
        raise UsageError(f"`allow` is a list. Write allow=[{allow!r}].")
    if access == "read" and not all(str(each)[:1].isupper() and str(each).isalnum() for each in allow):
        raise UsageError(
            'With access="read", `allow` can name only tools that read, such as "WebFetch". Drop one of them.'
        )
    for pattern in allow:
        try:
            words = shlex.split(pattern)
        except (ValueError, AttributeError):
            words = []
        if not words:
            raise UsageError(f'{pattern!r} in `allow` is not a command. Write it as in a shell, such as "pytest *".')
    return tuple(pattern.strip() for pattern in allow)
