"""A conversation's tools, and the one way from the model's call to its result."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache, partial
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_ai.messages import ToolCallPart, ToolReturnPart
from pydantic_ai.tools import ToolDefinition

from segue.agents.driver import Function, Host, Observer, Settings, ToolCall
from segue.agents.drivers.api import mcp
from segue.agents.drivers.api.files import FILE_TOOLS, FileTool, Search
from segue.agents.drivers.api.folder import Folder
from segue.agents.drivers.api.network import Network
from segue.agents.drivers.api.shell import Commands, Shell
from segue.agents.drivers.api.stop import Stop
from segue.agents.drivers.api.text import clip, sendable
from segue.agents.drivers.api.tool import LONGEST_RESULT, Action, Tool, ToolFailed, define
from segue.agents.errors import Unsupported

M = TypeVar("M", bound=BaseModel)


class Toolbox:
    """What lasts from turn to turn."""

    def __init__(self, settings: Settings, host: Host, network: Network, stop: Stop) -> None:
        self._settings, self._stop = settings, stop
        self._start_server = partial(mcp.Server, settings=settings, host=host, network=network, stop=stop)
        self._folder, self._commands = Folder(settings.cwd, stop.check), Commands(settings, host, stop)
        self._servers = ExitStack()
        self._served: dict[str, list[Tool]] = {}

    def for_turn(self, observer: Observer, readonly: bool) -> Tools:
        """A reading turn is offered the same tools as any other, since a change would empty the prompt cache."""
        tools: list[Tool] = []
        if self._settings.own_tools:
            tools += [_own(kind, partial(self._plan_file, readonly=readonly)) for kind in FILE_TOOLS]
            tools.append(_own(Shell, partial(self._commands.plan, readonly=readonly)))
        tools += [_function(function, observer) for function in self._settings.functions]
        for server in self._settings.servers:
            if server.name not in self._served:
                self._served[server.name] = self._servers.enter_context(closing(self._start_server(server))).tools()
            tools += self._served[server.name]
        return Tools(tools, observer, self._stop)

    def close(self) -> None:
        self._servers.pop_all().close()

    def _plan_file(self, tool: FileTool, readonly: bool) -> Action:
        def run() -> str:
            try:
                return tool.run(self._folder)
            except OSError as error:
                raise ToolFailed(f"{tool.path}: {error.strerror}.") from None

        name, refusal = _definition(type(tool)).name, self._folder.refusal(tool.path)
        if "\0" in tool.path:  # Nobody could judge such a path.
            raise ToolFailed(refusal)
        if tool.edits:
            call = ToolCall("edit", name, tool.path, (self._settings.cwd / tool.path,))
            return Action(call, run, "This turn may only read." if readonly else refusal)
        detail = f"{tool.pattern} in {tool.path}" if isinstance(tool, Search) else tool.path
        return Action(ToolCall("read", name, detail), run, refusal)


class Tools:
    """The tools of one turn."""

    def __init__(self, tools: list[Tool], observer: Observer, stop: Stop) -> None:
        self.definitions = [tool.definition for tool in tools]
        self._observer, self._stop = observer, stop
        self._named: dict[str, Tool] = {}
        for tool in tools:
            if self._named.setdefault(tool.definition.name, tool) is not tool:
                raise Unsupported(f"The api agent has two tools called {tool.definition.name!r}. Rename yours.")

    def use(self, asked: ToolCallPart, keep: Callable[[ToolReturnPart], None]) -> None:
        """`keep` gets the result before the observer does, since that may end the turn."""
        action, text = self._plan(asked), ""
        try:
            self._observer.tool_started(asked.tool_call_id, action.call)
            text, failed = self._perform(action)
            text = clip(sendable(text), LONGEST_RESULT)
            keep(ToolReturnPart(asked.tool_name, text, asked.tool_call_id, outcome="failed" if failed else "success"))
        finally:
            self._observer.tool_ended(asked.tool_call_id, text)

    def _plan(self, asked: ToolCallPart) -> Action:
        """A call that makes no sense is still a call: a model that repeats it must meet the turn's caps."""
        try:
            if asked.tool_name not in self._named:
                raise ToolFailed(f"There is no such tool. You have: {', '.join(self._named) or 'none'}.")
            return self._named[asked.tool_name].plan(_arguments(asked))
        except ToolFailed as error:
            return Action(ToolCall("read", asked.tool_name, "(not understood)"), str, str(error))

    def _perform(self, action: Action) -> tuple[str, bool]:
        refusal = (action.judged and self._observer.veto(action.call)) or action.refusal
        if not refusal and action.call.kind in ("edit", "command"):
            refusal = self._observer.approve(action.call)
        self._stop.check()
        if refusal:
            return f"Not run. {refusal}", True
        try:
            return action.run(), False
        except ToolFailed as error:
            return str(error), True


def _arguments(asked: ToolCallPart) -> dict[str, Any]:
    try:
        return asked.args_as_dict(raise_if_invalid=True)
    except (ValueError, AssertionError) as error:
        raise ToolFailed(f"The arguments are not one whole JSON object: {error}") from None


@cache
def _definition(kind: type[BaseModel]) -> ToolDefinition:
    schema = kind.model_json_schema()
    return define(schema.pop("title").lower(), schema.pop("description"), schema)


def _own(kind: type[M], plan: Callable[[M], Action]) -> Tool:
    def parse(arguments: dict[str, Any]) -> Action:
        try:
            parsed = kind.model_validate(arguments)
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ToolFailed(f"Wrong arguments. {problems}. It takes: {', '.join(kind.model_fields)}.") from None
        return plan(parsed)

    return Tool(_definition(kind), parse)


def _function(function: Function, observer: Observer) -> Tool:
    def run(arguments: dict[str, Any]) -> str:
        text, failed = observer.call(function.name, arguments)
        if failed:
            raise ToolFailed(text)
        return text

    def plan(arguments: dict[str, Any]) -> Action:
        call = ToolCall("other", function.name, json.dumps(arguments, ensure_ascii=False))
        return Action(call, partial(run, arguments), judged=False)

    return Tool(define(function.name, function.description, function.parameters), plan)
