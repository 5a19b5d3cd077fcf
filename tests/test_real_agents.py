"""Whole flows through the command line and the real agent programs. Only the model is scripted."""

import json
import random
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from support import alive, eventually, of_type, posix_only

from segue.cli.demo import make_project
from segue.testing import isolated, serve

pytestmark = posix_only


@pytest.fixture
def server():
    with serve() as server:
        yield server


@pytest.fixture(params=["claude", "codex"])
def name(request, project, server):
    project.env = isolated(request.param, server, project.root / "home").environ
    return request.param


def talk(project, body):
    project.flow(f"dev = agent()\n{body}", "from segue.testing import script\n")


def seen(result):
    """The tags in the context of each answer."""
    return [answer.partition("seen=")[2] for answer in json.loads(result.stdout)]


def said(request):
    return "\n".join(text for role, text in request.history if role == "user")


def last_said(request):
    return next(text for role, text in reversed(request.history) if role == "user")


def hold(server, when):
    """Make the model hang, once, on the first call that `when` picks."""
    reached, usual = threading.Event(), server.brain

    def brain(request):
        if not reached.is_set() and when(request):
            reached.set()
            return {"sleep": 300, "text": "too late"}
        return usual(request)

    server.brain = brain
    return reached


def smoke_brain(request):
    """Answers from the context that it is sent, so a flow passes only if its conversation is whole."""
    context, question = said(request), last_said(request)
    address = {"city": "Lyon", "postcode": "69001"}
    answers = {
        "Describe this": {"name": "Unit", "age": 36, "active": True, "skills": ["python", "sql"], "address": address},
        "12 greater": True,
        "7 even": False,
        "carrot": "vegetable",
        "smallest prime": [2, 3, 5],
        "Which colour": "teal" if "is teal" in context else "red",
        "What was the token": re.findall(r"zq\w+", context),
        "Pick any": 3,
        "must be exactly 4217": 4217,
    } | {f"is {n} squared": n * n for n in range(9)}
    return {"json": next((answer for words, answer in answers.items() if words in question), "OK")}


def test_the_six_smoke_flows_pass(project, server, name):
    server.brain = smoke_brain
    report = project.segue("doctor", "--smoke").stdout
    assert f"Flows that name no agent use {name}" in report
    assert "6 of 6 passed" in report


def test_the_smoke_flows_fail_on_wrong_answers(project, server, name):
    server.brain = lambda request: {"json": True}
    assert "0 of 6 passed" in project.segue("doctor", "--smoke", "--agent", name, expect=1).stdout


def test_one_process_serves_a_conversation_and_each_turn_tells_its_cost(project, name):
    other = {"claude": "claude-haiku-4-5", "codex": "gpt-5"}[name]
    talk(
        project,
        f"turns = [(dev('#t1'), dev.pid), (dev('#t2', model={other!r}), dev.pid), (dev('#t3'), dev.pid)]\n"
        "return [[reply, pid, reply.model, reply.usage.tokens, reply.usage.usd] for reply, pid in turns]",
    )
    replies, pids, models, tokens, dollars = zip(*json.loads(project.run().stdout), strict=True)
    assert replies[2].endswith("seen=#t1,#t2,#t3")
    assert (len(set(pids)), alive(pids[0]), tokens) == (1, False, (150, 150, 150))
    assert [other in model for model in models] == [False, True, False]
    assert dollars[1] > 0
    events = project.events()
    assert "#t1,#t2,#t3" in "".join(event["text"] for event in of_type(events, "agent_progress", kind="text"))
    assert events[-1]["usage"]["output"] == 30


def test_a_full_schema_is_enforced_with_corrections_in_the_same_process(project, name):
    project.write("""
    import pydantic
    from segue.testing import script

    class Part(pydantic.BaseModel):
        code: str = pydantic.Field(pattern="^[A-Z]+$")
        note: str | None = None
        counts: dict[str, int]
        size: int = 1

    class Order(pydantic.BaseModel):
        parts: list[Part]

    @flow
    def main():
        replies = [{"json": {"parts": [{"code": code, "counts": {"a": 1}}]}} for code in ("ab", "AB")]
        return [agent().data(script(*replies), shape) for shape in (Order, Order.model_json_schema())]
    """)
    part = {"code": "AB", "counts": {"a": 1}}
    assert json.loads(project.run().stdout) == [{"parts": [part | {"note": None, "size": 1}]}, {"parts": [part]}]
    events = project.events()
    assert ["$.parts[0].code" in event["errors"][0] for event in of_type(events, "correction")] == [True, True]
    assert len(of_type(events, "process_started")) == {"claude": 2, "codex": 1}[name]


