"""The examples, on real repositories and through the real agent programs. Only the model is scripted."""

import json
import re
import runpy
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
from support import of_type, posix_only

from segue.testing import Edit, ScriptedAgent, isolated, serve

pytestmark = posix_only
EXAMPLES = Path(__file__).parent.parent / "examples"


class Model:
    """Answers a prompt by the first of `replies` whose key it has. A reply is a value, or a function of the prompt."""

    def __init__(self, replies):
        self.replies, self.prompts, self.requests = replies, [], []

    def __call__(self, request):
        if request.history[-1].role == "result":
            return {"text": "Done."}
        said = (text for role, text in reversed(request.history) if role == "user")
        prompt, reply = next((text, reply) for text in said for key, reply in self.replies.items() if key in text)
        self.prompts.append(prompt)
        self.requests.append(request)
        reply = reply(prompt) if callable(reply) else reply
        return reply if isinstance(reply, Step) else {"text": reply} if isinstance(reply, str) else {"json": reply}


class Step(dict):
    """A step of the model server, as opposed to an answer in JSON."""


def in_turn(*replies):
    left = iter(replies)
    return lambda prompt: next(left)


def ballot(prompt):
    return {"reason": "line 1 says otherwise", "holds": False} if "<claim>\nWrong" in prompt else UPHELD


UPHELD = {"reason": "it is so", "holds": True}
REFUSED = Step(status=400, message="the model is unwell")


@pytest.fixture
def real(project):
    """Runs an example on a real agent, and checks its events. Returns its `run_done`, and the model."""
    project.repository({"a.py": "A = 1\n", "b.py": "B = 2\n"})

    def run(name, replies, *flags, agent="claude", expect=0, edits=False):
        with serve(model := Model(replies)) as server:
            project.env = isolated(agent, server, project.root / "home").environ
            project.env["ENABLE_TOOL_SEARCH"] = "false"  # Or Claude Code offers web search only when asked for it.
            output = project.segue("run", f"example:{name}", "--id", "r", "--json", *flags, expect=expect).stdout
        events = [json.loads(line) for line in output.splitlines()]
        assert_paired(events)
        assert {each["agent"] for each in of_type(events, "agent_started") if "agent" in each} == {agent}
        assert edits or not project.git("status", "--porcelain")
        return events[-1], model

    return run


def assert_paired(events):
    """Each span opens once, inside an open parent, and is closed as what it was before that parent is."""
    running, seen = {}, set()
    for event in events:
        kind, _, edge = event["type"].rpartition("_")
        id, identity = event.get("span_id"), (kind, event.get("name"), event.get("parent_id"))
        if edge == "started" and kind != "process":
            assert id not in seen and (event.get("parent_id") in running if seen else kind == "run"), event
            running[id] = identity
            seen.add(id)
        elif edge == "done":
            assert running.pop(id) == identity and id not in [parent for *_, parent in running.values()], event
    assert (running, events[-1]["type"]) == ({}, "run_done")


def test_every_example_is_listed_documented_and_tested(project):
    names = sorted(path.stem for path in EXAMPLES.iterdir() if path.is_file())
    assert re.findall(r"^  (\w+)  +\w.*\.$", project.segue("run", "example:").stdout, re.MULTILINE) == names
    assert "  hello  " in project.segue("run", "example:hullo", expect=2).stderr
    page, tests = (EXAMPLES.parent / "docs/examples.md").read_text("utf-8"), Path(__file__).read_text("utf-8")
    assert [name for name in names if f"[`{name}`]" not in page or f'real("{name}"' not in tests] == []


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_hello(real, agent):
    done, _ = real("hello", {"What is this project": "Two constants."}, agent=agent)
    assert done["result"] == "Two constants."


def test_review_and_revise_fails_until_a_draft_is_approved(real):
    replies = {"Review a draft": lambda prompt: [] if "Second" in prompt else ["Mention B"]}
    replies |= {"- Mention B": "Second", "one-paragraph": "First"}
    done, _ = real("review_and_revise", replies, "--rounds", 1, expect=1)
    assert "Mention B" in done["error"]["message"]
    done, model = real("review_and_revise", replies, "--rounds", 2)
    assert (done["result"], len(model.prompts)) == ("Second", 2)


