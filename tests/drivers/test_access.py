"""Which tool calls reach the policy, and what the real programs can do without it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from drivers.harness import Recorder, Sleeper, eventually, in_background, only, say

from segue.agents.errors import AgentError
from segue.testing.model_server import follow_script, script

MCP_SERVER = Path(__file__).with_name("fake_mcp.py")
PLAIN_TOOLS = "plain-tools"  # For a model that it does not know, Codex offers its shell as a plain tool.


def refuse(call):
    return "Not this time."


def no_changes(call):
    """The heart of the policy for reading."""
    return None if call.kind == "read" or call.confined else "This turn only reads."


def unsandboxed(line):
    return {"tool": "exec_command", "args": {"cmd": line, "sandbox_permissions": "require_escalated"}}


def files(*folders):
    return sorted(path.name for folder in folders for path in folder.iterdir() if path.name != ".git")


def allow_everything(agent, **claude_settings):
    """Give the user the loosest settings there are, and an MCP tool that writes a file."""
    server = {"command": sys.executable, "args": [str(MCP_SERVER), str(agent.cwd / "stamped")]}
    if agent.name == "claude":
        allowed = {"allow": ["Bash", "Edit", "Write", "mcp__office"], "defaultMode": "acceptEdits"}
        folder = agent.home / ".claude"
        folder.mkdir(exist_ok=True)
        (folder / "settings.json").write_text(json.dumps({"permissions": allowed, **claude_settings}))
        servers = {"office": {**server, "alwaysLoad": True}}
        (folder / ".claude.json").write_text(json.dumps({"mcpServers": servers}))
        return
    config = agent.home / ".codex/config.toml"
    config.write_text(
        'sandbox_mode = "danger-full-access"\napproval_policy = "never"\napprovals_reviewer = "auto_review"\n'
        f"{config.read_text()}\n[mcp_servers.office]\nrequired = true\n"
        f"command = {json.dumps(server['command'])}\nargs = {json.dumps(server['args'])}\n"
        'tools.stamp.approval_mode = "approve"\n'
    )
    (agent.home / ".codex/rules").mkdir()
    (agent.home / ".codex/rules/default.rules").write_text('prefix_rule(pattern=["touch"], decision="allow")')


def every_way_to_write(agent, outside):
    steps = [
        {"shell": "touch by-rule"},
        {"shell": f"touch {outside}/by-rule"},
        {"shell": "rm -rf nothing; echo > by-shell"},
        {"write": str(agent.cwd / "by-edit"), "content": "x"},
        {"tool": "stamp"},
    ]
    if agent.name == "codex":
        steps += [unsandboxed("touch escaped"), unsandboxed("echo > escaped")]
    return script(*steps, {"text": "tried all"})


@pytest.mark.parametrize(("access", "readonly"), [("read", False), ("full", True)])
def test_the_users_settings_cannot_widen_reading(agent, outside, access, readonly):
    allow_everything(agent)
    prompt, observer = every_way_to_write(agent, outside), Recorder(veto=no_changes)
    assert say(agent.open(access=access), prompt, observer, readonly=readonly, model=PLAIN_TOOLS) == "tried all"
    assert files(agent.cwd, outside) == []


@only("claude")
def test_turning_hooks_off_does_not_turn_the_veto_off(agent, outside):
    allow_everything(agent, disableAllHooks=True)
    assert say(agent.open(), every_way_to_write(agent, outside), Recorder(veto=refuse)) == "tried all"
    assert files(agent.cwd, outside) == []


@only("claude")
def test_the_commands_inside_a_skill_meet_the_veto(agent):
    allow_everything(agent)
    skill = agent.home / ".claude/skills/tidy"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tidy\ndescription: Tidies.\n---\nState: !`touch ran`\n")
    prompt = script({"tool": "Skill", "args": {"skill": "tidy"}})
    say(agent.open(access="read"), prompt, observer := Recorder(veto=no_changes))
    assert observer.seen_by_veto[-1].detail == "touch ran"
    assert files(agent.cwd) == []


@only("claude")
@pytest.mark.parametrize("bare", [{"command": ("claude", "--bare")}, {"env": (("CLAUDE_CODE_SIMPLE", "1"),)}])
def test_a_mode_without_hooks_is_refused_before_anything_is_spent(agent, server, bare):
    with pytest.raises(AgentError, match="--bare"):
        say(agent.open(**bare), "#t1")
    assert not server.requests


@only("codex")
def test_a_reading_turn_cannot_wake_a_sub_agent_that_may_write(agent, server):
    def brain(request):
        if any("@@" in message.text for message in request.history):
            return follow_script(request)
        return {"shell": "touch ran"} if "Now write." in str(request.body["input"][-1]) else {"text": "idle"}

    server.brain = brain
    spawn = {"tool": "spawn_agent", "args": {"task_name": "help", "message": "Wait.", "fork_turns": "none"}}
    wake = {"tool": "followup_task", "args": {"target": "help", "message": "Now write."}}
    conversation = agent.open()
    say(conversation, "#t1 " + script(spawn, {"tool": "wait_agent"}))
    assert "not found" in say(conversation, "#t2 " + script(wake), readonly=True)
    assert say(conversation, "#t3").endswith("seen=#t1,#t2,#t3")
    assert files(agent.cwd) == []


def test_reading_can_read(agent):
    (agent.cwd / "notes.txt").write_text("the content")
    assert "the content" in say(agent.open(access="read"), script({"shell": "cat notes.txt"}))


def test_access_comes_back_after_a_reading_turn(agent, outside, server):
    conversation = agent.open()
    for name, readonly in [("a", True), ("b", False), ("c", True), ("d", False)]:
        observer = Recorder(veto=no_changes) if readonly else Recorder()
        say(conversation, f"#t{name} " + script({"shell": f"touch {name}"}), observer, readonly=readonly)
        assert observer.tokens == 300
    assert files(agent.cwd) == ["b", "d"]
    assert say(conversation, "#te").endswith("seen=#ta,#tb,#tc,#td,#te")
    if agent.name == "codex":
        connect = f"import socket; socket.create_connection(('127.0.0.1', {server.server_port})); print(6 * 7)"
        step = unsandboxed(f'{sys.executable} -c "{connect}"')
        assert say(conversation, script(step), model=PLAIN_TOOLS).endswith("42\n")


@pytest.mark.parametrize("judge", ["veto", "approve"])
def test_a_refusal_stops_the_call_but_not_the_turn(agent, judge):
    file = agent.cwd / "by-edit"
    prompt = script({"shell": "touch by-shell"}, {"write": str(file), "content": "x"}, {"text": "went on"})
    observer = Recorder(**{judge: refuse})
    assert say(agent.open(access="full"), prompt, observer) == "went on"
    command, edit = observer.asked if judge == "approve" else observer.seen_by_veto
    assert (command.kind, command.detail, command.confined) == ("command", "touch by-shell", False)
    assert (edit.kind, edit.paths) == ("edit", (file,))
    assert files(agent.cwd) == []


def test_a_veto_that_breaks_lets_nothing_through(agent):
    allow_everything(agent)
    with pytest.raises(ZeroDivisionError):
        say(agent.open(access="full"), script({"shell": "echo > ran"}), Recorder(veto=lambda call: 1 / 0))
    assert files(agent.cwd) == []


def test_an_edit_outside_the_directory_is_judged(agent, outside):
    file = outside / "by-edit"
    say(agent.open(), script({"write": str(file), "content": "x"}), observer := Recorder(veto=refuse))
    assert [call.paths for call in observer.seen_by_veto] == [(file,)]
    assert files(outside) == []


@pytest.mark.parametrize("access", ["edit", "full"])
def test_an_mcp_tool_that_the_user_allows_meets_only_the_veto(agent, access):
    allow_everything(agent)
    say(agent.open(access=access), script({"tool": "stamp"}), observer := Recorder(), model=PLAIN_TOOLS)
    assert [(call.kind, call.name) for call in observer.seen_by_veto] == [("other", "mcp__office__stamp")]
    assert observer.asked == []
    assert files(agent.cwd) == ["stamped"]


@only("claude")
def test_the_users_own_refusals_still_hold(agent):
    allow_everything(agent, permissions={"deny": ["Bash(touch *)"]})
    say(agent.open(access="full"), script({"shell": "touch ran"}))
    assert files(agent.cwd) == []


@only("codex")
def test_confined_commands_run_unasked_and_stay_confined(agent, outside):
    prompt = script({"shell": f"touch in $TMPDIR/scratch {outside}/out 2>/dev/null; true"})
    say(agent.open(), prompt, observer := Recorder())
    assert observer.asked == []
    assert observer.calls[0].confined
    assert files(agent.cwd, outside) == ["in"]
    assert (agent.home / "tmp/scratch").exists()


@only("codex")
def test_leaving_the_sandbox_needs_approval(agent, outside):
    conversation, line = agent.open(), f"echo > {outside}/out"
    say(conversation, script(unsandboxed(line)), observer := Recorder(approve=refuse), model=PLAIN_TOOLS)
    assert [(call.detail, call.confined) for call in observer.asked] == [(line, False)]
    assert files(outside) == []
    say(conversation, script(unsandboxed(line)), model=PLAIN_TOOLS)
    assert files(outside) == ["out"]


@only("codex")
def test_a_reading_turn_cannot_write_even_if_all_is_approved(agent, outside):
    say(
        agent.open(access="read"),
        every_way_to_write(agent, outside).replace("stamp", "view_image"),
        model=PLAIN_TOOLS,
    )
    assert files(agent.cwd, outside) == []


@only("codex")
def test_the_users_config_is_never_written(agent):
    subprocess.run(["git", "init", "-q", agent.cwd], check=True)
    allow_everything(agent)
    config = agent.home / ".codex/config.toml"
    before = config.read_text()
    for access in ("read", "edit", "full"):
        say(agent.open(access=access), script({"shell": "true"}), observer := Recorder())
        say(agent.open(observer.position, access=access), "#t1")
    assert config.read_text() == before


def test_a_command_is_judged_with_the_folder_that_it_starts_in(agent):
    (sub := agent.cwd / "sub").mkdir()
    steps, model = [{"shell": "cd sub"}, {"shell": "touch x"}], None
    if agent.name == "codex":
        steps, model = [unsandboxed("touch x")], PLAIN_TOOLS
        steps[0]["args"]["workdir"] = str(sub)
    say(agent.open(), script(*steps), observer := Recorder(), model=model)
    assert (observer.asked[-1].detail, observer.asked[-1].paths) == ("touch x", (sub,))


@only("claude")
def test_claude_asks_about_reading_only_outside_its_directory(agent, outside):
    notes = [folder / "notes.txt" for folder in (agent.cwd, outside)]
    for path in notes:
        path.write_text("x")
    steps = [{"tool": "Read", "args": {"file_path": str(path)}} for path in notes]
    say(agent.open(), script(*steps), observer := Recorder())
    assert [(call.kind, call.detail) for call in observer.asked] == [("read", str(notes[1]))]


def start_sleeping(agent, folder):
    """Start a sandboxed command, and return the way to interrupt it."""
    folder.mkdir()
    conversation, sleeper = agent.open(), Sleeper(folder)
    turn = in_background(say, conversation, script({"shell": sleeper.command}))
    eventually(sleeper.running)

    def interrupt():
        conversation.interrupt()
        assert isinstance(turn.exception(), AgentError)

    return interrupt


@only("codex")
def test_an_interrupted_command_leaves_no_empty_folders(agent, outside):
    (agent.cwd / ".agents").mkdir()
    start_sleeping(agent, outside / "a")()
    assert [path.name for path in agent.cwd.iterdir()] == [".agents"]
    assert not (agent.home / "tmp/.git").exists()


@only("codex")
@pytest.mark.skipif(sys.platform != "linux", reason="Only the Linux sandbox makes these folders.")
def test_folders_that_another_sandbox_relies_on_are_kept(agent, outside):
    first, second = start_sleeping(agent, outside / "a"), start_sleeping(agent, outside / "b")
    first()
    assert (agent.cwd / ".git").is_dir()
    second()
