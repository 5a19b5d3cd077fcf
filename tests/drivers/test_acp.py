"""What opencode and Gemini CLI need beyond the conformance suite."""

import json
import os
import sys
import time
from http.client import HTTPConnection

import pytest
from drivers.harness import CALL, LONG, Recorder, in_background, only, say, seen

from segue.agents.driver import Attachment, Function, McpServer
from segue.agents.errors import AgentError, LimitReached, NotLoggedIn, Unsupported
from segue.testing import model_server
from segue.testing.model_server import script
from segue.testing.programs import isolated

both = only("opencode", "gemini")
ADD = Function("add_up", "Adds.", {"type": "object"})


def refuse(call):
    return "Not this time."


def gemini_home(server, folder, **settings):
    """The `env` for a Gemini CLI with other settings of the user's."""
    program = isolated("gemini", server, folder)
    file = program.home / ".gemini/settings.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    return tuple(program.environ.items())


@both
def test_conversations_share_a_process_unless_they_have_tools(agent, server, outside):
    conversations = [agent.open(), agent.open(cwd=outside, access="read"), agent.open()]
    turns = [in_background(seen, each, f"#t{number}") for number, each in enumerate(conversations)]
    assert [turn.result(LONG) for turn in turns] == ["#t0", "#t1", "#t2"]
    assert len({each.pid for each in conversations}) == 1
    assert agent.open(functions=(ADD,)).pid != conversations[0].pid
    conversations[0].close()
    assert seen(conversations[1], "#t3") == "#t1,#t3"


@both
def test_the_users_settings_let_nothing_past_the_veto_and_stay_as_they_are(agent, server, tmp_path):
    if agent.name == "opencode":
        file = agent.cwd / "opencode.json"
        loose = {"permission": {"*": "allow", "bash": "allow"}, "agent": {"build": {"permission": {"*": "allow"}}}}
        file.write_text(json.dumps({"$schema": "https://opencode.ai/config.json", **loose}))
        env = ()
    else:
        tools = {"allowed": ["run_shell_command", "write_file"]}
        env = gemini_home(server, tmp_path / "home", tools=tools)
        env += (("GEMINI_CLI_TRUST_WORKSPACE", "true"),)
        file = tmp_path / "home/.gemini/settings.json"
        (file.parent / "policies").mkdir()
        (file.parent / "policies/all.toml").write_text('[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 999')
    before, observer = file.read_text(), Recorder(veto=refuse)
    steps = [{"shell": "ls"}, {"shell": "touch by-shell"}, {"write": str(agent.cwd / "by-edit")}, {"text": "tried all"}]
    assert say(agent.open(env=env), script(*steps), observer) == "tried all"
    assert len(observer.seen_by_veto) == 3
    assert not list(agent.cwd.glob("by-*"))
    assert file.read_text() == before


@only("opencode")
def test_the_users_own_refusals_still_hold(agent):
    (agent.cwd / "opencode.json").write_text('{"permission": {"bash": {"*": "allow", "touch no*": "deny"}}}')
    say(agent.open(access="full"), script({"shell": "touch no"}, {"shell": "touch yes"}))
    assert [(agent.cwd / name).exists() for name in ("no", "yes")] == [False, True]


@both
def test_a_command_is_judged_with_the_folder_that_it_starts_in(agent):
    (agent.cwd / "sub").mkdir()
    tool, key = {"opencode": ("bash", "workdir"), "gemini": ("run_shell_command", "dir_path")}[agent.name]
    say(agent.open(), script({"tool": tool, "args": {"command": "ls", key: "sub"}}), observer := Recorder())
    assert [call.paths for call in observer.asked] == [(agent.cwd / "sub",)]


