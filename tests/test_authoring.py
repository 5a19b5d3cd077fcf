"""`segue new`, `--repair` and the guide, on the real agent programs with a scripted model."""

import importlib.util
import re
from pathlib import Path

import pytest
from support import posix_only

from segue import Graph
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


def test_a_draft_that_needs_flags_goes_back_before_anybody_is_asked(here):
    needy = GOOD.replace("main()", "main(task: str, n: int = 1, *, out: str, v: bool = False)")
    script = ScriptedAgent([fenced(needy), fenced(GOOD)])
    assert GOOD in new.run("Plan", Path("new.py"), agent=script).questions[0]["text"]
    assert re.findall(r"a default for `(\w+)`", script.prompts[1]) == ["task", "out"]
    assert not check(needy, Path("old.py"), "main", original=needy + "#").problems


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
        ("parallel(lambda n: 1 / n and gate('false'), [0, 1])", [], 1, "GateFailed is a verdict"),
        ("try: gate('false')\nexcept Exception: raise ValueError from None", [], 1, "GateFailed is a verdict"),
        ("import segue; raise segue.BuildFailed('None merged', [ValueError()])", [], 1, "BuildFailed is a verdict"),
        (
            "import segue; segue.Graph([{'id': 'a', 'until': '{b.ok}', 'max_iterations': 1,"
            " 'loop': [{'id': 'b', 'run': 'false', 'check': False}]}]).run()",
            [],
            1,
            "GateFailed is a verdict",
        ),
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


def test_a_graphs_faults_go_back_and_nothing_is_imported_before_approval(project, here):
    project.put({"graph.yaml": GRAPH, "parts.py": "open('executed', 'w').close()\ndef greet(): ...\n", "sub.py": "1/0"})
    good = GRAPH + "  - {id: b, call: 'parts:greet'}\n  - {id: c, prompt: Hi, tools: ['parts:greet', web_search]}\n"
    bad = good + "  - {id: d, value: '{e}'}\n  - {id: f, call: 'absent:f'}\n  - {id: g, flow: sub.py}\n"
    script = ScriptedAgent(map(fenced, [bad, good.replace("greet", "gret"), good]))
    assert repair.run(Path("graph.yaml"), None, GRAPH, "Boom", "", id="r", agent=script).status == "waiting"
    assert "graph.yaml:5: In `d`" in script.prompts[1] and "`absent` is not installed" in script.prompts[1]
    assert "In `g`" not in script.prompts[1] and not (here / "executed").exists()
    project.segue("answer", "r", "yes")
    assert repair.run(id="r", agent=script).status == "waiting" and project.read("graph.yaml") == GRAPH
    assert "\ngraph.yaml:3: In `b`: `parts` has no function `gret`" in script.prompts[2]
    project.segue("answer", "r", "yes")
    assert repair.run(id="r", agent=script).status == "completed" and project.read("graph.yaml") == good
    assert not list(here.glob(".repaired*"))


@pytest.mark.parametrize(
    ("name", "whole", "excerpt"),
    [
        (
            "graph.yaml",
            GRAPH + "  - {id: b, value: there}\n  - {id: c, value: again}\n",
            "nodes: [{id: a, value: 1}]\n",
        ),
        ("flow.py", GOOD, "from segue import flow\n@flow\ndef main() -> None: ...\n"),
    ],
    ids=["graph", "python"],
)
def test_an_excerpt_never_replaces_the_file(project, here, name, whole, excerpt):
    project.put({name: (original := whole + "# Broken\n")})
    script = ScriptedAgent([f"```\n{excerpt}```\nAll of it:\n```\n{whole}```", fenced(excerpt), fenced(whole)])
    assert repair.run(Path(name), None, original, "Boom", "", True, agent=script).status == "completed"
    assert "2 code blocks" in script.prompts[1] and "an excerpt" in script.prompts[2] and project.read(name) == whole


def test_a_failed_dry_run_is_tried_again_once_the_file_is_mended(project, here):
    script = ScriptedAgent([fenced(GOOD.replace("plan.upper()", "str(1 // 0)"))])
    assert "dry run failed" in str(new.run("Plan", Path("new.py"), True, id="r", agent=script).error)
    project.edit("// 0", "// 1", "new.py")
    assert new.run(id="r", agent=script).status == "completed"


def test_yes_approves_a_repair_but_not_the_loss_of_finished_work(project, server, model):
    project.put({"flow.py": BROKEN})
    model("the plan", fenced(GOOD.replace("Plan it", "Plan anew")), "another plan")
    project.run("--repair", "--yes", expect=4)
    assert "Plan anew" in project.read("flow.py") and len(server.requests) == 2
    assert project.resume("--yes").stdout == "ANOTHER PLAN\n"


def test_a_resumed_repair_cannot_spend_what_the_run_has_back(project, server, model):
    project.put({"flow.py": "def main(:\n"})
    model("ok", "ok", "ok", fenced(GOOD))
    id = re.search(r"repair-\w+", project.run("--repair", "--max-tokens", "1000", expect=1).stderr)[0]
    assert "--max-tokens" in project.segue("resume", id, expect=4).stderr and len(server.requests) == 3
    project.segue("resume", id, "--max-tokens", "1000", expect=4)
    assert len(server.requests) == 4


def test_a_repair_that_waited_under_a_limit_can_be_approved(project, model):
    project.put({"flow.py": "def main(:\n"})
    model(fenced(GOOD))
    shown = project.run("--repair", "--max-tokens", "1000", "--max-seconds", "100", expect=4).stderr
    project.segue("answer", re.search(r"repair-\w+", shown)[0], "yes", "--resume")
    assert project.read("flow.py") == GOOD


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
