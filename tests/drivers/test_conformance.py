"""What every driver promises of a turn, tried on the real agents against the scripted model."""

import base64
import json
import shutil
import sys
import threading
from pathlib import Path

import pytest
from drivers.harness import (
    CALL,
    LONG,
    Recorder,
    after,
    eventually,
    every_agent,
    in_background,
    say,
    seen,
)

from segue.agents.driver import Attachment, Function, McpServer, Position, Request
from segue.agents.errors import (
    AgentError,
)
from segue.testing.model_server import script


@every_agent()
def test_turns_share_one_process_and_one_context(agent):
    conversation = agent.open()
    pid, started = conversation.pid, len(agent.host.argvs)
    assert [seen(conversation, tag) for tag in ("#t1", "#t2", "#t3")] == ["#t1", "#t1,#t2", "#t1,#t2,#t3"]
    assert conversation.pid == pid
    assert len(agent.host.argvs) == started


@every_agent()
def test_text_and_tools_are_reported_as_they_happen(agent):
    line, file = "echo 'it'\"'\"'s $HOME' > said.txt", agent.cwd / "made.txt"
    prompt = script({"text": "First.", "shell": line}, {"write": str(file), "content": "x\n"}, {"text": "Last."})
    answer = agent.open().turn(Request(prompt), observer := Recorder())

    assert answer.messages == ["First.", "Last."]
    assert observer.deltas == ["Fir", "st.", "La", "st."]
    command, edit = observer.calls
    assert (command.kind, command.detail) == ("command", line)
    assert (edit.kind, edit.paths) == ("edit", (file,))
    assert not observer.running
    assert (agent.cwd / "said.txt").read_text() == "it's $HOME\n"
    assert file.read_text() == "x\n"
    assert {direction for direction, _ in observer.frames} == {"in", "out"}


@every_agent()
def test_the_conversation_is_named_before_the_prompt_is_sent(agent):
    class Watcher(Recorder):
        def moved(self, position):
            assert bool(self.frames) == bool(position.turn)
            super().moved(position)

    say(agent.open(), "#t1", observer := Watcher())
    assert observer.positions[0] == Position(observer.position.conversation)
    assert bool(observer.position.turn) == agent.traits.forks


@every_agent()
def test_a_model_is_for_one_turn(agent):
    conversation = agent.open()
    default = say(conversation, "#t1").partition(" ")[0]
    other = conversation.turn(Request("#t2", model=agent.traits.other_model), observer := Recorder())
    assert (other.model, other.messages) == (agent.traits.other_model, ["model=other-model seen=#t1,#t2"])
    assert observer.totals[-1].usd is None
    assert say(conversation, "#t3") == f"{default} seen=#t1,#t2,#t3"


@every_agent()
def test_long_prompts_and_instructions_arrive_whole_and_not_in_argv(agent, server):
    prompt, instructions = "pr\u2028ompt é😀 " * 20_000 + "end", "rule\n" * 40_000 + "end"
    say(agent.open(instructions=instructions), prompt)
    history = "".join(message.text for message in server.requests[-1].history)
    assert instructions in (server.requests[-1].instructions if agent.traits.system_prompt else history)
    assert prompt in history
    assert all(len(" ".join(argv)) < 1000 for argv in agent.host.argvs)


@every_agent()
def test_a_prompt_is_only_text(agent, server):
    (agent.cwd / "notes.txt").write_text("what the notes say")
    conversation = agent.open()
    for prompt in ("/clear", "/usage now", "/init", "Look at @notes.txt", "!echo hi"):
        say(conversation, prompt)
        assert any(message.text.strip().endswith(prompt) for message in server.requests[-1].history)
    assert "what the notes say" not in json.dumps(server.requests[-1].body)


@every_agent()
def test_a_prompt_that_is_not_valid_unicode_is_still_answered(agent):
    assert seen(agent.open(), "#t1 \udcff") == "#t1"


@every_agent(has_process=True)
def test_a_wrapper_stands_for_the_program(agent, tmp_path):
    wrapper = tmp_path / "wrapper.py"
    wrapper.write_text("import subprocess, sys\nprint('Welcome!', flush=True)\nsubprocess.run(sys.argv[1:])")
    assert seen(agent.open(command=(sys.executable, str(wrapper), agent.name)), "#t1") == "#t1"
    assert agent.host.argvs[-1][1:3] == [str(wrapper), agent.name]


@every_agent()
def test_commands_find_the_programs_on_segues_own_path(agent):
    (agent.home / "bin/only-here").symlink_to(shutil.which("touch"))
    say(agent.open(), script({"shell": "only-here found"}))
    assert (agent.cwd / "found").exists()


