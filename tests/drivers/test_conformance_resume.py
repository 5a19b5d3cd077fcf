"""What every driver promises of going on with a conversation, and of forking one."""

import os
import shutil
import signal
import uuid

import pytest
from drivers.harness import (
    CALL,
    LONG,
    Recorder,
    Sleeper,
    after,
    assert_lost,
    eventually,
    every_agent,
    in_background,
    say,
    seen,
)

from segue.agents.driver import Position, Request
from segue.agents.errors import (
    AgentCrashed,
)
from segue.testing.model_server import script


@every_agent(forks=True)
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


@every_agent(forks=True)
def test_a_conversation_can_be_forked_while_it_works(agent):
    sleeper, original = Sleeper(agent.cwd), agent.open()
    first = after(original, "#t1")
    turn = in_background(say, original, "#t2 " + script({"shell": sleeper.command}))
    eventually(sleeper.running)
    assert seen(agent.open(first), "#t3") == "#t1,#t3"
    assert not turn.done()


@every_agent(has_process=True)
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
    if agent.traits.forks:
        assert seen(agent.open(first), "#t4") == "#t1,#t4"


@every_agent(moves=True)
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


@every_agent()
def test_an_unknown_place_is_a_lost_conversation(agent, server):
    place = after(agent.open(), "#t1")
    assert_lost(agent, server, Position(place.conversation, str(uuid.uuid4())))
    assert_lost(agent, server, Position("--help"))


@every_agent(moves=False)
def test_a_conversation_that_cannot_move_is_lost_in_another_directory(agent, server, outside):
    place = after(agent.open(), "#t1")
    assert_lost(agent, server, place, cwd=outside)
    assert_lost(agent, server, Position(place.conversation), cwd=outside)


@every_agent()
def test_nothing_of_earlier_turns_is_reported_after_a_resume(agent):
    first = agent.open()
    default = say(first, "#t1").partition(" ")[0]
    say(first, script({"text": "Old.", "shell": "true"}), earlier := Recorder(), model=agent.traits.other_model)
    first.close()
    answer = agent.open(Position(earlier.position.conversation)).turn(Request("#t2"), observer := Recorder())
    assert answer.messages == ["".join(observer.deltas)] == [f"{default} seen=#t1,#t2"]
    assert not observer.calls
    assert observer.tokens == CALL
