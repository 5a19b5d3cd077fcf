"""What `segue.testing` lends to the tests of users' flows."""

import asyncio
import itertools
import runpy
from pathlib import Path

import pytest
from support import Project, posix_only

from segue import Graph, LimitReached, Usage, UsageError, agent, aio, flow, loop, parallel, step, verify, worktree
from segue.testing import Edit, ScriptedAgent, Tries, crash, replay


@step
def tally(mark: str) -> None:
    with Path("tally").open("a") as file:
        file.write(mark)


@flow
def plan_and_patch() -> str:
    dev = agent()
    dev("Plan it")
    tally("x")
    try:
        return dev("Patch it")
    except Exception:
        return "A crash is not an error that a flow can catch"


def test_a_crash_leaves_an_interrupted_run_that_resumes(here, project):
    script = ScriptedAgent(["the plan", "the patch"])
    with crash(after="Plan"):
        plan_and_patch.run(id="r", agent=script)
    assert script.prompts == ["Plan it"] and not (here / "tally").exists()
    assert project.state()["status"] == "interrupted"
    with crash(after=1):
        plan_and_patch.run(id="r", agent=script)
    assert plan_and_patch.run(id="r", agent=script).result == "the patch"
    assert script.prompts == ["Plan it", "Patch it"] and (here / "tally").read_text() == "x"


def test_a_crash_during_a_step_loses_only_its_result(here):
    script = ScriptedAgent({"Plan": "the plan", "Patch": "the patch"})
    for name in ("tally", "Patch"):
        with crash(during=name):
            plan_and_patch.run(id="r", agent=script)
    assert plan_and_patch.run(id="r", agent=script).result == "the patch"
    assert (here / "tally").read_text() == "xx"
    assert script.prompts[:2] == ["Plan it", "Patch it"] and "was interrupted" in script.prompts[2]


def test_a_crash_that_never_happens_fails_the_test(here):
    with pytest.raises(AssertionError, match=r"never got to step 'Ship'(.|\n)*2\. tally"), crash(after="Ship"):
        plan_and_patch.run(agent=ScriptedAgent(["a", "b"]))
    for wrong in ({}, {"after": 0}, {"after": 1, "during": 1}):
        with pytest.raises(UsageError, match="takes one step"), crash(**wrong):
            pass


def test_an_async_flow_crashes_too(here):
    @aio.flow
    async def main() -> list[str]:
        return [await aio.agent()("One"), await aio.agent()("Two")]

    script = ScriptedAgent(["1", "2"])
    with crash(after=1):
        asyncio.run(main.run(id="r", agent=script))
    assert asyncio.run(main.run(id="r", agent=script)).result == ["1", "2"]


def write_in_a_worktree(name: str) -> None:
    with worktree() as tree:
        agent()(f"Write {name}")
        tree.merge()


@pytest.mark.parametrize("when", ["after", "during"])
def test_branches_and_worktrees_survive_a_crash_at_every_step(here, project, when):
    @flow
    def main(names: list[str]) -> None:
        parallel(write_in_a_worktree, names)

    project.repository()
    for nth in range(1, 7):
        names = [f"{nth}a", f"{nth}b"]
        script = ScriptedAgent({name: Edit({name: name}) for name in names})
        with crash(**{when: nth}):
            main.run(names, id=f"r{nth}", agent=script)
        assert main.run(id=f"r{nth}", agent=script).status == "completed"
        assert [project.read(name) for name in names] == names
        assert len(set(script.prompts)) == len(script.prompts)


def test_bad_answers_and_limits_reach_the_branch_that_they_are_meant_for(here):
    @flow
    def main() -> list[bool]:
        return parallel(lambda name: agent().check(f"Is {name} done?"), ["a", "b"])

    script = ScriptedAgent({"Is a": Tries("Perhaps", False), "Is b": Tries(LimitReached("Slow down"), True)})
    [limit] = main.run(id="r", agent=script).error.exceptions
    assert isinstance(limit, LimitReached)
    assert main.run(id="r", agent=script).result == [False, True]
    assert len(script.prompts) == 4


