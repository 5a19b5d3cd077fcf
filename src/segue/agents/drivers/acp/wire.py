"""The protocol's messages, read and written."""

from __future__ import annotations

import base64
import re
import shutil
import time
from dataclasses import dataclass

from segue.agents.driver import Attachment, McpServer
from segue.agents.drivers.limits import BRIEF_SECONDS, limit_reached, reset_time
from segue.agents.drivers.pipe import Json
from segue.agents.drivers.program import Program, version_in
from segue.agents.errors import AgentError, LimitReached, Unsupported

VERSION = 1
PERMISSION = "session/request_permission"
CANCELLED: Json = {"outcome": {"outcome": "cancelled"}}

_AUTH_REQUIRED = -32000
_LIMIT = re.compile(
    r"\b429\b|rate.?limit|usage limit|too many requests|quota|resource.exhausted|exhausted your|retry in \d", re.I
)
_GOOGLES_DELAY = re.compile(r"(retry in|reset after)(?= \d)")
_NO_LOGIN = re.compile(r"\b401\b|unauthori[sz]ed|authentication required|api.key (is )?(not valid|missing)", re.I)
_LONG_WAIT = 45.0
"""Seconds. No agent's own back-off gets this long, so the provider has asked for it."""


@dataclass(frozen=True)
class Abilities:
    """What an agent advertises."""

    version: str | None
    reopen: str | None
    """The method that takes up an earlier session."""
    fork: bool
    close: bool
    images: bool
    documents: bool
    http: bool

    @classmethod
    def read(cls, hello: Json) -> Abilities:
        agent = hello.get("agentCapabilities") or {}
        sessions = {name for name, value in (agent.get("sessionCapabilities") or {}).items() if value is not None}
        prompts = agent.get("promptCapabilities") or {}
        return cls(
            version=version_in(str((hello.get("agentInfo") or {}).get("version"))),
            reopen="session/resume" if "resume" in sessions else "session/load" if agent.get("loadSession") else None,
            fork="fork" in sessions,
            close="close" in sessions,
            images=bool(prompts.get("image")),
            documents=bool(prompts.get("embeddedContext")),
            http=bool((agent.get("mcpCapabilities") or {}).get("http")),
        )


@dataclass(frozen=True)
class Retry:
    """A failed model call that the agent means to try again."""

    attempt: int
    cause: str
    at: float

    def limit(self, title: str) -> LimitReached | None:
        """A limit is better waited out above the driver, where the wait is shown and a fallback can take over."""
        if (wait := self.at - time.time()) > _LONG_WAIT:
            return limit_reached(title, self.cause, self.at)
        if _LIMIT.search(self.cause) and (self.attempt > 1 or wait > BRIEF_SECONDS):
            return limit_reached(title, self.cause, self.at if wait > BRIEF_SECONDS else None)
        return None


def failure(program: Program, error: Json, status: int | None = None) -> AgentError:
    """The protocol has a code only for a missing login. Some agents use the HTTP status, and some only words."""
    message, status = str(error.get("message")), status or error.get("code")
    match error:
        case {"data": {"details": str(details)}}:
            message += f": {details}"
    if status == 429 or _LIMIT.search(message):
        return limit_reached(program.title, message, reset_time(_GOOGLES_DELAY.sub("again in", message), time.time()))
    if status in (_AUTH_REQUIRED, 401) or _NO_LOGIN.search(message):
        return program.not_logged_in(message)
    return AgentError(f"{program.title} failed: {message}")


def text(prompt: str) -> Json:
    # An agent takes a prompt that starts so for one of its own commands.
    return {"type": "text", "text": f"The request:\n{prompt}" if re.match(r"[\s\ufeff]*[/$]", prompt) else prompt}


def attachment(file: Attachment, abilities: Abilities, title: str) -> Json:
    data = base64.b64encode(file.data).decode()
    is_image = file.media_type.startswith("image/")
    if not (abilities.images if is_image else abilities.documents):
        raise Unsupported(f"{title} takes no {file.media_type} files, such as {file.name}. Name its path instead.")
    if is_image:
        return {"type": "image", "mimeType": file.media_type, "data": data}
    return {"type": "resource", "resource": {"uri": f"file:///{file.name}", "mimeType": file.media_type, "blob": data}}


def mcp_server(server: McpServer, abilities: Abilities, title: str, path: str | None) -> Json:
    if server.command:
        program = shutil.which(server.command[0], path=path) or server.command[0]  # The protocol wants it absolute.
        return {"name": server.name, "command": program, "args": list(server.command[1:]), "env": _named(server.env)}
    if not abilities.http:
        raise Unsupported(f"{title} cannot reach MCP servers over HTTP, which tools at a URL and in Python need.")
    return {"type": "http", "name": server.name, "url": server.url, "headers": _named(server.headers)}


def choice(options: list[Json], *, allow: bool) -> Json:
    """Never an option that holds for always: later calls must be asked about too."""
    for option in options:
        if option.get("kind") == ("allow_once" if allow else "reject_once"):
            return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
    return CANCELLED


def _named(pairs: tuple[tuple[str, str], ...]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in pairs]
