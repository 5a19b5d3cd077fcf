"""Gemini CLI's ways."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from segue.agents.driver import Settings, ToolCall
from segue.agents.drivers.acp import gemini_dotenv
from segue.agents.drivers.acp.dialect import Dialect
from segue.agents.drivers.acp.gemini_rules import may_restrict_tools
from segue.agents.drivers.acp.gemini_trust import home_of, trust_for_tools
from segue.agents.drivers.acp.tools import Tool, mcp_name
from segue.agents.drivers.acp.usage import STREAM_ENDED, Meter
from segue.agents.drivers.acp.wire import Retry
from segue.agents.drivers.environment import environment
from segue.agents.drivers.pipe import Json
from segue.agents.drivers.program import Program
from segue.core.usage import Usage

_INSTALL = "npm install -g @google/gemini-cli@latest"
_RETRY = re.compile(r"\[Retry (\d+)/\d+\] (.*)\. Retrying in (\d+)s", re.DOTALL)
_FOLDER = re.compile(r"\[in (.*?)\]", re.DOTALL)
_LOOKING = (
    *("read_file", "list_directory", "glob", "grep_search"),
    *("read_mcp_resource", "list_mcp_resources", "update_topic"),
)


class GeminiDialect(Dialect):
    program = Program("gemini", "Gemini CLI", oldest="0.72.0", install=_INSTALL, update=_INSTALL, login="gemini")
    reports_each_request = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._waits_to_read = _waits_to_read(settings)
        self.env |= gemini_dotenv.without_project_keys((settings.cwd, Path.cwd()), home_of(self.env), self.env)

    @classmethod
    def check(cls, settings: Settings) -> None:
        pass

    @classmethod
    def fixed(cls, settings: Settings) -> Hashable:
        dotenv = gemini_dotenv.nearest(settings.cwd)  # Other sessions of the process would get it too.
        return settings.own_tools, settings.web_search, dotenv, _waits_to_read(settings)

    def launch(self, scratch: Path) -> list[str]:
        if self.settings.functions or self.settings.servers:
            self.env |= trust_for_tools(self.settings.cwd, self.env)
        policy = scratch / "policy.toml"
        policy.write_text("".join(map(_toml, _rules(self.settings, self._waits_to_read))), encoding="utf-8")
        return ["--acp", "--approval-mode", "default", "--admin-policy", str(policy)]

    def meter(self, session: str, cwd: Path, cost: float | None) -> Meter:
        return _GeminiMeter(cost)

    def needs_approval(self, tool: Tool) -> bool:
        # It refuses by itself to read outside its directory.
        return not (self._waits_to_read and tool.kind in ("read", "search", "think"))

    def describe(self, tool: Tool, cwd: Path) -> ToolCall:
        call = tool.call(cwd)
        match tool.meta:
            case {"gemini-cli": {"mcp": {"server_name": server, "tool_name": name}}}:
                return ToolCall("other", mcp_name(server, name), tool.text)
        if call.kind == "command" and (folder := _FOLDER.match(tool.text)):
            return replace(call, paths=(cwd / folder[1],))
        return call

    def retry(self, frame: Json) -> Retry | None:
        match frame:
            case {"params": {"update": {"sessionUpdate": "agent_thought_chunk", "_meta": {"retry": True}}}}:
                return Retry(1, "the stream was cut", time.time())
            case {"params": {"update": {"sessionUpdate": "agent_thought_chunk", "content": {"text": str(text)}}}}:
                if found := _RETRY.match(text):
                    return Retry(int(found[1]), found[2], time.time() + int(found[3]))
        return None

    def payer(self, model: str | None) -> str:
        home = home_of(self.env)
        way = "gemini-api-key"
        with suppress(OSError):  # The file may hold comments, so it is not read as JSON.
            if chosen := re.search(r'"selectedType":\s*"(.*?)"', (home / ".gemini/settings.json").read_text("utf-8")):
                way = chosen[1]
        if way == "gemini-api-key":
            return "the API key " + ("from GEMINI_API_KEY" if self.env.get("GEMINI_API_KEY") else "that it has stored")
        return "the Google login" if way == "oauth-personal" else f"its {way} login"


class _GeminiMeter(Meter):
    """After each model call it gives one sum. The split comes at the end of a prompt, unless that is cut short."""

    def __init__(self, cost: float | None) -> None:
        super().__init__(cost)
        self._unsplit = self._this_prompt = 0
        self._call_is_whole = False

    @property
    def cut_off(self) -> str | None:
        # It gives a model call's sum only if the stream has said why it ended.
        return None if self._call_is_whole else STREAM_ENDED

    @property
    def total(self) -> Usage:
        # Dollars once counted are not taken back, so tokens that await their split go at the lowest rate.
        return super().total + Usage(input=self._unsplit, cache_read=self._this_prompt)

    def hear(self, frame: Json) -> None:
        super().hear(frame)
        match frame:
            case {"params": {"update": {"sessionUpdate": "usage_update", "used": int(tokens)}}}:
                self._this_prompt += tokens
                self._call_is_whole = True
            case {"params": {"update": {"sessionUpdate": "agent_message_chunk" | "tool_call" | "tool_call_update"}}}:
                self._call_is_whole = False
            case {"result": {"usage": dict(), "_meta": {"quota": {"model_usage": [*_, {"model": str(model)}]}}}}:
                self.model, self._this_prompt = model, 0
            case {"result": _} | {"error": _}:
                self._unsplit, self._this_prompt = self._unsplit + self._this_prompt, 0


def _waits_to_read(settings: Settings) -> bool:
    """Whether to have it ask before it reads, since only a question holds back its next model request.

    That rule would outrank the user's own. Behind a wrapper, there is no telling where those are.
    """
    return not settings.command and not may_restrict_tools(settings.cwd, environment(settings))


def _rules(settings: Settings, waits_to_read: bool) -> list[Json]:
    """An administrator's rules outrank the user's. Among these, a later one outranks an earlier."""
    rules: list[Json] = [{"toolName": "*", "decision": "deny"}]
    if settings.own_tools:
        # A sub-agent's calls never reach the client. The other tools wait for a person at Gemini's own terminal.
        withheld = ["invoke_agent", "ask_user", "enter_plan_mode", "exit_plan_mode", "google_web_search"]
        rules = [
            {"toolName": ["write_file", "replace", "save_memory", "web_fetch"], "decision": "ask_user"},
            # With no pattern, commands that Gemini takes to be safe would run unasked.
            {"toolName": "run_shell_command", "argsPattern": "command", "decision": "ask_user"},
            {"toolName": "run_shell_command", "argsPattern": '"is_background":true', "decision": "deny"},
            {"toolName": withheld, "decision": "deny"},
        ]
        if waits_to_read:
            rules.append({"toolName": _LOOKING, "decision": "ask_user"})
    if settings.web_search:
        rules.append({"toolName": "google_web_search", "decision": "ask_user" if waits_to_read else "allow"})
    rules.append({"toolName": "*", "mcpName": "*", "decision": "ask_user"})
    return [rule | {"priority": priority} for priority, rule in enumerate(rules, 900)]


def _toml(rule: Json) -> str:
    return "[[rule]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in rule.items())