def test_forks_share_the_past_and_nothing_after(project, name):
    talk(
        project,
        "dev('#t1'); early = dev.fork(); dev('#t2')\nreturn [*parallel(lambda n: dev.fork()(f'#t{n}'), [3, 4]), early('#t5'), dev('#t6')]",
    )
    assert seen(project.run()) == ["#t1,#t2,#t3", "#t1,#t2,#t4", "#t1,#t5", "#t1,#t2,#t6"]


def test_after_an_edit_the_agent_never_sees_a_retired_turn(project, server, name):
    talk(project, "return [dev('#t1'), dev('#told'), dev('#t3')]")
    project.run()
    project.edit("#told", "#tnew")
    assert "tokens" in project.resume(expect=4).stderr
    assert len(server.requests) == 3
    assert seen(project.resume("--yes", cwd=project.root / "home")) == ["#t1", "#t1,#tnew", "#t1,#tnew,#t3"]
    assert len(server.requests) == 5
    assert of_type(project.events(), "conversation", how="forked")


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_an_interrupted_turn_is_continued_in_its_conversation(project, server, name, how):
    talk(project, "dev('#t1'); note(dev.conversation_id)\nreply = dev('#t2'); note(dev.conversation_id); return reply")
    reached = hold(server, lambda request: "#t2" in said(request))
    process = project.start("run", "flow.py", "--id", "r")
    assert reached.wait(60)
    process.kill() if how == "kill" else project.segue("stop", "r")
    process.wait()
    assert "seen=#t1,#t2" in project.resume().stdout
    assert len(set(project.notes())) == 1
    assert "was interrupted" in said(server.requests[-1])
    assert len(server.requests) == 3
    events = project.events()
    assert of_type(events, "conversation", how="continued")
    assert not any(alive(event["pid"]) for event in of_type(events, "process_started"))


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_nothing_survives_behind_a_wrapper_that_passes_on_no_signals(project, server, name, how):
    project.write(f"#!/bin/sh\ntrap '' HUP INT TERM\nsleep 300 &\n{name} \"$@\"\nwait\n", "wrap", header="")
    (project.folder / "wrap").chmod(0o755)
    talk(project, "return dev('#t1')")
    reached = hold(server, lambda request: "#t1" in said(request))
    process = project.start("run", "flow.py", "--id", "r", "--agent", name, "--command", "./wrap")
    assert reached.wait(60)
    wrapper = psutil.Process(of_type(project.events(), "process_started")[-1]["pid"])
    behind = [wrapper, *wrapper.children(recursive=True)]
    assert len(behind) >= 3
    process.kill() if how == "kill" else project.segue("stop", "r")
    eventually(lambda: project.state()["status"] != "running")
    assert not any(alive(each.pid) for each in behind)


def test_a_killed_turns_cost_is_kept(project, server, name):
    talk(project, "dev(script({'shell': 'ls'}, {'text': 'ok'}))")
    reached = hold(server, lambda request: request.history[-1].role == "result")
    process = project.start("run", "flow.py", "--id", "r")
    assert reached.wait(60)
    eventually(lambda: project.state()["usage"]["output"] == 10)
    process.kill()
    project.resume()
    assert project.state()["usage"]["output"] == 10 * (len(server.requests) - 1)


def test_a_turn_outlives_its_agents_process(project, server, name):
    talk(project, "return [dev('#t1'), dev('#t2')]")
    reached = hold(server, lambda request: "#t2" in said(request))
    process = project.start("run", "flow.py", "--id", "r")
    assert reached.wait(60)
    psutil.Process(of_type(project.events(), "process_started")[0]["pid"]).kill()
    assert "seen=#t1,#t2" in json.loads(process.communicate()[0])[1]


def test_a_conversation_that_the_agent_lost_is_rebuilt_visibly(project, name):
    talk(project, "return [dev('#t1'), dev('#t2')]")
    project.run()
    shutil.rmtree(project.root / "home" / {"claude": ".claude/projects", "codex": ".codex/sessions"}[name])
    for database in (project.root / "home" / ".codex").glob("*.sqlite*"):
        database.unlink()
    project.edit("dev('#t2')", "dev('#t2'), dev('#t3')")
    assert set(seen(project.resume())[2].split(",")) == {"#t1", "#t2", "#t3"}
    assert of_type(project.events(), "conversation", how="rebuilt")


