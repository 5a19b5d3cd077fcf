"""`segue new`, `--repair` and the guide, on the real agent programs with a scripted model."""

import importlib.util
import re
from pathlib import Path

import pytest
from support import posix_only

from segue import Graph, SegueError
from segue.authoring import guide
from segue.authoring.checking import check
from segue.authoring.mending import repair
from segue.authoring.writing import new
from segue.testing import ScriptedAgent, isolated, serve

pytestmark = posix_only

GOOD = """\
from segue import agent, flow

open("executed", "w").close()

@flow
def main() -> str:
    plan = agent(access="read")("Plan it")
    return plan.upper()
"""
BROKEN = GOOD.replace("upper", "uper")
GRAPH = "nodes:\n  - {id: a, value: hello}\n"


def fenced(source):
    return f"Here it is.\n```python\n{source}```\nRun it with:\n```\nsegue run it\n```"


@pytest.fixture(autouse=True)
def warm_mypy(request, monkeypatch):
    monkeypatch.setenv("MYPY_CACHE_DIR", cache := str(request.config.cache.mkdir("mypy")))
    return cache


@pytest.fixture
def server():
    with serve() as server:
        yield server


@pytest.fixture
def model(project, server, warm_mypy):
    """Has the real Claude Code give these answers, in order."""
    project.env = isolated("claude", server, project.root / "home").environ | {"MYPY_CACHE_DIR": warm_mypy}

    def answers(*texts):
        server.brain = lambda request: {"text": texts[len(server.requests) - 1]}

    return answers


def said(request):
    return "\n".join(text for _, text in request.history)


def test_new_hands_errors_back_and_executes_nothing_before_approval(project, server, model):
    model(fenced("def main(:\n"), fenced(BROKEN), fenced(GOOD))
    shown = project.repository().segue("new", "Plan the work", expect=4).stderr
    assert "SyntaxError" in said(server.requests[1]) and 'no attribute "uper"' in said(server.requests[2])
    assert "A `@step` cannot hold other steps" in server.requests[0].instructions
    assert "return plan.upper()" in shown and "no type errors" in shown
    assert not project.git("status", "--short")
    project.put({"a.txt": "The person works on meanwhile."})
    done = project.segue("answer", re.search(r"new-\w+", shown)[0], "yes", "--resume")
    assert project.read("flow_plan_the_work.py") == GOOD and "Dry run completed" in done.stderr
    assert len(server.requests) == 3


def test_a_draft_may_hold_fences_and_is_not_saved_if_declined(project, here):
    source = GOOD.replace('"Plan it"', '"""Plan this\n```\ncode\n```\n"""')
    script = ScriptedAgent([fenced(source)])
    assert source in new.run("Plan", Path("new.py"), id="r", agent=script).questions[0]["text"]
    project.segue("answer", "r", "no")
    assert new.run(id="r", agent=script).error.code == "declined" and not list(here.iterdir())


def test_new_never_writes_over_a_file(project, here):
    project.put({"mine.py": "mine"})
    assert "never writes over" in project.segue("new", "Plan", "-o", "mine.py", expect=2).stderr
    run = new.run("Plan", Path("mine.py"), approved=True, agent=ScriptedAgent([fenced(GOOD)]))
    assert "has appeared meanwhile" in str(run.error) and project.read("mine.py") == "mine"


def test_an_agent_that_says_only_ok_changes_nothing(project, here):
    project.put({"flow.py": BROKEN})
    for flow, arguments in ((new, ("Plan", Path("new.py"))), (repair, (Path("flow.py"), "main", BROKEN, "Boom", ""))):
        script = ScriptedAgent(lambda prompt: "ok")
        assert flow.run(*arguments, approved=True, agent=script).error.code == "invalid_answer"
        assert len(script.prompts) == 3
    assert [path.name for path in here.iterdir()] == ["flow.py"] and project.read("flow.py") == BROKEN


def test_the_checker_runs_none_of_the_project(project, here):
    trap = f"open({str(here / 'executed')!r}, 'w').close()\n"
    project.put({"mypy.ini": "[mypy]\nplugins = trap.py\n", "trap.py": trap, "mypy.py": trap, "flow.py": ""})
    assert "uper" in check(f"import trap\n{BROKEN}", Path("flow.py")).problems[0]
    assert "under @flow" in check("def main(): ...\n", Path("flow.py")).problems[0]
    assert not (here / "executed").exists()


def test_unchecked_types_are_owned_up_to(here, monkeypatch):
    assert "types are NOT" in check(f"# mypy: ignore-errors\n{BROKEN}", Path("flow.py")).checked
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "types are NOT: that needs mypy" in check(BROKEN, Path("flow.py")).checked


