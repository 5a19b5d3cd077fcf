"""A part of an answer never passes for the whole."""

import pytest
from drivers.harness import only, say

from segue.agents.errors import AgentError

CUT = {"text": "One half, ", "drop": True, "clean": True, "after": 0.7}
AT_LIMIT = {"text": "One half, ", "at_limit": True}


def answer_with(server, *steps):
    left = list(steps)
    server.brain = lambda request: left.pop(0) if left else {"text": "and the rest."}


@only("claude")
def test_an_answer_that_goes_on_past_the_limit_on_output_is_put_together(agent, server):
    answer_with(server, AT_LIMIT, AT_LIMIT)
    assert say(agent.open(), "Write.") == "One half, One half, and the rest."


@only("codex", "opencode", "api")
def test_an_answer_that_ends_at_the_limit_on_output_fails(agent, server):
    answer_with(server, AT_LIMIT)
    with pytest.raises(AgentError, match=r"max_output_tokens|model's limit"):
        say(agent.open(), "Write.")


@only("codex", "opencode", "gemini")
def test_a_stream_that_just_stops_fails_the_turn_and_not_the_next(agent, server):
    answer_with(server, CUT)
    with pytest.raises(AgentError, match="stream"):
        say(conversation := agent.open(), "Write.")
    assert say(conversation, "Go on.") == "and the rest."


@only("gemini")
def test_what_was_said_before_a_tool_is_no_answer_when_the_next_stream_stops(agent, server):
    answer_with(server, {"text": "Let me look.", "shell": "true"}, CUT)
    with pytest.raises(AgentError, match="stream"):
        say(agent.open(), "Write.")


@only("api")
@pytest.mark.parametrize("model", ["anthropic:some-model", "openai:some-model", "openai-chat:local"])
def test_the_api_agent_asks_again_when_a_stream_just_stops(agent, server, model):
    answer_with(server, CUT, {"text": "All of it."})
    assert say(agent.open(), "Write.", model=model) == "All of it."