def test_a_run_can_change_its_agent_and_keep_its_context(project, server, name):
    talk(project, "return [dev('#t1')]")
    project.run("--agent", "mock")
    project.edit("dev('#t1')", "dev('#t1'), dev('#t2')")
    assert seen(project.resume("--agent", name))[1] == "#t1,#t2"


def test_a_late_turn_fails_and_the_next_gets_its_own_answer(project, name):
    talk(
        project,
        "dev('#t1')\ntry:\n    dev(script({'sleep': 300, 'text': 'late'}), timeout=2)\nexcept TimedOut:\n    return [dev('#t2')]",
    )
    assert seen(project.run()) == ["#t1,#t2"]


def test_a_silent_turn_ends_unless_a_tool_is_running(project, name):
    talk(
        project,
        "from segue.agents import clock\ndev = agent(access='full'); dev('#t1'); clock.SILENCE_SECONDS = 4\n"
        "note(dev(script({'shell': 'sleep 6'}, {'text': 'waited'}))); dev(script({'sleep': 300}))",
    )
    assert "was silent for 4 s" in project.run(expect=1).stderr
    assert project.notes() == ["waited"]


def test_a_wrong_key_fails_with_its_cause_and_resume_continues(project, server, name):
    talk(project, "return [dev.check('#t1 Fine?')]")
    server.brain = lambda request: {"status": 401}
    project.run(expect=1)
    assert project.state()["error"]["code"] == "not_logged_in"
    assert not of_type(project.events(), "correction")
    server.brain = lambda request: {"json": True}
    assert json.loads(project.resume().stdout) == [True]


def test_a_wrapper_gets_the_env_and_no_dotenv_is_loaded(project, name):
    (project.folder / ".env").write_text("PROJECT_API_KEY=from-dotenv\n")
    project.write(
        f'#!/bin/sh\necho "$1 $GREETING ${{PROJECT_API_KEY:-unset}}" > wrapped; shift; {name} "$@"\n', "wrap", header=""
    )
    (project.folder / "wrap").chmod(0o755)
    talk(project, "return [agent(env={'GREETING': 'hi'}, instructions='Be brief.')('#t1')]")
    assert seen(project.run("--agent", name, "--command", "./wrap", "--command-arg", "first")) == ["#t1"]
    assert (project.folder / "wrapped").read_text() == "first hi unset\n"


def test_access_and_allow(project, name):
    outside = project.root / "home" / "outside"
    talk(
        project,
        f"""def write(path): return script({{'write': str(cwd() / path), 'content': 'x'}}, {{'text': 'ok'}})
def shell(line): return script({{'shell': line}}, {{'text': 'ok'}})
reader, full = agent(access='read'), agent(access='full')
reader(write('read-edit')); reader(shell('touch read-shell'))
dev(write('edit')); dev(write('readonly'), readonly=True); dev(write({str(outside)!r}))
dev(shell('touch {outside}')); agent(allow=['touch *'])(shell('touch allowed'))
full(shell('touch {outside}-full'))""",
    )
    project.run()
    assert sorted(path.name for path in project.folder.iterdir() if path.name[0] != ".") == [
        "allowed",
        "edit",
        "flow.py",
    ]
    assert [path.name for path in outside.parent.glob("outside*")] == ["outside-full"]
    assert of_type(project.events(), "agent_progress", kind="denied")


def directory_of(request):
    """Where the agent has told the model that it works."""
    return Path(re.findall(r"(?:orking directory: |<cwd>)(/[^\s<\\]+)", json.dumps(request.body))[-1])


