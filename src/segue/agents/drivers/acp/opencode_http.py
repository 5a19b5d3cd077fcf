"""opencode's own HTTP listener, for what it leaves out of ACP: each model call's usage, and its retries."""

from __future__ import annotations

import base64
import json
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from segue.agents.drivers.acp import wire
from segue.agents.drivers.acp.usage import STREAM_ENDED, Meter
from segue.agents.drivers.pipe import Json
from segue.core.usage import Usage

EVENT = "opencode/event"
UNREACHABLE = (OSError, HTTPException, ValueError)
"""As when a wrapper runs opencode on another machine."""

_SECONDS = 30
_RECENT = 50


class Listener:
    """opencode always opens it. Without a password, anything on the machine could run commands through it."""

    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port: int = probe.getsockname()[1]
        password = secrets.token_urlsafe(32)
        self.env = {"OPENCODE_SERVER_USERNAME": "segue", "OPENCODE_SERVER_PASSWORD": password}
        self.args = ["--hostname", "127.0.0.1", "--port", str(self._port)]
        self._authorization = "Basic " + base64.b64encode(f"segue:{password}".encode()).decode()

    def follow(self, deliver: Callable[[Json], None]) -> None:
        """Pass on retries and finished model calls, until the process ends."""

        def read() -> None:
            with suppress(*UNREACHABLE), self._open("GET", "/global/event", None, None) as stream:
                for line in stream:
                    if line.startswith(b"data:") and (news := _news(json.loads(line[5:]))):
                        deliver({"method": EVENT, "params": news})

        threading.Thread(target=read, name="opencode events", daemon=True).start()

    def request(self, method: str, path: str, body: Json | None = None, **query: object) -> Any:
        with self._open(method, f"{path}?{urlencode(query)}", body, _SECONDS) as response:
            return json.load(response)

    @contextmanager
    def _open(self, method: str, url: str, body: Json | None, timeout: float | None) -> Iterator[HTTPResponse]:
        headers = {"authorization": self._authorization, "content-type": "application/json"}
        with closing(HTTPConnection("127.0.0.1", self._port, timeout)) as connection:
            connection.request(method, url, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            if response.status != 200:
                raise HTTPException(f"opencode answered {response.status}")
            yield response


def _news(event: Json) -> Json | None:
    match event.get("payload"):
        case {"type": "session.status", "properties": {"sessionID": id, "status": {"type": "retry"} as status}}:
            return {"sessionId": id, "status": status}
        case {"type": "message.updated", "properties": {"info": {"role": "assistant", "finish": _} as message}}:
            return {"sessionId": message["sessionID"], "message": message}
    return None


class OpencodeMeter(Meter):
    """Over ACP, a prompt's usage is that of its last model call alone. Each call is a message, with its own."""

    def __init__(self, listener: Listener, session: str, cwd: Path, cost: float | None) -> None:
        super().__init__(cost)
        self._listener, self._session, self._cwd = listener, session, cwd
        self._since_ms = int(time.time() * 1000)
        self._calls: dict[str, Usage] = {}
        self._finishes: dict[str, str | None] = {}  # Why each model call ended. Their ids sort by time.
        self._spoke: set[str] = set()

    @property
    def cut_off(self) -> str | None:
        """After a stream that just stops, it calls the model again, which may then write only the rest."""
        for id, finish in sorted(self._finishes.items(), reverse=True):
            if finish == "tool-calls":
                break
            if finish == "length":
                return "the answer was cut off at the model's limit"
            if finish == "unknown" and id in self._spoke:
                return STREAM_ENDED
        return None

    @property
    def total(self) -> Usage:
        return sum(self._calls.values(), Usage()) if self._calls else super().total

    def hear(self, frame: Json) -> None:
        super().hear(frame)
        match frame:
            case {"method": method, "params": {"message": dict(message)}} if method == EVENT:
                self._count(message)
            case {"params": {"update": {"sessionUpdate": "agent_message_chunk", "messageId": str(id)}}}:
                self._spoke.add(id)
            case {"result": _} | {"error": _}:
                self._catch_up(_RECENT)
            case {"method": wire.PERMISSION}:  # The budget decides here whether another model call follows.
                self._catch_up(3)

    def _catch_up(self, messages: int) -> None:
        """The listener's events may come later than the protocol's frames."""
        try:
            path = f"/session/{self._session}/message"
            for message in self._listener.request("GET", path, directory=self._cwd, limit=messages):
                self._count(message["info"])
        except UNREACHABLE:
            self.warning = "opencode's HTTP listener is out of reach, so only its last model call's tokens are counted."

    def _count(self, message: Json) -> None:
        if message["role"] != "assistant" or message["time"]["created"] < self._since_ms:
            return
        match message:
            case {"error": {"data": {"statusCode": int(status)}}}:
                self.status = status
        self._finishes[message["id"]] = message.get("finish")
        tokens, cache = message["tokens"], message["tokens"]["cache"]
        output = tokens["output"] + tokens["reasoning"]
        used = Usage(tokens["input"], output, cache["read"], cache["write"], message["cost"] or None)
        if used.tokens:
            self._calls[message["id"]] = used
