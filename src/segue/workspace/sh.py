"""`sh`: a command as a step."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from segue.core.branch import current
from segue.core.steps import check_options, perform
from segue.core.usage import Usage
from segue.core.values import Codec, dumps, loads
from segue.core.waits import check_seconds
from segue.core.work import Live, Work
from segue.workspace.commands import Command, Completed, StrPath, as_command, as_environment, display, execute, failure
from segue.workspace.directory import Directory, locate
from segue.workspace.executor import executor_for
from segue.workspace.git import is_full
from segue.workspace.site import Site


def sh(
    command: Command,
    *,
    readonly: bool = False,
    fresh: bool = False,
    once: str | None = None,
    check: bool = True,
    cwd: StrPath | None = None,
    env: Mapping[str, StrPath] | None = None,
    timeout: float | None = None,
    name: str | None = None,
) -> Completed:
    """Run a command: a list as it is, a string through the shell. Its stdin is empty.

    Unless `check` is false, a failure raises `CommandFailed`. `env` is laid over Segue's own environment, and its
    values are kept out of the journal. Whatever the command leaves running is ended with it.
    `readonly`, `fresh` and `once` are as for `@step`. `name` is shown in place of the command.
    """
    branch = current("sh")
    check_options(readonly, fresh, once)
    check_seconds("timeout", timeout)
    words = as_command(command)
    variables, directory = as_environment(env), locate(branch, cwd)
    branch.secrets = branch.secrets.adding(variables)
    work = _Command(words, directory, variables, check, timeout)
    work.name = name or work.name
    work.set_mode(readonly, fresh, once)
    hashes = branch.secrets.fingerprint(variables)
    work.inputs = dumps({"command": words, "directory": directory.name, "env": hashes, "check": bool(check)})
    result: Completed = perform(work, branch)
    if not result and isinstance(directory.site, Site):
        directory.site.seen_red.add(display(words))
    return result


class _Codec(Codec):
    def encode(self, value: Any) -> tuple[str, str]:
        return "json", dumps([value.code, value.stdout, value.stderr])

    def decode(self, form: str, text: str) -> Completed:
        return Completed(*loads(text))


class _Command(Work):
    kind = "command"
    sees_files = True
    codec = _Codec("A command's result")

    def __init__(
        self, command: str | list[str], directory: Directory, env: dict[str, str], check: bool, timeout: float | None
    ) -> None:
        self.name, self.site = display(command), directory.site
        self._command, self._directory, self._env, self._check, self._timeout = command, directory, env, check, timeout
        self._result: Completed | None = None

    def run(self, live: Live) -> Completed:
        result = self._result = live.blocking(lambda: self._execute(live, self._directory.during(live)))
        if not result and is_full(folder := self._directory.during(live)):  # Not its own failure, to replay.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
        if self._check and not result:
            raise failure(live.name, result)
        return result

    def _execute(self, live: Live, folder: Path) -> Completed:
        if executor := executor_for(live):
            return executor.execute(live, self._command, folder, self._env, self._timeout)
        return execute(live, live, self._command, folder, self._directory.environment(live, self._env), self._timeout)

    def goes_on_elsewhere(self, live: Live) -> bool:
        return bool((executor := executor_for(live)) and executor.has_in_hand(live))

    def placeholder(self) -> Completed:
        return Completed(0)

    def ended(
        self, step_id: int, checkpoint: dict[str, Any] | None, value: Any, usage: Usage, reused: bool
    ) -> dict[str, Any] | None:
        result = self._result if value is None else value
        if result is None:
            return None
        return {"code": result.code} if reused else {"code": result.code, "output": result.tail()}