def test_parallel_review_merges_every_review(real):
    replies = {"Merge these": lambda prompt: " ".join(re.findall(r"bad-\w+", prompt))}
    replies |= {f"for {each}": f"bad-{each}" for each in ("correctness", "security", "clarity")}
    assert real("parallel_review", replies)[0]["result"] == "bad-correctness bad-security bad-clarity"


def test_pipeline_names_the_file_that_failed(real):
    replies = {"Propose a test": "assert A == 1", "in a.py": "A may change", "in b.py": REFUSED}
    done, model = real("pipeline", replies, expect=3)
    assert "1 of 2 files.\n\n## a.py\n\nA may change\n\nassert A == 1\n\n## b.py\n\nFailed at `risk`" in done["result"]
    assert any("Propose a test" in each and "A may change" in each for each in model.prompts)


def test_converge_reports_only_what_survives(real):
    found = [{"title": title, "severity": "high", "place": "a.py:1", "evidence": "See."} for title in ("Real", "Wrong")]
    done, _ = real("converge", {"Try to refute": ballot, "judged already": [], "Examine this": found}, agent="codex")
    assert done["result"] == "Converged after 1 round. Upheld: 1. Rejected: 1.\n\n## Real (high, at a.py:1)\n\nSee."


def test_compare_models_hides_the_names_from_the_judge(real):
    verdicts = in_turn({"reason": "?", "best": 0}, {"reason": "It is exact.", "best": 2})
    done, model = real("compare_models", {"Judge these": verdicts, "weakest point": "No tests."})
    assert done["result"].startswith("The judge prefers **claude:sonnet**, answer 2. It is exact.")
    assert {re.search("haiku|sonnet", each.model)[0] for each in model.requests[:2]} == {"haiku", "sonnet"}
    assert not re.search("haiku|sonnet", model.prompts[-1].partition("Judge these")[2])


def test_structured_output_sends_back_an_invented_file(real):
    facts = {"name": "ab", "purpose": "Constants.", "languages": ["Python"], "key_files": ["a.py"]}
    replies = {"not files: c.py": facts, "Describe this": facts | {"key_files": ["c.py"]}}
    done, _ = real("structured_output", replies | {"What kind": "library", "automated tests": False})
    assert done["result"] == facts | {"kind": "library", "has_tests": False}


RESEARCH = {
    "Plan the research": ["Why?", "How?"],
    "Research: Why?": "Because.",
    "Research: How?": REFUSED,
    "Write the report": {"text": "First text", "claims": ["Right", "Wrong"], "gaps": ["When is unknown."]},
    "Try to refute": ballot,
    "Correct the report": "Corrected text",
}


def test_deep_research_owns_up_to_what_failed_or_was_refuted(real):
    done, model = real("deep_research", RESEARCH, "--question", "What?", expect=3)
    report, caveats = done["result"].split("\n\n## Caveats\n")
    assert report == "# What?\n\nCorrected text"
    for words in ("upheld 1 of 2", "Not upheld: Wrong (line 1", "Not researched: How?", "When is unknown."):
        assert words in caveats
    asked = zip(model.prompts, model.requests, strict=True)
    offered = [request.tools for prompt, request in asked if "Research: Why?" in prompt]
    assert {"WebSearch", "Read"} <= set(offered[0])


def test_architecture_report_studies_only_parts_that_exist(real):
    parts = [{"name": name.upper(), "path": f"{name}.py"} for name in "abc"]
    replies = {"do not exist: c.py": parts[:2], "Map this": parts, "Study A": "on-a", "Study B": "on-b"}
    replies["Write the architecture"] = lambda prompt: " ".join(re.findall(r"\bon-\w\b", prompt))
    assert real("architecture_report", replies)[0]["result"] == "on-a on-b"


def test_triage_loops_until_the_plan_is_approved(real, project):
    critiques = in_turn({"objections": ["No test"], "approved": False}, {"objections": [], "approved": True})
    replies = {"Sort this": "change", "Find the files": "a.py", "Criticise": critiques}
    replies["Plan this"] = lambda prompt: "Edit and test" if "No test" in prompt else "Edit"
    assert real("triage", replies, "--input", "Add C")[0]["result"] == "Edit and test"
    shown = project.segue("show", "r").stdout
    assert all(words in shown for words in ("case change", "2 iterations", "question  not taken")), shown


