"""A turn on a worker, with the worker's own agents and logins."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, NamedTuple

from segue.agents import registry
from segue.agents.bounds import Scope
from segue.agents.driver import C, Conversation, Position, Settings, ToolCall
from segue.agents.errors import AgentError
from segue.agents.policy import Policy
from segue.cluster import wire
from segue.cluster.benches import Files
from segue.cluster.reporting import Reporter
from segue.core.inputs import digest
from segue.core.secrets import Secrets
from segue.core.usage import Usage
from segue.workspace import process

_IDLE_SECONDS = 60
_ADVICE_SECONDS = 3
_AWAY_SECONDS = 40
"""If a turn needs the run and that is silent for so long, the turn ends and frees its slot. A resume continues it."""


class _Idle(NamedTuple):
    conversation: Conversation
    settings: Settings
    since: float


class Agents:
    """The worker's conversations, and the `Host` of their drivers. One stays open for a while after its turn."""

    def __init__(self, home: Path, most_idle: int) -> None:
        self._home, self._most_idle = home / "conversations", most_idle
        self._idle: dict[str, _Idle] = {}
        self._shared: dict[Hashable, Any] = {}
        self._lock, self._sharing = threading.Lock(), threading.RLock()

    def take_turn(
        self, job: wire.Json, reporter: Reporter, files: Files, environment: Callable[[Any], dict[str, str]]
    ) -> Any:
        settings = wire.to_settings(job["settings"])
        settings = replace(settings, env=tuple(sorted(environment(dict(settings.env)).items())))
        conversation = self._open(job["agent"], settings, job["start"] and Position(*job["start"]))
        observer, answer = _Observer(reporter, files, settings.cwd, **job["rules"]), None
        reporter.on_stop = conversation.interrupt
        try:
            if reporter.stopped.is_set():
                raise AgentError("The turn was interrupted.")
            answer = conversation.turn(wire.to_request(job["request"]), observer)
            return [list(answer.messages), answer.model]
        finally:
            reporter.on_stop = lambda: None
            observer.finish_text()
            if answer and observer.conversation and not reporter.stopped.is_set():
                with self._lock:
                    self._idle[observer.conversation] = _Idle(conversation, settings, time.monotonic())
                self.tidy()
            else:
                conversation.close()

    def tidy(self, everything: bool = False) -> None:
        with self._lock:
            spare = len(self._idle) - (0 if everything else self._most_idle)
            old = [id for at, (id, each) in enumerate(self._idle.items()) if at < spare or _is_stale(each)]
            closing = [self._idle.pop(id).conversation for id in old]
        for each in (*closing, *(self._shared.values() if everything else ())):
            each.close()

    def _open(self, agent: str, settings: Settings, start: Position | None) -> Conversation:
        with self._lock:
            idle = self._idle.pop(start.conversation, None) if start and not start.turn else None
        if idle and idle.settings == settings:
            return idle.conversation
        if idle:
            idle.conversation.close()
        return registry.driver(agent).open(settings, self, start)

    # The host

    def start(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> process.Process:
        return process.start(argv, cwd=cwd, env=env)

    def shared(self, key: Hashable, make: Callable[[], C]) -> C:
        with self._sharing:
            if key not in self._shared:
                self._shared[key] = make()
            made: C = self._shared[key]
            return made

    def remember(self, conversation: str, entry: Any) -> None:
        self._home.mkdir(exist_ok=True)
        with (self._home / digest(conversation)).open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def recall(self, conversation: str) -> list[Any]:
        path = self._home / digest(conversation)
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def _is_stale(idle: _Idle) -> bool:
    return time.monotonic() - idle.since > _IDLE_SECONDS


class _Observer:
    """Applies the policy here, where the files are. The run hears of everything, and decides the rest."""

    def __init__(
        self,
        reporter: Reporter,
        files: Files,
        folder: Path,
        access: Any,
        allow: list[str],
        scope: Any,
        strict: bool,
        raw: bool,
    ) -> None:
        self.conversation = self._unsent = ""
        self._files, self._keys = files, Secrets.of("", wire.long_keys())
        self._reporter, self._strict, self._raw = reporter, strict, raw
        self._policy, self._scope = Policy(access, folder, allow), Scope(folder, scope)

    def moved(self, position: Position) -> None:
        self.conversation = position.conversation
        self._reporter.tell("moved", *astuple(position))

    def text(self, delta: str) -> None:
        """Each report is masked by itself, so none may end in the middle of a key."""
        text = self._unsent + delta
        cut = self._keys.safe_cut(text)
        self._unsent = text[cut:]
        self._reporter.tell("text", text[:cut])

    def tool_started(self, id: str, call: ToolCall) -> None:
        self.finish_text()
        self._with_leave("tool_started", id, wire.of_call(call))

    def tool_ended(self, id: str, result: str = "") -> None:
        self._reporter.tell("tool_ended", id, digest(result))  # The run only compares results.

    def using(self, model: str | None) -> None:
        self._with_leave("using", model)

    def spent(self, total: Usage, model: str | None) -> None:
        self._reporter.tell("spent", astuple(total), model)

    def notice(self, message: str) -> None:
        self._reporter.tell("notice", message)

    def frame(self, direction: str, frame: Mapping[str, Any]) -> None:
        if self._raw:
            self._reporter.tell("frame", direction, frame)
        elif direction == "in":
            self._reporter.tell("heard")

    def call(self, name: str, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        reply = self._must_know(["call", name, arguments], _AWAY_SECONDS, files=self._files.send())
        self._files.receive(reply["commit"])
        text, failed = reply["result"]
        return text, failed

    def advice(self) -> str | None:
        fresh = self._reporter.ask(["advice"], _ADVICE_SECONDS, optional=True) or {}
        late, self._reporter.late_results = self._reporter.late_results, []
        return "\n\n".join(each for each in (*late, fresh.get("result")) if isinstance(each, str)) or None

    def veto(self, call: ToolCall) -> str | None:
        forbidden = self._policy.forbids(call)
        strayed = None if forbidden else self._scope.refuses(call)
        self._with_leave("judged", wire.of_call(call), forbidden or strayed, bool(strayed))
        return forbidden or strayed

    def approve(self, call: ToolCall) -> str | None:
        if (reason := self.veto(call)) or self._policy.permits(call):
            return reason
        refusal: str | None = self._must_know(["approve", wire.of_call(call)], _AWAY_SECONDS)["result"]
        return refusal

    def finish_text(self) -> None:
        if self._unsent:
            self._reporter.tell("text", self._unsent)
        self._unsent = ""

    def _with_leave(self, *call: Any) -> None:
        if self._strict:
            self._must_know([*call], _AWAY_SECONDS)
        else:
            self._reporter.tell(*call)

    def _must_know(self, call: list[Any], patience: float, **more: Any) -> wire.Json:
        if (reply := self._reporter.ask(call, patience, **more)) is None:
            self._reporter.stop()
            raise AgentError("The turn was interrupted.")
        return reply
