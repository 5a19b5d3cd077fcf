"""The built-in agent's model requests and its record, on the real provider clients."""

import json
import os
import sys
import time

import pytest
from drivers.harness import LONG, Recorder, eventually, in_background, say
from drivers.test_api_tools import MODEL, api, talk  # noqa: F401
from support import of_type, posix_only

from segue.agents.driver import Attachment, Position, Request
from segue.agents.errors import AgentError, AgentMissing, ConversationLost, LimitReached, NotLoggedIn, Unsupported
from segue.testing import model_server
from segue.testing.model_server import follow_script, script
from segue.testing.programs import isolated

# ruff: noqa: F811  The imported fixture is named again by each test.

MODELS = [MODEL, "openai:some-model", "openai-chat:local", "deepseek:deepseek-chat", "ollama:llama3"]
each_protocol = pytest.mark.parametrize("model", MODELS[:3])


@pytest.fixture(autouse=True)
def brief_backoff(monkeypatch):
    monkeypatch.setattr("segue.agents.drivers.api.client.BACKOFF", (0.01, 0.01, 0.01))


def seen(conversation, tag, observer=None):
    return talk(conversation, tag, observer).partition("seen=")[2]


@pytest.mark.parametrize("model", MODELS)
def test_a_turn_streams_uses_tools_and_counts_each_request(api, model):
    prompt = script({"text": "First.", "write": "a.txt", "content": "x"}, {"text": "Last."})
    answer = api.open().turn(Request(prompt, model), observer := Recorder())
    assert (answer.messages, answer.model, observer.models) == (["First.", "Last."], model, [model])
    assert observer.deltas == ["Fir", "st.", "La", "st."]
    assert [total.tokens for total in observer.totals] == [150, 300]
    assert (observer.totals[-1].cache_read, observer.totals[-1].usd) == (80, None)
    assert (api.cwd / "a.txt").read_text() == "x"
    json.dumps(observer.frames)


def test_a_conversation_moves_between_providers(api):
    conversation = api.open()
    for number, model in enumerate(MODELS):
        say(conversation, f"#t{number} " + script({"tool": "list"}), model=model)
    assert seen(conversation, "#t5") == "#t0,#t1,#t2,#t3,#t4,#t5"


def test_the_prompt_is_cached_and_its_start_never_changes(api, server):
    conversation = api.open()
    talk(conversation, "#t1")
    talk(conversation, "#t2", readonly=True)
    first, second = (request.body for request in server.requests)
    assert "cache_control" in json.dumps(first)
    assert (first["system"], first["tools"]) == (second["system"], second["tools"])


@each_protocol
def test_without_tools_it_is_a_plain_model_call(api, server, model):
    say(api.open(own_tools=False), "Hello.", model=model)
    [request] = server.requests
    assert (request.tools, request.instructions, len(request.history)) == ({}, "", 1)


@each_protocol
def test_attachments_arrive_and_are_remembered(api, server, model):
    files = (Attachment("a.png", "image/png", b"\xffan image"), Attachment("b.pdf", "application/pdf", b"%PDF-1"))
    say(api.open(), "#t1", observer := Recorder(), model=model, files=files)
    say(api.open(observer.position), "#t2", model=model)
    for request in server.requests:
        assert "/2FuIGltYWdl" in json.dumps(request.body)
        assert "JVBERi0x" in json.dumps(request.body)


def test_web_search_is_the_providers_own(api, server):
    conversation = api.open(web_search=True)
    for model in MODELS[:2]:
        say(conversation, "#t1", model=model)
        assert "web_search" in server.requests[-1].tools
    with pytest.raises(Unsupported, match="no web search"):
        say(conversation, "#t2", model="ollama:llama3")


@pytest.mark.parametrize("model", [None, "claude-haiku-4-5", "nobody:model", "openai:"])
def test_a_model_must_be_named_with_its_provider(api, model):
    with pytest.raises(Unsupported, match='model="anthropic:'):
        say(api.open(), "#t1", model=model)


def test_the_conversations_env_is_laid_over_segues(api, server):
    given = (("ANTHROPIC_API_KEY", os.environ.pop("ANTHROPIC_API_KEY")),)
    with pytest.raises(NotLoggedIn, match="ANTHROPIC_API_KEY"):
        talk(api.open(), "#t1")
    assert seen(api.open(env=given), "#t1") == "#t1"


def test_an_address_with_no_scheme_is_named(api, server):
    with pytest.raises(Unsupported, match="ANTHROPIC_BASE_URL must begin"):
        talk(api.open(env=(("ANTHROPIC_BASE_URL", server.url.removeprefix("http://")),)), "#t1")


