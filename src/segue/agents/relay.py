"""Gets a message through: waits out limits, keeps to each agent's cap, and hands over to a fallback."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from segue.agents import cooldowns
from segue.agents.dialogue import Dialogue, Target
from segue.agents.driver import Answer, Request
from segue.agents.errors import AgentError, LimitReached
from segue.agents.watch import Watch
from segue.core.work import Live

CONCURRENCY = 16


class Relay:
    """For one turn. `targets` are its agent and then its fallbacks."""

    def __init__(self, live: Live, watch: Watch, dialogue: Dialogue, targets: Sequence[Target]) -> None:
        self._live, self._watch, self._dialogue = live, watch, dialogue
        # A conversation stays with whoever has it. Going back would mean retelling it.
        self._targets = sorted(targets, key=lambda each: each.name != dialogue.holder)
        self._announced = targets[0] if dialogue.holder is None else self._targets[0]
        self._trouble, self._waited = "", False

    def send(self, request: Request, whole: str) -> Answer:
        while True:
            target = self._next()
            try:
                with self._slot(target):
                    if cooldowns.current(target.account):  # It began while this turn queued.
                        continue
                    self._watch.serve(target)
                    answer = self._dialogue.send(
                        target, self._live, self._watch, replace(request, model=target.model), whole
                    )
            except AgentError as error:
                if self._watch.interrupted or not self._can_go_on(target, error):
                    raise
                self._trouble = str(error).partition("\n")[0]
                self._dialogue.close()
            else:
                if target.account:
                    cooldowns.end(target.account)
                return answer

    def _can_go_on(self, target: Target, error: AgentError) -> bool:
        if isinstance(error, LimitReached) and target.account:
            reason = self._live.branch.secrets.hide(str(error))
            if cooldowns.begin(target.account, target.name, reason, error.resets_at).strikes <= cooldowns.MOST_STRIKES:
                return True
        self._targets.remove(target)
        return bool(self._targets)

    def _next(self) -> Target:
        """The first agent that is not cooling down, once there is one."""
        shown = None
        while True:
            waits = [cooldowns.current(each.account) for each in self._targets]
            if free := [each for each, wait in zip(self._targets, waits, strict=True) if not wait]:
                break
            if (soonest := min(filter(None, waits), key=lambda each: each.until)) != shown:
                shown = soonest
                self._dialogue.close()  # Its process need not sit there for hours.
                for other in filter(None, waits):
                    if other is not shown:
                        text = f"{other.agent} is limited too: {other.reason}"
                        self._live.emit("agent_progress", {"kind": "notice", "text": text})
                self._live.emit("cooldown", {"agent": shown.agent, "until": shown.until, "reason": shown.reason})
            self._wait(0.2)
        if shown:
            self._live.emit("cooldown", {"agent": shown.agent, "until": None, "reason": shown.reason})
        if free[0] is not self._announced:
            wait = cooldowns.current(self._announced.account)
            reason = wait.reason if wait else self._trouble
            self._live.emit("fallback", {"from": self._announced.name, "to": free[0].name, "reason": reason})
        self._announced = free[0]
        self._targets.sort(key=lambda each: each is not free[0])
        return free[0]

    @contextlib.contextmanager
    def _slot(self, target: Target) -> Iterator[None]:
        slots = self._live.branch.attempt.shared(("slots", target.name), _Slots)
        while not slots.take(target.concurrency or CONCURRENCY):
            self._wait(0.02)
        try:
            while self._waited and not self._watch.has_room():
                self._wait(0.02)
            self._waited = False
            yield
        finally:
            slots.give_back()

    def _wait(self, seconds: float) -> None:
        if self._live.halted:
            raise AgentError("The turn was interrupted.")
        self._waited = True
        with self._watch.paused():
            time.sleep(seconds)


class _Slots:
    """How many turns one agent has running, in all branches."""

    def __init__(self) -> None:
        self._taken, self._lock = 0, threading.Lock()

    def take(self, cap: int) -> bool:
        with self._lock:
            self._taken += (free := self._taken < cap)
            return free

    def give_back(self) -> None:
        with self._lock:
            self._taken -= 1

    def close(self) -> None:
        pass
