"""Each limit on what agents are given and say, just below it and just above."""

import json
import sys
import time
from concurrent.futures import Future
from contextlib import ExitStack, closing

import pytest
from drivers.harness import LONG, Host
from faults.frames import DEEP, TOO_DEEP, Playback
from support import scripted

from segue import AgentError, UsageError, agent
from segue.agents import answers, config, cooldowns, destructive, shell, watch
from segue.agents.agent import MAX_PROMPT_CHARACTERS
from segue.agents.driver import McpServer, Settings, ToolCall
from segue.agents.drivers import pipe
from segue.agents.drivers.api import mcp
from segue.agents.drivers.api.stop import Stop
from segue.agents.policy import Policy
from segue.agents.tools import MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES
from segue.core.schemas import Shape

pytestmark = pytest.mark.usefixtures("here")


def refusal(body):
    """What stops the body before an agent is asked, or None."""
    run = scripted(body, lambda prompt: "ok")
    assert run.error is None or (isinstance(run.error, UsageError) and not run.prompts)
    return run.error and str(run.error)


def test_a_prompt_with_its_attached_text(here):
    (here / "a.txt").write_text("x" * 100)
    prompt = "Read.\n".ljust(MAX_PROMPT_CHARACTERS, "x")
    assert refusal(lambda: agent()(prompt)) is None
    assert "16,000,000 characters" in refusal(lambda: agent()(prompt + "x"))
    assert "16,000,000 characters" in refusal(lambda: agent()(prompt[:-50], files=["a.txt"]))


def test_attached_files(here):
    for name, length in {"most": MAX_FILE_BYTES, "over": MAX_FILE_BYTES + 1, "byte": 1}.items():
        with open(here / f"{name}.png", "wb") as file:
            file.truncate(length)
    full = ["most.png"] * (MAX_TOTAL_BYTES // MAX_FILE_BYTES)
    assert refusal(lambda: agent()("Look.", files=full)) is None
    assert "over 20 MB" in refusal(lambda: agent()("Look.", files=["over.png"]))
    assert "over 100 MB" in refusal(lambda: agent()("Look.", files=[*full, "byte.png"]))
    assert refusal(lambda: agent()("Look.", files=["byte.png"] * MAX_FILES)) is None
    assert "1,000 files" in refusal(lambda: agent()("Look.", files=["byte.png"] * (MAX_FILES + 1)))


def test_the_depth_of_an_answer():
    def nested(depth):
        return "[" * depth + "]" * depth

    shape = Shape({"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#"}}]})
    assert answers.extract([nested(answers.MAX_DEPTH)], shape) == json.loads(nested(answers.MAX_DEPTH))
    with pytest.raises(answers.Rejected) as rejected:
        answers.extract([nested(answers.MAX_DEPTH + 1)], shape)
    assert rejected.value.errors == ["The JSON nests more than 64 levels deep."]


@pytest.mark.parametrize("over", [0, 1])
def test_all_that_a_turn_says(monkeypatch, over):
    def respond(self, turn):
        for piece in ["x" * 100] * 10 + ["x"] * over:
            turn.observer.text(piece)
        return "Done."

    monkeypatch.setattr(watch, "MAX_TEXT_CHARACTERS", 1000)
    monkeypatch.setattr("segue.testing.ScriptedAgent.respond", respond)
    run = scripted(lambda: agent()("Talk."))
    assert (run.result, type(run.error)) == ((None, AgentError) if over else ("Done.", type(None)))


def through_a_pipe(frame):
    """The frames that arrive, and why the pipe ended."""
    arrived, ended = [], Future()
    pipe.Pipe(Playback([(True, frame)], 0), "The agent").start(arrived.append, ended.set_result)
    return arrived, ended.result(LONG)


def test_the_length_of_a_frame(monkeypatch):
    monkeypatch.setattr(pipe, "MAX_LINE_BYTES", 1 << 20)
    frame = {"a": "x" * ((1 << 20) - len('{"a": ""}\n'))}
    assert through_a_pipe(frame)[0] == [frame]
    arrived, because = through_a_pipe({"a": frame["a"] + "x"})
    assert (arrived, "over 1 MB" in because) == ([], True)


def test_the_depth_of_a_frame():
    assert len(through_a_pipe({"a": DEEP})[0]) == 1
    arrived, because = through_a_pipe({"a": TOO_DEEP})
    assert (arrived, "cannot read" in because) == ([], True)


def test_the_length_of_a_line_that_allow_can_match(here):
    line, policy = "pytest ".ljust(shell.MAX_LINE_CHARACTERS, "x"), Policy("edit", here, ["pytest *"])
    assert [policy.permits(ToolCall("command", "shell", each)) for each in (line, line + "x")] == [True, False]


def test_the_furthest_reset_that_is_believed():
    furthest = time.time() + cooldowns.FURTHEST_RESET_SECONDS
    assert cooldowns.begin("near", "claude", "", furthest - 3600).until >= furthest - 3600
    for account, reset in {"far": furthest + 3600, "never": float("inf")}.items():
        assert cooldowns.begin(account, "claude", "", reset).until <= time.time() + cooldowns.FIRST_SECONDS


PAGED_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    page = int(request["params"].get("cursor", 1))
    result = {"tools": [{"name": f"t{page}"}], "nextCursor": str(page + 1) if page < int(sys.argv[1]) else None}
    if "id" in request:
        print(json.dumps({"id": request["id"], "result": result}), flush=True)
"""


def test_the_pages_of_an_mcp_servers_tools(here):
    def tools(pages):
        server = McpServer("paged", (sys.executable, "-c", PAGED_SERVER, str(pages)))
        with ExitStack() as stack, closing(mcp.Server(server, Settings(here), Host(stack), None, Stop())) as started:
            return started.tools()

    assert len(tools(mcp.MAX_PAGES)) == mcp.MAX_PAGES
    with pytest.raises(AgentError, match="over 100 pages"):
        tools(mcp.MAX_PAGES + 1)


def test_scripts_within_scripts():
    deepest = "eval " * destructive.MAX_DEPTH
    assert destructive.harm(deepest + "ls") is None
    assert "discards" in destructive.harm(deepest + "git reset --hard")
    assert "cannot be checked" in destructive.harm(deepest + "eval ls")


@pytest.mark.parametrize(("name", "start"), [("segue.toml", ""), ("pyproject.toml", "[tool.segue]\n")])
def test_a_file_of_settings(here, name, start):
    text = f"{start}max_usd = 1\n#".ljust(config.MAX_FILE_BYTES, "x").encode()
    (here / name).write_bytes(text)
    assert config.load(here).limits == {"max_usd": 1}
    for content, problem in [
        (text + b"x", "over 2 MB"),
        (f"{start}a = {'[' * 100_000}".encode(), "nest too deeply"),
        (f"{start}max_usd = 1\n".encode("utf-16"), "not UTF-8"),
    ]:
        (here / name).write_bytes(content)
        with pytest.raises(UsageError, match=problem):
            config.load(here)