def test_a_missing_extra_is_installed_from_the_projects_path(api, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    with pytest.raises(AgentMissing, match=r'pip install -e ".+\[api\]"'):
        api.open()
    assert not api.health().usable


def block(index, **content):
    return [
        {"type": "content_block_start", "index": index, "content_block": content},
        {"type": "content_block_stop", "index": index},
    ]


def answer_first_with(monkeypatch, stop_reason, *blocks):
    """For what a script cannot say. Only for Anthropic's protocol."""

    def once(request, reply):
        monkeypatch.setattr(model_server, "render", render)
        whole, (start, *_, delta, stop) = render(request, reply)
        content = [event for index, each in enumerate(blocks) for event in block(index, **each)]
        return whole, [start, *content, delta | {"delta": {"stop_reason": stop_reason}}, stop]

    render = model_server.render
    monkeypatch.setattr(model_server, "render", once)


def test_the_results_of_one_response_go_back_together_and_advice_follows_them(api, server, monkeypatch):
    answer_first_with(
        monkeypatch,
        "tool_use",
        *({"type": "tool_use", "id": name, "name": name, "input": {}} for name in ("list", "nope")),
    )
    talk(api.open(), "#t1", observer := Recorder(advice=["Wrap up."]))
    assert [part["type"] for part in server.requests[1].body["messages"][-1]["content"]] == ["tool_result"] * 2 + [
        "text"
    ]
    assert "no such tool" in observer.results[1]


def test_a_search_is_shown_and_a_paused_response_goes_on(api, monkeypatch):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    answer_first_with(monkeypatch, "pause_turn", search, found)
    assert seen(api.open(web_search=True), "#t1", observer := Recorder()) == "#t1"
    assert [call.name for call in observer.calls] == ["WebSearch"]


def test_a_response_that_is_always_paused_and_empty_is_given_up_on(api, server, monkeypatch):
    def paused(request, reply):
        whole, (start, *_, delta, stop) = render(request, reply)
        return whole, [start, delta | {"delta": {"stop_reason": "pause_turn"}}, stop]

    render = model_server.render
    monkeypatch.setattr(model_server, "render", paused)
    server.brain = lambda request: {"text": "x"} if len(server.requests) < 10 else {"status": 400}
    with pytest.raises(AgentError, match="ended early"):
        talk(api.open(), "#t1", observer := Recorder())
    assert (len(server.requests), observer.tokens) == (4, 4 * 150)


def test_an_event_of_the_wrong_shape_is_the_agents_error(api, monkeypatch):
    monkeypatch.setattr(model_server, "render", lambda request, reply: ({}, [{"type": "message_start", "message": 7}]))
    with pytest.raises(AgentError, match="cannot read"):
        talk(api.open(), "#t1")


def test_an_answer_that_is_cut_off_is_no_answer(api, monkeypatch):
    answer_first_with(monkeypatch, "max_tokens", {"type": "text", "text": "Half an"})
    with pytest.raises(AgentError, match="cut off"):
        talk(api.open(), "#t1")


# Failures


@each_protocol
@pytest.mark.parametrize(
    "failure", [{"status": 500}, {"status": 529}, {"drop": True}, {"status": 429, "retry_after": 0}]
)
def test_a_passing_failure_is_tried_again(api, model, failure):
    assert say(api.open(), script(failure | {"times": 2}), observer := Recorder(), model=model) == "recovered"
    assert len(observer.notices) == 2


def test_retries_come_to_an_end(api, server):
    with pytest.raises(AgentError, match="503: unwell"):
        talk(api.open(), script({"status": 503, "message": "unwell"}))
    assert len(server.requests) == 4


@each_protocol
def test_a_wrong_key_and_a_long_limit_fail_at_once(api, server, model):
    with pytest.raises(NotLoggedIn, match="_API_KEY"):
        say(api.open(), script({"status": 401}), model=model)
    with pytest.raises(LimitReached) as stated:
        say(api.open(), script({"status": 429, "retry_after": 900}), model=model)
    with pytest.raises(LimitReached) as unstated:
        say(api.open(), script({"status": 429}), model=model)
    assert stated.value.resets_at == pytest.approx(time.time() + 900, abs=LONG)
    assert unstated.value.resets_at is None
    assert len(server.requests) == 3


def test_an_empty_account_is_not_waited_for(api, server):
    with pytest.raises(AgentError, match="Add credit") as raised:
        say(api.open(), script({"status": 402}), model="deepseek:deepseek-chat")
    assert (isinstance(raised.value, LimitReached), len(server.requests)) == (False, 1)


def test_an_interrupt_ends_a_request_that_hangs(api, server):
    conversation = api.open()
    turn = in_background(talk, conversation, "#t1 " + script({"sleep": 600}))
    eventually(lambda: server.requests)
    conversation.interrupt()
    with pytest.raises(AgentError, match="interrupted"):
        turn.result(LONG)
    assert seen(conversation, "#t2") == "#t1,#t2"


def test_a_budget_that_ends_the_turn_runs_no_tool_and_loses_no_response(api, server):
    class Spent(Recorder):
        def spent(self, total, model):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        talk(api.open(), script({"write": "a.txt"}), observer := Spent())
    assert not (api.cwd / "a.txt").exists()
    talk(api.open(Position(observer.position.conversation)), "#t2")
    assert [message.role for message in server.requests[-1].history] == ["user", "call", "result", "user"]
    assert "interrupted" in server.requests[-1].history[2].text


# The record


def test_a_fork_refers_to_its_parent(api):
    original, places = api.open(), []
    for tag in ("#t1", "#t2"):
        talk(original, tag, observer := Recorder())
        places.append(observer.position)
    assert seen(api.open(places[0]), "#t3", fork := Recorder()) == "#t1,#t3"
    assert seen(api.open(fork.position), "#t4") == "#t1,#t3,#t4"
    assert seen(api.open(Position(places[0].conversation)), "#t5") == "#t1,#t2,#t5"
    assert '"#t1"' not in json.dumps(api.host.recall(fork.position.conversation))
    for lost in (Position("unknown"), Position(places[0].conversation, "unknown")):
        with pytest.raises(ConversationLost):
            api.open(lost)


def summarising(step):
    return lambda request: step(request) if request.tools else {"text": "THE NOTES"}


def test_a_long_conversation_is_compacted_and_its_earlier_turns_can_still_be_forked(api, server):
    server.brain = summarising(follow_script)
    conversation = api.open(env=(("SEGUE_CONTEXT_TOKENS", "1000"),))
    talk(conversation, "#t1", first := Recorder())
    assert seen(conversation, "#t2 " + "long " * 500, second := Recorder()) == "#t2"
    assert "#t1" in server.requests[1].history[0].text
    assert "THE NOTES" not in "".join(second.deltas)
    assert second.tokens == 300
    assert seen(api.open(second.position), "#t3") == "#t2,#t3"
    assert "THE NOTES" in server.requests[-1].history[0].text
    assert seen(api.open(first.position), "#t4") == "#t1,#t4"


def test_a_request_refused_as_too_long_is_compacted_and_keeps_its_prompt_and_newest_result(api, server):
    (api.cwd / "a.txt").write_text("the content")
    too_long = {"status": 400, "message": "prompt is too long: 300000 tokens > 200000 maximum"}
    steps = iter([{"tool": "list"}, {"tool": "read", "args": {"path": "a.txt"}}, too_long, {"text": "done"}])
    server.brain = summarising(lambda request: next(steps))
    assert talk(api.open(), "The task.") == "done"
    notes, *rest = (message.text for message in server.requests[-1].history)
    assert notes.endswith("THE NOTES")
    assert rest == ["The task.", "read", "1\tthe content"]


def test_a_prompt_that_cannot_fit_does_not_spoil_the_conversation(api, server):
    too_long = {"status": 400, "message": "prompt is too long: 300000 tokens > 200000 maximum"}
    server.brain = summarising(lambda request: too_long if "huge" in str(request.history) else {"text": "fits"})
    conversation = api.open()
    with pytest.raises(AgentError, match="Send less"):
        talk(conversation, "Something huge.")
    assert talk(conversation, "Something small.") == "fits"


@posix_only
def test_a_killed_run_goes_on_from_its_last_request(project, server, tmp_path):
    project.env |= isolated("api", server, tmp_path / "home").environ
    steps = [{"shell": "echo once >> log"}, {"sleep": 600}]
    server.brain = lambda request: steps.pop(0) if steps else {"text": "finished"}
    project.write(f"@flow\ndef main():\n    return agent('api', model={MODEL!r}, access='full')('Work.')")
    running = project.start("run", "flow.py", "--id", "r")
    eventually(lambda: not steps)
    running.kill()
    running.communicate()
    eventually(lambda: "interrupted" in project.segue("ls").stdout)
    events = [json.loads(line) for line in project.resume("--json").stdout.splitlines()]
    assert of_type(events, "conversation", how="continued")
    assert of_type(events, "run_done", result="finished")[0]["usage"]["usd"] > 0
    assert [message.role for message in server.requests[-1].history] == ["user", "call", "result", "user"]
    assert (project.folder / "log").read_text() == "once\n"