def test_a_budget_stops_a_scripted_agent(here):
    script = ScriptedAgent(itertools.repeat("done"), usage=Usage(input=10, usd=1))
    assert plan_and_patch.run(id="r", agent=script, max_usd=1).status == "stopped"
    assert plan_and_patch.run(id="r", agent=script, max_usd=5).usage.usd == 2


RECORDED = """\
import time
from dataclasses import dataclass
from segue import agent, cwd, flow, parallel, sh, step, worktree
from segue.testing import Edit, ScriptedAgent

@dataclass
class Plan:
    parts: list[str]

@step(readonly=True)
def heading() -> str:
    return (cwd() / "title.txt").read_text()

def build(part):
    with worktree() as tree:
        dev = agent()
        dev(f"Build {part}\\nWork in {cwd()}\\nBe brief.")
        tree.merge(gate="test -f a.txt", fix=dev)
        return dev.check("Is it done?")

@flow
def main():
    plan = agent(access="read").data(f"Plan {heading()}", Plan)
    stamp = sh("echo $$ | tee stamp", once="stamp").stdout
    done = parallel(build, plan.parts)
    review = agent()(f"Review the work\\n{stamp}")
    return [plan.parts, done, review]

if __name__ == "__main__":
    replies = {"Plan": Plan(["x", "y"]), "Resolve": Edit({"a.txt": "both"}), "done?": True, "Review": "Fine"}
    script = ScriptedAgent(replies | {f"Build {part}": Edit({"a.txt": part}) for part in "xy"})
    assert main.run(id="r", agent=script).status == "completed"
    assert any("Resolve" in prompt for prompt in script.prompts)
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A run with branches, typed answers, a command and a merge conflict. Its clone is gone."""
    root = tmp_path_factory.mktemp("recorded")
    with Project(root) as project:
        project.repository({"title.txt": "the shop"}).write(RECORDED, header="")
        project.git("update-ref", "refs/remotes/origin/main", "HEAD")  # So that the export has no history.
        project.segue("flow.py", program=[])
        project.segue("export", "r", "-o", root / "r.segue")
        project.folder.rename(root / "gone")
    return root / "r.segue"


@pytest.fixture
def replayed(exported, here):
    def replayed(old="", new=""):
        assert old in RECORDED
        (here / "flow.py").write_text(RECORDED.replace(old, new))
        return replay(runpy.run_path(str(here / "flow.py"))["main"], exported)

    return replayed


@posix_only
@pytest.mark.parametrize("edit", [("", ""), ("build", "make"), ("read_text()", "read_text().strip()")])
def test_a_replay_needs_no_agent_and_leaves_no_trace(replayed, here, edit):
    run = replayed(*edit)
    assert run.result == [["x", "y"], [True, True], "Fine"]
    assert all(step.reused for step in run.steps if step.kind != "step")
    assert [path.name for path in here.parent.rglob("*")] == ["project", "flow.py"]


@posix_only
@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (
            "Be brief.",
            "Be bold.",
            ["Changed: the turn 'Build x' in the branch x", "'Build y'", "-Be brief.\n+Be bold."],
        ),
        ("Review the work", "Judge it", ["--- prompt, recorded\n+++ prompt, now", "-Review the work\n+Judge it"]),
        ("    done =", "    agent()('Think first')\n    done =", ["New: the turn 'Think first'"]),
        ("    return [", "    agent()('Sum up')\n    return [", ["New: the turn 'Sum up'\n+Sum up"]),
        ("review = agent()", "review = str", ["No longer reached: the turn 'Review the work'"]),
        ("tee stamp", "tee other", ["Changed: the command", "+echo $$ | tee other"]),
        ("return dev.check", "return agent().check", ["Comes after other steps", "in the branch y"]),
    ],
    ids=["in branches", "first line", "put in", "added", "removed", "command", "another conversation"],
)
def test_a_replay_shows_what_has_changed_and_nothing_else(replayed, old, new, said):
    with pytest.raises(AssertionError) as failure:
        replayed(old, new)
    message = str(failure.value)
    assert all(each in message for each in said), message
    assert message.count("\n\n") - 1 == 1 + message.count("in the branch y"), message


