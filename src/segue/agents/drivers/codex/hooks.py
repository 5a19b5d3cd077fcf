"""Codex's hooks, through which Segue sees each command, patch and model request before it happens.

Codex asks its client nothing about what stays in the sandbox, and a hook cannot call the client. It can call
an MCP server, so Segue plays one on loopback. That server lists no tools, and so the model never sees it.
"""

from __future__ import annotations

import itertools
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future

from segue.agents.drivers import own_mcp
from segue.agents.drivers.loopback import Loopback
from segue.agents.drivers.pipe import Json

HOOK = "segue/hook"
"""The method of the frames that stand for calls of a hook."""

BEFORE_TOOL = "PreToolUse"
AFTER_TOOL = "PostToolUse"
BEFORE_MODEL = "PreModelRequest"

_SECONDS_TO_BE_ANNOUNCED = 2


def _declare(event: str, fields: tuple[str, ...], *, group: str = "", hook: str = "") -> list[str]:
    wanted = ",".join(f'{field}="${{{field}}}"' for field in ("hook_event_name", "turn_id", *fields))
    call = f'type="mcp_tool",server="{own_mcp.NAME}",tool="hook",timeout={own_mcp.WEEK},input={{{wanted}}}'
    return ["-c", f"hooks.{event}=[{{{group}hooks=[{{{hook}{call}}}]}}]"]


ARGUMENTS = [
    *_declare(
        BEFORE_TOOL,
        ("tool_name", "tool_input", "tool_use_id", "cwd"),
        group='matcher="^(Bash|apply_patch)$",',
        hook='onFailure="block",',
    ),
    *_declare(AFTER_TOOL, ()),
    *_declare(BEFORE_MODEL, ()),
]


def denial(reason: str) -> Json:
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": BEFORE_TOOL, **decision}}


def context(advice: str | None) -> Json:
    return {"hookSpecificOutput": {"hookEventName": AFTER_TOOL, "additionalContext": advice}} if advice else {}


def past_proxies(env: Mapping[str, str]) -> dict[str, str]:
    """What to add to an environment, so that calls of a hook do not go to a proxy."""
    if not any(name.lower() in ("http_proxy", "all_proxy") for name in env):
        return {}
    others = env.get("NO_PROXY") or env.get("no_proxy")
    return dict.fromkeys(("NO_PROXY", "no_proxy"), f"{others},127.0.0.1" if others else "127.0.0.1")


class Hooks(Loopback):
    """Turns each call of a hook into a frame, and keeps Codex waiting until that is replied to."""

    def __init__(self, on_frame: Callable[[Json], None]) -> None:
        super().__init__(self._respond)
        self._on_frame = on_frame
        self._ids = itertools.count(1)
        self._waiting: dict[int, Future[Json]] = {}
        self._announced: defaultdict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(0))
        self._lock = threading.Lock()

    def config(self, listing: Json) -> Json | None:
        """What a thread needs to run these hooks, and no others that the user has not trusted. None if they are off."""
        hooks = [hook for entry in listing.get("data", []) for hook in entry.get("hooks", [])]
        ours = [hook for hook in hooks if (hook.get("source"), hook.get("server")) == ("sessionFlags", own_mcp.NAME)]
        if not ours:
            return None
        server = {"url": self.url, "http_headers": {"Authorization": self.authorization}}
        return {
            "hooks.state": {hook["key"]: {"enabled": True, "trusted_hash": hook["currentHash"]} for hook in ours},
            "mcp_servers": {own_mcp.NAME: {**server, "required": True, "tool_timeout_sec": own_mcp.WEEK}},
        }

    def announce(self, thread: str) -> None:
        """Codex has said on its pipe that a hook starts."""
        self._announcements(thread).release()

    def reply(self, frame: Json, output: Json) -> None:
        if waiting := self._waiting.pop(frame["hook"], None):
            waiting.set_result(output)

    def close(self) -> None:
        super().close()
        for id in list(self._waiting):
            self.reply({"hook": id}, denial("Codex is being closed."))

    def _respond(self, message: Json) -> Json:
        match message:
            case {"method": "tools/call", "params": {"_meta": {"threadId": str(thread)}, "arguments": dict(given)}}:
                # The call can overtake the pipe, and must be judged in the light of all that came before it.
                self._announcements(thread).acquire(timeout=_SECONDS_TO_BE_ANNOUNCED)
                id = next(self._ids)
                output = self._waiting[id] = Future()
                params = {**given, "threadId": thread, "turnId": given.get("turn_id")}
                self._on_frame({"method": HOOK, "hook": id, "params": params})
                return own_mcp.call_reply(message, json.dumps(output.result()))
        return own_mcp.routine_reply(message)

    def _announcements(self, thread: str) -> threading.Semaphore:
        with self._lock:
            return self._announced[thread]
