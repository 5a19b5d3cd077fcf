"""What Claude Code and Codex do beyond the conformance suite: their settings, sub-agents, records and logins."""

import json
import os
import shutil
import signal
import time

import pytest
from drivers.harness import (
    CALL,
    LONG,
    Recorder,
    Sleeper,
    after,
    assert_lost,
    eventually,
    in_background,
    is_running,
    only,
    say,
    seen,
)

from segue.agents.driver import Position, Request
from segue.agents.errors import (
    AgentCrashed,
    AgentError,
    LimitReached,
    NotLoggedIn,
)
from segue.testing.model_server import follow_script, script


def edit_codex_config(agent, old, new):
    config = agent.home / ".codex/config.toml"
    config.write_text(config.read_text().replace(old, new))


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


def test_commands_get_the_conversations_env_and_no_dotenv(agent):
    (agent.cwd / ".env").write_text("FROM_DOTENV=loaded\n")
    line = 'echo "$GIVEN,$FROM_DOTENV" > env.txt'
    say(agent.open(env=(("GIVEN", "yes"),)), script({"shell": line}))
    assert (agent.cwd / "env.txt").read_text() == "yes,\n"


# Usage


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


@only("claude")
def test_a_subscription_pays_though_the_project_has_a_key_in_its_dotenv(agent):
    login = {"accessToken": "dummy", "expiresAt": 4 * 10**12, "scopes": ["user:inference"], "subscriptionType": "max"}
    (agent.home / ".claude").mkdir(exist_ok=True)
    (agent.home / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    (agent.cwd / ".env").write_text("ANTHROPIC_API_KEY=dummy-from-dotenv\n")
    assert "ANTHROPIC_API_KEY" in agent.health().pays  # One in the environment does win.
    del os.environ["ANTHROPIC_API_KEY"]
    assert "login (max)" in agent.health().pays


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
