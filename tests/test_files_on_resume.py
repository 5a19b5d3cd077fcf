"""The files follow the journal through crashes, edits and a person's own work."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from support import eventually, of_type, posix_only

pytestmark = posix_only

JOB = """
def do(line):
    return sh(f"echo '{line}' >> $NOTES; {line}")

def job(line, gate=None):
    with worktree() as tree:
        do(line)
        tree.merge(gate=gate)
"""
WAIT = "echo waiting >> $NOTES; test -e $NOTES.go || sleep 300"


@pytest.fixture
def repo(project):
    return project.repository()


def kill_while_waiting(project):
    process = project.start("run", "flow.py", "--id", "r")
    eventually(lambda: project.noted("waiting"))
    process.kill()
    eventually(lambda: project.state()["status"] == "interrupted")
    (project.root / "notes.go").touch()
    return project.notes()


class TestRewind:
    @pytest.fixture
    def edited(self, repo):
        repo.flow("do('echo 1 > first'); do('echo old >> a.txt; touch old')", JOB)
        repo.run()
        repo.edit("echo old >> a.txt; touch old", "echo new >> a.txt")
        repo.notes()
        return repo

    def test_yes_is_not_enough_and_the_patch_is_shown(self, edited):
        message = edited.resume("--yes", expect=4).stderr
        assert all(part in message for part in ("-old", "--rewind", "--keep-files"))
        assert "-old" in edited.resume("--dry-run", "--rewind").stderr
        assert (edited.notes(), edited.read("old")) == ([], "")

    def test_rewind_saves_the_present_and_spares_a_persons_other_edits(self, edited):
        edited.put({"a.txt": "mine\n" + edited.read("a.txt"), "theirs": "x"})
        edited.resume("--rewind")
        assert (edited.read("a.txt").split()[::7], edited.read("old"), edited.read("theirs")) == (
            ["mine", "new"],
            None,
            "x",
        )
        assert edited.notes() == ["echo new >> a.txt"]
        [rewound] = of_type(edited.events(), "rewound")
        edited.git("gc", "-q", "--prune=now")
        assert edited.git("show", f"{rewound['saved']}:a.txt").endswith("old")

    def test_keep_files_leaves_them(self, edited):
        edited.resume("--keep-files")
        assert (edited.read("a.txt").split()[-2:], edited.read("old")) == (["old", "new"], "")

    def test_it_stops_where_the_patch_meets_a_persons_edits(self, edited):
        edited.put({"old": "precious"})
        edited.resume("--rewind", expect=4)
        assert (edited.state()["plan"]["conflicts"], edited.read("old"), edited.notes()) == (["old"], "precious", [])

    def test_files_that_a_step_stopped_ignoring_are_not_its_work(self, repo):
        repo.put({".env": "mine", "build/data": "mine"})
        repo.flow("sh('echo one > .gitignore'); crash(); sh('touch later')")
        repo.crash()
        repo.resume()
        repo.edit("one", "two")
        repo.resume("--rewind")
        assert (repo.read(".env"), repo.read("build/data"), ".env" in repo.segue("diff", "r", "--stat").stdout) == (
            "mine",
            "mine",
            False,
        )

    def test_a_file_that_a_later_step_ignored_is_not_gone(self, repo):
        repo.flow("sh('touch gen.out'); sh('echo gen.out >> .gitignore'); crash()")
        repo.crash()
        repo.resume()
        assert repo.events()[-1]["ran"] == 0

    def test_an_edit_to_the_flow_during_a_step_is_not_rewound(self, repo):
        repo.flow("do('sed -i.bak s/v[1]/v2/ flow.py; rm flow.py.bak; touch v1')", JOB)
        repo.run()
        repo.resume("--rewind")
        assert (repo.read("v1"), repo.read("v2"), "v1" in repo.read("flow.py")) == (None, "", False)

    def test_a_functions_changes_are_not_tracked_and_the_message_says_so(self, repo):
        repo.flow("step(lambda n: None)(1); do('touch x')", JOB)
        repo.run()
        repo.edit("(1)", "(2)")
        repo.resume(expect=4)
        assert repo.state()["plan"]["untracked"]

    def test_later_direct_writers_fall_with_it_even_if_replayed_already(self, repo):
        repo.flow("parallel(do, ['echo a1 >> log', 'echo b >> log'], limit=1, key=lambda line: line[5])", JOB)
        repo.run()
        repo.edit("a1", "a2")
        repo.resume("--rewind")
        assert repo.read("log") == "a2\nb\n"

    def test_a_later_merge_only_reruns_its_gate(self, repo):
        repo.flow(
            "parallel(lambda line: job(line, f'echo gate {line[6:]} >> $NOTES'), ['touch a1', 'touch b', 'touch c'], limit=1)",
            JOB,
        )
        repo.run()
        repo.notes()
        repo.edit("a1", "a2")
        repo.resume("--rewind")
        assert repo.notes() == ["touch a2", "gate a2", "gate b", "gate c"]
        assert [repo.read(name) for name in ("a1", "a2", "b", "c")] == [None, "", "", ""]

    def test_a_later_merge_whose_gate_needed_it_does_not_stand(self, repo):
        repo.flow(
            "parallel(lambda pair: job(*pair), [('touch base', None), ('touch user', 'test -e base')], limit=1)", JOB
        )
        repo.run()
        repo.edit("('touch base', None), ", "")
        assert "MergeFailed" in repo.resume("--rewind", expect=1).stderr
        assert (repo.read("base"), repo.read("user")) == (None, None)

    def test_a_merge_that_resolved_a_conflict_with_it_is_done_again(self, repo):
        repo.flow(
            "parallel(job, ['x', 'y'], limit=1)",
            """
        def job(word):
            with worktree() as tree:
                sh(f"echo {word} > c.txt"); tree.merge(fix="echo both > c.txt")
        """,
        )
        repo.run()
        assert repo.read("c.txt") == "both\n"
        repo.edit("'x', ", "")
        repo.resume("--rewind")
        assert repo.read("c.txt") == "y\n"

    @pytest.mark.parametrize(
        ("gate", "mine"),
        [
            ("! grep -q bad mine", "good\n"),
            ("ls | sed 's/$/ ok/'; echo Ran $(ls | wc -l) tests; ! grep bad mine", "good\n"),
            ("! (test -e theirs1 && grep -q bad mine)", "bad\n"),
        ],
        ids=["its own fault", "beside the others' green tests", "caused by the retired work"],
    )
    def test_a_fix_stands_only_if_the_failure_was_its_own(self, repo, gate, mine):
        repo.flow(
            "return parallel(work, ['touch theirs1', 'echo bad > mine'], limit=1)[1]",
            f"""
        def work(line):
            with worktree() as tree:
                sh(line)
                tree.merge(gate={gate!r} if "mine" in line else None, fix="echo fix >> $NOTES; echo good > mine")
                return sh("ls", readonly=True).stdout
        """,
        )
        repo.run()
        assert (repo.notes(), repo.read("mine")) == (["fix"], "good\n")
        repo.edit("touch theirs1", "touch theirs2")
        assert "theirs" not in repo.resume("--rewind").stdout
        assert (repo.notes(), repo.read("mine"), repo.read("theirs1")) == ([], mine, None)

    @pytest.mark.parametrize(("alone", "attempts"), [("exit 2", 3), ("echo No module", 3), ("true", 1)])
    def test_a_fix_gets_the_merged_files_if_it_may_need_them(self, repo, alone, attempts):
        gate = f"test ! -e mine || {{ test -e theirs || {alone}; grep -q good mine; }}"
        repo.flow(
            "parallel(work, ['echo good > theirs', 'touch mine'], limit=1)",
            f"""
        def work(line):
            with worktree() as tree:
                sh(line)
                tree.merge(gate={gate!r}, fix="echo fix >> $NOTES; cp theirs mine", attempts={attempts})
        """,
        )
        repo.run()
        assert (repo.notes(), repo.read("mine")) == (["fix"], "good\n")

    @pytest.mark.parametrize("then", ["pass", "parallel(sh, ['touch more'])"])
    def test_a_reading_step_that_was_added_ahead_of_a_merge_does_not_fall_with_it(self, repo, then):
        repo.flow(
            "parallel(work, ['one', 'two'], limit=1)",
            f"""
        def work(name):
            with worktree() as tree:
                sh(f"echo {{name}} > shared")
                # Added here
                {then}
                tree.merge(fix="echo both > shared")
        """,
        )
        repo.run()
        repo.edit("# Added here", 'sh(f"echo {name} >> $NOTES", readonly=True)')
        repo.resume()
        assert repo.notes() == ["one", "two"]
        repo.edit("'one', 'two'", "'two'")
        repo.resume("--rewind")
        assert (repo.notes(), repo.read("shared")) == ([], "two\n")

    def test_the_flow_starts_again_with_its_variables_as_they_were(self, repo):
        more = """
            class Tally:
                every = []

                def __init__(self): self.counts = {"passes": []}

            seen, tally, passes = [], Tally(), 0
        """
        body = """
            global passes
            passes += 1; seen.append(1); Tally.every.append(1); tally.counts["passes"].append(1); note("pass")
            sh("touch old")
            return [passes, seen, Tally.every, tally.counts["passes"]]
        """
        repo.flow(body, more)
        repo.run()
        repo.edit("touch old", "touch new")
        assert json.loads(repo.resume("--rewind").stdout) == [1, [1], [1], [1]]
        assert repo.notes() == ["pass"] * 3

    def test_keep_done_keeps_merges(self, repo):
        repo.flow(
            "parallel(one, range(3), limit=1)",
            JOB + "def one(n):\n    job(f'touch old{n}'); crash() if n == 1 else None",
        )
        repo.crash()
        repo.edit("old", "new")
        repo.resume("--keep-done", "--rewind")
        assert sorted(path.name for path in repo.folder.glob("*[0-9]")) == ["new1", "new2", "old0"]


class TestWorktrees:
    def test_a_command_restarts_from_its_snapshot_and_a_persons_edits_stay(self, repo):
        repo.flow(f"""
        with worktree() as tree:
            note(tree.path); sh("mkdir build; touch build/cache done")
            sh("test -e build/cache && echo try >> a.txt; {WAIT}"); tree.merge()
        """)
        folder = Path(kill_while_waiting(repo)[0])
        (folder / "by-hand").touch()
        repo.resume()
        assert (repo.read("a.txt").count("try"), repo.read("by-hand"), repo.read("done")) == (1, "", "")
        assert repo.notes()[0] == str(folder)

    def test_in_the_checkout_it_runs_over_what_it_left(self, repo):
        repo.flow(f"sh('echo try >> a.txt; {WAIT}')")
        kill_while_waiting(repo)
        repo.resume()
        assert repo.read("a.txt").count("try") == 2
        assert repo.segue("diff", "r").stdout.count("+try") == 2

    def test_a_deleted_worktree_is_made_anew_and_set_up_again(self, repo):
        repo.flow(
            "with worktree(setup='echo setup >> $NOTES') as tree:\n    do('touch x'); note(tree.path); crash(); tree.merge(); do('test -e x')",
            JOB,
        )
        repo.crash()
        eventually(lambda: repo.state()["status"] == "interrupted")
        shutil.rmtree(repo.notes()[-1])
        repo.git("worktree", "prune")
        repo.git("gc", "-q", "--prune=now")
        repo.resume()
        assert (repo.notes()[1:], repo.read("x")) == (["setup", "test -e x"], "")

    def test_an_edit_inside_needs_no_flag_for_files(self, repo):
        repo.flow(
            "with worktree() as tree:\n    do('touch a'); do('touch b1'); return sh('ls', readonly=True).stdout.split()",
            JOB,
        )
        repo.run()
        repo.edit("b1", "b2")
        assert json.loads(repo.resume("--yes").stdout) == ["a", "a.txt", "b2", "flow.py"]

    @pytest.mark.parametrize(
        "look", ["sh('cat a.txt .env', readonly=True).stdout", "Path(read()[1]).name and read()[0]"]
    )
    @pytest.mark.parametrize("place", ["contextlib.nullcontext()", "worktree(copy=['.env'])"])
    def test_a_reading_step_sees_the_files_of_its_own_position(self, repo, look, place):
        repo.put({".env": "env"})
        repo.flow(
            f"with {place}:\n    do('echo 1 > a.txt'); seen = None; do('echo 2 > a.txt'); return seen",
            JOB
            + """