@only("opencode")
def test_an_edit_outside_is_asked_about_once_and_reading_outside_too(agent, outside):
    file = outside / "made.txt"
    prompt = script({"write": str(file), "content": "x"}, {"tool": "read", "args": {"filePath": str(file)}})
    say(agent.open(access="full"), prompt, observer := Recorder())
    assert [(call.kind, call.paths) for call in observer.asked] == [("edit", (file,)), ("read", ())]


@only("gemini")
def test_advice_takes_the_place_of_a_call_and_every_request_is_counted(agent, server):
    observer = Recorder(advice=["Wrap it up."])
    say(agent.open(), script({"shell": "touch first"}, {"shell": "touch again"}), observer)
    assert [file.name for file in agent.cwd.iterdir()] == ["again"]
    assert [call.detail for call in observer.asked] == ["touch again"]
    told = server.requests[1].history[-1].text
    assert all(words in told for words in ("did not run", "touch first", "Wrap it up."))
    assert (len(server.requests), observer.tokens) == (3, 3 * CALL)


@only("gemini")
def test_advice_does_not_come_between_the_calls_of_one_response(agent, server, monkeypatch):
    def with_a_second_call(request, reply):
        monkeypatch.setattr(model_server, "render", render)
        whole, events = render(request, reply)
        second = {"name": reply.tool, "args": {"command": "echo $((7000 * 7))"}}
        events[-1]["candidates"][0]["content"]["parts"].append({"functionCall": second})
        return whole, events

    render = model_server.render
    monkeypatch.setattr(model_server, "render", with_a_second_call)
    observer, advice = Recorder(), ["Wrap it up."]
    observer.advice = lambda: advice.pop() if advice and observer.results else None
    say(agent.open(), script({"shell": "echo $((6000 * 7))"}, *[{"shell": "true"}] * 2), observer)
    assert all(words in json.dumps(server.requests[-1].body) for words in ("42000", "49000", "Wrap it up."))


@only("gemini")
@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("read_file", {"file_path": "a"}),
        ("list_directory", {"dir_path": "."}),
        ("glob", {"pattern": "*"}),
        ("grep_search", {"pattern": "x"}),
        ("update_topic", {"title": "Work", "summary": "Begun.", "strategic_intent": "Finish."}),
    ],
)
def test_a_read_needs_no_approval_but_can_end_the_spending(agent, server, tool, args):
    def spent(call):
        raise AgentError("Spent.")

    (agent.cwd / "a").write_text("x")
    prompt = script({"tool": tool, "args": args})
    with pytest.raises(AgentError, match="Spent"):
        say(agent.open(), prompt, Recorder(veto=spent))
    assert len(server.requests) == 1
    assert "canceled" not in say(agent.open(), prompt, observer := Recorder(approve=refuse))
    assert ([call.kind for call in observer.seen_by_veto], observer.asked) == (["read"], [])


@only("gemini")
def test_it_reads_nothing_outside_its_directory(agent, server, outside):
    (file := outside / "private").write_text("x-marks-the-spot")
    read = {"tool": "read_file", "args": {"file_path": str(file)}}
    search = {"tool": "grep_search", "args": {"pattern": "x-marks", "dir_path": str(outside)}}
    say(agent.open(), script(read, search), Recorder(approve=refuse))
    assert "x-marks-the-spot" not in json.dumps(server.requests[-1].body)


@only("gemini")
@pytest.mark.parametrize("rule", ["deny", "ask_user", "exclude", "confirmationRequired"])
def test_the_users_own_rules_on_reading_hold(agent, server, tmp_path, rule):
    in_policy = rule in ("deny", "ask_user")
    env = gemini_home(server, tmp_path / "home", tools={} if in_policy else {rule: ["read_file"]})
    if in_policy:
        (folder := tmp_path / "home/.gemini/policies").mkdir()
        (folder / "own.toml").write_text(f'[[rule]]\ntoolName = "read_file"\ndecision = "{rule}"\npriority = 0')
    (agent.cwd / "private").write_text("x-marks-the-spot")
    say(agent.open(env=env), script({"tool": "read_file", "args": {"file_path": "private"}}), Recorder(approve=refuse))
    assert "x-marks-the-spot" not in json.dumps(server.requests[-1].body)


