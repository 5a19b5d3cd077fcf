"""`segue eval` and `segue chat`."""

import json
import re
from pathlib import Path

import pytest
from building import CALC, brain_for, python_files, steps_to_write, study, task
from support import posix_only

from segue import LimitReached, UsageError, evals, notes
from segue.evals import suite
from segue.evals.flow import Regression, evaluate
from segue.testing import Edit, ScriptedAgent, isolated, serve

pytestmark = posix_only
SUITE = """\
baseline: main
cases:
  - name: greet
    goal: Greet
    expect:
      - {file: hello, contains: 3.10}
      - absent: litter
  - name: by flow
    flow: touch.py
    args: {name: made}
    expect: [{exists: made}, {run: test -s a.txt}]
"""
TOUCH = "from pathlib import Path\nfrom segue import *\n@flow\ndef main(name: Path): sh(['touch', name.name])\n"


@pytest.fixture
def measured(repo):
    repo.put({"segue-evals.yaml": SUITE, "touch.py": TOUCH})
    return repo


def go(label, hello, **options):
    replies = {"Study the goal": study(task("a", "hello")), "Review the": {"findings": []}, "Add a\n": hello}
    return evaluate.run(label, agent=ScriptedAgent(replies), **options)


GOOD, BAD = Edit({"hello": "Python 3.10"}), Edit({"hello": "Python 3.1"})


def test_a_regression_fails_and_never_becomes_the_baseline(measured):
    first = go("main", GOOD, repeat=2)
    assert (first.status, first.result["passed"], measured.git("branch")) == ("completed", 4, "* main")
    assert first.result["cases"]["greet"]["samples"][0]["tasks"] == {"a": "merged"}
    assert (measured.read("made"), notes.listing()) == (None, [])

    worse = go("worse", BAD, repeat=2)
    assert (type(worse.error), "greet" in str(worse.error)) == (Regression, True)
    [moved, same] = evals.compare("main", "worse")["cases"]
    assert (moved["change"], moved["chance"], moved["inputs"], same["change"]) == ("regressed", 0.1667, {}, "same")
    assert "regressed: greet, 2/2 → 0/2" in measured.segue("eval", "diff", "main", "worse", expect=1).stdout
    assert "improved" in measured.segue("eval", "diff", "worse", "main").stdout
    assert "hello contains '3.10'" in measured.segue("eval", "show").stdout

    assert "--replace" in str(go("main", BAD).error)
    assert (type(go("main", BAD, replace=True).error), evals.summary("main")["passed"]) == (Regression, 4)
    assert [each["label"] for each in evals.labels()] == ["worse", "main"]
    rule = notes.draft("rule", "Be brief.", "It is shorter.")
    assert type(go("main", BAD, replace=True, note=rule.id).error) is Regression
    assert (type(go("main", GOOD, replace=True, only=["greet"]).error), evals.summary("main")["passed"]) == (
        UsageError,
        4,
    )


def test_an_outage_is_no_verdict_and_a_resume_goes_on(measured):
    assert (go("main", LimitReached("429"), id="r").status, evals.labels()) == ("failed", [])
    assert go("main", GOOD, id="r").result["passed"] == 2
    assert "flatter" in str(go("main", GOOD, id="r", retry_failed=True).error)
    assert "--replace" in measured.segue("eval", "--label", "main", expect=2).stderr


def test_a_missing_baseline_or_note_costs_nothing(measured):
    for options in ({}, {"note": "rules/none"}, {"only": ["gret"]}):
        ended = go("other", GOOD, **options)
        assert (type(ended.error), ended.usage.tokens, measured.git("branch")) == (UsageError, 0, "* main")


