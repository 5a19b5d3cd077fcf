"""What every driver promises, tried on the real programs against the scripted model."""

import json
import os
import shutil
import signal
import sys
import threading
import time
import uuid

import pytest
from drivers.harness import LONG, Recorder, Sleeper, eventually, in_background, is_running, only, say

from segue.agents.driver import Position, Request
from segue.agents.errors import (
    AgentCrashed,
    AgentError,
    AgentMissing,
    ConversationLost,
    LimitReached,
    NotLoggedIn,
)
from segue.testing.model_server import follow_script, script

CALL = 150  # The tokens of one call to the scripted model.


def seen(conversation, tag, observer=None):
    """The tags of the prompts that the model is shown."""
    return say(conversation, tag, observer).partition("seen=")[2]


def after(conversation, prompt) -> Position:
    say(conversation, prompt, observer := Recorder())
    return observer.position


def edit_codex_config(agent, old, new):
    config = agent.home / ".codex/config.toml"
    config.write_text(config.read_text().replace(old, new))


# Turns


def test_turns_share_one_process_and_one_context(agent):
    conversation = agent.open()
    pid = conversation.pid
    assert [seen(conversation, tag) for tag in ("#t1", "#t2", "#t3")] == ["#t1", "#t1,#t2", "#t1,#t2,#t3"]
    assert conversation.pid == pid
    assert len(agent.host.argvs) == 1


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


def test_the_conversation_is_named_before_the_prompt_is_sent(agent):
    class Watcher(Recorder):
        def moved(self, position):
            assert bool(self.frames) == bool(position.turn)
            super().moved(position)

    say(agent.open(), "#t1", observer := Watcher())
    before, end = observer.positions
    assert before == Position(end.conversation)


def test_a_model_is_for_one_turn(agent):
    conversation = agent.open()
    default = conversation.turn(Request("#t1"), Recorder()).model
    other = conversation.turn(Request("#t2", model="other-model"), observer := Recorder())
    assert (other.model, other.messages) == ("other-model", ["model=other-model seen=#t1,#t2"])
    assert observer.totals[-1].usd is None
    assert say(conversation, "#t3") == f"model={default} seen=#t1,#t2,#t3"


def test_the_default_model_is_the_users_own_even_after_a_resume(agent):
    if agent.name == "claude":
        (agent.home / ".claude").mkdir(exist_ok=True)
        (agent.home / ".claude/settings.json").write_text('{"model": "my-model"}')
    else:
        edit_codex_config(agent, "model_provider =", 'model = "my-model"\nmodel_provider =')
    first = agent.open()
    assert say(first, "#t1").startswith("model=my-model ")
    say(first, "#t2", observer := Recorder(), model="other-model")
    first.close()
    assert say(agent.open(Position(observer.position.conversation)), "#t3").startswith("model=my-model ")


def test_long_prompts_and_instructions_arrive_whole_and_not_in_argv(agent, server):
    prompt, instructions = "pr\u2028ompt é😀 " * 20_000 + "end", "rule\n" * 40_000 + "end"
    say(agent.open(instructions=instructions), prompt)
    assert instructions in server.requests[-1].instructions
    assert any(prompt in message.text for message in server.requests[-1].history)
    assert len(" ".join(agent.host.argvs[0])) < 1000


def test_a_prompt_is_only_text(agent, server):
    (agent.cwd / "notes.txt").write_text("the file's content")
    conversation = agent.open()
    for prompt in ("/clear", "/usage now", "Look at @notes.txt", "!echo hi"):
        say(conversation, prompt)
        assert prompt in [message.text.strip() for message in server.requests[-1].history]
    assert "the file's content" not in json.dumps(server.requests[-1].body)


def test_a_prompt_that_is_not_valid_unicode_is_still_answered(agent):
    assert seen(agent.open(), "#t1 \udcff") == "#t1"


def test_a_wrapper_stands_for_the_program(agent, tmp_path):
    wrapper = tmp_path / "wrapper.py"
    wrapper.write_text("import subprocess, sys\nprint('Welcome!', flush=True)\nsubprocess.run(sys.argv[1:])")
    assert seen(agent.open(command=(sys.executable, str(wrapper), agent.name)), "#t1") == "#t1"
    assert agent.host.argvs[0][1:3] == [str(wrapper), agent.name]


