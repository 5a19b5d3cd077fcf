"""Offers the tools and the guide through the official SDK."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from segue import notes
from segue.authoring import guide
from segue.core.errors import SegueError
from segue.mcp import knowledge, runs
from segue.mcp.sizing import LONGEST_REPLY, as_json, fitted

_INSTRUCTIONS = (
    "Segue runs long, durable workflows over coding agents in this project. Start one with run_workflow, then call "
    "get_run with wait_seconds, and do what its `next` says. Runs outlive this conversation: list_runs finds them."
)
_READING = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_ACTING = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)
"""A flow is any Python, so a client should ask before it starts or steers one."""
_TOOLS: dict[Callable[..., Any], ToolAnnotations] = {
    runs.run_workflow: _ACTING,
    runs.get_run: _READING,
    runs.get_events: _READING,
    runs.answer: _ACTING,
    runs.stop_run: ToolAnnotations(read_only_hint=False, destructive_hint=False, idempotent_hint=True),
    runs.resume_run: _ACTING,
    runs.list_runs: _READING,
    notes.query_knowledge: _READING,
    knowledge.list_skills: _READING,
    knowledge.get_eval_summary: _READING,
}


def serve() -> None:
    """On stdio, for the project around the working directory, until the client leaves."""
    server = _Server("segue", instructions=_INSTRUCTIONS, version=version("segue"), log_level="WARNING")
    for tool, hints in _TOOLS.items():
        server.add_tool(_replying(tool), description=inspect.getdoc(tool), annotations=hints, structured_output=False)
    server.resource("segue://guide", description="How to write a flow.", mime_type="text/markdown")(guide)
    server.run()


class _Server(MCPServer):
    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        """The SDK drops arguments that it does not know. A run must not start without the limit that was meant."""
        for tool in _TOOLS:
            known = inspect.signature(tool).parameters
            if tool.__name__ == name and (unknown := sorted(arguments.keys() - known.keys())):
                raise ToolError(f"usage: {name} has no `{unknown[0]:.80}`. It takes: {', '.join(known) or 'nothing'}.")
        return await super().call_tool(name, arguments, context)


def _replying(tool: Callable[..., Any]) -> Callable[..., Any]:
    """Its reply becomes one text of bounded size, and its errors start with their code."""

    @functools.wraps(tool)
    async def reply(**arguments: Any) -> str:
        call = functools.partial(tool, **arguments)
        try:
            value = fitted(await (call() if inspect.iscoroutinefunction(tool) else anyio.to_thread.run_sync(call)))
        except SegueError as error:
            raise ToolError(fitted(f"{error.code}: {error}", LONGEST_REPLY // 4)) from None
        return value if isinstance(value, str) else as_json(value)

    return reply