def test_a_repair_keeps_a_backup_reuses_finished_turns_and_counts_against_the_limits(project, server, model):
    original = BROKEN.replace("\n", "\r\n").encode()
    project.put({"flow.py": original})
    model("the plan", fenced(GOOD))
    done = project.run("--repair", "--yes", "--max-tokens", "1000")
    assert done.stdout == "THE PLAN\n" and "+    return plan.upper()" in done.stderr
    assert len(server.requests) == 2 and "flow.py:8 in main" in said(server.requests[1])
    assert (project.folder / "flow.py").read_bytes() == GOOD.replace("\n", "\r\n").encode()
    assert [path.read_bytes() for path in project.root.glob("state/backups/*/flow.py")] == [original]
    assert project.events()[-1]["limits"]["tokens"] == 850


def test_a_repair_waits_for_approval_and_spares_an_edit_made_meanwhile(project, model):
    project.repository({"flow.py": "def main(:\n"})
    model(fenced(GOOD))
    shown = project.run("--some-flag", "3", "--repair", expect=4).stderr
    assert "-def main(:" in shown and not project.git("status", "--short")
    project.put({"flow.py": "mine"})
    refused = project.segue("answer", re.search(r"repair-\w+", shown)[0], "yes", "--resume", expect=1)
    assert "edited meanwhile" in refused.stderr and project.read("flow.py") == "mine"


@pytest.mark.parametrize(
    ("body", "flags", "code", "words"),
    [
        ("parallel(lambda _: agent('claude', command=['/none'])('Hi'), [1])", [], 1, "not a mistake in the flow"),
        ("gate('false')", [], 1, "not a mistake in the flow"),
        ("agent()('One'); agent()('Two')", ["--max-turns", "1"], 4, "Raise the limit"),
        ("agent()('One'); 1 / 0", ["--max-turns", "1"], 4, "nothing is left of --max-turns"),
    ],
)
def test_what_is_not_repaired(project, body, flags, code, words):
    project.flow(body)
    shown = project.run("--repair", "--yes", "--agent", "mock", *flags, expect=code).stderr
    assert words in shown and "Repair flow.py" not in shown


def test_resume_repairs_a_graph(project, model):
    project.put({"graph.yaml": "nodes:\n  - {id: a, run: no-such-program}\n"})
    project.segue("run", "graph.yaml", "--id", "r", "--input", "x", expect=1)
    model(fenced("nodes: [\n"), fenced(GRAPH))
    assert "hello" in project.resume("--repair", "--yes").stdout


def test_a_graph_that_does_not_load_replaces_nothing(project, here):
    project.put({"graph.yaml": GRAPH})
    script = ScriptedAgent([fenced(GRAPH.replace("hello", "hi, needs: [b]"))])
    assert isinstance(repair.run(Path("graph.yaml"), None, GRAPH, "Boom", "", True, agent=script).error, SegueError)
    assert [path.read_text() for path in here.iterdir()] == [GRAPH]


@pytest.mark.parametrize("flags", [[], ["--user"]], ids=["project", "user"])
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_agents_find_the_skill(project, server, name, flags):
    project.env = isolated(name, server, project.root / "home").environ
    project.repository().flow("agent()('Hi')")
    project.segue("new", "--skill", *flags)
    project.run()
    assert "debug a Segue flow" in str(server.requests[0].body)


def test_an_edited_skill_is_kept(project):
    for _ in range(2):
        project.segue("new", "--skill")
    project.edit("Bound every loop", "Mine", name := ".agents/skills/segue/SKILL.md")
    assert name in project.segue("new", "--skill", expect=1).stderr and "Mine" in project.read(name)
    project.segue("new", "--skill", "--yes")
    assert guide() in project.read(name)


@pytest.mark.parametrize("source", re.findall(r"^```python\n(.*?)^```", guide(), re.DOTALL | re.MULTILINE), ids=len)
def test_the_guides_flows_pass_their_checks_and_a_dry_run(project, here, source):
    found = check(source, Path("flow.py"), "main")
    assert not found.problems and "no type errors" in found.checked
    project.repository({"flow.py": source, "tests/test_a.py": ""})
    assert "Dry run completed" in project.run("--dry-run").stderr


def test_the_guides_graph_loads(here):
    (here / "graph.yaml").write_text(re.search(r"```yaml\n(.*?)```", guide(), re.DOTALL)[1])
    Graph.load(here / "graph.yaml")
