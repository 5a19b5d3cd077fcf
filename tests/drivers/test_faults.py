"""Faults that the real programs cannot be made to show, played by a fake."""

import json
import os
import sys
import time
from pathlib import Path

import pytest
from drivers.harness import LONG, Recorder, eventually, in_background, is_running, only, say

from segue.agents.driver import Request
from segue.agents.drivers import pipe, turn
from segue.agents.errors import AgentCrashed, AgentError, AgentMissing, LimitReached


def fake(agent, version="99.0.0"):
    return (sys.executable, str(Path(__file__).with_name("fake_agent.py")), agent.name, version)


@pytest.fixture
def conversation(agent):
    return agent.open(command=fake(agent))


def test_a_20_mb_line_and_the_turn_after_it(conversation):
    assert len(say(conversation, "huge_line 20")) == 20 << 20
    assert say(conversation, "echo next") == "next"


def test_a_line_over_the_limit_is_an_error_that_says_so(agent, monkeypatch):
    monkeypatch.setattr(pipe, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(AgentCrashed, match="over 1 MB"):
        say(agent.open(command=fake(agent)), "huge_line 2")


def test_a_flood_on_stderr_blocks_nothing_and_errors_show_its_tail(conversation):
    assert say(conversation, "flood_stderr answer") == "survived"
    with pytest.raises(AgentCrashed, match=r"(?s)exited with code 3.*the last words$") as raised:
        say(conversation, "flood_stderr crash")
    assert len(str(raised.value)) < 3000


def test_banners_and_unknown_events_are_passed_over(conversation):
    assert conversation.turn(Request("noise"), Recorder()).messages == ["survived"]


def test_an_answer_counts_though_the_process_never_exits(agent, conversation):
    child = int(say(conversation, "linger"))
    agent.host.stack.close()
    assert not is_running(conversation.pid)
    assert not is_running(child)


def test_an_answer_counts_though_the_process_exits_at_once(conversation):
    assert say(conversation, "answer_and_exit") == "last words"
    with pytest.raises(AgentCrashed, match="exited with code 0"):
        say(conversation, "echo next")


def test_a_crash_is_seen_though_a_child_holds_the_pipe(conversation):
    with pytest.raises(AgentCrashed, match="exited with code 3"):
        say(conversation, "exit_and_leave_a_child")


def test_an_agent_that_ignores_an_interrupt_is_ended(conversation, monkeypatch):
    monkeypatch.setattr(turn, "PATIENCE", 0.3)
    say(conversation, "linger")
    # The prompt is far more than a pipe holds, and nobody reads it.
    stuck = in_background(say, conversation, "x" * 1_000_000, observer := Recorder())
    eventually(lambda: observer.frames)
    conversation.interrupt()
    with pytest.raises(AgentCrashed, match="ignored an interrupt"):
        stuck.result(LONG)
    assert not is_running(conversation.pid)


def test_an_agent_that_never_starts_up_can_be_interrupted(agent):
    conversation = agent.open(command=fake(agent, "stuck"))
    stuck = in_background(say, conversation, "echo hello")
    conversation.interrupt()
    with pytest.raises(AgentError, match="interrupted"):
        stuck.result(LONG)


def test_markers_of_nesting_are_dropped_and_logins_kept(agent):
    markers = {
        "CLAUDECODE": "1",
        "CLAUDE_CODE_ENTRYPOINT": "cli",
        "CODEX_THREAD_ID": "t",
        "CODEX_SANDBOX": "s",
    }
    kept = {"CLAUDE_CODE_OAUTH_TOKEN": "dummy", "CLAUDE_CODE_USE_BEDROCK": "1", "CODEX_API_KEY": "dummy"}
    os.environ.update(markers | kept)
    environment = json.loads(say(agent.open(command=fake(agent)), "environment"))
    assert not markers.keys() & environment.keys()
    assert kept.items() <= environment.items()


def test_a_limit_notice_dressed_as_success_is_a_limit(conversation):
    with pytest.raises(LimitReached, match="usage limit") as raised:
        say(conversation, "for_free Claude AI usage limit reached|1900000000")
    assert raised.value.resets_at == 1_900_000_000


def test_a_limit_takes_its_time_from_the_agents_own_event(conversation):
    resets_at = int(time.time()) + 9999
    with pytest.raises(LimitReached) as raised:
        say(conversation, f"limit_event {resets_at}")
    assert raised.value.resets_at == resets_at


def test_a_provider_that_counts_no_tokens_still_gives_answers(conversation):
    text = "The bug is that we retry forever once the rate limit is reached."
    assert say(conversation, f"for_free {text}") == text


@only("claude")
def test_a_notice_after_real_work_is_no_answer(conversation):
    with pytest.raises(LimitReached):
        say(conversation, "notice_after_work You've hit your weekly limit · resets 3pm")
    with pytest.raises(AgentError, match="Prompt is too long"):
        say(conversation, "notice_after_work Prompt is too long")


@only("claude")
@pytest.mark.parametrize(("reason", "words"), [("refusal", "refused"), ("max_tokens", "cut off")])
def test_a_success_that_the_model_did_not_finish_is_no_answer(conversation, reason, words):
    with pytest.raises(AgentError, match=words):
        say(conversation, f"stop_for {reason}")


@only("codex")
def test_an_answer_in_parts_is_put_together_without_the_commentary(conversation):
    assert say(conversation, "in_phases commentary partial_answer commentary final_answer") == "1\n\n3"
    assert say(conversation, "in_phases partial_answer partial_answer commentary") == "0\n\n1"


def test_another_turns_result_is_not_the_answer(conversation):
    for _ in range(2):
        assert conversation.turn(Request("behind_another_turn"), observer := Recorder()).messages == ["yours"]
        assert len(observer.positions) == 2


def test_an_unknown_request_gets_a_reply(conversation):
    assert "error" in json.loads(say(conversation, "unknown_request"))


def test_a_request_between_turns_gets_a_reply(conversation, tmp_path):
    reply = tmp_path / "reply"
    say(conversation, f"request_after_the_turn {reply}")
    eventually(lambda: reply.exists() and "error" in reply.read_text())


@pytest.mark.parametrize("version", ["0.9.0", "ancient"])
def test_an_old_program_says_which_version_is_needed(agent, version):
    with pytest.raises(AgentMissing, match=r"too old: Segue needs \d+\.\d+\.\d+ or later"):
        say(agent.open(command=fake(agent, version)), "echo hello")


def test_health_reports_an_old_program(agent):
    health = agent.health(command=fake(agent, "0.9.0"))
    assert (health.usable, health.version) == (False, "0.9.0")
    assert "too old" in health.advice
