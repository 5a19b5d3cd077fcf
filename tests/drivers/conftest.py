import os
from contextlib import ExitStack
from unittest import mock

import pytest
from drivers.harness import Agent, Host

from segue.agents.drivers.acp import Gemini, Opencode
from segue.agents.drivers.api import Api
from segue.agents.drivers.claude import ClaudeCode
from segue.agents.drivers.codex import Codex
from segue.agents.errors import AgentMissing
from segue.testing.model_server import follow_script, serve
from segue.testing.programs import isolated

DRIVERS = {"claude": ClaudeCode, "codex": Codex, "opencode": Opencode, "gemini": Gemini, "api": Api}
SLOW_TO_START = ("opencode", "gemini")
"""Their tests share a process, and so a home and a model server."""


@pytest.fixture(scope="session")
def lasting_server():
    with serve() as server:
        yield server


@pytest.fixture(scope="session")
def lasting(lasting_server, tmp_path_factory):
    """For the name of an agent that is slow to start, its program and its host."""
    made = {}

    def get(name):
        if name not in made:
            try:
                made[name] = isolated(name, lasting_server, tmp_path_factory.mktemp(name)), Host(stack)
            except AgentMissing as missing:
                pytest.skip(str(missing))
        return made[name]

    with ExitStack() as stack:
        yield get


@pytest.fixture
def server(request, lasting_server):
    if hasattr(request.node, "callspec") and request.node.callspec.params.get("agent") in SLOW_TO_START:
        lasting_server.brain = follow_script
        lasting_server.requests.clear()
        yield lasting_server
    else:
        with serve() as server:
            yield server


@pytest.fixture(params=["claude", "codex"])
def agent(request, server, lasting, tmp_path):
    """A real agent, with nothing of this machine's environment. `only` and `every_agent` choose others."""
    name, cwd = request.param, tmp_path.resolve() / "project"
    cwd.mkdir()
    with ExitStack() as stack:
        if name in SLOW_TO_START:
            program, host = lasting(name)
        else:
            program, host = isolated(name, server, tmp_path / "home"), Host(stack)
        with mock.patch.dict(os.environ, program.environ, clear=True):
            agent = Agent(name, DRIVERS[name](), host, cwd, program.home, program.model)
            yield agent
            for conversation in agent.opened:
                conversation.close()


@pytest.fixture
def outside(tmp_path):
    """A directory that is not the agent's."""
    folder = tmp_path.resolve() / "outside"
    folder.mkdir()
    return folder
