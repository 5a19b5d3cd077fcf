"""`service`: a background process, such as a dev server, for the length of a block."""

from __future__ import annotations

import re
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Literal, Self

from segue.core.branch import anywhere, current
from segue.core.errors import SegueError, UsageError
from segue.core.steps import perform
from segue.core.waits import check_seconds
from segue.core.work import Live, Reading
from segue.workspace import commands, process
from segue.workspace.commands import Command, Completed, Output, StrPath
from segue.workspace.directory import locate
from segue.workspace.site import Site

Ready = str | re.Pattern[str] | Callable[[int], object] | Literal[False] | None
_given_out: set[int] = set()


class ServiceFailed(SegueError):
    """A service did not become ready, or ended while it was needed."""

    code = "service_failed"


class Service:
    """A `with` block during which a command runs in the background, on a `port` that is the same in every attempt.

    The command gets the port as $PORT, and in place of "{port}". On resume it is started only if a step in the block
    runs live. The block waits, for `timeout` seconds at most, until it is `ready`:

    None: the port accepts connections. A URL, which may hold "{port}": it answers with no error.
    Another string, or a compiled pattern: the service has printed that. A function of the port: it returns true.
    False: at once.
    """

    def __init__(
        self,
        command: Command,
        *,
        ready: Ready = None,
        cwd: StrPath | None = None,
        env: Mapping[str, StrPath] | None = None,
        timeout: float = 60,
    ) -> None:
        check_seconds("timeout", timeout)
        if not (ready is None or ready is False or callable(ready) or isinstance(ready, str | re.Pattern)):
            raise UsageError(
                f"`ready` is a URL, a text that it prints, a function of the port or False, not {ready!r}."
            )
        self.port = 0
        self._command, self._env = commands.as_command(command), commands.as_environment(env)
        self._ready, self._cwd, self._timeout = ready, cwd, timeout
        self._running: tuple[process.Process, Output] | None = None
        self._lock = threading.Lock()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        branch = current("service")
        branch.secrets = branch.secrets.adding(self._env)
        self._directory = locate(branch, self._cwd)
        self.port = perform(Reading("port", lambda live: _free_port()), branch)
        _given_out.add(self.port)
        self._outer_needs, branch.needs = branch.needs, (*branch.needs, self._need)
        try:  # So that the flow's own code can use it at once, the first time through.
            name = f"start {commands.display(self._command)}"
            perform(Reading(name, self._need, self._command), branch)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        branch = anywhere("service")
        branch.needs = self._outer_needs
        branch.attempt.style.blocking(self._stop, None)

    def _need(self, live: Live) -> None:
        if not live.branch.attempt.dry_run:
            live.blocking(lambda: self._ensure(live))

    def _ensure(self, live: Live) -> None:
        with self._lock:
            if self._running:
                return self._check_alive(*self._running, "while it was needed")
            if _accepts(self.port):
                raise ServiceFailed(f"Port {self.port}, which this run's service has, is in use. Free it, and resume.")
            if isinstance(site := self._directory.site, Site):
                site.prepare(live)
                site.exposed = True
            port, command = str(self.port), self._command
            words = (
                command.replace("{port}", port)
                if isinstance(command, str)
                else [word.replace("{port}", port) for word in command]
            )
            started = commands.start(
                live, words, self._directory.path, self._directory.environment(live, {"PORT": port} | self._env)
            )
            self._running = started, Output(started.stdout, started.stderr, rolling=True)
            try:
                return self._await_ready(live, *self._running)
            except BaseException:
                self._stop()
                raise

    def _await_ready(self, live: Live, started: process.Process, output: Output) -> None:
        deadline = time.monotonic() + self._timeout
        while not self._is_ready(output):
            self._check_alive(started, output, "before it was ready")
            if live.halted or time.monotonic() > deadline:
                raise self._failure(f"was not ready after {self._timeout:g} s, with ready={self._ready!r}", output)
            time.sleep(0.02)

    def _is_ready(self, output: Output) -> bool:
        ready = self._ready
        if isinstance(ready, str):
            ready = ready.replace("{port}", str(self.port))
            return (
                _answers(ready)
                if ready.startswith(("http://", "https://"))
                else any(ready in text for text in output.so_far())
            )
        if isinstance(ready, re.Pattern):
            return any(map(ready.search, output.so_far()))
        try:
            return bool(ready(self.port)) if callable(ready) else ready is False or _accepts(self.port)
        except OSError:
            return False

    def _check_alive(self, started: process.Process, output: Output, when: str) -> None:
        if (code := started.wait(0)) is not None:
            started.end()
            output.finish()
            raise self._failure(f"exited with code {code} {when}", output)

    def _failure(self, what: str, output: Output) -> ServiceFailed:
        return ServiceFailed(
            f"The service `{commands.display(self._command)}` {what}\n{Completed(1, *output.so_far()).tail()}".strip()
        )

    def _stop(self) -> None:
        running, self._running = self._running, None
        if running:
            running[0].end()
            running[1].finish()
            running[0].close()


def _free_port() -> int:
    while True:  # Not one that another branch has been given and has yet to bind.
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _given_out:
            _given_out.add(port)
            return port


def _accepts(port: int) -> bool:
    try:
        socket.create_connection(("localhost", port), timeout=1).close()
    except OSError:
        return False
    return True


def _answers(url: str) -> bool:
    import http.client
    import urllib.request

    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=2).close()
    except (OSError, http.client.HTTPException):
        return False
    return True


service = Service
