"""The shell tool."""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress
from functools import cached_property

from pydantic import BaseModel, ConfigDict, Field

from segue.agents.driver import Host, Settings, ToolCall
from segue.agents.drivers.api.providers import PROVIDERS
from segue.agents.drivers.api.sandbox import confine, find_bubblewrap
from segue.agents.drivers.api.stop import POLL_SECONDS, Stop
from segue.agents.drivers.api.tool import Action, ToolFailed
from segue.agents.drivers.environment import environment
from segue.core.errors import StartFailed
from segue.core.secrets import keys_in
from segue.workspace.commands import Output

_SANDBOXED = (
    "It ran in a sandbox with no network, which may write only to $TMPDIR and, unless this turn only reads, "
    "the working directory less .git."
)


class Shell(BaseModel):
    """Run a command line, with no input. Each starts afresh in the working directory, and nothing outlives it."""

    model_config = ConfigDict(extra="forbid")

    command: str
    timeout: float = Field(600, gt=0, description="In seconds.")
    unconfined: bool = Field(False, description="Ask to run outside the sandbox, if that is what made it fail.")


def without_keys(settings: Settings) -> dict[str, str]:
    """The environment of what the agent starts. Of keys, it holds only those in `env` that are not a provider's."""
    environ = environment(settings)
    prefixes = tuple(f"{provider.prefix}_" for provider in PROVIDERS.values())
    hidden = keys_in(environ).keys() - dict(settings.env).keys()
    return {name: value for name, value in environ.items() if name not in hidden and not name.startswith(prefixes)}


class Commands:
    def __init__(self, settings: Settings, host: Host, stop: Stop) -> None:
        self._settings, self._host, self._stop = settings, host, stop
        self._environ = without_keys(settings) | {"PWD": str(settings.cwd)}

    def plan(self, shell: Shell, readonly: bool) -> Action:
        cwd = self._settings.cwd
        wanted = readonly or not (shell.unconfined or self._settings.access == "full")
        sandbox = confine(self._bubblewrap, cwd, writable=not readonly) if wanted and self._bubblewrap else []

        def run() -> str:
            program = shutil.which("bash", path=os.defpath) or "sh"
            code, output = self._run([*sandbox, program, "-c", shell.command], shell.timeout)
            if code == 0:
                return output or "[No output.]"
            how = f"It was ended after {shell.timeout:g} s." if code is None else f"Exit code {code}."
            raise ToolFailed(f"{output}\n[{how}{f' {_SANDBOXED}' if sandbox else ''}]".lstrip("\n"))

        return Action(ToolCall("command", "shell", shell.command, (cwd,), confined=bool(sandbox)), run)

    @cached_property
    def _bubblewrap(self) -> str | None:
        """Only if it works: many containers, and some distributions, forbid the namespaces that it needs."""
        if found := find_bubblewrap(self._environ, self._settings.cwd):
            with suppress(ToolFailed):
                trial = [*confine(found, self._settings.cwd, writable=False), "/bin/sh", "-c", ":"]
                return found if self._run(trial, 30)[0] == 0 else None
        return None

    def _run(self, argv: list[str], seconds: float) -> tuple[int | None, str]:
        """The exit code, which is None after `seconds`, and the output."""
        deadline = time.monotonic() + seconds
        try:
            process = self._host.start(argv, cwd=self._settings.cwd, env=self._environ)
        except StartFailed as error:
            raise ToolFailed(str(error)) from None
        with process:
            process.stdin.close()
            output = Output(process.stdout, process.stderr, rolling=True)
            try:
                while (code := process.wait(POLL_SECONDS)) is None and time.monotonic() < deadline:
                    self._stop.check()
            finally:
                process.end()
                streams = output.finish()
        return code, "\n".join(filter(None, streams))