class Repairer:
    """A model that repairs the sample project through the agent's own tools."""

    CODE = {  # noqa: RUF012
        "durations": "import re\n\nSECONDS = {'h': 3600, 'm': 60, 's': 1}\n\n\ndef parse_duration(text):\n"
        "    return sum(int(n) * SECONDS[unit] for n, unit in re.findall(r'(\\d+)([hms])', text))\n",
        "prices": "def discounted(cents, percent):\n    return (cents * (100 - percent) + 50) // 100\n",
        "slugs": "import re\n\n\ndef slugify(title):\n    return re.sub('[^a-z0-9]+', '-', title.lower()).strip('-')\n",
    }

    def __init__(self):
        self.finished = []

    def __call__(self, request):
        prompt = last_said(request)
        module = re.search(r"test_(\w+)\.py", prompt)[1]
        if "Say what was wrong" in prompt:
            self.finished.append(f"explain {module}")
            return {"json": {"file": f"shop/{module}.py", "cause": "Briefly." if "five words" in prompt else "A bug."}}
        path = directory_of(request) / "shop" / f"{module}.py"
        steps = [
            {"tool": "Read", "args": {"file_path": str(path)}} if "Read" in request.tools else {"shell": f"cat {path}"},
            {"write": str(path), "content": self.CODE[module]},
            {"shell": prompt.partition("Run it with: ")[2].strip()},
        ]
        roles = [role for role, _ in request.history]
        taken = roles[len(roles) - roles[::-1].index("user") :].count("result")
        if taken < len(steps):
            return steps[taken]
        assert "passed" in request.history[-1].text
        self.finished.append(f"fix {module}")
        return {"text": "Fixed."}


def test_fix_tests_survives_a_kill_in_mid_turn_and_an_edit_to_a_prompt(project, server, name):
    make_project(project.folder)
    model = server.brain = Repairer()
    reached = hold(server, lambda request: "test_slugs" in last_said(request) and request.history[-1].role == "result")
    process = project.start("run", "fix_tests.py", "--id", "r", "--agent", name)
    assert reached.wait(60)
    eventually(lambda: len(of_type(project.events(), "branch_done")) == 3)
    process.kill()
    assert sorted(model.finished) == ["explain durations", "explain prices", "fix durations", "fix prices"]

    model.finished.clear()
    project.edit("one sentence", "five words", "fix_tests.py")
    assert "+Keep it to five words." in project.resume(expect=4).stderr
    assert project.resume("--yes").stdout.count("Briefly.") == 3
    assert sorted(model.finished) == ["explain durations", "explain prices", "explain slugs", "fix slugs"]
    assert of_type(project.events(), "conversation", how="continued")
    subprocess.run([sys.executable, "-m", "unittest", "-q"], cwd=project.folder, check=True)


def test_a_write_that_a_kill_cut_short_is_not_merged(project, server, name):
    project.repository().flow(
        """
        with worktree() as tree:
            agent(access="full")(script({"shell": "touch new.txt b.txt.tmp.5916.ffd438d51c70"}, {"text": "ok"}))
            tree.merge(gate="true")
        """,
        "from segue.testing import script\n",
    )
    reached = hold(server, lambda request: request.history[-1].role == "result")
    process = project.start("run", "flow.py", "--id", "r", "-q")
    assert reached.wait(60)
    process.kill()
    process.wait()
    server.brain = lambda request: {"text": "ok"}
    project.resume()
    assert project.git("status", "--porcelain").split() == ["??", "flow.py", "??", "new.txt"]


TWENTY = """
def change(n):
    with worktree() as tree:
        dev = agent()
        for part in "ab":
            text = "edited" if (n, part) == (-1, "b") else "first"
            dev(f"Write {n}{part} {text} " + script({"write": f"{cwd()}/out/{n}{part}.txt", "content": text}, {"text": "ok"}))
        tree.merge(gate="test -s a.txt", fix=dev)
"""


@pytest.mark.timeout(600)
def test_twenty_branches_survive_ten_kills_and_an_edit_to_one(project, server, name):
    project.repository().flow("parallel(change, range(20), limit=4)", "from segue.testing import script\n" + TWENTY)
    dice = random.Random(name)
    for _ in range(10):
        process, calls = project.start("run", "flow.py", "--id", "r", "-q"), len(server.requests) + dice.randint(1, 9)
        eventually(lambda: len(server.requests) >= calls or process.poll() is not None)  # noqa: B023
        time.sleep(dice.random() / 5)
        process.kill()
        assert process.wait() in (-9, 0), process.stderr.read()
    project.resume()
    project.edit("(-1,", "(2,")
    project.resume("--rewind")

    expected = {f"{n}{part}.txt": "edited" if (n, part) == (2, "b") else "first" for n in range(20) for part in "ab"}
    assert {path.name: path.read_text().strip() for path in (project.folder / "out").iterdir()} == expected
    assert project.git("status", "--porcelain").split() == ["??", "flow.py", "??", "out/"]
    turns = [
        event["name"].split()[1]
        for event in of_type(project.events(), "agent_done", status="completed")
        if "answer" in event
    ]
    assert sorted(turns) == sorted([name.removesuffix(".txt") for name in expected] + ["2b"])
