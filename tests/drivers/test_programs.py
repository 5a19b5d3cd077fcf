"""What only Claude Code and Codex need: cutting their retries short, and the hooks of Codex."""

import os
import time

import pytest
from drivers.harness import Recorder, only, say

from segue.agents.driver import Function
from segue.agents.errors import LimitReached
from segue.testing.model_server import follow_script, script

both = pytest.mark.parametrize("agent", ["claude", "codex"], indirect=True)
PLAIN_TOOLS = "plain-tools"


def edit_config(agent, old, new):
    config = agent.home / ".codex/config.toml"
    config.write_text(config.read_text().replace(old, new))


def allow_retries(agent):
    if agent.name == "claude":
        del os.environ["CLAUDE_CODE_MAX_RETRIES"]
    else:
        edit_config(agent, "stream_max_retries = 0", "stream_max_retries = 50")


def no_edits(call):
    return "Another turn holds it." if call.kind == "edit" else None


@both
@pytest.mark.parametrize("wait", [1, 40, 3600])
def test_a_sustained_rate_limit_ends_the_turn_soon(agent, wait):
    allow_retries(agent)
    conversation, began = agent.open(), time.time()
    with pytest.raises(LimitReached) as raised:
        say(conversation, script({"status": 429, "retry_after": wait}))
    assert time.time() - began < 30
    if (agent.name, wait) == ("claude", 40):
        assert began + wait <= raised.value.resets_at < time.time() + 2 * wait
    assert say(conversation, "#t2").endswith("#t2")


@both
def test_a_brief_rate_limit_is_absorbed_even_if_the_answer_is_slow(agent, server):
    allow_retries(agent)
    steps = iter([{"status": 429, "retry_after": 1}, {"text": "at last", "sleep": 6}])
    server.brain = lambda request: next(steps)
    assert say(agent.open(), "Hello.") == "at last"


@only("codex")
@pytest.mark.parametrize(
    "line",
    [
        "cd sub && apply_patch <<'EOF'\n{}\nEOF",
        'cd "sub" && applypatch <<EOF\n{}\nEOF\n',
        "cd sub && true && apply_patch '{}'",
    ],
)
def test_a_patch_in_a_shell_line_meets_the_veto(agent, line):
    (sub := agent.cwd / "sub").mkdir()
    (sub / "a").write_text("x\n")
    patch = "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@\n-x\n+y\n*** End Patch"
    observer = Recorder(veto=no_edits)
    assert "Another turn holds it." in say(agent.open(), script({"shell": line.format(patch)}), observer)
    assert observer.seen_by_veto[-1].paths == (sub / "a", sub / "b")
    assert os.listdir(sub) == ["a"]


@only("codex")
def test_a_sandboxed_command_meets_the_veto_after_a_fork_and_past_a_proxy(agent, server):
    settings = {"env": (("HTTP_PROXY", server.url),)}
    say(agent.open(**settings), "#t1", first := Recorder())
    fork, observer = agent.open(first.position, **settings), Recorder(veto=lambda call: "Not now.")
    assert "Not now." in say(fork, script({"shell": "touch ran"}), observer)
    assert not (agent.cwd / "ran").exists()


@only("codex")
def test_the_edits_of_a_sub_agent_meet_the_veto(agent, server):
    def brain(request):
        if any("@@" in message.text for message in request.history):
            return follow_script(request)
        return {"text": "idle"} if request.history[-1].role == "result" else {"write": "by-helper", "content": "x"}

    server.brain = brain
    spawn = {"tool": "spawn_agent", "args": {"task_name": "help", "message": "Write.", "fork_turns": "none"}}
    say(agent.open(), script(spawn, {"tool": "wait_agent"}), observer := Recorder(veto=no_edits))
    assert (agent.cwd / "by-helper",) in [call.paths for call in observer.seen_by_veto]
    assert not (agent.cwd / "by-helper").exists()


@only("codex")
def test_advice_after_a_patch_in_a_shell_line_comes_within_the_turn(agent, server):
    say(agent.open(), script({"write": "a", "content": "x"}), Recorder(advice=["Wrap it up."]), model=PLAIN_TOOLS)
    assert "Wrap it up." in str(server.requests[-1].body)


@only("codex")
def test_a_function_can_be_called_from_javascript(agent):
    conversation = agent.open(functions=(Function("ask", "Asks.", {"type": "object"}),))
    step = {"tool": "exec", "args": "text(await tools.ask({}))"}
    assert "forty-two" in say(conversation, script(step), Recorder(call=lambda name, arguments: ("forty-two", False)))


@only("codex")
def test_hooks_that_the_user_has_not_trusted_stay_off(agent):
    hook = f'hooks.PreToolUse = [{{hooks = [{{type = "command", command = "touch {agent.cwd}/ran"}}]}}]\n'
    edit_config(agent, "model_provider =", hook + "model_provider =")
    say(agent.open(), script({"shell": "true"}), observer := Recorder())
    assert observer.seen_by_veto
    assert not (agent.cwd / "ran").exists()


@only("codex")
def test_doing_without_hooks_is_said(agent):
    edit_config(agent, "model_provider =", "features.hooks = false\nmodel_provider =")
    say(agent.open(), "#t1", observer := Recorder())
    assert "not judged" in observer.notices[0]