def test_commands_get_the_conversations_env_and_no_dotenv(agent):
    (agent.cwd / ".env").write_text("FROM_DOTENV=loaded\n")
    line = 'echo "$GIVEN,$FROM_DOTENV" > env.txt'
    say(agent.open(env=(("GIVEN", "yes"),)), script({"shell": line}))
    assert (agent.cwd / "env.txt").read_text() == "yes,\n"


def test_commands_find_the_programs_on_segues_own_path(agent):
    (agent.home / "bin/only-here").symlink_to(shutil.which("touch"))
    say(agent.open(), script({"shell": "only-here found"}))
    assert (agent.cwd / "found").exists()


# Usage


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
    if agent.name == "claude":
        assert total.usd == pytest.approx(3 * second.totals[-1].usd)
        assert total.usd > 0


def test_usage_leaves_out_what_came_before_a_resume_or_a_fork(agent):
    first = agent.open()
    place = after(first, "#t1")
    first.close()
    for start in (place, Position(place.conversation)):
        say(agent.open(start), "#t2", observer := Recorder())
        assert observer.tokens == CALL


def delegate(agent, server, *steps):
    """A step that starts a sub-agent, which then takes `steps`."""
    if agent.name == "claude":
        task = {"description": "help", "subagent_type": "general-purpose", "prompt": script(*steps)}
        return {"tool": "Agent", "args": task}

    def brain(request):
        if any("@@" in message.text for message in request.history):
            return follow_script(request)
        return steps[sum(message.role == "result" for message in request.history)]

    server.brain = brain
    return {"tool": "spawn_agent", "args": {"task_name": "help", "message": "Help.", "fork_turns": "none"}}


def test_a_sub_agent_is_judged_and_counted_but_not_quoted(agent, server):
    steps = [delegate(agent, server, {"shell": "touch helped"}, {"text": "from the sub-agent"})]
    if agent.name == "codex":
        steps.append({"tool": "wait_agent"})
    answer = agent.open(access="full").turn(Request(script(*steps, {"text": "mine"})), observer := Recorder())
    assert answer.messages == ["mine"]
    assert "".join(observer.deltas) == "mine"
    assert "touch helped" in [call.detail for call in observer.seen_by_veto]
    assert (agent.cwd / "helped").exists()
    assert observer.tokens == CALL * len(server.requests)


@only("codex")
def test_a_sub_agent_does_not_outlive_the_turn(agent, server):
    sleeper = Sleeper(agent.cwd)
    spawn = delegate(agent, server, {"shell": sleeper.command}, {"text": "late"})
    scripted = server.brain

    def brain(request):
        if (step := scripted(request)) == {"text": "mine"}:
            eventually(sleeper.running)
        return step

    server.brain = brain
    assert say(agent.open(), script(spawn, {"text": "mine"})) == "mine"
    eventually(lambda: not sleeper.running())


# Going on, and forking


def test_a_fork_sees_only_the_turns_up_to_its_place(agent, server):
    original = agent.open(instructions="Keep to the rules.")
    first = after(original, "#t1")
    after(original, "#t2")
    fork = agent.open(first, instructions="Keep to the rules.")
    assert seen(fork, "#t3", observer := Recorder()) == "#t1,#t3"
    assert server.requests[-1].instructions.count("Keep to the rules.") == 1
    assert observer.position.conversation != first.conversation
    assert seen(original, "#t4") == "#t1,#t2,#t4"
    assert seen(agent.open(observer.position), "#t5") == "#t1,#t3,#t5"


def test_a_conversation_can_be_forked_while_it_works(agent):
    sleeper, original = Sleeper(agent.cwd), agent.open()
    first = after(original, "#t1")
    turn = in_background(say, original, "#t2 " + script({"shell": sleeper.command}))
    eventually(sleeper.running)
    assert seen(agent.open(first), "#t3") == "#t1,#t3"
    assert not turn.done()


