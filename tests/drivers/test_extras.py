"""What every driver owes beyond a plain turn: results, functions, servers, advice, files and stopping."""

import base64
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from drivers.harness import Recorder, say

from segue.agents.driver import Attachment, Function, McpServer
from segue.agents.drivers import own_mcp
from segue.agents.errors import AgentError, Unsupported
from segue.testing.model_server import script

CALL = 150
ADD = Function("add_up", "Adds.", {"type": "object", "properties": {"a": {"type": "integer"}}})
USE_ADD = {"tool": "add_up", "args": {"a": 41}}
PNG = base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC")
PDF = b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"


class Spent(Exception):
    pass


def add(name, arguments):
    return f"{name} gives {arguments['a'] + 1}", False


def plain(agent):
    """For a model that it does not know, Codex offers each tool by name, and not through JavaScript."""
    return {"model": "plain-tools"} if agent.name == "codex" else {}


def sent(server):
    return json.dumps(server.requests[-1].body)


def test_a_tool_ends_with_its_result(agent):
    say(agent.open(access="full"), script({"shell": "echo $((6 * 7))"}), observer := Recorder())
    assert len(observer.results) == 1
    assert "42" in observer.results[0]


def test_the_model_is_named_before_anything_is_spent(agent, server):
    observer, named = Recorder(), []
    observer.using = lambda model: named.append((model, len(server.requests)))
    say(agent.open(), "#t1", observer)
    [(model, requests)] = named
    assert requests == 0
    assert model is None or server.requests[-1].model in model


@pytest.mark.parametrize("method", ["veto", "tool_started", "spent", "call", "advice"])
def test_an_observer_that_raises_ends_the_spending(agent, server, method):
    observer = Recorder(call=add)
    record = getattr(observer, method)

    def fail(*args):
        record(*args)
        raise Spent

    setattr(observer, method, fail)
    step = USE_ADD if method == "call" else {"shell": "touch ran"}
    conversation = agent.open(access="full", functions=(ADD,))
    with pytest.raises(Spent):
        say(conversation, "#t1 " + script(step, step, step), observer, **plain(agent))
    assert len(server.requests) == 1
    assert observer.tokens > CALL - 10  # A stream that is cut short may not have told all its output.
    if method in ("veto", "tool_started"):
        assert not (agent.cwd / "ran").exists()
    assert say(conversation, "#t2").endswith("#t2")


@pytest.mark.parametrize("access", ["read", "edit", "full"])
def test_a_function_needs_no_approval(agent, access):
    observer = Recorder(call=add, veto=lambda call: "No.", approve=lambda call: "No.")
    answer = say(agent.open(access=access, functions=(ADD,)), script(USE_ADD), observer, **plain(agent))
    assert "add_up gives 42" in answer
    assert "add_up gives 42" in observer.results[0]
    assert [(call.name, call.detail) for call in observer.calls] == [("add_up", '{"a": 41}')]


def test_a_function_that_fails_tells_the_model_why(agent):
    observer = Recorder(call=lambda name, arguments: ("Out of fingers.", True))
    assert "Out of fingers." in say(agent.open(functions=(ADD,)), script(USE_ADD), observer, **plain(agent))


def test_functions_are_there_in_a_fork(agent):
    say(agent.open(functions=(ADD,)), "#t1", first := Recorder(), **plain(agent))
    fork = agent.open(first.position, functions=(ADD,))
    assert "gives 42" in say(fork, script(USE_ADD), Recorder(call=add), **plain(agent))


def test_a_function_added_later_works_or_is_refused(agent, server):
    say(agent.open(), "#t1", first := Recorder())
    try:
        answer = say(agent.open(first.position, functions=(ADD,)), script(USE_ADD), Recorder(call=add), **plain(agent))
    except Unsupported:
        assert len(server.requests) == 1
    else:
        assert "gives 42" in answer