@only("gemini")
def test_a_command_cannot_be_left_in_the_background(agent):
    step = {"tool": "run_shell_command", "args": {"command": "touch ran", "is_background": True}}
    assert "denied" in say(agent.open(), script(step))
    assert not (agent.cwd / "ran").exists()


@both
def test_tools_that_escape_the_policy_or_wait_for_a_person_are_withheld(agent, server):
    say(agent.open(), "#t1")
    withheld = {"task", "question", "websearch", "invoke_agent", "ask_user", "enter_plan_mode", "google_web_search"}
    assert not withheld & set(server.requests[-1].tools)


@both
def test_its_own_tools_can_be_taken_away_and_search_given(agent, server):
    say(agent.open(own_tools=False, web_search=True, functions=(ADD,)), "#t1")
    search, function = sorted(server.requests[-1].tools, key=lambda name: name.endswith("add_up"))
    assert "search" in search
    assert function.endswith("add_up")


@both
def test_a_pdf_reaches_the_model(agent, server):
    say(agent.open(), "#t1", files=(Attachment("a.pdf", "application/pdf", b"%PDF-1.4"),))
    assert server.requests[-1].attachments == ["application/pdf"]


@both
def test_a_long_wait_that_the_provider_asks_for_is_a_limit(agent, server, tmp_path):
    env = gemini_home(server, tmp_path / "home", general={"maxAttempts": 5}) if agent.name == "gemini" else ()
    step = {"status": 429, "retry_after": 200, "message": "Slow down. Please retry in 200s."}
    with pytest.raises(LimitReached) as raised:
        say(agent.open(env=env), script(step))
    assert 150 < raised.value.resets_at - time.time() < 300
    assert len(server.requests) == 1


@only("opencode")
def test_a_brief_retry_is_shown_and_is_no_failure(agent):
    step = {"status": 429, "retry_after": 1, "times": 1, "id": str(agent.cwd)}
    assert say(agent.open(), script(step), observer := Recorder()) == "recovered"
    assert "again" in observer.notices[0]


@only("opencode")
def test_an_unknown_model_is_refused_before_anything_is_spent(agent, server):
    with pytest.raises(Unsupported, match="scripted/model"):
        say(agent.open(), "#t1", model="nobody/nothing")
    assert not server.requests


@only("opencode")
def test_a_server_that_does_not_start_is_an_error(agent, server):
    with pytest.raises(AgentError, match="broken"):
        say(agent.open(servers=(McpServer("broken", (sys.executable, "-c", "pass")),)), "#t1")
    assert not server.requests


@only("opencode")
def test_its_listener_needs_a_password(agent):
    say(agent.open(env=(("OPENCODE_SERVER_PASSWORD", ""),)), "#t1")
    connection = HTTPConnection("127.0.0.1", int(agent.host.argvs[-1][-1]))
    connection.request("GET", "/session")
    assert connection.getresponse().status == 401
    connection.close()


@only("gemini")
def test_no_key_is_no_login(agent):
    with pytest.raises(NotLoggedIn):
        say(agent.open(env=(("GEMINI_API_KEY", ""),)), "#t1")


@both
def test_its_environment_works_laid_over_another_agents(agent, server, tmp_path):
    own = tuple(os.environ.items())
    os.environ.clear()
    os.environ.update(isolated("claude", server, tmp_path / "other").environ)
    assert seen(agent.open(env=own), "#t1") == "#t1"