GUARDED = """\
from segue import agent, ask, flow, gate, parallel, sh, step

@step(once="announce")
def announce() -> None: ...

def share(count):
    return 6 // count

@flow
def main():
    parallel(share, [0, 1], errors="collect")
    gate("true", protect=["tests/**"])
    ask("Deploy?", bool); sh("echo deploy")
    announce()
"""


@posix_only
def test_a_replay_misses_no_safeguard_and_no_new_failure(here, project):
    def replayed(old="", new=""):
        (here / "flow.py").write_text(GUARDED.replace(old, new))
        return replay(runpy.run_path(str(here / "flow.py"))["main"], project.root / "r.segue")

    project.repository().write(GUARDED, header="")
    project.run(expect=4)
    project.segue("answer", "r", "yes", "--resume", expect=3)
    project.segue("export", "r", "-o", project.root / "r.segue")
    assert replayed().status == "partial"
    question = 'ask("Deploy?", bool)'
    for old, new, said in [
        ("// count", "// (count * 0)", "Now fails: 1, with ZeroDivisionError"),
        ("// count", "+ count", "No longer fails: 0"),
        (', protect=["tests/**"]', "", "No longer reached: the step 'protected files'"),
        (question, "pass", "No longer reached: the step 'Deploy"),
        (f'{question}; sh("echo deploy")', f'sh("echo deploy"); {question}', "Comes after other steps .* 'Deploy"),
        ("    announce()", "", "No longer reached: the step 'announce'"),
    ]:
        with pytest.raises(AssertionError, match=said):
            replayed(old, new)


def test_a_replay_refuses_what_is_not_that_flows_run(exported, here):
    with pytest.raises(UsageError, match="is a run of `main`"):
        replay(plan_and_patch, exported)
    with pytest.raises(UsageError, match="segue export"):
        replay(plan_and_patch, "missing.segue")


def test_an_async_flow_replays_outside_git_and_without_its_key(here, project, monkeypatch):
    @aio.flow
    async def main(topic: str) -> str:
        return await aio.agent()(f"Sum up {await aio.agent()(topic)}")

    monkeypatch.setenv("SOME_KEY", "a-long-and-secret-key")
    asyncio.run(main.run("Cats", id="r", agent=ScriptedAgent(["a-long-and-secret-key", "Short"])))
    project.segue("export", "r")
    monkeypatch.delenv("SOME_KEY")
    assert replay(main, "r.segue").result == "Short"
    with pytest.raises(AssertionError, match=r"-Cats\n\+Dogs"):
        replay(main, "r.segue", topic="Dogs")


@posix_only
def test_patterns_and_graphs_replay(here, project):
    def graph(verb):
        return Graph([{"id": "a", "prompt": "Name {input}"}, {"id": "b", "prompt": verb + " {a}"}])

    @flow
    def main() -> list[object]:
        done = loop(agent(), goal="Make it", gates=["test -f made"], memory="making")
        return [done.turns, verify("It is made").verdict]

    project.repository()
    replies = {"It is made": {"holds": True, "reason": "Seen"}, "Make it": Tries("No", Edit({"made": ""}))}
    script = ScriptedAgent(replies | {"Name": "Tom", "Greet": "Hi"})
    assert main.run(id="r", agent=script).result == [2, "upheld"]
    graph("Greet").as_flow().run("a cat", id="g", agent=script)
    for id in "rg":
        project.segue("export", id)
    assert replay(main, "r.segue").result == [2, "upheld"]
    assert replay(graph("Greet"), "g.segue").status == "completed"
    with pytest.raises(AssertionError, match=r"-Greet Tom\n\+Thank Tom"):
        replay(graph("Thank"), "g.segue")


def test_a_fallback_takes_over_at_a_limit(here):
    @flow
    def main() -> str:
        return agent("claude", fallback=["codex"])("Hi")

    assert main.run(agent=ScriptedAgent([LimitReached("Slow down"), "Hello"])).result == "Hello"
