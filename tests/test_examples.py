"""The examples, on real repositories. `fix_tests` is run by the demo's test, and through the real agents."""

import runpy
import sys
from pathlib import Path

import pytest
from support import posix_only

from segue.testing import Edit, ScriptedAgent

pytestmark = posix_only
EXAMPLES = Path(__file__).parent.parent / "examples"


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