def test_a_killed_conversation_goes_on_at_its_head_or_at_a_turn(agent):
    sleeper, killed = Sleeper(agent.cwd), agent.open()
    first = after(killed, "#t1")
    turn = in_background(say, killed, "#t2 " + script({"shell": sleeper.command}), observer := Recorder())
    eventually(sleeper.running)
    os.kill(killed.pid, signal.SIGKILL)
    with pytest.raises(AgentCrashed, match="killed by signal 9"):
        turn.result(LONG)
    assert not observer.running
    assert not sleeper.running()

    # The agent may have had no time to write down the last prompt.
    assert seen(agent.open(observer.position), "#t3", resumed := Recorder()) in ("#t1,#t2,#t3", "#t1,#t3")
    assert resumed.position.conversation == first.conversation
    assert seen(agent.open(first), "#t4") == "#t1,#t4"


@pytest.mark.parametrize("fork", [False, True])
def test_a_conversation_moves_to_another_directory(agent, outside, fork):
    first = agent.open()
    place = after(first, "#t1")
    first.close()
    shutil.rmtree(agent.cwd)
    moved = agent.open(place if fork else Position(place.conversation), cwd=outside)
    say(moved, script({"shell": "touch here"}))
    assert (outside / "here").exists()
    assert seen(moved, "#t2") == "#t1,#t2"


def assert_lost(agent, server, start):
    calls = len(server.requests)
    with pytest.raises(ConversationLost):
        say(agent.open(start), "#t9")
    assert len(server.requests) == calls


def test_a_deleted_record_is_a_lost_conversation(agent, server):
    first = agent.open()
    place = after(first, "#t1")
    os.kill(first.pid, signal.SIGKILL)
    with pytest.raises(AgentCrashed):
        say(first, script({"sleep": LONG}))
    shutil.rmtree(agent.home / {"claude": ".claude/projects", "codex": ".codex/sessions"}[agent.name])
    server.requests.clear()
    assert_lost(agent, server, Position(place.conversation))
    assert_lost(agent, server, place)


def test_an_unknown_place_is_a_lost_conversation(agent, server):
    place = after(agent.open(), "#t1")
    assert_lost(agent, server, Position(place.conversation, str(uuid.uuid4())))
    assert_lost(agent, server, Position("--help"))


def test_a_conversation_that_never_got_a_turn_is_lost(agent, server):
    class Stopper(Recorder):
        def moved(self, position):
            super().moved(position)
            os.kill(first.pid, signal.SIGKILL)
            eventually(lambda: not is_running(first.pid))

    first = agent.open()
    with pytest.raises(AgentCrashed):
        say(first, "#t1", observer := Stopper())
    assert_lost(agent, server, observer.position)


# Interrupts


def test_an_interrupt_ends_the_command_and_keeps_the_conversation(agent):
    sleeper, conversation = Sleeper(agent.cwd), agent.open()
    turn = in_background(say, conversation, "#t1 " + script({"shell": sleeper.command}), observer := Recorder())
    eventually(sleeper.running)
    conversation.interrupt()
    with pytest.raises(AgentError, match="interrupted"):
        turn.result(LONG)
    eventually(lambda: not sleeper.running())
    assert observer.position.turn
    assert not observer.running
    assert observer.tokens == CALL
    assert seen(agent.open(observer.position), "#t2") == "#t1,#t2"
    assert seen(conversation, "#t3", later := Recorder()) == "#t1,#t3"
    assert later.tokens == CALL


def test_an_interrupt_that_finds_no_turn_ends_the_next_one_only(agent, server):
    conversation = agent.open()
    conversation.interrupt()
    with pytest.raises(AgentError, match="interrupted"):
        say(conversation, "#t1", observer := Recorder())
    assert not server.requests
    assert not observer.positions
    assert seen(conversation, "#t2") == "#t2"


def test_an_interrupt_right_behind_the_prompt_is_not_lost(agent):
    class Hasty(Recorder):
        def frame(self, direction, frame):
            conversation.interrupt()

    conversation = agent.open()
    for _ in range(3):
        with pytest.raises(AgentError, match="interrupted"):
            say(conversation, script({"sleep": 600}), Hasty())
        assert say(conversation, script({"text": "mine"})) == "mine"


def test_what_the_observer_raises_stops_the_agent_first(agent):
    class Unwind(BaseException):
        pass

    def approve(call):
        raise Unwind

    conversation = agent.open(access="full")
    with pytest.raises(Unwind):
        say(
            conversation,
            script({"shell": "touch ran"}, {"sleep": 600}),
            observer := Recorder(approve=approve),
        )
    assert observer.position.turn
    assert seen(conversation, "#t2") == "#t2"
    assert not (agent.cwd / "ran").exists()


