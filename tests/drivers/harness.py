"""Stand-ins for the layers above a driver: a host, and an observer that remembers."""

from __future__ import annotations

import json
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil
import pytest

from segue.agents.driver import Driver, Position, Request, Settings
from segue.agents.errors import ConversationLost
from segue.workspace import process

LONG = 60
"""Seconds after which a test stops waiting for something that should have happened at once."""

CALL = 150
"""The tokens of one call to the scripted model."""


class Host:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.argvs = []
        self._shared, self._memory = {}, {}

    def start(self, argv, *, cwd, env):
        self.argvs.append(argv)
        started = process.start(argv, cwd=cwd, env=env)
        self.stack.callback(started.end)
        return started

    def remember(self, conversation, entry):
        self._memory.setdefault(conversation, []).append(json.dumps(entry))

    def recall(self, conversation):
        return [json.loads(entry) for entry in self._memory.get(conversation, ())]

    def shared(self, key, make):
        if key not in self._shared:
            self._shared[key] = self.stack.enter_context(closing(make()))
        return self._shared[key]


class Recorder:
    """Allows every call, unless it is given a `veto` or an `approve`."""

    def __init__(self, veto=lambda call: None, approve=lambda call: None, call=None, advice=()) -> None:
        self._call, self._advice = call, list(advice)
        self.results, self.models = [], []
        self._veto, self._approve = veto, approve
        self._threads = set()
        self.positions, self.deltas, self.totals, self.notices, self.frames = [], [], [], [], []
        self.calls, self.running, self.seen_by_veto, self.asked = [], set(), [], []

    @property
    def position(self):
        return self.positions[-1]

    @property
    def tokens(self):
        return self.totals[-1].tokens if self.totals else 0

    def moved(self, position):
        self.positions.append(position)

    def text(self, delta):
        self.deltas.append(delta)

    def tool_started(self, id, call):
        self.running.add(id)
        self.calls.append(call)

    def tool_ended(self, id, result=""):
        self.running.remove(id)
        self.results.append(result)

    def call(self, name, arguments):
        return self._call(name, arguments)

    def advice(self):
        return self._advice.pop(0) if self._advice else None

    def using(self, model):
        self.models.append(model)

    def spent(self, total, model):
        self.totals.append(total)

    def notice(self, message):
        self.notices.append(message)

    def frame(self, direction, frame):
        self._threads.add(threading.get_ident())
        assert len(self._threads) == 1
        self.frames.append((direction, frame))

    def veto(self, call):
        self.seen_by_veto.append(call)
        return self._veto(call)

    def approve(self, call):
        self.asked.append(call)
        return self._approve(call)


@dataclass(frozen=True)
class Traits:
    """The ways in which agents really differ."""

    has_process: bool = True
    forks: bool = True
    moves: bool = True
    """Whether a conversation can go on in another directory."""
    states_cost: bool = False
    system_prompt: bool = True
    """Whether instructions go there, and not before the first prompt."""
    counts_cut_calls: bool = True
    """Whether a model call is counted when the tool that it asked for is interrupted."""
    keeps_failed_prompts: bool = True
    tells_why_unapproved: bool = True
    other_model: str = "other-model"


TRAITS = {
    "claude": Traits(states_cost=True),
    "codex": Traits(tells_why_unapproved=False),
    "opencode": Traits(moves=False, states_cost=True, counts_cut_calls=False, other_model="scripted/other-model"),
    "gemini": Traits(forks=False, moves=False, system_prompt=False, keeps_failed_prompts=False),
    "api": Traits(has_process=False, other_model="anthropic:other-model"),
}


class WithModel:
    """A conversation with an agent that has no default model."""

    def __init__(self, conversation, model):
        self._conversation, self._model = conversation, model

    def turn(self, request, observer):
        return self._conversation.turn(replace(request, model=request.model or self._model), observer)

    def __getattr__(self, name):
        return getattr(self._conversation, name)


@dataclass
class Agent:
    """A driver, ready to open conversations in a scratch directory."""

    name: str
    driver: Driver
    host: Host
    cwd: Path
    home: Path
    model: str | None = None
    opened: list = field(default_factory=list)

    @property
    def traits(self) -> Traits:
        return TRAITS[self.name]

    def open(self, start=None, **settings):
        conversation = self.driver.open(Settings(**{"cwd": self.cwd, **settings}), self.host, start)
        self.host.stack.callback(conversation.close)
        self.opened.append(conversation)
        return WithModel(conversation, self.model) if self.model else conversation

    def health(self, **settings):
        return self.driver.health(Settings(self.cwd, **settings), self.host)


def say(conversation, prompt, observer=None, **request) -> str:
    """Take a turn, and return its last message."""
    return conversation.turn(Request(prompt, **request), observer or Recorder()).messages[-1]


def seen(conversation, tag, observer=None) -> str:
    """The tags of the prompts that the model is shown."""
    return say(conversation, tag, observer).partition("seen=")[2]


def after(conversation, prompt) -> Position:
    say(conversation, prompt, observer := Recorder())
    return observer.position


def assert_lost(agent, server, start, **settings) -> None:
    calls = len(server.requests)
    with pytest.raises(ConversationLost):
        say(agent.open(start, **settings), "#t9")
    assert len(server.requests) == calls


def in_background(work: Callable, *args, **kwargs) -> Future:
    future = Future()

    def run():
        try:
            future.set_result(work(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + LONG
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def is_running(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Sleeper:
    """A command that runs until it is ended. Found by its name, as a sandbox has pids of its own."""

    def __init__(self, folder: Path) -> None:
        self._script = folder / "sleeper.py"
        self._script.write_text("import time; time.sleep(600)")
        self.command = f"{sys.executable} {self._script}"

    def running(self) -> bool:
        argv = [str(self._script)]
        return any((found.info["cmdline"] or [])[1:] == argv for found in psutil.process_iter(["cmdline"]))


def only(*names: str):
    """Marks a test that is for some of the agents."""
    return pytest.mark.parametrize("agent", names, indirect=True)


def every_agent(**traits):
    """Marks a test that is for all agents with these traits."""
    return only(*(name for name, has in TRAITS.items() if replace(has, **traits) == has))
