"""JSON-RPC over a pipe, with requests going both ways."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from concurrent.futures import Future

from segue.agents.drivers.pipe import Json, Pipe
from segue.agents.errors import AgentError

_METHOD_NOT_FOUND = -32601


class Refused(AgentError):
    """The agent answered a request with an error."""


class Peer:
    """Nothing here blocks. The methods that return a frame return the one they sent, for the record."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._ids = itertools.count(1)
        self._waiting: dict[int, Callable[[Json], None]] = {}

    def start(self, on_message: Callable[[Json], None], on_end: Callable[[str], None]) -> None:
        """`on_message` gets the other side's requests and notifications, on the reading thread."""

        def on_frame(frame: Json) -> None:
            # Each side numbers its own requests, so only the method tells a request from a reply.
            match frame:
                case {"method": str()}:
                    on_message(frame)
                case {"id": int(id)} if id in self._waiting:
                    self._waiting.pop(id)(frame)
                case {"params": _}:
                    raise KeyError("method")

        self._pipe.start(on_frame, on_end)

    def request(self, method: str, params: Json, on_reply: Callable[[Json], None] | None = None) -> Json:
        """`on_reply` gets the whole reply, in its place among the other incoming messages."""
        id = next(self._ids)
        if on_reply:
            self._waiting[id] = on_reply
        return self._send({"id": id, "method": method, "params": params})

    def call(self, method: str, params: Json) -> Future[Json]:
        """The result, or `Refused`. It stays pending if the process ends, so wait through an `Inbox`."""
        future: Future[Json] = Future()

        def settle(reply: Json) -> None:
            match reply:
                case {"error": dict(error)}:
                    future.set_exception(Refused(error.get("message", f"{method} failed")))
                case _:
                    future.set_result(reply.get("result") or {})

        self.request(method, params, settle)
        return future

    def notify(self, method: str, params: Json) -> Json:
        return self._send({"method": method, "params": params})

    def reply(self, request: Json, result: Json | None) -> Json:
        """With no result, say that the method is not supported: the other side waits for something."""
        if result is not None:
            return self._send({"id": request["id"], "result": result})
        error = {"code": _METHOD_NOT_FOUND, "message": f"Segue does not support {request['method']}."}
        return self._send({"id": request["id"], "error": error})

    def _send(self, message: Json) -> Json:
        frame = {"jsonrpc": "2.0", **message}
        self._pipe.send(frame)
        return frame
