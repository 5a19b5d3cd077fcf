"""The agent's loop: ask the model, run the tools that it calls, and ask again until it calls none."""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import dataclass

from pydantic_ai.messages import BinaryContent, InstructionPart, ModelResponse, ToolReturnPart, UserPromptPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.native_tools import WebSearchTool

from segue.agents.driver import Answer, Host, Observer, Position, Request, Settings, ToolCall
from segue.agents.drivers.api.client import Client, TooLong
from segue.agents.drivers.api.compaction import compact, is_crowded
from segue.agents.drivers.api.history import History
from segue.agents.drivers.api.network import Network
from segue.agents.drivers.api.providers import endpoint_for
from segue.agents.drivers.api.stop import Stop
from segue.agents.drivers.api.text import clip, sendable
from segue.agents.drivers.api.tool import LONGEST_RESULT
from segue.agents.drivers.api.toolbox import Toolbox, Tools
from segue.agents.drivers.environment import environment
from segue.agents.errors import AgentError, Unsupported

_WINDOW_VARIABLE = "SEGUE_CONTEXT_TOKENS"
_USUAL_WINDOW = 128_000

_ROLE = """\
You are a coding agent in an automated workflow. Carry each request through to its end with your tools: nobody is \
there to reply to a question in your answer. Read a file before you change it, keep to what was asked, and check \
your work. If a call is refused, do not seek another way to the same effect; say what you needed. Your last message \
is your answer, so make it complete, and truthful about what failed.

The platform is {platform}. The working directory is {cwd}, even if earlier messages name another. Give paths \
relative to it."""
_CUT_SHORT = "The turn was interrupted before this call had a result. It may have taken effect, wholly or in part."


class ApiConversation:
    pid: int | None = None

    def __init__(self, settings: Settings, host: Host, start: Position | None) -> None:
        self._settings, self._environ = settings, environment(settings)
        self._history = History(host, start)
        self._network = host.shared(Network, Network)
        self._stop = Stop()
        self._toolbox = Toolbox(settings, host, self._network, self._stop)

    def turn(self, request: Request, observer: Observer) -> Answer:
        try:
            self._stop.check()
            endpoint = endpoint_for(request.model, self._environ, web_search=self._settings.web_search)
            observer.using(endpoint.name)
            client = Client(self._network, endpoint, observer, self._stop)
            window = self._stated_window() or client.model.context_window or _USUAL_WINDOW
            tools = self._toolbox.for_turn(observer, request.readonly or self._settings.access == "read")
            observer.moved(Position(self._history.id))
            try:
                turn = _Turn(request, observer, self._history, client, tools, self._parameters(tools), window)
                return Answer(turn.run(), endpoint.name)
            finally:
                observer.moved(self._history.end_turn())
        finally:
            self._stop.clear()

    def interrupt(self) -> None:
        self._stop.interrupt()

    def close(self) -> None:
        self._stop.close()
        self._toolbox.close()

    def _parameters(self, tools: Tools) -> ModelRequestParameters:
        settings = self._settings
        role = _ROLE.format(platform=sys.platform, cwd=settings.cwd) if settings.own_tools else None
        return ModelRequestParameters(
            instruction_parts=[InstructionPart(sendable(text)) for text in (role, settings.instructions) if text],
            function_tools=tools.definitions,
            native_tools=[WebSearchTool()] if settings.web_search else [],
        )

    def _stated_window(self) -> int:
        if not (stated := self._environ.get(_WINDOW_VARIABLE) or "0").isdecimal():
            raise Unsupported(f"{_WINDOW_VARIABLE} is {stated!r}. Give a whole number of tokens, such as 32000.")
        return int(stated)


@dataclass
class _Turn:
    request: Request
    observer: Observer
    history: History
    client: Client
    tools: Tools
    parameters: ModelRequestParameters
    window: int

    def run(self) -> list[str]:
        """Returns what the model said."""
        prompt, said = self._begin(), []
        while True:
            response = self._ask(prompt)
            if response.text:
                said.append(response.text)
            self._show_searches(response)
            if response.tool_calls:
                self._use_tools(response)
            elif response.state != "suspended":  # As in a long web search, which goes on when it is sent back.
                self._check_ending(response)
                return said

    def _begin(self) -> UserPromptPart:
        for call in self.history.unanswered():
            self.history.tell(ToolReturnPart(call.tool_name, _CUT_SHORT, call.tool_call_id, outcome="interrupted"))
        text = sendable(self.request.prompt)
        files = [BinaryContent(file.data, media_type=file.media_type) for file in self.request.files]
        prompt = UserPromptPart([text, *files] if files else text)
        self.history.tell(prompt)
        return prompt

    def _ask(self, prompt: UserPromptPart) -> ModelResponse:
        history = self.history
        has_a_past = history.messages[0].parts[0] is not prompt or len(history.messages) > 1
        if has_a_past:
            if not is_crowded(history.messages, self.window):
                with suppress(TooLong):
                    return self.client.ask(history.messages, self.parameters, history.add)
            self.observer.notice("The conversation is long, so its earlier part is being summarised.")
            compact(history, prompt, self.client, self.window)
        return self.client.ask(history.messages, self.parameters, history.add)

    def _show_searches(self, response: ModelResponse) -> None:
        """The provider has run them already."""
        for search, found in response.native_tool_calls:
            call = ToolCall("read", "WebSearch", str(search.args_as_dict().get("query", "")))
            self.observer.tool_started(search.tool_call_id, call)
            self.observer.tool_ended(search.tool_call_id, clip(str(found.content), LONGEST_RESULT))

    def _use_tools(self, response: ModelResponse) -> None:
        advice = []
        for call in response.tool_calls:
            self.tools.use(call, self.history.tell)
            advice.append(self.observer.advice())
        for text in filter(None, advice):  # Nothing may come between the results.
            self.history.tell(UserPromptPart(sendable(text)))

    def _check_ending(self, response: ModelResponse) -> None:
        if response.finish_reason in ("content_filter", "error"):
            raise AgentError(f"The provider stopped the answer ({response.finish_reason}). Try another wording.")
        if response.finish_reason == "length":
            raise AgentError("The answer was cut off at the model's limit. Ask for less at once, or for a file.")
