"""One agent process, and the routing of its messages to the conversations that share it."""

from __future__ import annotations

import shutil
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from segue.agents.driver import Host
from segue.agents.drivers.acp import wire
from segue.agents.drivers.acp.dialect import Dialect
from segue.agents.drivers.inbox import Inbox
from segue.agents.drivers.jsonrpc import Peer
from segue.agents.drivers.pipe import Json, Pipe
from segue.agents.errors import AgentMissing

# With no capabilities, the agent reads files and runs commands itself.
_HELLO = {"protocolVersion": wire.VERSION, "clientCapabilities": {}, "clientInfo": {"name": "segue", "version": "1"}}


class Server:
    """Messages are only queued here, so a conversation that waits for a person holds up no other."""

    def __init__(self, dialect: Dialect, host: Host) -> None:
        self.dialect = dialect
        self.title = dialect.program.title
        self._scratch = Path(tempfile.mkdtemp(prefix="segue-acp-"))
        try:
            args = dialect.launch(self._scratch)
            # Not in the first conversation's directory, which may be removed while others go on.
            self._process = dialect.program.start(dialect.settings, host, args, cwd=Path.cwd(), env=dialect.env)
        except BaseException:
            shutil.rmtree(self._scratch)
            raise
        self.pipe = Pipe(self._process, self.title)
        self.rpc = Peer(self.pipe)
        self._lock = threading.Lock()
        self._sessions: dict[Inbox, str | None] = {}
        self._ended_because: str | None = None
        self._hello = self._send("initialize", _HELLO)
        self._hello.add_done_callback(lambda _: dialect.started(self._on_message))
        self.rpc.start(self._on_message, self._on_end)

    @property
    def alive(self) -> bool:
        return self._ended_because is None and self._process.wait(0) is None

    def join(self, on_stray: Callable[[Json], object] | None = None) -> Inbox:
        inbox = Inbox(on_stray or self.dismiss)
        with self._lock:
            self._sessions[inbox] = None
            if self._ended_because:
                inbox.end(self._ended_because)
        return inbox

    def route(self, session: str, inbox: Inbox) -> None:
        with self._lock:
            self._sessions.pop(inbox, None)  # The newest comes last, and is the one that hears.
            self._sessions[inbox] = session

    def leave(self, inbox: Inbox) -> None:
        with self._lock:
            self._sessions.pop(inbox, None)

    def abilities(self, inbox: Inbox, timeout: float | None = None) -> wire.Abilities:
        hello = self._result(inbox.wait(self._hello, timeout))
        if (version := hello.get("protocolVersion")) != wire.VERSION:
            raise AgentMissing(f"{self.title} speaks version {version} of ACP, and Segue version {wire.VERSION}.")
        abilities = wire.Abilities.read(hello)
        self.dialect.program.require(abilities.version)
        return abilities

    def call(self, inbox: Inbox, method: str, params: Json, timeout: float | None = None) -> Json:
        """Between turns. No observer sees this, as it may hold the keys of MCP servers."""
        return self._result(inbox.wait(self._send(method, params), timeout))

    def dismiss(self, message: Json) -> None:
        """Drop a message that belongs to no turn, such as replayed history. A request is refused."""
        match message:
            case {"id": _, "method": method}:
                self.rpc.reply(message, wire.CANCELLED if method == wire.PERMISSION else None)

    def close(self) -> None:
        self.pipe.end(f"{self.title} was closed.")
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _send(self, method: str, params: Json) -> Future[Json]:
        reply: Future[Json] = Future()
        self.rpc.request(method, params, reply.set_result)
        return reply

    def _result(self, reply: Json) -> Json:
        if error := reply.get("error"):
            raise wire.failure(self.dialect.program, error)
        return reply.get("result") or {}

    def _on_message(self, message: Json) -> None:
        match message:
            case {"params": {"sessionId": str(id)}}:
                with self._lock:
                    inboxes = [inbox for inbox, session in self._sessions.items() if session == id]
                if inboxes:
                    inboxes[-1].put(message)
                    return
            case {"method": "session/update"}:
                raise KeyError("sessionId")
        self.dismiss(message)

    def _on_end(self, because: str) -> None:
        with self._lock:
            self._ended_because = because
            for inbox in self._sessions:
                inbox.end(because)
        shutil.rmtree(self._scratch, ignore_errors=True)