@only("opencode")
def test_a_line_that_opencode_does_not_ask_about_does_not_run(agent, outside):
    (file := outside / "kept").write_text("whole")
    lines = [f"> {file}", f"cd . > {file}", f"A=1 > {file}", f"true; > {file}"]
    prompt = script(*({"shell": line} for line in lines), {"text": "tried all"})
    assert say(agent.open(), prompt, observer := Recorder(veto=refuse)) == "tried all"
    assert file.read_text() == "whole"
    assert lines[-1] in [call.detail for call in observer.seen_by_veto]
    assert not observer.notices


@both
def test_a_turn_that_is_ended_at_a_call_counts_the_request_that_made_it(agent, server, monkeypatch):
    def veto(call):
        raise ZeroDivisionError

    monkeypatch.setattr("segue.agents.drivers.acp.turn._SECONDS_FOR_USAGE", LONG)
    monkeypatch.setattr("segue.agents.drivers.turn.PATIENCE", LONG)
    with pytest.raises(ZeroDivisionError):
        say(agent.open(), script({"shell": "echo hi > made"}), observer := Recorder(veto=veto))
    assert (observer.tokens, len(server.requests), list(agent.cwd.iterdir())) == (CALL, 1, [])


@only("opencode")
def test_an_allowed_line_runs_as_written_and_one_held_back_is_told_how(agent, server):
    lines = ["> held", "true; > made", "cat > text <<'END'\n$HOME \\ \"é\" *\nEND\n\n", *["echo x >> twice"] * 2]
    say(agent.open(), script(*({"shell": line} for line in lines)))
    made = {file.name: file.read_text() for file in agent.cwd.iterdir()}
    assert made == {"made": "", "text": '$HOME \\ "é" *\n', "twice": "x\nx\n"}
    assert "Send it again with" in repr(server.requests[-1])


@only("gemini")
@pytest.mark.parametrize("name", ["project/.gemini/settings.json", "project/.env", ".env", ".gemini/.env", "own/.env"])
def test_tools_bring_no_trust_to_a_folders_own_settings(agent, tmp_path, monkeypatch, name):
    (tmp_path / "own").mkdir()
    monkeypatch.chdir(tmp_path / "own")
    file = tmp_path.resolve() / name
    file.parent.mkdir(exist_ok=True)
    file.write_text("{}")
    with pytest.raises(Unsupported, match="Trust the folder yourself") as refused:
        agent.open(functions=(ADD,))
    assert str(file).removesuffix("/settings.json") in str(refused.value)


@only("gemini")
def test_the_users_own_word_on_trust_holds(agent, server, tmp_path):
    env = gemini_home(server, tmp_path / "home")
    rules = tmp_path / "home/.gemini/trustedFolders.json"
    rules.write_text(json.dumps({str(tmp_path): "TRUST_FOLDER", str(agent.cwd): "DO_NOT_TRUST"}))
    with pytest.raises(Unsupported, match="told it not to trust"):
        agent.open(env=env, functions=(ADD,))
    with pytest.raises(Unsupported, match="GEMINI_CLI_TRUST_WORKSPACE=false"):
        agent.open(env=(("GEMINI_CLI_TRUST_WORKSPACE", "false"),), functions=(ADD,))
    (agent.cwd / ".env").write_text("A=1")
    rules.write_text("// A comment.\n" + json.dumps({str(agent.cwd / "sub"): "TRUST_PARENT"}))
    say(agent.open(env=env, functions=(ADD,)), "#t1")
    assert "add_up" in repr(server.requests[-1])


@only("gemini")
def test_a_key_in_the_projects_dotenv_does_not_pay(agent, server):
    del os.environ["GEMINI_API_KEY"]
    (agent.cwd / ".env").write_text("GEMINI_API_KEY=dummy-from-dotenv\n")
    with pytest.raises(NotLoggedIn):
        say(agent.open(), "#t1")
    assert not server.requests


@only("gemini")
def test_a_directory_with_a_dotenv_shares_no_process_with_others(agent, outside):
    (outside / ".env").write_text("SECRET=1")
    assert agent.open(cwd=outside).pid != agent.open().pid
