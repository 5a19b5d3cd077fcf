"""The `acp` agent, on a stand-in that has only what the protocol requires."""

import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from drivers.harness import Agent, Host, Recorder, say

from segue.agents.driver import Attachment, Function, Position
from segue.agents.drivers.acp import Acp
from segue.agents.drivers.acp.functions import Functions
from segue.agents.errors import AgentError, ConversationLost, Unsupported

# The prompt's last word chooses what it does.
STAND_IN = """
import json, sys

def send(**frame):
    print(json.dumps({"jsonrpc": "2.0", **frame}), flush=True)

def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}})

def ask(method, **params):
    send(id="q", method=method, params={"sessionId": "s", **params})
    return next(frame for frame in frames if frame.get("id") == "q")

frames = map(json.loads, sys.stdin)
command = {"toolCallId": "1", "kind": "execute", "title": "Run it", "rawInput": {"command": ["rm", "a b"]}}
for frame in frames:
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
    if frame["method"] == "session/prompt":
        said = frame["params"]["prompt"][0]["text"]
        match said.split()[-1]:
            case "unknown":
                said = ask("terminal/create")["error"]["message"]
            case "always":
                options = [{"kind": "allow_always", "optionId": "always"}]
                said = ask("session/request_permission", toolCall=command, options=options)["result"]["outcome"]["outcome"]
            case "unasked":
                update("tool_call", status="completed", **command)
            case "max_tokens":
                result["stopReason"] = "max_tokens"
        update("agent_message_chunk", content={"type": "text", "text": said})
    if "id" in frame:
        send(id=frame["id"], result=result)
"""
COMMAND = (sys.executable, "-c", STAND_IN)
ADD = Function("add_up", "Adds.", {"type": "object"})


@pytest.fixture
def acp(tmp_path):
    with ExitStack() as stack:
        yield Agent("acp", Acp(), Host(stack), tmp_path, tmp_path)


def test_it_needs_a_command(acp):
    with pytest.raises(Unsupported, match="command="):
        acp.open()
    assert "command=" in acp.health().advice
    assert acp.health(command=COMMAND).usable


def test_instructions_go_before_the_first_prompt(acp):
    conversation = acp.open(command=COMMAND, instructions="Be brief.")
    assert "Be brief." in say(conversation, "one")
    assert say(conversation, "two") == "two"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"own_tools": False}, {}),
        ({"web_search": True}, {}),
        ({"functions": (ADD,)}, {}),
        ({}, {"model": "other"}),
        ({}, {"files": (Attachment("a.png", "image/png", b""),)}),
    ],
)
def test_what_it_does_not_advertise_is_refused(acp, settings, message):
    with pytest.raises(Unsupported):
        say(acp.open(command=COMMAND, **settings), "hello", **message)


def test_a_conversation_that_it_cannot_load_is_lost(acp):
    say(acp.open(command=COMMAND), "hello")
    with pytest.raises(ConversationLost):
        say(acp.open(Position("s"), command=COMMAND), "hello")


def test_an_unknown_request_gets_a_reply(acp):
    assert "does not support terminal/create" in say(acp.open(command=COMMAND), "unknown")


def test_nothing_is_allowed_for_always(acp):
    assert say(acp.open(command=COMMAND), "always", observer := Recorder()) == "cancelled"
    assert [call.detail for call in observer.asked] == ["rm 'a b'"]


def test_advice_waits_for_a_question(acp):
    conversation, observer = acp.open(command=COMMAND), Recorder(advice=["Wrap it up."])
    assert say(conversation, "unasked", observer) == "unasked"
    assert "session/cancel" not in [frame.get("method") for _, frame in observer.frames]
    assert "Wrap it up." in say(conversation, "always", observer)
    assert not observer.asked


def test_a_forbidden_call_that_it_did_not_ask_about_fails_the_turn(acp):
    conversation = acp.open(command=COMMAND)
    assert say(conversation, "unasked") == "unasked"
    with pytest.raises(AgentError, match="did not ask"):
        say(conversation, "unasked", Recorder(veto=lambda call: "No."))


def test_an_answer_that_was_cut_short_is_no_answer(acp):
    with pytest.raises(AgentError, match="ran out of tokens"):
        say(acp.open(command=COMMAND), "max_tokens")


def test_functions_are_served_only_to_who_has_the_token():
    def status(authorization, body):
        with closing(HTTPConnection(*functions.address)) as connection:
            connection.request("POST", "/mcp", body, {"Authorization": authorization})
            return connection.getresponse().status

    with closing(Functions([ADD], lambda frame: None)) as functions:
        assert status("Bearer wrong", None) == 403
        assert status(functions.authorization, "not JSON") == 400
        assert status(functions.authorization, '{"id": 1, "method": "tools/list"}') == 200