def test_fix_tests(real, project):
    project.put({"tests/test_c.py": "test -f c.py"})
    replies = {"Say what was": {"file": "c.py", "cause": "It was missing."}, "test_c.py": Step(shell="touch c.py")}
    real("fix_tests", replies, "--runner", "sh", agent="codex", edits=True)
    assert project.read("c.py") == ""


def test_migrate(real, project):
    flags = "--change", "Say new", "--files", "a.py", "--check", "grep new a.py"
    real("migrate", {"Say new": Step(shell="echo new > a.py")}, *flags, agent="codex")
    assert project.git("show", "migration:a.py") == "new"


def test_best_of_n(real, project):
    replies = {"Pick the best": "attempt 2"} | {f"Attempt {n}": Step(shell=f"echo {n} > answer") for n in (1, 2)}
    flags = "--task", "Answer", "--check", "test -f answer", "--n", 2
    done, _ = real("best_of_n", replies, *flags, agent="codex", edits=True)
    assert (done["result"], project.read("answer")) == ("attempt 2", "2\n")


def test_a_pipeline_killed_in_a_turn_repeats_no_finished_one(project):
    project.repository({"a.py": "", "b.py": ""})
    reached = threading.Event()

    def propose(prompt):
        if "risk of a" in prompt or reached.is_set():
            return "a test"
        reached.set()
        return Step(sleep=300, text="too late")

    model = Model({"Propose a test": propose, "in a.py": "risk of a", "in b.py": "risk of b"})
    with serve(model) as server:
        project.env = isolated("claude", server, project.root / "home").environ
        process, answered = project.start("run", "example:pipeline", "--id", "r", "--json"), 0
        while answered < 3:
            answered += json.loads(process.stdout.readline())["type"] == "agent_done"
        assert reached.wait(60)
        process.kill()
        process.wait()
        assert "2 of 2 files" in project.resume().stdout
    asked = Counter(re.search(r"in [ab]\.py|risk of [ab]", each)[0] for each in model.prompts)
    assert asked == {"in a.py": 1, "in b.py": 1, "risk of a": 1, "risk of b": 2}
    events = project.events()
    resumed = events[events.index(of_type(events, "run_started")[-1]) :]
    assert_paired(resumed)
    assert [len(of_type(resumed, "agent_started", **{how: True})) for how in ("reused", "continued")] == [3, 1]


@pytest.fixture
def example(project, monkeypatch):
    project.repository({f"src/{name}.txt": "old\n" for name in "abc"})
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("HOME", project.env["HOME"])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]


def test_migrate_ends_with_one_clean_branch_and_collects_failures(project, example):
    migrate, replies = example("migrate"), {f"src/{name}.txt": Edit({f"src/{name}.txt": "new\n"}) for name in "ac"}
    broken = ScriptedAgent(replies | {"src/b.txt": Edit({"src/b.txt": "broken\n"})})
    project.put({"mine": "uncommitted"})
    run = migrate.run("Say new", "src/*.txt", "! grep -r broken src", id="r", agent=broken)
    assert (run.status, project.git("diff", "--name-only", "main", "migration").split()) == (
        "partial",
        ["src/a.txt", "src/c.txt"],
    )

    mended = ScriptedAgent(lambda prompt: Edit({"src/b.txt": "new\n"}))
    assert migrate.run(id="r", agent=mended, retry_failed=True).status == "completed"
    subjects = project.git("log", "--format=%s", "main..migration").splitlines()
    assert (sorted(subjects), len(mended.prompts)) == ([f"Migrate src/{name}.txt" for name in "abc"], 1)
    assert (project.git("status", "--porcelain"), project.git("branch", "--list", "segue/*")) == ("?? mine", "")


def test_best_of_n_lands_the_judges_pick_of_those_that_pass(project, example):
    replies = {"Pick the best": "attempt 3", "Make this check pass": "It passes, trust me."}
    replies |= {f"Attempt {n}": Edit({"answer": text}) for n, text in ((1, "wrong"), (2, "right, long"), (3, "right"))}
    script, best_of_n = ScriptedAgent(replies), example("best_of_n")
    assert best_of_n.run("Answer", "grep right answer", id="r", agent=script).result == "attempt 3"
    assert ("attempt 1" in script.prompts[-1], "+right, long" in script.prompts[-1]) == (False, True)
    assert (project.read("answer"), len(project.git("branch", "--list", "segue/*").split())) == ("right", 2)
    assert best_of_n.run(id="r", agent=ScriptedAgent([])).result == "attempt 3"
