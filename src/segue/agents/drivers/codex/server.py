"""One `codex app-server` process, and the routing of its messages to the conversations that share it."""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future
from pathlib import Path

from segue.agents.driver import Host, Settings
from segue.agents.drivers.codex import hooks
from segue.agents.drivers.codex.wire import CODEX, REFUSALS
from segue.agents.drivers.environment import environment
from segue.agents.drivers.inbox import Inbox
from segue.agents.drivers.jsonrpc import Peer
from segue.agents.drivers.pipe import Json, Pipe
from segue.agents.drivers.program import version_in
from segue.agents.errors import AgentCrashed, AgentMissing

_HELLO = {"clientInfo": {"name": "segue", "version": "1"}, "capabilities": {"experimentalApi": True}}


class Server:
    """Messages are only queued here, so a conversation that waits for a person holds up no other."""

    def __init__(self, settings: Settings, host: Host) -> None:
        self.env = environment(settings)
        self.env |= hooks.past_proxies(self.env)
        # Not in the first conversation's directory, which may be removed while others go on.
        process = CODEX.start(settings, host, ["app-server", *hooks.ARGUMENTS], cwd=Path.cwd(), env=self.env)
        self.pipe = Pipe(process, CODEX.title)
        self.rpc = Peer(self.pipe)
        self.resets_at: float | None = None
        """When the account's exhausted limits lift, if Codex has said."""
        self.threads_with_writers: set[str] = set()
        """The threads whose sub-agents were at work in a turn that could write."""
        self._process = process
        self._lock = threading.Lock()
        self._inboxes: set[Inbox] = set()
        self._routes: dict[str, Inbox] = {}  # By the id of a thread, or of a turn.
        self._ended_because: str | None = None
        self.hooks = hooks.Hooks(self._on_message)
        self._hello: Future[Json] = self.rpc.call("initialize", _HELLO)
        self._hello.add_done_callback(lambda _: self.rpc.notify("initialized", {}))
        self.rpc.start(self._on_message, self._on_end)

    @property
    def alive(self) -> bool:
        return self._ended_because is None and self._process.wait(0) is None

    def join(self) -> Inbox:
        inbox = Inbox(self.dismiss)
        with self._lock:
            self._inboxes.add(inbox)
            if self._ended_because:
                inbox.end(self._ended_because)
        return inbox

    def route(self, thread: str, inbox: Inbox) -> None:
        with self._lock:
            self._routes[thread] = inbox

    def leave(self, inbox: Inbox) -> None:
        with self._lock:
            self._inboxes.discard(inbox)
            self._routes = {id: owner for id, owner in self._routes.items() if owner is not inbox}

    def await_start(self, inbox: Inbox, timeout: float | None = None) -> None:
        try:
            hello = inbox.wait(self._hello, timeout)
        except AgentCrashed as crash:
            if "unrecognized subcommand" in str(crash):
                raise AgentMissing(f"{CODEX.too_old()}\n{crash}") from None
            raise
        CODEX.require(version_in(str(hello.get("userAgent"))))

    def dismiss(self, message: Json) -> None:
        """Deal with a message that belongs to no turn of Segue's: refuse a request, and stop any work."""
        match message:
            case {"method": hooks.HOOK, "params": params}:
                is_tool = params.get("hook_event_name") == hooks.BEFORE_TOOL
                self.hooks.reply(message, hooks.denial("No turn is running.") if is_tool else {})
            case {"id": _, "method": method}:
                self.rpc.reply(message, REFUSALS.get(method))
            case {"method": "turn/started", "params": {"threadId": thread, "turn": {"id": turn}}}:
                self.rpc.request("turn/interrupt", {"threadId": thread, "turnId": turn})

    def close(self) -> None:
        self.pipe.end("Codex was closed at the end of the run.")

    def _on_message(self, message: Json) -> None:
        match message:
            case {"method": "account/rateLimits/updated", "params": {"rateLimits": dict(limits)}}:
                self.resets_at = _reset_time(limits)
            case {"method": "hook/started", "params": {"threadId": str(thread), "run": {"source": "sessionFlags"}}}:
                self.hooks.announce(thread)
        if inbox := self._addressee(message):
            inbox.put(message)
        else:
            self.dismiss(message)

    def _addressee(self, message: Json) -> Inbox | None:
        with self._lock:
            match message:
                case {"method": "turn/started", "params": {"threadId": str(thread), "turn": dict(turn)}}:
                    # A sub-agent has a thread of its own, known by the turn that set it to work.
                    inbox = self._routes.get(thread) or self._routes.get(turn.get("rootTurnId", ""))
                    if inbox:
                        self._routes[thread] = self._routes[turn["id"]] = inbox
                    return inbox
                case {"params": {"threadId": str(thread)}}:
                    return self._routes.get(thread)
        return None

    def _on_end(self, because: str) -> None:
        with self._lock:
            self._ended_because = because
            for inbox in self._inboxes:
                inbox.end(because)
        self.hooks.close()


def _reset_time(limits: Json) -> float | None:
    windows = [limits.get(name) or {} for name in ("primary", "secondary")]
    resets = [window.get("resetsAt") or 0 for window in windows if window.get("usedPercent", 0) >= 100]
    return max((at for at in resets if at > time.time()), default=None)