import contextlib
@step(readonly=True)
def read(): return [(cwd() / 'a.txt').read_text() + (cwd() / '.env').read_text(), str(cwd())]
""",
        )
        repo.run()
        repo.notes()
        repo.edit("None; do", f"{look}; do")
        assert repo.resume().stdout == "1\nenv\n"
        assert (repo.notes(), b"spare-" in repo.segue("logs", "r", "--json").stdout.encode()) == ([], False)


class TestOldGreen:
    GATED = "do('echo fixed > a.txt'); gate('echo check >> $NOTES; grep -x fixed a.txt')"

    def test_untouched_files_rerun_nothing(self, repo):
        repo.flow(self.GATED + "; sh('date > litter', readonly=True); Path('report').write_text('x'); return 1", JOB)
        with open(repo.folder / "output.txt", "w") as redirected:
            assert (
                repo.start("run", "flow.py", "--id", "r", "-o", "r.md", "--log", "r.log", stderr=redirected).wait() == 0
            )
        repo.notes()
        repo.edit("return 1", "return 2")
        repo.git("add", "-A")
        repo.git("commit", "-qm", "Take it")
        repo.resume()
        assert repo.events()[-1]["ran"] == 0

    def test_a_later_edit_reruns_the_trailing_checks(self, repo):
        repo.flow("do_look(); " + self.GATED, JOB + "def do_look(): sh('echo early >> $NOTES', readonly=True)")
        repo.run()
        repo.notes()
        repo.put({"a.txt": "broken\n"})
        assert "GateFailed" in repo.resume(expect=1).stderr
        assert repo.notes() == ["check"]

    @pytest.mark.parametrize(
        "body", [GATED, "job('echo fixed > a.txt', 'grep -x fixed a.txt')"], ids=["direct", "merged"]
    )
    def test_rolled_back_work_is_retired_with_consent(self, repo, body):
        repo.flow(body, JOB)
        repo.run()
        repo.git("stash")
        assert "are gone" in repo.resume(expect=4).stderr
        repo.git("stash", "pop")
        repo.resume()
        assert repo.events()[-1]["ran"] == 0
        repo.git("checkout", "a.txt")
        repo.resume("--yes")
        assert repo.read("a.txt") == "fixed\n"

    def test_a_merges_green_is_checked_again(self, repo):
        repo.flow("job('touch work', 'grep -q one a.txt')", JOB)
        repo.run()
        repo.put({"a.txt": "broken"})
        assert "its gate fails" in repo.resume(expect=4).stderr

    def test_an_approval_does_not_cover_files_changed_while_it_was_asked(self, repo):
        repo.flow("do('touch x'); seen = sh('cat a.txt', readonly=True).stdout; ask('Ship?', bool); return seen", JOB)
        repo.run(expect=4)
        repo.put({"a.txt": "unseen"})
        assert "Ship?" in repo.segue("answer", "r", "y", "--resume", expect=4).stderr
        assert repo.segue("answer", "r", "y", "--resume").stdout == "unseen\n"

    def test_nor_when_the_person_is_attached(self, repo):
        repo.flow(
            """
        from segue.core.branch import active
        active.get().attempt.attended = True
        do('touch x'); seen = sh('cat a.txt', readonly=True).stdout; note('asking'); ask('Ship?', bool); return seen
        """,
            JOB,
        )
        process = repo.start("run", "flow.py", "--id", "r")
        for asked in (1, 2):
            eventually(lambda: repo.noted("asking") and len(of_type(repo.events(), "question")) == asked)  # noqa: B023
            repo.put({"a.txt": "unseen"})
            repo.segue("answer", "r", "y")
        assert process.communicate()[0] == "unseen\n"


class TestCommands:
    def test_diff_of_a_run_and_of_a_step(self, repo):
        repo.put({"dirty": "mine"})
        repo.flow("sh('echo 1 > x'); job('printf \"\\\\0\" > y')", JOB)
        repo.run()
        repo.put({"later": "mine"})
        assert repo.segue("diff", "r", "--stat").stdout.split()[:5:4] == ["x", "y"]
        assert "b/y" not in repo.segue("diff", "r", "echo 1 > x").stdout
        (repo.root / "patch").write_text(repo.segue("diff", "r").stdout)
        repo.git("apply", "-R", repo.root / "patch")
        assert [repo.read(name) for name in ("x", "y", "dirty", "later")] == [None, None, "mine", "mine"]

    def test_a_fork_goes_on_from_a_step_and_leaves_the_old_run_alone(self, repo):
        repo.flow(
            "with worktree() as tree:\n    do('touch a'); sh(['ls', tree.path]); return sh('echo $$ | tee b').stdout",
            JOB,
        )
        first, before = repo.run().stdout, repo.events()
        repo.notes()
        second = repo.segue("fork", "r", "--at", "echo $$ | tee b", "--id", "f").stdout
        assert (second != first, repo.notes(), repo.events(), repo.events("f")[-1]["ran"]) == (True, [], before, 1)
        repo.segue("clean", "r", "--yes", "--unmerged")
        repo.git("gc", "-q", "--prune=now")
        assert repo.segue("resume", "f").stdout == second
        assert len(repo.git("branch", "--list", "segue/*").split()) == 1

    def test_a_fork_that_waits_remembers_its_step(self, repo):
        repo.flow("do('echo x >> a.txt')", JOB)
        repo.run()
        repo.segue("fork", "r", "--at", of_type(repo.events(), "command_started")[0]["span_id"], "--id", "f", expect=4)
        for _ in range(2):
            repo.segue("resume", "f", "--rewind")
        assert (len(repo.notes()), repo.read("a.txt").split().count("x")) == (2, 1)

    @pytest.fixture
    def clone(self, repo):
        repo.git("clone", "-q", "--bare", ".", repo.root / "origin")
        repo.git("remote", "add", "origin", repo.root / "origin")
        repo.git("fetch", "-q", "origin")
        repo.git("clone", "-q", "--depth", "1", (repo.root / "origin").as_uri(), repo.root / "clone")
        return repo.root / "clone"

    def test_an_export_resumes_in_another_clone(self, repo, clone):
        repo.flow(
            f"""
        job("touch landed")
        target = where()
        with worktree() as tree:
            do(f"touch {{tree.path}}/half"); sh("{WAIT}"); sh(["touch", target]); tree.merge()
        """,
            JOB
            + "ROOT = Path(__file__).parent\n@step\ndef where() -> Path:\n    note('where')\n    return ROOT / 'absolute'",
        )
        kill_while_waiting(repo)
        (next((repo.root / "state" / "worktrees").glob("*/r/main-*")) / "by-hand").touch()
        repo.segue("export", "r", "-o", repo.root / "r.segue")
        original, repo.folder = repo.folder, clone
        assert "flow.py" in repo.segue("import", repo.root / "r.segue").stderr
        repo.resume()
        assert (repo.notes(), [repo.read(name) for name in ("landed", "half", "absolute", "by-hand")]) == (
            ["waiting"],
            [""] * 4,
        )
        assert not (original / "absolute").exists()
        assert "already" in repo.segue("import", repo.root / "r.segue", expect=2).stderr

    def test_an_import_that_cannot_be_whole_changes_nothing(self, repo, clone):
        repo.flow("sh('echo theirs > a.txt')")
        repo.run()
        repo.segue("export", "r", "-o", file := repo.root / "r.segue")
        repo.folder = clone
        repo.put({"a.txt": "mine"})
        assert "conflict with this checkout's: a.txt" in repo.segue("import", file, expect=2).stderr
        (cut := repo.root / "cut.segue").write_bytes(file.read_bytes()[:-40])
        assert "not a whole export" in repo.segue("import", cut, expect=2).stderr
        with zipfile.ZipFile(newer := repo.root / "newer.segue", "w") as archive:
            archive.writestr("run.json", '{"format": 99}')
        assert "Upgrade" in repo.segue("import", newer, expect=2).stderr
        assert (repo.segue("ls", "--json").stdout, repo.read("flow.py"), repo.git("for-each-ref", "refs/segue")) == (
            "",
            None,
            "",
        )

    def test_clean_takes_no_unmerged_work_unless_told_to(self, repo):
        repo.flow(
            f"for name in 'ab':\n    with worktree(): sh(f'touch {{name}}')\nwith worktree(): sh('touch c; {WAIT}')"
        )
        kill_while_waiting(repo)
        assert "has unmerged work" in repo.segue("clean", "r", "--yes").stdout
        repo.resume()
        repo.put({"a": ""})
        assert "segue/r/main-" in repo.segue("clean", "r", "--yes").stdout
        assert len(repo.git("branch", "--list", "segue/*").split()) == 3
        repo.put({"b": "", "c": ""})
        assert repo.segue("clean", "r", "--yes").stdout.count("is in the checkout") == 3
        assert repo.git("branch", "--list", "segue/*") == ""
        assert (repo.git("for-each-ref", "refs/segue"), repo.git("worktree", "list").count("\n")) == ("", 0)

    def test_clean_with_unmerged_leaves_nothing_and_spares_a_running_run(self, repo):
        repo.flow(f"with worktree(): sh('touch a')\nwith worktree(): sh('touch c; {WAIT}')")
        process = repo.start("run", "flow.py", "--id", "r")
        eventually(lambda: repo.noted("waiting"))
        assert "already running" in repo.segue("clean", "r", "--yes", "--unmerged", expect=1).stderr
        process.kill()
        assert "UNMERGED" in repo.segue("clean", "r", "--yes", "--unmerged").stdout
        assert repo.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
        assert not [*(repo.root / "state" / "worktrees").glob("*/*"), *(repo.folder / ".git" / "worktrees").glob("*")]

    def test_lost_snapshots_are_named(self, repo):
        repo.flow("sh('echo 1 > x'); sh('echo 2 > x')")
        repo.run()
        shutil.rmtree(repo.folder / ".git")
        repo.git("init", "-q")
        assert "snapshots are no longer" in repo.resume(expect=1).stderr