@pytest.mark.parametrize(
    "old, new, line, message",
    [
        ("goal: Greet", "gaol: Greet", 4, "no such key"),
        ("by flow", "greet", 8, "a name of its own"),
        ("absent: litter", "contains: x", 7, "`file` with `contains`"),
        ("absent: litter", "absent: ../x", 7, "outside"),
        ("{name: made}", "{nmae: made}", 9, "do not fit the flow"),
        ("touch.py", "gone.py", 9, "no file"),
        ("[{exists: made}, {run: test -s a.txt}]", "[]", 11, "always pass"),
        ("    goal", "\tgoal", 4, "not valid YAML"),
    ],
)
def test_a_malformed_suite_is_named_with_its_line(measured, old, new, line, message):
    measured.put({"segue-evals.yaml": SUITE.replace(old, new)})
    with pytest.raises(UsageError, match=f"segue-evals.yaml:{line}: .*{re.escape(message)}"):
        suite.load(Path("segue-evals.yaml").absolute())


def test_a_suite_keeps_a_version_as_typed_and_takes_an_empty_key_as_left_out(measured):
    measured.put({"segue-evals.yaml": SUITE.replace("{name: made}", "{name: 3.10}\n    commit:\n    goal: null")})
    case = suite.load(Path("segue-evals.yaml").absolute())[0].cases[1]
    assert (case.args, case.commit, case.goal) == ({"name": Path("3.10")}, "HEAD", None)


def test_an_eval_catches_a_harmful_rule_through_a_real_agent(project, monkeypatch):
    good, harmed = python_files("double", "x * 2", "(2) == 4"), python_files("double", "x * x", "(2) == 4")
    job = {
        "Study the goal": [{"json": study(task("double", *good))}],
        "Review the change": [{"json": {"findings": []}}],
    }
    job |= {"Square, never": steps_to_write(harmed, "claude"), "Add double\n": steps_to_write(good, "claude")}
    case = {
        "name": "double",
        "goal": "Double",
        "expect": [{"run": "python3 -c 'from double import *; assert double(3) == 6'"}],
    }
    project.repository(CALC).put({"suite.json": json.dumps({"cases": [case]})})
    monkeypatch.chdir(project.folder)
    rule = notes.draft("rule", "Square, never multiply.", "It is shorter.")
    with serve(brain=brain_for(job)) as server:
        project.env = isolated("claude", server, project.root / "home").environ
        flags = ["--suite", "suite.json", "--try", rule.id, "--agent", "claude", "-o", "out.json"]
        project.segue("eval", "--label", "rule", *flags, expect=1)
    shown = project.segue("eval", "diff", "rule-without", "out.json", expect=1).stdout
    assert "regressed: double, 1/1 → 0/1" in shown and f"{rule.id}: absent → {rule.version}" in shown
    assert notes.get(rule.id).note.status == "draft"


def test_chat_remembers_builds_on_applied_work_and_offers_to_resume(project):
    def job_for(name, files):
        return {
            f"plan the work\n\n<goal>\nMake {name}": [{"json": study(task(name, *files))}],
            f"Add {name}\n": steps_to_write(files, "codex"),
        }

    second = {"quad.py": "from double import double\n", "tests/test_quad.py": "def test_it():\n    import quad\n"}
    job = job_for("quad", second) | job_for("double", python_files("double", "x * 2", "(2) == 4"))
    with serve(brain=brain_for({"Review the change": [{"json": {"findings": []}}]} | job)) as server:
        project.repository(CALC).env = isolated("codex", server, project.root / "home").environ
        project.segue("build", "Make double", "--apply", "--agent", "codex", "--max-turns", "1", expect=4)
        said = project.segue("chat", "--apply", "--agent", "codex", "--max-turns", "9", input="y\nMake quad\nexit\n")
        prompts = [text for request in server.requests for _, text in request.history if "Make quad" in text]
    assert "“Make double” is stopped. Resume it?" in said.stdout
    assert "- Make double: passed, applied. Add double" in prompts[0]
    assert (project.read("quad.py"), bool(project.read("double.py"))) == (second["quad.py"], True)