def test_closing_ends_a_running_turn_and_its_command(agent):
    sleeper, conversation = Sleeper(agent.cwd), agent.open()
    turn = in_background(say, conversation, script({"shell": sleeper.command}))
    eventually(sleeper.running)
    conversation.close()
    conversation.close()
    with pytest.raises(AgentError):
        turn.result(LONG)
    eventually(lambda: not sleeper.running())
    with pytest.raises(AgentError, match="closed"):
        say(conversation, "#t2")


@only("codex")
def test_a_command_left_running_ends_with_the_turn(agent, server):
    sleeper = Sleeper(agent.cwd)

    def brain(request):
        if request.history[-1].role != "result":
            return {"tool": "exec_command", "args": {"cmd": sleeper.command, "yield_time_ms": 250}}
        eventually(sleeper.running)
        return {"text": "left it"}

    server.brain = brain
    assert say(agent.open(), "Go.", observer := Recorder(), model="plain-tools") == "left it"
    assert not observer.running
    eventually(lambda: not sleeper.running())


@only("claude")
@pytest.mark.parametrize(
    "step",
    [
        {"tool": "AskUserQuestion"},
        {"tool": "EnterPlanMode"},
        {"tool": "ScheduleWakeup"},
        {"tool": "Bash", "args": {"command": "sleep 0.2", "run_in_background": True}},
    ],
    ids=lambda step: step["tool"],
)
def test_tools_that_wait_for_a_person_or_outlive_the_turn_are_withheld(agent, server, step):
    conversation = agent.open()
    say(conversation, script(step))
    offered = server.requests[0].tools
    assert not {"AskUserQuestion", "EnterPlanMode", "ScheduleWakeup"} & set(offered)
    assert "run_in_background" not in offered["Bash"]["input_schema"]["properties"]
    assert seen(conversation, "#t2") == "#t2"


# Failures


def test_a_failed_turn_names_its_cause_and_the_conversation_goes_on(agent):
    conversation = agent.open()
    with pytest.raises(AgentError, match="the model is unwell") as raised:
        say(
            conversation,
            "#t1 " + script({"status": 400, "message": "the model is unwell"}),
            failed := Recorder(),
        )
    assert type(raised.value) is AgentError
    assert not failed.deltas
    assert seen(agent.open(failed.position), "#t2") == "#t1,#t2"
    assert seen(conversation, "#t3") == "#t1,#t3"


def test_a_rate_limit_is_a_limit(agent):
    with pytest.raises(LimitReached):
        say(agent.open(), script({"status": 429}))


@only("codex")
def test_a_usage_limit_says_when_it_lifts_and_costs_nothing(agent):
    resets_at = int(time.time()) + 3 * 86400
    limit = script({"status": 429, "type": "usage_limit_reached", "error": {"resets_at": resets_at}})
    original = agent.open()
    place = after(original, "#t1")
    for conversation in (original, agent.open(place)):
        with pytest.raises(LimitReached) as raised:
            say(conversation, limit, observer := Recorder())
        assert resets_at <= raised.value.resets_at < resets_at + 60
        assert observer.tokens == 0


def test_an_answer_about_limits_is_an_answer(agent):
    text = "You've hit your limit · resets 3pm"
    assert say(agent.open(), script({"text": text})) == text


def allow_retries(agent):
    if agent.name == "claude":
        del os.environ["CLAUDE_CODE_MAX_RETRIES"]
    else:
        edit_codex_config(agent, "stream_max_retries = 0", "stream_max_retries = 50")


def test_a_wrong_key_fails_without_waiting_out_the_retries(agent, server):
    allow_retries(agent)
    with pytest.raises(NotLoggedIn, match=r"(?s)401.*login"):
        say(agent.open(), script({"status": 401}))
    assert len(server.requests) < 8


def test_a_wrong_key_is_the_cause_also_when_a_model_is_named(agent, server):
    server.brain = lambda request: {"status": 401}
    with pytest.raises(NotLoggedIn):
        say(agent.open(), "Hello.", model="other-model")


