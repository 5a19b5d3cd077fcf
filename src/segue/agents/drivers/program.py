"""Finding and starting an agent's program, and saying what to do when that fails."""

from __future__ import annotations

import os
import re
import shutil
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from segue.agents.driver import Host, Settings
from segue.agents.drivers.environment import environment
from segue.agents.errors import AgentError, AgentMissing, NotLoggedIn
from segue.core.errors import StartFailed
from segue.workspace.process import Process

CHECK_SECONDS = 30
"""How long a health check waits for each answer."""

_VERSION = re.compile(r"\d+\.\d+\.\d+")


@dataclass(frozen=True)
class Program:
    name: str
    title: str
    oldest: str
    """The oldest version known to work. Older ones ignore fields that they lack, and say nothing."""
    install: str
    update: str
    login: str

    def installed(self) -> bool:
        return shutil.which(self.name) is not None

    def find(self, settings: Settings) -> str:
        """The path of the program, or of the wrapper that stands for it."""
        name = settings.command[0] if settings.command else self.name
        if path := shutil.which(name, path=environment(settings).get("PATH")):
            return os.path.abspath(path)
        if settings.command:
            raise AgentMissing(
                f"The command for {self.title} starts with {name!r}, which is no program that can be run. "
                "Give the program and each of its arguments as separate items."
            )
        raise AgentMissing(f"{self.title} is not installed: there is no `{name}` on PATH. Run: {self.install}")

    def argv(self, settings: Settings, *args: str) -> list[str]:
        return [self.find(settings), *(settings.command or ())[1:], *args]

    def start(self, settings: Settings, host: Host, args: list[str], *, cwd: Path, env: Mapping[str, str]) -> Process:
        argv = self.argv(settings, *args)
        try:
            return host.start(argv, cwd=cwd, env=env)
        except StartFailed as error:
            raise AgentError(f"{self.title} did not start. {error}") from None

    def output(self, settings: Settings, host: Host, *args: str, given: str = "") -> str:
        """Run a short command of the program. Returns what it printed, whatever its exit code."""
        process = self.start(settings, host, list(args), cwd=settings.cwd, env=environment(settings))
        errors: list[bytes] = []
        drainer = threading.Thread(target=lambda: errors.append(process.stderr.read()), daemon=True)
        clock = threading.Timer(CHECK_SECONDS, process.end)
        drainer.start()
        clock.start()
        try:
            with suppress(BrokenPipeError), process.stdin:  # It may have exited, and said why.
                process.stdin.write(given.encode())
            output = process.stdout.read()
        finally:
            clock.cancel()
            process.end()
            drainer.join()
            process.close()
        if not output.strip():
            said = b"".join(errors)[-500:].decode(errors="replace").strip()
            raise AgentError(f"`{self.name} {' '.join(args)}` gave no answer. Try it in a terminal. {said}")
        return output.decode(errors="replace")

    def require(self, version: str | None) -> None:
        """Raise if the version is too old. One that is not stated, or a development build, gets a chance."""
        if version and (0, 0, 0) < _numbers(version) < _numbers(self.oldest):
            raise self.too_old(version)

    def too_old(self, version: str | None = None) -> AgentMissing:
        which = f"{self.title} {version}" if version else f"This {self.title}"
        return AgentMissing(f"{which} is too old: Segue needs {self.oldest} or later. Run: {self.update}")

    def not_logged_in(self, said: str) -> NotLoggedIn:
        return NotLoggedIn(
            f"{self.title} has no working login or key: {said}\n"
            f"Run `{self.login}` or correct the key. `segue doctor` shows which one is in use."
        )


def version_in(text: str) -> str | None:
    return found[0] if (found := _VERSION.search(text)) else None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
