"""As much of an MCP client as tools need. The official one would start servers that outlive a killed run."""

from __future__ import annotations

import itertools
import json
import re
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

import httpx2

from segue.agents.driver import Host, McpServer, Settings, ToolCall
from segue.agents.drivers.api.network import Network
from segue.agents.drivers.api.shell import without_keys
from segue.agents.drivers.api.stop import Stop
from segue.agents.drivers.api.tool import Action, Tool, ToolFailed, define
from segue.agents.drivers.jsonrpc import Peer, Refused
from segue.agents.drivers.pipe import Json, Pipe
from segue.agents.drivers.reading import reading
from segue.agents.errors import AgentError
from segue.core.errors import StartFailed

_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "segue", "version": "1"}}
_START_SECONDS, _CALL_SECONDS = 60, 600
MAX_PAGES = 100


class Server:
    def __init__(self, server: McpServer, settings: Settings, host: Host, network: Network, stop: Stop) -> None:
        self._name, self._stop = server.name, stop
        try:
            self._link = _Stdio(server, settings, host) if server.command else _Http(server, network)
        except StartFailed as error:
            raise AgentError(f"The MCP server {server.name} did not start. {error}") from None

    def tools(self) -> list[Tool]:
        """Greet the server, and ask what it offers."""
        with reading(f"The MCP server {self._name}"):
            return [self._tool(offer) for page in self._pages() for offer in page.get("tools", [])]

    def _pages(self) -> list[Json]:
        try:
            self._ask("initialize", _HELLO, _START_SECONDS)
            self._stop.wait(self._link.notify("notifications/initialized"), _START_SECONDS)
            pages = [self._ask("tools/list", {}, _START_SECONDS)]
            while cursor := pages[-1].get("nextCursor"):
                if len(pages) == MAX_PAGES:
                    raise ToolFailed(f"Its list of tools has over {MAX_PAGES} pages.")
                pages.append(self._ask("tools/list", {"cursor": cursor}, _START_SECONDS))
        except (ToolFailed, Refused, TimeoutError) as error:
            raise AgentError(f"The MCP server {self._name} did not start. {error}") from None
        return pages

    def close(self) -> None:
        self._link.close()

    def _tool(self, offer: Json) -> Tool:
        name = f"mcp__{self._name}__{offer['name']}"

        def plan(arguments: Json) -> Action:
            call = ToolCall("other", name, json.dumps(arguments, ensure_ascii=False))
            return Action(call, partial(self._call, offer["name"], arguments))

        accepted = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64]  # MCP allows names that providers do not.
        return Tool(define(accepted, offer.get("description") or "", offer.get("inputSchema") or {}), plan)

    def _call(self, name: str, arguments: Json) -> str:
        with reading(f"The MCP server {self._name}"):
            result = self._ask("tools/call", {"name": name, "arguments": arguments}, _CALL_SECONDS)
            text = "\n".join(map(_text, result.get("content") or [])) or json.dumps(result.get("structuredContent"))
        if result.get("isError"):
            raise ToolFailed(text)
        return text

    def _ask(self, method: str, params: Json, seconds: float) -> Json:
        try:
            return self._stop.wait(self._link.call(method, params), seconds)
        except Refused as error:
            raise ToolFailed(str(error)) from None
        except TimeoutError:
            raise ToolFailed(f"It gave no reply to {method} in {seconds} s.") from None


def _text(block: Json) -> str:
    match block:
        case {"text": str(text)} | {"resource": {"text": str(text)}} | {"uri": str(text)}:
            return text
    return f"[{block.get('type')} content, which cannot be shown]"


class _Stdio:
    def __init__(self, server: McpServer, settings: Settings, host: Host) -> None:
        process = host.start(server.command or (), cwd=settings.cwd, env=without_keys(settings) | dict(server.env))
        self._pipe = Pipe(process, f"The MCP server {server.name}")
        self._peer = Peer(self._pipe)
        self._ended: Future[str] = Future()
        self._peer.start(self._hear, self._ended.set_result)

    def call(self, method: str, params: Json) -> Future[Json]:
        reply = self._peer.call(method, params)

        def fail(ended: Future[str]) -> None:
            if not reply.done():
                reply.set_exception(Refused(ended.result()))

        self._ended.add_done_callback(fail)
        return reply

    def notify(self, method: str) -> Future[Json]:
        sent: Future[Json] = Future()
        sent.set_result(self._peer.notify(method, {}))
        return sent

    def close(self) -> None:
        self._pipe.end("The conversation was closed.")

    def _hear(self, message: Json) -> None:
        if "id" in message:
            self._peer.reply(message, {} if message["method"] == "ping" else None)


class _Http:
    """Streamable HTTP, where a reply is a JSON document or one of a stream of events."""

    def __init__(self, server: McpServer, network: Network) -> None:
        self._url, self._network = server.url or "", network
        self._headers = {"accept": "application/json, text/event-stream", **dict(server.headers)}
        self._ids = itertools.count(1)
        self._latest: Future[Json] = Future()

    def call(self, method: str, params: Json) -> Future[Json]:
        return self._send({"id": next(self._ids), "method": method, "params": params})

    def notify(self, method: str) -> Future[Json]:
        return self._send({"method": method})

    def close(self) -> None:
        self._latest.cancel()
        if "mcp-session-id" in self._headers:
            with suppress(httpx2.HTTPError, RuntimeError):  # The latter, if the attempt's loop has ended.
                self._network.portal.call(
                    partial(self._network.http.delete, self._url, headers=self._headers, timeout=2)
                )

    def _send(self, message: Json) -> Future[Json]:
        self._latest = self._network.portal.start_task_soon(self._post, {"jsonrpc": "2.0", **message})
        return self._latest

    async def _post(self, message: Json) -> Json:
        try:
            async with self._network.http.stream("POST", self._url, json=message, headers=self._headers) as response:
                if not response.is_success:
                    raise Refused(f"Its address answered {response.status_code} {response.reason_phrase}.")
                if session := response.headers.get("mcp-session-id"):
                    self._headers["mcp-session-id"] = session
                reply = await _reply(response, message["id"]) if "id" in message else {}
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            raise Refused(f"The request to it failed: {error!r}") from None
        if "error" in reply:
            raise Refused(reply["error"].get("message", "It refused the request."))
        result: Json = reply.get("result") or {}
        if version := result.get("protocolVersion"):
            self._headers["mcp-protocol-version"] = version
        return result


async def _reply(response: httpx2.Response, id: int) -> Json:
    if "text/event-stream" not in response.headers.get("content-type", ""):
        return dict(json.loads(await response.aread()))
    async for event in httpx2.EventSource(response):
        if event.data and (frame := dict(json.loads(event.data))).get("id") == id and "method" not in frame:
            return frame
    raise Refused("It ended the stream with no reply.")
