"""What every driver promises of interrupts and failures."""

import os

import pytest
from drivers.harness import (
    CALL,
    LONG,
    Recorder,
    Sleeper,
    eventually,
    every_agent,
    in_background,
    say,
    seen,
)

from segue.agents.errors import (
    AgentError,
    AgentMissing,
    LimitReached,
    NotLoggedIn,
)
from segue.testing.model_server import script


@every_agent()
def test_an_interrupt_ends_the_command_and_keeps_the_conversation(agent):
    sleeper, conversation = Sleeper(agent.cwd), agent.open()
    turn = in_background(say, conversation, "#t1 " + script({"shell": sleeper.command}), observer := Recorder())
    eventually(sleeper.running)
    conversation.interrupt()
    with pytest.raises(AgentError, match="interrupted"):
        turn.result(LONG)
    eventually(lambda: not sleeper.running())
    assert bool(observer.position.turn) == agent.traits.forks
    assert not observer.running
    assert observer.tokens == CALL * agent.traits.counts_cut_calls
    if agent.traits.forks:
        assert seen(agent.open(observer.position), "#t2") == "#t1,#t2"
    assert seen(conversation, "#t3", later := Recorder()) == "#t1,#t3"
    assert later.tokens == CALL


@every_agent()
def test_an_interrupt_that_finds_no_turn_ends_the_next_one_only(agent, server):
    conversation = agent.open()
    conversation.interrupt()
    with pytest.raises(AgentError, match="interrupted"):
        say(conversation, "#t1", observer := Recorder())
    assert not server.requests
    assert not observer.positions
    assert seen(conversation, "#t2") == "#t2"


@every_agent()
def test_an_interrupt_right_behind_the_prompt_is_not_lost(agent):
    class Hasty(Recorder):
        def frame(self, direction, frame):
            conversation.interrupt()

    conversation = agent.open()
    for _ in range(3):
        with pytest.raises(AgentError, match="interrupted"):
            say(conversation, script({"sleep": 600}), Hasty())
        assert say(conversation, script({"text": "mine"})) == "mine"


@every_agent()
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
    assert bool(observer.position.turn) == agent.traits.forks
    assert seen(conversation, "#t2") == "#t2"
    assert not (agent.cwd / "ran").exists()


@every_agent()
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


@every_agent()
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
    if agent.traits.forks:
        assert seen(agent.open(failed.position), "#t2") == "#t1,#t2"
    assert seen(conversation, "#t3") == ("#t1,#t3" if agent.traits.keeps_failed_prompts else "#t3")


@every_agent()
def test_a_rate_limit_is_a_limit(agent):
    with pytest.raises(LimitReached):
        say(agent.open(), script({"status": 429}))


@every_agent()
def test_an_answer_about_limits_is_an_answer(agent):
    text = "You've hit your limit · resets 3pm"
    assert say(agent.open(), script({"text": text})) == text


@every_agent(has_process=True)
def test_a_missing_program_says_how_to_get_it(agent, outside):
    assert agent.driver.installed()
    os.environ["PATH"] = str(outside)
    assert not agent.driver.installed()
    with pytest.raises(AgentMissing, match="npm install"):
        agent.open(env=(("FRESH", "1"),))
    with pytest.raises(AgentMissing, match="separate items"):
        agent.open(command=("wrapper --flag",))
    assert "npm install" in agent.health().advice


@every_agent()
def test_a_wrong_key_is_no_login(agent):
    with pytest.raises(NotLoggedIn):
        say(agent.open(), script({"status": 401}))
