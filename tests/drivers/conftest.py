import os
from contextlib import ExitStack
from unittest import mock

import pytest
from drivers.harness import Agent, Host

from segue.agents.drivers.claude import ClaudeCode
from segue.agents.drivers.codex import Codex
from segue.testing.model_server import serve
from segue.testing.programs import isolated

DRIVERS = {"claude": ClaudeCode, "codex": Codex}


@pytest.fixture
def server():
    with serve() as server:
        yield server


@pytest.fixture(params=DRIVERS)
def agent(request, server, tmp_path):
    """Each real program in turn, with nothing of this machine's environment."""
    program = isolated(request.param, server, tmp_path / "home")
    cwd = tmp_path.resolve() / "project"
    cwd.mkdir()
    with mock.patch.dict(os.environ, program.environ, clear=True), ExitStack() as stack:
        yield Agent(program.name, DRIVERS[program.name](), Host(stack), cwd, program.home)


@pytest.fixture
def outside(tmp_path):
    """A directory that is not the agent's."""
    folder = tmp_path.resolve() / "outside"
    folder.mkdir()
    return folder