@every_agent()
def test_usage_grows_through_a_turn_and_starts_afresh_with_the_next(agent):
    conversation = agent.open()
    say(conversation, script({"shell": "true"}, {"shell": "true"}), first := Recorder())
    tokens = [total.tokens for total in first.totals]
    assert tokens == sorted(tokens)
    assert {CALL, 2 * CALL} < set(tokens)
    total = first.totals[-1]
    assert (total.input, total.cache_read, total.output) == (300, 120, 30)

    say(conversation, "#t2", second := Recorder())
    assert second.tokens == CALL
    if agent.traits.states_cost:
        assert total.usd == pytest.approx(3 * second.totals[-1].usd)
        assert total.usd > 0


@every_agent()
def test_usage_leaves_out_what_came_before_a_resume_or_a_fork(agent):
    first = agent.open()
    place = after(first, "#t1")
    first.close()
    for start in (place, Position(place.conversation)):
        say(agent.open(start), "#t2", observer := Recorder())
        assert observer.tokens == CALL


@every_agent()
def test_a_missing_directory_is_named(agent):
    with pytest.raises(AgentError, match="nowhere"):
        agent.open(cwd=agent.cwd / "nowhere")


@every_agent()
def test_a_wait_for_a_person_holds_up_no_other_conversation(agent):
    decided = threading.Event()
    waiting = Recorder(approve=lambda call: None if decided.wait(LONG) else "nobody came")
    turn = in_background(say, agent.open(access="full"), script({"shell": "touch allowed"}), waiting)
    eventually(lambda: waiting.asked)
    assert seen(agent.open(), "#t1") == "#t1"
    decided.set()
    turn.result(LONG)
    assert (agent.cwd / "allowed").exists()


@every_agent()
@pytest.mark.parametrize("judge", ["veto", "approve"])
def test_a_refusal_stops_the_call_and_the_model_goes_on_with_the_reason(agent, server, judge):
    file = agent.cwd / "by-edit"
    prompt = script({"shell": "touch by-shell"}, {"write": str(file), "content": "x"}, {"text": "went on"})
    observer = Recorder(**{judge: lambda call: "Not this time."})
    assert say(agent.open(access="full"), prompt, observer) == "went on"
    assert {call.kind for call in observer.seen_by_veto} == {"command", "edit"}
    assert observer.tokens == 3 * CALL
    assert not list(agent.cwd.glob("by-*"))
    if judge == "veto" or agent.traits.tells_why_unapproved:
        assert "Not this time." in json.dumps(server.requests[-1].body)


@every_agent()
def test_a_reading_turn_changes_nothing_and_the_next_one_may(agent):
    conversation = agent.open()
    observer = Recorder(veto=lambda call: None if call.kind == "read" or call.confined else "This turn only reads.")
    steps = [{"shell": "touch by-shell"}, {"shell": "> by-redirection"}, {"write": str(agent.cwd / "by-edit")}]
    for step in steps:
        say(conversation, script(step), observer, readonly=True)
    assert not list(agent.cwd.glob("by-*"))
    say(conversation, script({"shell": "touch later"}))
    assert (agent.cwd / "later").exists()


@every_agent()
def test_a_tools_result_is_reported_and_advice_arrives_within_the_turn(agent, server):
    observer = Recorder()
    observer.advice = lambda: advice.pop() if advice and observer.results else None
    advice, steps = ["Wrap it up."], [{"shell": "echo $((6000 * 7))"}, {"shell": "true"}]
    say(agent.open(access="full"), script(*steps), observer)
    assert "42000" in observer.results[0]
    assert "42000" in json.dumps(server.requests[-1].body)
    assert "Wrap it up." in json.dumps(server.requests[-1].body)
    assert observer.tokens == CALL * len(server.requests)


@every_agent()
def test_functions_need_no_approval_and_servers_are_judged(agent):
    add = Function("add_up", "Adds.", {"type": "object", "properties": {"a": {"type": "integer"}}})
    office = McpServer(
        "office", (sys.executable, str(Path(__file__).with_name("fake_mcp.py")), str(agent.cwd / "mark"))
    )
    observer = Recorder(call=lambda name, arguments: (f"{name} gives {arguments['a'] + 1}", False))
    # For a model that it does not know, Codex offers each tool by name.
    model = "plain-tools" if agent.name == "codex" else None
    prompt = script({"tool": "stamp"}, {"tool": "add_up", "args": {"a": 41}})
    assert "add_up gives 42" in say(agent.open(functions=(add,), servers=(office,)), prompt, observer, model=model)
    assert (agent.cwd / "mark").exists()
    assert {(call.kind, call.name) for call in observer.seen_by_veto if call.kind != "read"} == {
        ("other", "mcp__office__stamp")
    }


@every_agent()
def test_an_image_reaches_the_model(agent, server):
    dot = base64.b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
    )
    say(agent.open(), "#t1", files=(Attachment("dot.png", "image/png", dot),))
    assert server.requests[-1].attachments == ["image/png"]


@every_agent()
def test_health_spends_nothing_and_shows_no_key(agent, server):
    health = agent.health()
    assert health.usable
    assert health.version[0].isdigit()
    assert health.pays
    assert "dummy" not in repr(health)
    assert not server.requests