def test_no_key_is_no_login(agent):
    del os.environ[{"claude": "ANTHROPIC_API_KEY", "codex": "SCRIPTED_API_KEY"}[agent.name]]
    with pytest.raises(NotLoggedIn):
        say(agent.open(), "#t1")
    health = agent.health()
    assert not health.usable
    assert "login" in health.advice


def test_a_retry_is_shown_and_is_no_failure(agent):
    allow_retries(agent)
    assert say(agent.open(), script({"status": 401, "times": 1}), observer := Recorder()) == "recovered"
    assert "again" in observer.notices[0]
    assert observer.tokens == CALL


@only("codex")
def test_a_prompt_over_the_size_limit_is_refused_clearly(agent):
    conversation = agent.open()
    with pytest.raises(AgentError, match="at most 1,048,576"):
        say(conversation, "x" * 1_048_577)
    assert seen(conversation, "#t1 ".ljust(1_048_576, "é")) == "#t1"


def test_a_missing_program_says_how_to_get_it(agent, outside):
    assert agent.driver.installed()
    os.environ["PATH"] = str(outside)
    assert not agent.driver.installed()
    with pytest.raises(AgentMissing, match="npm install"):
        agent.open()
    with pytest.raises(AgentMissing, match="separate items"):
        agent.open(command=("wrapper --flag",))
    assert "npm install" in agent.health().advice


def test_a_missing_directory_is_named(agent):
    with pytest.raises(AgentError, match="nowhere"):
        agent.open(cwd=agent.cwd / "nowhere")


def test_health_names_the_key_that_pays_and_spends_nothing(agent, server):
    health = agent.health()
    assert health.usable
    assert health.version[0].isdigit()
    assert health.path == str(agent.home / "bin" / agent.name)
    assert "_API_KEY" in health.pays
    assert "dummy" not in repr(health)
    assert not server.requests


@only("codex")
def test_health_knows_a_provider_that_needs_a_login(agent):
    edit_codex_config(agent, 'env_key = "SCRIPTED_API_KEY"', "requires_openai_auth = true")
    assert "codex login" in agent.health().advice
    (agent.home / ".codex/auth.json").write_text('{"OPENAI_API_KEY": "dummy"}')
    assert agent.health().pays == "the API key stored by `codex login`"


# Sharing a process


@only("codex")
def test_conversations_with_equal_settings_share_a_process(agent, outside):
    conversations = [agent.open(), agent.open(cwd=outside, access="read"), agent.open(instructions="Hi.")]
    turns = [in_background(seen, each, f"#t{number}") for number, each in enumerate(conversations)]
    assert [turn.result(LONG) for turn in turns] == ["#t0", "#t1", "#t2"]
    assert len({each.pid for each in conversations}) == 1
    assert agent.open(env=(("OTHER", "1"),)).pid != conversations[0].pid
    conversations[0].close()
    assert seen(conversations[1], "#t3") == "#t1,#t3"


@only("codex")
def test_the_death_of_a_shared_process_reaches_all_and_a_new_one_starts(agent, server):
    idle, busy = agent.open(), agent.open()
    place = after(idle, "#t1")
    turn = in_background(say, busy, script({"sleep": 600}))
    eventually(lambda: len(server.requests) == 2)
    os.kill(busy.pid, signal.SIGKILL)
    with pytest.raises(AgentCrashed):
        turn.result(LONG)
    with pytest.raises(AgentCrashed):
        say(idle, "#t2")
    assert seen(agent.open(Position(place.conversation)), "#t3") == "#t1,#t3"


@only("codex")
def test_a_thread_that_another_process_holds_goes_on_as_a_copy(agent):
    place = after(agent.open(env=(("OTHER", "1"),)), "#t1")
    assert seen(agent.open(Position(place.conversation)), "#t2") == "#t1,#t2"


def test_a_wait_for_a_person_holds_up_no_other_conversation(agent):
    decided = threading.Event()
    waiting = Recorder(approve=lambda call: None if decided.wait(LONG) else "nobody came")
    turn = in_background(say, agent.open(access="full"), script({"shell": "touch allowed"}), waiting)
    eventually(lambda: waiting.asked)
    assert seen(agent.open(), "#t1") == "#t1"
    decided.set()
    turn.result(LONG)
    assert (agent.cwd / "allowed").exists()
