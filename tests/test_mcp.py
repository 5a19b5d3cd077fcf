"""`segue mcp` as a real process, under the SDK's client and under the real Claude Code and Codex."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from support import eventually, posix_only

from segue.mcp.sizing import LONGEST_REPLY, as_json, fitted
from segue.testing import isolated, script, serve

pytestmark = posix_only


class Refused(Exception):
    pass


class Connection:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def text(self, tool, **arguments):
        result = self.portal.call(self.client.call_tool, tool, arguments)
        [content] = result.content
        assert len(content.text) <= LONGEST_REPLY
        if result.is_error:
            raise Refused(content.text)
        return content.text

    def __call__(self, tool, **arguments):
        return json.loads(self.text(tool, **arguments))

    def ended(self, id):
        return eventually(lambda: (run := self("get_run", run_id=id, wait_seconds=30))["status"] != "running" and run)


@contextmanager
def connected(project):
    args = ["-P", "-m", "segue", "mcp", "--project", str(project.folder)]
    server = StdioServerParameters(command=sys.executable, args=args, env=project.environ, cwd=project.root)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield Connection(portal, client)


@pytest.fixture
def call(project):
    with connected(project) as connection:
        yield connection


def test_a_flow_is_started_asked_about_answered_and_resumed(project, call):
    project.write("@flow\ndef main(name: str):\n    return f\"{agent()('Hi')} {name} {ask('How many?', int)}\"")
    assert call("list_runs") == {"runs": [], "more": False}
    id = call("run_workflow", file="flow.py", arguments={"name": "--yes"}, agent="mock")["id"]
    waiting = call.ended(id)
    [question] = waiting["questions"]
    assert (waiting["status"], question["needs_person"]) == ("waiting", False)
    assert call("list_runs")["runs"][0]["open_questions"] == 1
    answer = {"run_id": id, "question_id": question["question_id"]}
    with pytest.raises(Refused, match="usage: Answer with a whole number"):
        call("answer", **answer, value="many")
    assert call("answer", **answer, value="3")["next"] == "Call resume_run."
    with pytest.raises(Refused, match="already_answered"):
        call("answer", **answer, value="4")
    call("resume_run", run_id=id)
    assert call.ended(id)["result"] == "(placeholder answer from the mock agent) --yes 3"


def test_a_run_outlives_its_client_and_a_wait_ends_at_a_question(project):
    project.flow("parallel(lambda n: sleep(600) if n else ask('Go on?'), [0, 1])")
    with connected(project) as call:
        id = call("run_workflow", file="flow.py")["id"]
    with connected(project) as call:
        asking = call("get_run", run_id=id, wait_seconds=1e9)
        assert (asking["status"], asking["questions"][0]["text"]) == ("running", "Go on?")
        assert call("stop_run", run_id=id)["status"] == "stopped"


def test_what_takes_a_person_cannot_be_done_through_it(project, call):
    project.put({"segue.toml": "max_usd = 5", "../outside.py": "raise SystemExit"})
    project.flow("sh('echo one')\nask('Apply this?', bool, patch='+x')")
    id = call("run_workflow", file="flow.py", limits={"max_usd": 5})["id"]
    waiting = call.ended(id)
    assert "Only the user" in waiting["next"]
    for tool, arguments, said in [
        (
            "answer",
            {"run_id": id, "question_id": waiting["questions"][0]["question_id"], "value": "yes"},
            "needs_person",
        ),
        ("run_workflow", {"goal": "Do it", "apply": True}, "has no `apply`"),
        ("run_workflow", {"goal": "Do it", "arguments": {"apply": True}}, "takes no arguments"),
        ("run_workflow", {"file": "flow.py", "command": "sh"}, "has no `command`"),
        ("run_workflow", {"file": "flow.py", "model": "m", "agent": "--command=sh"}, "no agent called"),
        ("run_workflow", {"file": "../outside.py"}, "outside this project"),
        ("run_workflow", {}, "either `goal` or `file`"),
        ("resume_run", {"run_id": id, "rewind": True}, "has no `rewind`"),
        ("resume_run", {"run_id": id, "limits": {"max_usd": 6}}, "needs_person"),
        ("resume_run", {"run_id": id, "limits": {"max_usd": "none"}}, "valid number"),
        ("get_run", {"run_id": "nothing"}, "no run 'nothing'"),
    ]:
        with pytest.raises(Refused, match=said):
            call(tool, **arguments)
    project.edit("echo one", "echo two")
    assert call("resume_run", run_id=id, preview=True)["dropped"][0]["name"] == "echo one"
    call("resume_run", run_id=id)
    held = call.ended(id)
    assert (held["status"], len(held["plan"]["dropped"]), "Only the user" in held["next"]) == ("waiting", 1, True)
    assert len(call("list_runs")["runs"]) == 1


def test_only_the_projects_own_flows_are_run(project, call):
    for name in ("../outside.py", ".venv/lib/site-packages/tool/flow.py", "own.py"):
        project.write("@flow\ndef other():\n    return 1", name)
    (project.folder / "link.py").symlink_to(project.root / "outside.py")
    for file, said in {
        "link.py": "outside this project",
        "link.py:other": "outside this project",
        "example:fix_tests": "has no file",
        ".venv/lib/site-packages/tool/flow.py:other": "installed package",
        "a\0b": "outside this project",
    }.items():
        with pytest.raises(Refused, match=said):
            call("run_workflow", file=file)
    assert call.ended(call("run_workflow", file="own.py:other")["id"])["result"] == 1


def test_it_cannot_have_a_once_step_done_again(project, call):
    project.flow("push()", "@step(once='push')\ndef push():\n    crash()")
    project.crash()
    call("resume_run", run_id="r")
    [question] = call.ended("r")["questions"]
    with pytest.raises(Refused, match="needs_person"):
        call("answer", run_id="r", question_id=question["question_id"], value="no")
    project.segue("answer", "r", "yes", "--resume")


def test_a_wait_goes_on_past_an_approval_that_was_open_already(project, call):
    project.flow("parallel(lambda n: sleep(600) if n else ask('Apply?', bool, patch='+x'), [0, 1])")
    id = call("run_workflow", file="flow.py")["id"]
    eventually(lambda: call("get_run", run_id=id)["questions"])
    began = time.monotonic()
    call("get_run", run_id=id, wait_seconds=0.5)
    waited = time.monotonic() - began
    call("stop_run", run_id=id)
    assert waited >= 0.5  # Load can only make it longer.


def test_a_goal_is_never_read_as_a_flag(project, call):
    project.repository()
    id = call("run_workflow", goal="--apply", auto=True, agent="mock", limits={"max_turns": 1})["id"]
    call.ended(id)
    arguments = call("get_events", run_id=id, limit=1)["events"][0]["args"]
    assert (arguments["goal"], arguments.get("apply", False), arguments["auto"]) == ("--apply", False, True)
    assert call("list_runs")["runs"][0]["goal"] == "--apply"


def test_large_runs_come_in_pages_with_nothing_lost_or_doubled(project, call):
    project.flow("for n in range(100):\n    log(f'{n} ' + 'é' * 5000)\nreturn ['x' * 100] * 10_000")
    project.run("-q")
    done = call("get_run", run_id="r")
    assert done["status"] == "completed" and "more items" in done["result"][-1]
    page, logged = {"after": 0, "more": True}, []
    while page["more"]:
        page = call("get_events", run_id="r", after=page["after"], limit=500)
        logged += [int(event["message"].split()[0]) for event in page["events"] if event["type"] == "log"]
    assert logged == list(range(100))


@pytest.mark.parametrize(
    "value",
    [
        "\0" * 99_999,
        {"result": {"k" * 99_999: 1}},
        {"result": [[[[1] * 30] * 30] * 30] * 3},
        {"a": dict.fromkeys(map(str, range(9999)))},
    ],
    ids=["escapes", "a long key", "nested", "wide"],
)
def test_any_value_is_made_to_fit(value):
    assert 200 < len(as_json(fitted(value, 2000))) <= 2000


def test_it_offers_notes_and_the_guide(project, call):
    note = "from segue import notes\nnotes.add('knowledge', 'Tokens', 'Sessions expire in a day.')\nnotes.add('skill', 'Cut a release', 'Tag it.')"
    project.segue(note, program=["-c"])
    assert "expire in a day" in call.text("query_knowledge", query="sessions")
    assert [skill["title"] for skill in call("list_skills")["skills"]] == ["Cut a release"]
    assert "@flow" in call.portal.call(call.client.read_resource, "segue://guide").contents[0].text


def test_it_gives_an_evals_summary(project, call):
    with pytest.raises(Refused, match="no eval in this project"):
        call("get_eval_summary")
    project.flow("sh('touch made')")
    project.repository(
        {"segue-evals.yaml": "cases: [{name: touch, flow: flow.py, expect: [{exists: made}, {exists: other}]}]"}
    )
    project.segue("eval", "--label", "first", "--agent", "mock", expect=None)
    summary = call("get_eval_summary")
    [failure] = summary["cases"]["touch"]["failures"]
    assert (summary["label"], summary["passed"], "other" in failure) == ("first", 0, True)


def test_without_the_extra_it_says_how_to_get_it(project):
    without = "import sys; sys.modules['mcp'] = None; from segue.cli import main; main(['mcp'])"
    assert re.search(r'pip install .*\[mcp\]"', project.segue(without, program=["-c"], expect=2).stderr)


def added(name, project, server):
    """Run the line that docs/mcp.md gives, and return a way to run that agent."""
    program = isolated(name, server, project.root / "home")
    project.env = program.environ | {"ENABLE_TOOL_SEARCH": "false"}

    def agent(*args):
        done = subprocess.run(
            [program.program, *args], env=project.environ, cwd=project.folder, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    agent("mcp", "add", "segue", "--", "segue", "mcp")
    return agent


def test_claude_code_drives_a_run(project):
    def brain(request):
        if not any("Run it" in text for _, text in request.history):
            return {"text": "It is"}  # For the run's own Claude Code.
        if "mcp__segue__run_workflow" not in request.tools:  # On a busy machine, its turn begins before ours is up.
            return {"tool": "WaitForMcpServers", "args": {}}
        results = [json.loads(text) for role, text in request.history if role == "result" and text.startswith("{")]
        if not results:
            return {"tool": "run_workflow", "args": {"file": "flow.py"}}
        run = results[-1]
        if run["status"] == "completed":
            return {"text": run["result"]}
        if run["questions"]:
            question = run["questions"][0]["question_id"]
            return {"tool": "answer", "args": {"run_id": run["id"], "question_id": question, "value": "teal"}}
        if run["status"] == "waiting":
            return {"tool": "resume_run", "args": {"run_id": run["id"]}}
        return {"tool": "get_run", "args": {"run_id": run["id"], "wait_seconds": 30}}

    project.flow("return agent()('Hi') + ' ' + ask('Which colour?')")
    with serve(brain) as server:
        claude = added("claude", project, server)
        assert claude("-p", "Run it", "--permission-mode=dontAsk", "--allowedTools=mcp__segue") == "It is teal\n"


def test_codex_calls_it(project):
    with serve() as server:
        codex, waiting = added("codex", project, server), ["-c", "mcp_servers.segue.required=true"]
        said = codex("exec", *waiting, "--skip-git-repo-check", script({"tool": "list_runs"}))
    assert "runs" in said and "more" in said


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_an_agent_that_has_it_can_still_work_in_a_run(project, name):
    project.flow(
        f"return agent(tools=[owner])({script({'tool': 'owner'})!r})",
        "def owner() -> str:\n    'Who.'\n    return 'Ada'",
    )
    with serve() as server:
        added(name, project, server)
        assert "Ada" in project.run("--agent", name).stdout
