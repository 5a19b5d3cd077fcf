"""opencode's ways."""

from __future__ import annotations

import json
import os
import re
import secrets
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from segue.agents.driver import Settings, ToolCall
from segue.agents.drivers import own_mcp
from segue.agents.drivers.acp.dialect import Dialect
from segue.agents.drivers.acp.opencode_http import EVENT, UNREACHABLE, Listener, OpencodeMeter
from segue.agents.drivers.acp.opencode_shell import HELD_BACK, GatedShell
from segue.agents.drivers.acp.tools import Tool, mcp_name
from segue.agents.drivers.acp.usage import Meter
from segue.agents.drivers.acp.wire import Retry
from segue.agents.drivers.pipe import Json
from segue.agents.drivers.program import Program
from segue.agents.errors import AgentError, Unsupported

_CONFIG = "OPENCODE_CONFIG_CONTENT"
_LOOKING = ("read", "grep", "glob", "list", "lsp", "skill", "todowrite")


class OpencodeDialect(Dialect):
    program = Program(
        "opencode",
        "opencode",
        oldest="1.19.5",
        install="npm install -g opencode-ai",
        update="opencode upgrade",
        login="opencode auth login",
    )
    takes_instructions = True
    advice_by = "prompt"
    stops_at_refusal = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._listener = Listener()
        self._shell: GatedShell | None = None
        # Settings are merged by name. No file can add a rule to an agent whose name it does not know.
        self._agent = f"segue-{secrets.token_hex(4)}"

    @classmethod
    def check(cls, settings: Settings) -> None:
        pass

    @classmethod
    def fixed(cls, settings: Settings) -> Hashable:
        return settings.instructions, settings.own_tools, settings.web_search

    def launch(self, scratch: Path) -> list[str]:
        try:
            config = json.loads(self.env.get(_CONFIG) or "{}")
        except ValueError:
            raise Unsupported(f"Segue adds to {_CONFIG}, so that has to be plain JSON, without comments.") from None
        agents = {
            self.mode(reading): {"mode": "primary", "permission": self._rules(reading)} for reading in (False, True)
        }
        # A title takes a model call that is reported nowhere.
        config["agent"] = config.get("agent", {}) | agents | {"title": {"disable": True}}
        # A function may wait for a person.
        config["experimental"] = config.get("experimental", {}) | {
            "continue_loop_on_deny": False,
            "mcp_timeout": own_mcp.WEEK * 1000,
        }
        config["snapshot"] = False
        if os.name == "posix":
            self._shell = GatedShell(scratch, config.get("shell"), self.env)
            config["shell"] = str(self._shell.path)
        if self.settings.instructions:
            file = scratch / "instructions.md"
            file.write_text(self.settings.instructions, encoding="utf-8", errors="replace")
            config["instructions"] = [*config.get("instructions", ()), str(file)]
        self.env |= {_CONFIG: json.dumps(config), **self._listener.env}
        if self.settings.web_search:
            self.env["OPENCODE_ENABLE_EXA"] = "1"
        return ["acp", *self._listener.args]

    def started(self, deliver: Callable[[Json], None]) -> None:
        self._listener.follow(deliver)

    def opened(self, session: str, cwd: Path) -> None:
        with suppress(*UNREACHABLE):
            users_rules = self._listener.request("GET", "/config", directory=cwd).get("permission") or {}
            if refusals := _refusals(users_rules):  # A session's rules come after its agent's.
                self._listener.request("PATCH", f"/session/{session}", {"permission": refusals}, directory=cwd)
            for server in self.settings.servers:
                state = self._listener.request("GET", "/mcp", directory=cwd).get(server.name, {})
                if state.get("status") != "connected":
                    raise AgentError(f"opencode could not use the MCP server {server.name!r}: {state.get('error')}")

    def mode(self, reading: bool) -> str:
        return f"{self._agent}-read" if reading else self._agent

    def meter(self, session: str, cwd: Path, cost: float | None) -> Meter:
        return OpencodeMeter(self._listener, session, cwd, cost)

    def can_judge(self, tool: Tool) -> bool:
        # Its request leaves out such things as a command's folder, and may overtake the update that has them.
        return tool.status != "pending" or tool.id.startswith("per_")

    def allowed(self, tool: Tool) -> None:
        if self._shell and tool.kind == "execute":
            with suppress(FileNotFoundError):  # The process has ended, and its folder is gone.
                self._shell.allow(tool.key, str(tool.input.get("command", "")))

    def held_back(self, tool: Tool) -> bool:
        return tool.kind == "execute" and tool.text.strip() == HELD_BACK

    def describe(self, tool: Tool, cwd: Path) -> ToolCall:
        if tool.kind == "edit" and "parentDir" in tool.input:  # Asked about a file outside, it lists the folder too.
            tool = replace(tool, paths=[path for path in tool.paths if path != tool.input["parentDir"]])
        call = tool.call(cwd)
        if call.kind != "other":
            return call
        if tool.name in (*_LOOKING, "websearch"):
            return replace(call, kind="read")
        for server in sorted([own_mcp.NAME, *(server.name for server in self.settings.servers)], key=len, reverse=True):
            if tool.name.startswith(prefix := re.sub(r"[^\w-]", "_", server) + "_"):
                return replace(call, name=mcp_name(server, tool.name.removeprefix(prefix)))
        return call

    def retry(self, frame: Json) -> Retry | None:
        match frame:
            case {"method": method, "params": {"status": {"type": "retry"} as status}} if method == EVENT:
                return Retry(status["attempt"], status["message"], status["next"] / 1000)
        return None

    def payer(self, model: str | None) -> str:
        return f"the key or login that it has for the provider {(model or '').partition('/')[0]!r}"

    def _rules(self, reading: bool) -> Json:
        """The last rule that matches wins, and an agent's come after the user's. `deny` takes a tool away."""
        rules: Json = {"*": "ask", "doom_loop": "allow", "invalid": "allow"}
        rules |= dict.fromkeys(_LOOKING, "allow" if self.settings.own_tools else "deny")
        if self.settings.own_tools:
            rules["read"] = {"*": "allow", "*.env": "ask", "*.env.*": "ask", "*.env.example": "allow"}
        else:
            rules["webfetch"] = "deny"
        # A sub-agent's requests never reach the client, and the rest wait for a person at opencode's own terminal.
        rules |= dict.fromkeys(("task", "question", "plan_enter", "plan_exit"), "deny")
        rules["websearch"] = "allow" if self.settings.web_search else "deny"
        if reading or not self.settings.own_tools:
            # Where `GatedShell` is not in use, a line such as `> file` runs unasked. So reading gets no shell.
            rules |= {"edit": "deny", "bash": "deny"}
        return rules


def _refusals(permission: Json) -> list[Json]:
    """The user's rules that deny, less those that a later rule makes an exception to. Those are asked about."""
    refusals: list[Json] = []
    for name, actions in permission.items():
        for pattern, action in ({"*": actions} if isinstance(actions, str) else actions).items():
            if action == "deny":
                refusals.append({"permission": name, "pattern": pattern, "action": action})
            else:
                refusals = [
                    rule
                    for rule in refusals
                    if not (fnmatchcase(name, rule["permission"]) and fnmatchcase(pattern, rule["pattern"]))
                ]
    return refusals