def test_a_server_on_stdio_gets_its_environment_in_private(agent):
    fake = Path(__file__).with_name("fake_mcp.py")
    code = f"import os, runpy, sys; sys.argv[1:] = [os.environ['MARK']]; runpy.run_path({str(fake)!r})"
    mark = agent.cwd / "private-name"
    office = McpServer("office", (sys.executable, "-c", code), env=(("MARK", str(mark)),))
    conversation, observer = agent.open(servers=(office,), functions=(ADD,)), Recorder(call=add)
    assert "gives 42" in say(conversation, script({"tool": "stamp"}, USE_ADD), observer, **plain(agent))
    assert mark.exists()
    assert ("other", "mcp__office__stamp") in [(call.kind, call.name) for call in observer.seen_by_veto]
    assert "private-name" not in str(agent.host.argvs)


class EchoesItsKey(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if message.get("method") == "tools/call":
            reply = own_mcp.call_reply(message, f"key={self.headers['X-Key']}")
        else:
            reply = own_mcp.routine_reply(message, [ADD])
        body = json.dumps(reply).encode() if "id" in message else b""
        self.send_response(200 if body else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_error(405)


def test_a_server_at_a_url_gets_its_headers_in_private(agent):
    with ThreadingHTTPServer(("127.0.0.1", 0), EchoesItsKey) as web:
        threading.Thread(target=web.serve_forever, args=(0.02,), daemon=True).start()
        remote = McpServer("remote", url=f"http://127.0.0.1:{web.server_port}/", headers=(("X-Key", "hush"),))
        try:
            assert "key=hush" in say(agent.open(servers=(remote,)), script(USE_ADD), **plain(agent))
        finally:
            web.shutdown()
    assert "hush" not in str(agent.host.argvs)


def test_a_server_that_does_not_start_is_an_error(agent, server):
    with pytest.raises(AgentError, match="broken"):
        say(agent.open(servers=(McpServer("broken", (sys.executable, "-c", "pass")),)), "#t1")
    assert not server.requests


def test_its_own_tools_are_withheld_or_that_is_refused(agent, server):
    try:
        say(agent.open(own_tools=False, functions=(ADD,)), "#t1")
    except Unsupported:
        assert not server.requests
    else:
        assert [name for name in server.requests[-1].tools if not name.endswith("add_up")] == []


@pytest.mark.parametrize("wanted", [False, True])
def test_web_search_is_as_asked_or_refused(agent, server, wanted):
    try:
        say(agent.open(web_search=wanted, env=(("ENABLE_TOOL_SEARCH", "false"),)), "#t1", **plain(agent))
    except Unsupported:
        assert wanted
        assert not server.requests
    else:
        assert any("websearch" in name.lower().replace("_", "") for name in server.requests[-1].tools) == wanted


@pytest.mark.parametrize("way", ["works", "fails", "refused", "edit", "function"])
def test_advice_reaches_the_model_with_the_next_request(agent, server, way):
    steps = {"fails": {"shell": "exit 3"}, "edit": {"write": str(agent.cwd / "a"), "content": "x"}, "function": USE_ADD}
    observer = Recorder(advice=["Wrap it up."], call=add, veto=lambda call: "No." if way == "refused" else None)
    model = plain(agent) if way == "function" else {}
    say(agent.open(functions=(ADD,)), script(steps.get(way, {"shell": "true"})), observer, **model)
    assert "Wrap it up." in json.dumps(server.requests[1].body)


def test_an_image_reaches_the_model(agent, server):
    say(agent.open(), "#t1", files=(Attachment("dot.png", "image/png", PNG),))
    assert "image/png" in sent(server)
    assert "iVBORw0KGgo" in sent(server)


def test_a_pdf_reaches_the_model_or_is_refused(agent, server):
    try:
        say(agent.open(), "#t1", files=(Attachment("a.pdf", "application/pdf", PDF),))
    except Unsupported:
        assert not server.requests
    else:
        assert base64.b64encode(PDF).decode() in sent(server)


def test_an_edit_inside_the_directory_can_be_refused_with_a_reason(agent):
    file = agent.cwd / "held.txt"
    observer = Recorder(veto=lambda call: "Another turn holds it." if file in call.paths else None)
    assert "Another turn holds it." in say(agent.open(), script({"write": str(file), "content": "x"}), observer)
    assert not file.exists()
