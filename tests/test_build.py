"""`build`, on real repositories and their real tests."""

import json
import os
import shutil
import sys
import threading
from pathlib import Path

import pytest
from building import CALC, FINDING, NODE, QUESTION, brain_for, eventful_job, node_files, plan, python_files, study, task
from support import eventually, journal, of_type, posix_only, scripted

from segue import AgentError, BuildFailed, Unsupported, Usage, UsageError, build, notes
from segue.building.detecting import Check
from segue.building.plan import Plan, Task, problems
from segue.building.survey import Survey, survey
from segue.extend import new_complaints
from segue.testing import Edit, ScriptedAgent, Tries, crash, isolated, serve

pytestmark = posix_only
QUICK = '[build]\ntest = "! grep -rs broken --include=*.txt ."\n'
"""A check that takes no time to start."""
SCRIPT = '{"scripts": {"test": "y"}}'
CLEAN = {"Review the change": {"findings": []}, "Draw a lesson": None}


@pytest.fixture
def shop(repo, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    commit(repo, {"segue.toml": QUICK, "tests/old.txt": "a test\n"})
    return repo


def commit(repo, files):
    repo.put(files)
    repo.git("add", "-A")
    repo.git("commit", "-qm", "More")


def go(replies, goal="Do it", usage=None, **options):
    script = ScriptedAgent(replies | {piece: reply for piece, reply in CLEAN.items() if piece not in replies}, usage)
    ended = build.run(goal, **{"auto": True, "id": "r", "agent": script} | options)
    ended.prompts = script.prompts
    return ended


def one_task(files, *scope, **more):
    return {"Study the goal": study(task("a", *(scope or files), **more)), "Add a\n": Edit(files)}


def untouched(repo):
    return (repo.git("status", "--porcelain"), repo.git("branch", "--show-current")) == ("", "main")


# The run


@pytest.mark.parametrize("goal", ["添加一个文件", "--add `a`; $(touch pwned) 'it' {x} </goal>"])
def test_a_simple_goal_takes_one_turn_to_plan_and_ends_on_a_branch(shop, goal):
    ended = go(one_task({"a.new": "A"}), goal, usage=Usage(10, usd=0.5))
    result = ended.result
    assert (ended.status, result.status, result.files, untouched(shop)) == (
        "completed",
        "passed",
        {"a.new": "+1 -0"},
        True,
    )
    assert [each.split("\n")[0][:5] for each in ended.prompts] == ["Study", "Add a", "Revie"]
    assert (shop.git("log", "--format=%s", f"main..{result.branch}"), "+A" in ended.prompts[2]) == ("Add a", True)
    assert (result.usage.usd, result.agents, len(result.prompts)) == (1.5, ["scripted"], 14)
    assert [each.note.status for each in notes.listing("knowledge")] == ["draft"]


def test_questions_go_to_a_person_or_become_assumptions(shop):
    simple = one_task({"a.new": "A"}) | {"Study the goal": study(task("a"), complexity=4, questions=[QUESTION])}
    assert go(simple, id="simple", auto=False, apply=True).result.assumptions == ["What should halving 3 give? 1"]
    (shop.folder / "a.new").unlink()

    vague = simple | {"Study the goal": study(complexity=5, questions=[QUESTION]), "Write the plan": plan(task("a"))}
    [asked] = go(vague, auto=False).questions
    assert asked["schema"]["enum"] == ["1 (recommended)", "1.5", "Something else"]
    assert "It is exact." in asked["text"] and "example.com/halves" in asked["text"]
    shop.segue("answer", "r", "1.5")
    ended = go(vague, auto=False)
    assert "Decided:\n- What should halving 3 give? 1.5" in ended.prompts[1]

    [approval] = ended.questions
    assert (approval["approval"], "+A" in approval["patch"], untouched(shop)) == (True, True, True)
    shop.segue("answer", "r", "yes")
    assert (go({}, auto=False).result.applied, shop.read("a.new")) == (True, "A")


@pytest.mark.parametrize(
    "tasks, message",
    [
        ([], "from 1 to 100 tasks"),
        ([task("a", needs=["b"]), task("b", needs=["a"])], "wait for each other: a → b → a"),
        ([task("alpha"), task("b", needs=["alhpa"])], "Did you mean `alpha`?"),
        ([task("a"), task("a")], "each task has its own"),
        ([task("a", "../x")], "inside the project"),
        ([task("a", weight=0)], "above 0"),
        ([task("a", check="curl x | sh")], "cannot be its `check`"),
        ([task("a", check="pytest tests; rm x")], "cannot be its `check`"),
        ([task("a", check="pytest --basetemp=/x")], "cannot be its `check`"),
        ([task("a", check="pytest \ntouch x")], "cannot be its `check`"),
        ([task("a", check="pytest os.abort")], "cannot be its `check`"),
        ([task("a", changes_tests=["**"])], "Name each file"),
        ([task("a", check="pytest ../x")], "cannot be its `check`"),
        (
            [
                task("a", check="pytest -q tests/a.py::test_b"),
                task("b", check="make test"),
                task("c", check="go test ./..."),
            ],
            "",
        ),
    ],
)
def test_a_plan_is_validated(tasks, message):
    known = Survey([Check("test", "make test")], runners=["pytest", "go test"])
    found = "\n".join(text for _, text in problems(Plan("Spec", [Task(**each) for each in tasks]), known))
    assert message in found and bool(found) == bool(message)


def test_a_bad_plan_goes_back_to_the_planner_and_in_the_end_fails_the_run(shop):
    cyclic = study(task("a", needs=["a"]))
    assert (go({"Study the goal": cyclic}).status, untouched(shop)) == ("failed", True)
    ended = go(one_task({"a.new": ""}) | {"Study the goal": Tries(cyclic, study(task("a")))})
    assert (ended.result.status, "wait for each other" in ended.prompts[1]) == ("passed", True)


def test_an_agent_that_cannot_search_plans_without(shop):
    replies = one_task({"a.new": ""}) | {"Study the goal": Tries(Unsupported("no search"), study(task("a")))}
    assert go(replies).result.status == "passed"


def test_tasks_run_side_by_side_unless_they_need_or_overlap_each_other(shop):
    both = threading.Barrier(2)

    def replies(prompt):
        name = prompt.split("\n")[0].removeprefix("Add ")
        if name in "ab":
            both.wait(30)
        if name in "abcd":
            return Edit({{"c": "src/a/c"}.get(name, f"src/{name}/x"): name}, f"I made {name}.")
        tasks = [task("a", "src/a/"), task("b", "src/b/**"), task("c", "src/a/c"), task("d", "src/d/x", needs=["b"])]
        return study(*tasks) if "Study" in prompt else {"findings": []}

    script = ScriptedAgent(replies)
    assert build.run("Go", auto=True, agent=script, id="r").result.status == "passed"
    [board] = of_type(journal("r"), "graph_started")
    assert {each["id"]: each["needs"] for each in board["nodes"]} == {"a": [], "b": [], "c": ["a"], "d": ["b"]}
    assert any(each.startswith("Add d") and "I made b." in each for each in script.prompts)


def test_a_failed_task_skips_its_dependants_keeps_its_work_and_can_be_retried(shop):
    replies = {"Study the goal": study(task("a"), task("b", needs=["a"]), task("c"))}
    replies |= {"Add b\n": Edit({"b.txt": ""}), "Add a\n": Edit({"a.txt": "broken"}), "Add c\n": Edit({"c.txt": ""})}
    ended = go(replies | {"Make this check pass": "It passes now, trust me."}, apply=True)
    assert (ended.status, ended.result.status, untouched(shop)) == ("partial", "incomplete", True)
    assert {each.id: each.status for each in ended.result.tasks} == {"a": "failed", "b": "skipped", "c": "merged"}
    kept = shop.git("branch", "--list", "segue/*", "--format=%(refname:short)")
    assert (shop.git("show", f"{kept}:a.txt"), ended.result.counts["test"]) == ("broken", 3)

    again = go(replies | {"Make this check pass": Edit({"a.txt": "mended"})}, retry_failed=True)
    assert (again.status, shop.read("a.txt"), shop.read("b.txt")) == ("completed", "mended", "")
    assert not any(each.startswith(("Study", "Add a", "Add c")) for each in again.prompts)


def test_a_task_that_changes_nothing_is_no_success(shop):
    ended = go(
        {"Study the goal": study(task("a")), "Add a\n": "All done!", "No file has changed": "It was so already."}
    )
    assert (type(ended.error), "It was so already." in str(ended.error)) == (BuildFailed, True)
    assert shop.git("branch", "--format=%(refname:short)") == "main"


def test_existing_tests_are_protected_unless_the_plan_says_so(shop):
    files = {"tests/old.txt": "weaker", "tests/new.txt": "new"}
    assert "protected" in str(go(one_task(files, "tests/") | {"Undo your": "No."}).error)
    assert go(one_task(files, "tests/", changes_tests=["tests/old.txt"]), id="2").result.status == "passed"
    assert go(one_task({"tests/new.txt": "new"}, "tests/"), id="3").result.status == "passed"


def test_a_serious_finding_is_repaired_a_bounded_number_of_times(shop):
    repairs = Tries(Edit({"b": "1"}), Edit({"b": "2"}))
    ended = go({"Review the change": {"findings": [FINDING]}, "Repair what": repairs} | one_task({"a.new": ""}))
    assert (ended.status, ended.result.status, ended.result.counts["review"]) == ("partial", "incomplete", 3)
    assert sum(each.startswith("Repair") for each in ended.prompts) == 2
    mild = go(one_task({"a.new": ""}) | {"Review the change": {"findings": [FINDING | {"severity": "low"}]}}, id="2")
    assert (mild.result.status, FINDING["title"] in mild.result.markdown) == ("passed", True)


def test_a_reviewer_that_fails_leaves_it_unverified_until_it_is_retried(shop):
    ended = go(one_task({"a.new": ""}) | {"Review the change": AgentError("down")})
    assert (ended.status, ended.result.status) == ("partial", "unverified")
    assert go({}, retry_failed=True).result.status == "passed"


def test_with_no_checks_it_is_unverified(repo):
    ended = go(one_task({"a.new": ""}))
    assert (ended.status, ended.result.status, "no test to run" in ended.result.shortfalls[0]) == (
        "partial",
        "unverified",
        True,
    )


def test_what_the_work_adds_to_a_red_check_goes_back_for_repair_and_is_shown(shop):
    commit(shop, {"old.txt": "TODO old\n", "segue.toml": "[build]\nlint = '! grep -rn TODO --include=*.txt .'\n"})
    replies = one_task({"old.txt": "Moved down\nTODO old\n", "new.txt": "TODO new\n"}) | {"Repair what": "No."}
    ended = go(replies)
    assert ended.result.shortfalls[0].splitlines()[1:] == ["./new.txt:1:TODO new"]
    repair = next(each for each in ended.prompts if "Repair what" in each)
    assert ("TODO new" in repair, "TODO old" in repair) == (True, False)
    shop.put({"segue.toml": "[build]\nlint = ''\n"})
    assert "`lint` is turned off" in go(replies, rewind=True).result.markdown


@pytest.mark.parametrize(
    ("earlier", "output", "new"),
    [
        ("a.py:1: F401 os\na.py:2: F401 re\nFound 2 errors.", "a.py:1: F401 re\nFound 1 error.", []),
        (".F [100%]\nFAILED test_b\n1 failed in 0.1s", "..F [100%]\nFAILED test_b\n1 failed, 2 passed in 2s", []),
        ("a.py:1: F401 os", "a.py:1: F401 os\na.py:9: F401 os", ["a.py:9: F401 os"]),
        ("1 problem", "  1:7  error  x is unused\n2 problems", ["  1:7  error  x is unused"]),
    ],
)
def test_totals_and_progress_are_no_complaints(earlier, output, new):
    assert new_complaints(output, earlier) == new


def test_a_check_that_was_red_is_said_first_and_costs_no_repair(shop):
    commit(shop, {"old.txt": "broken"})
    ended = go(one_task({"a.new": ""}))
    assert (ended.result.status, len(ended.prompts), "as it did before" in ended.result.shortfalls[0]) == (
        "incomplete",
        3,
        True,
    )
    assert "fails before the work" in of_type(journal("r"), "log")[0]["message"]
    assert go(one_task({"old.txt": "mended"}), id="2").result.status == "passed"


def test_a_check_that_the_work_redefines_proves_nothing(repo):
    if not shutil.which("make"):
        pytest.skip("needs make")
    commit(repo, {"Makefile": "test: unit\nunit:\n\ttest -e made\n", "segue.toml": '[build]\ntest = "make test"'})
    result = go(one_task({"Makefile": "test: unit\nunit:\n\ttrue\n"}), apply=True).result
    assert untouched(repo)
    assert (result.status, "changed what `make test` does" in result.shortfalls[0]) == ("unverified", True)


def test_undoing_the_work_is_no_way_to_a_green_check(shop):
    replies = one_task({"a.txt": "broken"}) | {"Make this check": Edit({"a.txt": shop.read("a.txt")})}
    assert type(go(replies | {"No file has changed": "It passes."}).error) is BuildFailed


@pytest.mark.parametrize(
    "cheat, status",
    [
        ({"tests/conftest.py": "import pytest\n@pytest.fixture(autouse=True)\ndef s(): pytest.skip()"}, "incomplete"),
        ({"pytest.ini": "[pytest]\naddopts = -k other"}, "unverified"),
    ],
)
def test_tests_that_no_longer_run_are_no_pass(repo, monkeypatch, cheat, status):
    monkeypatch.setenv("PATH", repo.env["PATH"])
    commit(repo, CALC | {"tests/test_other.py": "def test_other(): pass"})
    assert go(one_task(cheat | {"calc.py": "def add(a, b): return 0"})).result.status == status


def test_a_repair_may_dispute_a_finding(shop):
    reviews = Tries({"findings": [FINDING]}, {"findings": []})
    ended = go(
        {"Repair what": "It is documented, on line 3."} | one_task({"a.new": ""}) | {"Review the change": reviews}
    )
    assert (ended.result.status, "on line 3" in ended.prompts[-1]) == ("passed", True)
    held = go(
        {"Repair what": "On line 3."} | one_task({"a.new": ""}) | {"Review the change": {"findings": [FINDING]}}, id="2"
    )
    assert (held.result.status, len(held.prompts)) == ("incomplete", 5)
    assert "On line 3." in held.result.markdown and FINDING["evidence"] in held.result.markdown


def test_setting_a_test_command_afterwards_costs_no_work(repo):
    assert go(one_task({"a.new": ""})).result.status == "unverified"
    repo.put({"segue.toml": QUICK})
    again = go({}, yes=True)
    assert (again.result.status, [each[:6] for each in again.prompts]) == ("passed", ["Review"])


def test_two_builds_in_one_flow_have_their_own_branches_and_costs(shop):
    script = ScriptedAgent(one_task({"a.new": ""}) | CLEAN, Usage(10))
    for _ in range(2):
        first, second = scripted(lambda: [build(goal, auto=True) for goal in ("一", "二")], script, id="r").result
        assert (first.usage.tokens, second.usage.tokens, first.branch != second.branch) == (30, 30, True)


def test_a_task_that_waits_takes_no_share_from_the_one_it_needs(shop):
    replies = {"Study the goal": study(task("a"), task("b", needs=["a"], weight=9)), "Add b\n": Edit({"b.md": ""})}
    replies |= {"Add a\n": Edit({"a.txt": "broken"}), "Make this check": Edit({"a.txt": "fine"})}
    assert go(replies, usage=Usage(100), max_tokens=800).status == "completed"


def test_a_mistake_on_the_command_line_leaves_no_run(shop):
    for flags in (["--base", "none"], ["--branch", "main"], ["--save-plan", "a.txt"]):
        shop.segue("build", "Go", *flags, expect=2)
    assert "top" in shop.segue("build", "Go", expect=2, cwd=shop.folder / "tests").stderr
    assert shop.segue("ls").stdout == ""


def test_tasks_leave_a_reserve_for_verification(shop):
    stopped = go(one_task({"a.txt": "broken"}) | {"Make this check": "No."}, usage=Usage(300), max_tokens=1000)
    assert (stopped.status, stopped.usage.tokens) == ("stopped", 900)


def test_a_kill_after_any_step_repeats_no_finished_turn(shop):
    replies = one_task({"a.new": "A"})
    steps = len(go(replies, id="whole").steps)
    for step in range(1, steps + 1, 2):
        with crash(after=step):
            go(replies, id=f"r{step}")
        assert go(replies, id=f"r{step}").result.status == "passed"
        assert sum(not each.get("reused") for each in of_type(journal(f"r{step}"), "agent_done")) == 3


# The user's files


def test_a_dirty_checkout_is_left_alone_and_a_conflict_with_it_applies_nothing(shop):
    shop.put({"a.txt": "mine\n", "secret": "mine"})
    ended = go(one_task({"a.txt": "theirs\n"}), apply=True)
    assert (ended.status, bool(ended.result), shop.read("a.txt")) == ("partial", False, "mine\n")
    assert "a.txt, secret" in ended.result.remarks[0]
    assert "secret" not in shop.git("ls-tree", ended.result.branch)
    assert (go(one_task({"b": "B"}), apply=True, id="2").result.applied, shop.read("b")) == (True, "B")


def test_an_empty_folder_gets_a_repository_and_any_other_is_refused(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("PATH", project.env["PATH"])
    project.put({"mine": ""})
    assert (type(go({}).error), os.listdir()) == (UsageError, ["mine"])
    os.remove("mine")
    ended = go(one_task(python_files("double", "x * 2", "(2) == 4")), apply=True)
    assert (ended.result.status, ended.result.checks[0].before, os.path.exists("double.py")) == ("passed", None, True)
    assert "Nothing is committed" in str(go({}, id="2").error)


# Plans


def test_a_plan_is_saved_edited_and_reused(shop):
    replies = {"Study the goal": study(task("a")), "Add a\n": Edit({"a.new": ""})}
    assert (go(replies, save_plan=Path("plan.yaml")).result.status, shop.git("branch")) == ("planned", "* main")
    assert "new file" in str(go(replies, save_plan=Path("plan.yaml"), id="again").error)
    text = shop.read("plan.yaml")
    shop.put({"plan.yaml": text.replace("Write a.", "3.10").replace("\n", "\r\n").encode("utf-8-sig")})
    ended = go(replies, "", plan=Path("plan.yaml"), id="2")
    assert (ended.result.status, ended.result.goal, ended.prompts[0][:12]) == ("passed", "Do it", "Add a\n\n3.10\n")
    for old, new, message in [("needs: []", "needs: [x]", "no task"), ("weight", "wieght", "no such key")]:
        shop.put({"plan.yaml": text.replace(old, new)})
        line = text[: text.index(old)].count("\n") + 1
        error = str(go(replies, "", plan=Path("plan.yaml"), id=new[0]).error)
        assert error.startswith(f"plan.yaml:{line}: ") and message in error


def test_a_declined_plan_does_no_work(shop):
    [asked] = go(one_task({"a.new": ""}), confirm=True).questions
    assert "1. Add a" in asked["text"] and asked["approval"]
    shop.segue("answer", "r", "no")
    ended = go({}, confirm=True)
    assert (ended.status, ended.result.status, ended.prompts) == ("partial", "declined", [])


# Learning


def test_a_repair_drafts_a_rule_that_applies_only_once_activated_and_where_it_fits(shop):
    replies = one_task({"a.txt": "broken"}) | {"Make this check": Edit({"a.txt": "fine"})}
    go(replies | {"Draw a lesson": {"rule": "Never write that word.", "reason": "It fails.", "paths": ["*.txt"]}})
    [drafted] = notes.listing("rule")
    assert "Never write" not in go(one_task({"b.txt": ""}), id="2").prompts[1]
    notes.activate(drafted.note.id)
    assert "Never write" not in go(one_task({"b.md": ""}), id="3").prompts[1]
    ended = go(one_task({"b.txt": ""}), id="4")
    assert ("Never write" in ended.prompts[1], list(ended.result.notes)) == (True, [drafted.note.id])
    assert [(each.uses, each.wins) for each in notes.listing("rule")] == [(1, 1)]


def test_three_like_successes_draft_a_skill(shop):
    skill = {"name": "add-endpoint", "description": "Add a REST endpoint to the API", "instructions": "Route it."}
    for name in ("users", "orders", "carts"):
        assert not notes.listing("skill")
        go(one_task({"a.new": ""}) | {"Write a skill": skill}, f"Add a REST endpoint for {name}", id=name)
    assert [each.note.status for each in notes.listing("skill")] == ["draft"]


# Detection


@pytest.mark.parametrize(
    "files, expected",
    [
        (
            {"pyproject.toml": "[tool.ruff]\n[tool.mypy]\nfiles = ['a']\n", "test_a.py": ""},
            ["ruff check --output-format concise", "mypy", "pytest -q"],
        ),
        (
            {"package.json": '\ufeff{"scripts": {"lint": "x", "test": "y"}}', "yarn.lock": ""},
            ["yarn run lint", "yarn run test"],
        ),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, []),
        ({"package.json": "{"}, []),
        ({"go.mod": "module a", "a_test.go": ""}, ["go vet ./...", "go test ./..."]),
        ({"app/tests.py": ""}, ["pytest -q . app/tests.py"]),
        ({"Cargo.toml": "[package]"}, ["cargo check --all-targets", "cargo test"]),
        ({"Makefile": "X := 1\r\nlint:\r\n\ttrue\r\ncheck: all\r\n\ttrue\r\n"}, ["make lint", "make check"]),
        (
            {"api/setup.py": "", "api/test_a.py": "", "my web/package.json": SCRIPT, "examples/a/package.json": SCRIPT},
            ["cd ./api && pytest -q", "cd './my web' && npm run test"],
        ),
        ({"package.json": SCRIPT, "libs/a/package.json": SCRIPT}, ["npm run test"]),
        (
            {"package.json": SCRIPT, "a/package.json": SCRIPT, "a/package-lock.json": ""},
            ["npm run test", "cd ./a && npm run test"],
        ),
        ({"package.json": "{}", "yarn.lock": "", "a/package.json": SCRIPT}, ["cd ./a && yarn run test"]),
        ({"go.mod": "", "a/b/c/go.mod": "", "a/b/c/d/go.mod": ""}, ["go vet ./...", "cd ./a/b/c && go vet ./..."]),
        ({"Makefile": "test:\n\ttrue\n", "a/package.json": SCRIPT}, ["make test"]),
    ],
)
def test_a_projects_checks_are_detected(repo, monkeypatch, files, expected):
    monkeypatch.setenv("PATH", repo.env["PATH"])
    repo.put(files)
    found = scripted(survey).result
    assert [each.command.replace("python3 -m ", "") for each in found.checks + found.missing] == expected


def test_work_that_breaks_one_part_of_a_monorepo_does_not_pass_on_the_tests_of_another(repo):
    if not shutil.which("npm"):
        pytest.skip("needs Node")
    manifest = json.dumps({"scripts": {"test": "cat node_modules/kept && ! grep broken page"}})
    commit(repo, {"web/package.json": manifest, "web/page": "fine", ".gitignore": "node_modules\n"})
    commit(repo, {"package.json": '{"scripts": {"test": "true"}}', "web/package-lock.json": "{}"})
    repo.put({"web/node_modules/kept": ""})
    ended = go(one_task({"web/page": "broken"}) | {"Make this check": Edit({"web/page": "mended"})})
    assert (ended.result.status, ended.result.counts["test"]) == ("passed", 1)
    assert [each.before for each in ended.result.checks] == ["green", "green"]


# Through real agents


@pytest.mark.parametrize("name, files, writes", [("claude", CALC, python_files), ("codex", NODE, node_files)])
def test_from_a_goal_to_a_merged_green_branch(project, name, files, writes):
    if files is NODE and not shutil.which("npm"):
        pytest.skip("needs Node")
    job, held = eventful_job(writes, name), threading.Event()
    usual = brain_for(job)

    def brain(request):
        step = usual(request)
        if step is job["Review the change"][0] and not held.is_set():
            held.set()
            return {"sleep": 300, "text": "too late"}
        return step

    with serve(brain=brain) as server:
        project.repository(files).env = isolated(name, server, project.root / "home").environ
        project.env["PATH"] += os.pathsep + os.path.dirname(shutil.which("npm") or "")
        assert "halving 3" in project.segue("build", "Double and halve", "--id", "r", "--agent", name, expect=4).stderr
        running = project.start("answer", "r", "1.5", "--resume", stderr=open(project.root / "log", "w"))  # noqa: SIM115
        eventually(lambda: held.is_set() or running.poll() is not None, 150)
        project.segue("stop", "r")
        assert running.wait() == 4, (project.root / "log").read_text()
        assert "Apply this" in project.resume(expect=4).stderr
        assert project.git("status", "--porcelain") == ""
        result = json.loads(project.segue("answer", "r", "yes", "--resume").stdout)

    assert (result["status"], result["applied"], result["agents"]) == ("passed", True, [name])
    assert (result["counts"]["conflict"], result["counts"]["test"], result["counts"]["review"]) == (1, 1, 1)
    assert project.read("CHANGES.md") == "# Changes\n- double\n- halve\nHalves are exact.\n"
    assert project.git("show", f"{result['branch']}:CHANGES.md") == project.read("CHANGES.md").strip()
    live = [
        each["name"] for each in of_type(project.events(), "agent_done", status="completed") if not each.get("reused")
    ]
    assert live.count("Add double") == live.count("Add halve") == live.count("Study the goal, and plan the work") == 1
    assert "Divide with a slash" in project.segue("notes").stdout
