"""What `tools=` and `files=` give an agent."""

from __future__ import annotations

import inspect
import json
import mimetypes
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from segue.agents.driver import Attachment, Function, McpServer
from segue.agents.errors import Unsupported
from segue.core.attempt import Attempt
from segue.core.code import Code
from segue.core.errors import UsageError
from segue.core.secrets import Secrets
from segue.core.values import for_display
from segue.core.waits import ask
from segue.workspace.commands import StrPath, as_argv, as_environment

Tool = Callable[..., Any] | McpServer | str
MAX_FILE_BYTES = 20_000_000
MAX_TOTAL_BYTES = 100_000_000
MAX_FILES = 1000
WEB_SEARCH = "web_search"
ASK = Function(
    "ask_person",
    "Ask the person who started this task a question, and wait for the answer. Only for what you cannot find out.",
    {"type": "object", "properties": {"question": {"type": "string"}}, "required": ["question"]},
)
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")
_MEDIA = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


def mcp_server(
    name: str,
    command: Sequence[StrPath] | None = None,
    *,
    env: Mapping[str, StrPath] | None = None,
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> McpServer:
    """An MCP server for `tools=`: a program that speaks it on stdio, or a URL. `env` and `headers` are secrets."""
    if (command is None) == (url is None):
        raise UsageError('An MCP server has a command or a URL, as in mcp_server("docs", ["npx", "docs-server"]).')
    variables = tuple(as_environment(env).items())
    return McpServer(
        _checked(name), tuple(as_argv(command)) if command else None, variables, url, tuple((headers or {}).items())
    )


class Toolbox:
    def __init__(self, tools: Sequence[Tool] | None) -> None:
        if isinstance(tools, str) or callable(tools):
            raise UsageError("`tools` is a list.")
        self.own_tools = tools is None or bool(tools)
        self.web_search, self.asks = False, False
        self.servers: list[McpServer] = []
        self._callables: dict[str, Callable[..., Any]] = {}
        for tool in tools or ():
            self._add(tool)

    @property
    def secrets(self) -> dict[str, str]:
        return {name: value for server in self.servers for name, value in (*server.env, *server.headers)}

    @cached_property
    def functions(self) -> tuple[Function, ...]:
        described = (
            Function(name, inspect.getdoc(self._callables[name]) or name, adapter.json_schema())
            for name, adapter in self._adapters.items()
        )
        return *described, *([ASK] if self.asks else ())

    def as_input(self, secrets: Secrets) -> dict[str, Any]:
        inputs: dict[str, Any] = {name: Code(function).read()[0] for name, function in self._callables.items()}
        inputs |= {each.name: [each.command, each.url, secrets.fingerprint(dict(each.env))] for each in self.servers}
        flags = {"none of its own": not self.own_tools, WEB_SEARCH: self.web_search, ASK.name: self.asks}
        return inputs | {name: True for name, value in flags.items() if value}

    def call(self, attempt: Attempt, name: str, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        """Bad arguments and exceptions go back to the model, which can often do something about them."""
        if name not in self._adapters:
            return f"There is no tool called {name}.", True
        try:
            result = self._adapters[name].validate_json(json.dumps(arguments))
            result = attempt.style.finish(result) if inspect.iscoroutine(result) else result
        except UsageError:
            raise
        except Exception as error:
            return f"{type(error).__name__}: {error}", True
        return result if isinstance(result, str) else json.dumps(for_display(result), ensure_ascii=False), False

    @cached_property
    def _adapters(self) -> dict[str, Any]:
        if not self._callables:
            return {}
        from pydantic import PydanticUserError, TypeAdapter

        try:
            return {name: TypeAdapter(function) for name, function in self._callables.items()}  # type: ignore[arg-type]
        except (PydanticUserError, NameError) as error:
            raise UsageError(
                f"A tool's parameters must have types that JSON can express. {str(error).splitlines()[0]}"
            ) from None

    def _add(self, tool: Tool) -> None:
        if isinstance(tool, McpServer):
            self.servers.append(tool)
        elif tool == WEB_SEARCH:
            self.web_search = True
        elif not callable(tool):
            raise UsageError(f'A tool is a function, an mcp_server(...), `ask` or "{WEB_SEARCH}", not {tool!r}.')
        elif inspect.unwrap(tool) is ask:
            self.asks = True
        elif self._callables.setdefault(_checked(getattr(tool, "__name__", "")), tool) is not tool:
            raise UsageError(f"Two tools are called {tool.__name__}.")


def attach(path: Path, content: bytes) -> Attachment | str:
    """An image or PDF as it is, and text as part of the prompt."""
    if len(content) > MAX_FILE_BYTES:
        raise Unsupported(
            f"{path.name} is over {MAX_FILE_BYTES // 10**6} MB. Name it in the prompt, for the agent to read."
        )
    if (media_type := mimetypes.guess_type(path.name)[0]) in _MEDIA and media_type:
        return Attachment(path.name, media_type, content)
    try:
        return f'\n\n<file name="{path.name}">\n{content.decode("utf-8-sig")}\n</file>'
    except UnicodeDecodeError:
        raise Unsupported(
            f"{path.name} cannot be attached: it is not UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP image."
        ) from None


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot be a tool's name. Use up to 40 letters, digits, '-' and '_'.")
    return name
