"""Worktrees, merges and gates, on real repositories."""

import json
import os
import re
import venv

import pytest
from support import eventually, of_type, posix_only

pytestmark = posix_only

HELPERS = """
import threading

def together(n):
    return threading.Barrier(n, timeout=60).wait

def fixer(line):
    def fix(prompt):
        note(prompt.splitlines()[0])
        sh(line)
    return fix
"""


@pytest.fixture
def repo(project):
    return project.repository()


def users_state(project):
    """All that Segue must leave as it found it."""
    commands = [
        "branch --show-current",
        "status --porcelain=2 --branch -uno -- nothing",
        "for-each-ref refs/heads/main refs/stash refs/tags",
        "stash list",
    ]
    index = project.folder / project.git("rev-parse", "--git-path", "index")
    return [
        project.git("--no-optional-locks", *each.split()) for each in commands
    ], index.exists() and index.read_bytes()


def kept(project):
    return project.git("for-each-ref", "--format=%(refname:short)", "refs/heads/segue").split()


def worktrees(project):
    return project.git("worktree", "list").splitlines()[1:]


class TestWorktrees:
    def test_work_lands_only_by_merge_as_uncommitted_edits(self, repo):
        repo.flow("""
        with worktree() as tree:
            sh("sed -i.bak s/two/TWO/ a.txt; rm a.txt.bak; echo new > b.txt")
            seen = [Path("b.txt").exists(), str(cwd() / "b.txt") == str(tree.path / "b.txt"), tree.diff()]
            tree.merge()
        return seen
        """)
        before = users_state(repo)
        early, same, patch = json.loads(repo.run().stdout)
        assert (early, same, "+TWO" in patch, repo.read("b.txt")) == (False, True, True, "new\n")
        assert (users_state(repo), kept(repo), worktrees(repo)) == (before, [], [])
        assert repo.git("diff", "--name-only") == "a.txt"
        assert repo.git("log", "--all", "--oneline").count("\n") <= 1
        assert "+TWO" in json.loads(repo.resume().stdout)[2]

    def test_siblings_never_see_each_other_whatever_the_timing(self, repo):
        repo.flow(
            "sh('touch early')\nreturn parallel(job, range(4), limit=1)",
            """
        def job(n):
            with worktree() as tree:
                listing = sh(f"ls; touch f{n}").stdout.split()
                tree.merge()
                return listing
        """,
        )
        assert json.loads(repo.run().stdout) == [["a.txt", "early", "flow.py"]] * 4
        assert all(repo.read(f"f{n}") == "" for n in range(4))

    def test_unmerged_work_is_kept_on_a_branch_that_the_summary_names(self, repo):
        repo.put({"dirty.txt": "mine"})
        repo.flow("with worktree():\n    sh('echo work > w.txt')")
        summary = repo.run().stderr
        [branch] = kept(repo)
        assert branch.startswith("segue/r/")
        assert branch in summary
        assert repo.git("show", "--format=", "--name-only", branch) == "w.txt"
        assert (repo.read("w.txt"), worktrees(repo)) == (None, [])
        assert "+work" in repo.segue("diff", "r").stdout

    def test_two_runs_with_one_task_name_each_keep_their_work_whatever_the_name(self, repo):
        name = "--force ../x.lock @{1} $(touch injected) 汉"
        repo.write(f"""
        @flow
        def main(text: str):
            def job(name):
                with worktree(): sh(f"echo {{text}} > w.txt")
            parallel(job, [{name!r}])
        """)
        runs = [repo.start("run", "flow.py", "--text", text, "-q") for text in "ab"]
        assert [run.wait() for run in runs] == [0, 0]
        repo.segue(
            "clean", "--yes", *(json.loads(line)["id"] for line in repo.segue("ls", "--json").stdout.splitlines())
        )
        assert sorted(repo.git("show", f"{branch}:w.txt") for branch in kept(repo)) == ["a", "b"]
        assert not list(repo.root.rglob("injected"))

    def test_a_branch_has_clean_commits_and_none_of_the_users_files(self, repo):
        repo.put({"dirty.txt": "mine", ".env": "SECRET=1"})
        repo.flow(
            """
        with worktree(branch="feature/x", copy=[".env"]) as tree:
            sh("echo > .gitignore; echo 1 > one; cat .env")
            tree.commit("One; $(touch injected) --amend")
            parallel(job, ["two", "three"], limit=1)
            sh("touch cache", readonly=True)
            sh("echo 4 > four")
        """,
            """
        def job(name):
            with worktree() as tree:
                sh(f"test -f .env && test -f one && touch {name}")
                tree.merge(gate="test -f .env", message=f"Add {name}")
        """,
        )
        assert "feature/x" in repo.run().stderr
        subjects = repo.git("log", "--format=%s", "main..feature/x").splitlines()
        assert subjects == ["Work of main", "Add three", "Add two", "One; $(touch injected) --amend"]
        assert repo.git("ls-tree", "--name-only", "feature/x").split() == [
            ".gitignore",
            "a.txt",
            "four",
            "one",
            "three",
            "two",
        ]
        assert (kept(repo), repo.read("one")) == ([], None)

        repo.edit('["two", "three"]', '["three"]')
        repo.resume("--yes")
        assert repo.git("log", "--format=%s", "main..feature/x").splitlines()[1:] == ["Add three", subjects[-1]]
        assert "two" not in repo.git("log", "--format=", "--name-only", "feature/x")

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ("branch='main'", "never moves yours"),
            ("branch='main/x'", "never moves yours"),
            ("branch='--force'", "cannot be the name"),
            ("branch='a..b'", "cannot be the name"),
            ("base='--nope'", "is not a commit"),
            ("repo='..'", "needs a git repository"),
            ("copy='.env'", "is a list"),
        ],
    )
    def test_bad_options_are_refused(self, repo, options, message):
        repo.flow(f"with worktree({options}):\n    note('inside')")
        before = users_state(repo)
        assert message in repo.run(expect=1).stderr
        assert (repo.notes(), users_state(repo)) == ([], before)

    def test_another_repository_and_base(self, repo):
        other = repo.root / "other"
        repo.git("clone", "-q", ".", other)
        (other / "later").touch()
        repo.git("add", "-A", cwd=other)
        repo.git("commit", "-qm", "Later", cwd=other)
        repo.flow(
            "with worktree(repo='../other', base='HEAD~1') as tree:\n    sh('test ! -f later && touch made'); tree.merge()"
        )
        repo.run()
        repo.resume()
        assert ((other / "made").exists(), (other / "later").exists(), repo.read("made")) == (True, True, None)

    def test_copy_worktreeinclude_and_setup(self, repo):
        repo.put({".env": "A", "build/keep/x": "B", "build/big": "C", ".worktreeinclude": "\ufeff# keys\r\n.env\r\n"})
        repo.flow("""
        with worktree(copy=["build/keep"], setup="echo made > setup.log") as tree:
            said = sh("cat .env build/keep/x setup.log; test ! -e build/big; touch work").stdout
            tree.merge(gate="test -f setup.log && test -f .env")
        return said
        """)
        assert repo.run().stdout == "ABmade\n"
        assert (repo.read("work"), repo.read("setup.log")) == ("", None)

    def test_a_failure_hints_at_ignored_files_left_behind(self, repo):
        repo.put({".env": "A"})
        repo.flow("with worktree(copy=[]) as tree:\n    note('x'); sh('touch work'); gate('cat .env')")
        assert "ignored files: .env" in repo.run(expect=1).stderr
        repo.edit("copy=[]", "copy=['.env']")
        repo.resume()
        assert len(of_type(repo.events(), "command_started", name="touch work", reused=True)) == 1

    def test_a_recycled_directory_holds_nothing_of_its_last_use(self, repo):
        repo.flow(
            "return parallel(job, range(30), limit=2)",
            """
        def job(n):
            with worktree() as tree:
                said = sh("ls -A; git status --porcelain; ls .. | wc -l; mkdir build; touch build/x junk; rm a.txt").stdout
                return said.split()
        """,
        )
        results = json.loads(repo.run().stdout)
        assert {tuple(each[:-1]) for each in results} == {(".git", ".gitignore", "a.txt", "flow.py")}
        assert max(int(each[-1]) for each in results) <= 4

    @pytest.mark.parametrize(
        "line",
        [
            "Path('x').write_text('')",
            "os.mkdir('x')",
            "os.rename('a.txt', 'x')",
            "step(lambda: open('x', 'a'))()",
            "import subprocess; subprocess.run(['touch', 'x'])",
            "os.chdir('/')",
        ],
    )
    def test_python_that_would_write_in_the_checkout_fails_at_once(self, repo, line):
        repo.flow(f"with worktree():\n    (cwd() / 'fine').write_text(Path('a.txt').read_text()); {line}")
        assert "cwd()" in repo.run(expect=1).stderr
        assert not (repo.folder / "x").exists()

    def test_a_dry_run_leaves_no_trace(self, repo):
        repo.flow("""
        with worktree(branch="b", protect=["a.txt"]) as tree:
            (cwd() / "x").write_text((cwd() / "a.txt").read_text()); sh("touch y"); gate("false")
            tree.commit("c"); tree.diff(); tree.merge(gate="false")
        """)
        repo.put({"a.txt": "uncommitted", "new.txt": "untracked"})

        def files():
            return {path: path.is_file() and path.read_bytes() for path in repo.folder.rglob("*")}

        before = files()
        repo.run("--dry-run")
        assert files() == before

    def test_outside_git_it_says_so(self, project):
        project.flow("sh('true')\nwith worktree(): pass")
        assert "git init" in project.run(expect=1).stderr


class TestMerges:
    JOB = (
        HELPERS
        + """
def job(line, gate=None, fix=None):
    with worktree() as tree:
        sh(line); meet()
        tree.merge(gate=gate, fix=fix)
"""
    )

    def test_twenty_that_finish_together_share_their_gate(self, repo):
        repo.flow(
            "parallel(lambda n: job(f'touch f{n}', f'echo gate >> {NOTES}'), range(20), limit=20)",
            self.JOB + "meet = together(20)",
        )
        repo.run()
        assert 1 <= len(repo.notes()) <= 3
        assert len(list(repo.folder.glob("f[0-9]*"))) == 20

    def test_a_red_batch_is_split_and_only_the_culprit_is_left_out(self, repo):
        body = "parallel(lambda n: job(f'touch f{n}', f'echo gate >> {NOTES}; test ! -e f5'), range(16), limit=16, errors='collect')"
        repo.flow(body, self.JOB + "meet = together(16)")
        assert "MergeFailed" in repo.run(expect=3).stderr
        assert len(repo.notes()) <= 12
        assert {path.name for path in repo.folder.glob("f[0-9]*")} == {f"f{n}" for n in range(16) if n != 5}
        assert repo.git("show", "--format=", "--name-only", *kept(repo)) == "f5"

    def test_two_that_pass_alone_and_fail_together_do_not_both_land(self, repo):
        repo.flow(
            "parallel(lambda n: job(f'touch {n}', '! test -e x -a -e y'), ['x', 'y'])", self.JOB + "meet = together(2)"
        )
        repo.run(expect=1)
        assert sorted([repo.read("x") is None, repo.read("y") is None]) == [False, True]

    def test_a_conflict_goes_back_to_the_fixer_until_the_markers_are_gone(self, repo):
        repo.flow(
            "parallel(lambda n: job(f'echo {n} > c.txt', None, fix), 'x y'.split())",
            self.JOB
            + """
meet = together(2)
def fix(prompt):
    note(prompt.splitlines()[0])
    sh("grep -q '^<<<<<<<' c.txt; if test -f tried; then grep -x '[xy]' c.txt | sort > tried; mv tried c.txt; else touch tried; fi")
""",
        )
        repo.run()
        assert (repo.notes(), repo.read("c.txt")) == (["Resolve the merge conflicts in: c.txt"] * 2, "x\ny\n")
        repo.resume()
        assert repo.events()[-1]["ran"] == 0

    def test_without_a_fix_the_target_is_untouched(self, repo):
        repo.flow("with worktree() as tree:\n    sh('echo ours > a.txt; touch b'); crash(); tree.merge()")
        repo.crash()
        repo.put({"a.txt": "theirs"})
        assert "conflicts with other changes to a.txt" in repo.resume(expect=1).stderr
        assert (repo.read("a.txt"), repo.read("b")) == ("theirs", None)
        repo.git("checkout", "a.txt")
        repo.resume()
        assert (repo.read("a.txt"), kept(repo)) == ("ours\n", [])

    def test_a_red_gate_goes_back_with_the_merged_files(self, repo):
        repo.flow(
            """
        with worktree() as tree:
            sh("touch mine"); step(lambda root: Path(root, "theirs").touch())(os.getcwd())
            tree.merge(gate="test ! -e mine || test ! -e theirs || test -e both", fix=fixer("test -e theirs && touch both"))
        """,
            HELPERS,
        )
        repo.run()
        assert (len(repo.notes()), repo.read("both")) == (1, "")

    def test_a_gate_that_was_already_red_spends_no_fix(self, repo):
        repo.flow(
            "with worktree() as tree:\n    sh('touch mine'); tree.merge(gate='cat missing', fix=fixer('true'))", HELPERS
        )
        assert "was already red" in repo.run(expect=1).stderr
        assert repo.notes() == []

    def test_a_gate_tests_the_merged_code_and_not_an_editable_install_of_the_checkout(self, project):
        project.repository({"src/calc/__init__.py": "ANSWER = 1\n"})
        venv.create(project.root / "venv", symlinks=True)
        (next((project.root / "venv").rglob("site-packages")) / "calc.pth").write_text(f"{project.folder / 'src'}\n")
        project.env["PATH"] = f"{project.root / 'venv' / 'bin'}:{project.env['PATH']}"
        project.flow("""
        with worktree(setup="echo $VIRTUAL_ENV $PIP_PYTHON >> $NOTES") as tree:
            note(sh("echo ANSWER = 22 > src/calc/__init__.py; python -c 'import calc; print(calc.ANSWER)'").stdout.strip())
            tree.merge(gate="python -c 'import calc; assert calc.ANSWER == 1'")
        """)
        assert "on the merged result" in project.run(expect=1).stderr
        installs_into, answer, *_ = project.notes()
        assert (answer, installs_into.count("/worktrees/")) == ("22", 2)

    def test_a_test_runs_litter_is_not_merged(self, repo):
        repo.flow("""
        with worktree() as tree:
            sh("touch work; mkdir __pycache__; touch __pycache__/x.pyc"); gate("touch coverage; echo mended >> a.txt")
            tree.merge(gate="touch gate-litter")
        """)
        repo.run()
        assert repo.git("status", "--porcelain", "--ignored").split() == ["M", "a.txt", "??", "flow.py", "??", "work"]

    def test_an_ignored_file_is_never_overwritten(self, repo):
        repo.put({".env": "mine"})
        repo.flow("with worktree() as tree:\n    sh('rm .gitignore; echo theirs > .env'); tree.merge()")
        assert "overwrite these ignored files" in repo.run(expect=1).stderr
        assert repo.read(".env") == "mine"

    @pytest.mark.parametrize(
        "point", ["Site.finish_move", "Folder._replace", "Folder._drop_bytecode", "Tracker.happened"]
    )
    def test_a_crash_at_any_point_lands_it_once(self, repo, point):
        repo.flow(f"""
        from segue.workspace.tracker import Folder, Site, Tracker
        with worktree() as tree:
            sh("echo more >> a.txt; echo x > b.txt; git rm -q .gitignore")
            usual = {point}
            def die(*args, **kwargs):
                result = usual(*args, **kwargs) if "_replace" in {point!r} else tree._site.tracker.attempt.flush()
                crash()
                return result if "_replace" in {point!r} else usual(*args, **kwargs)
            {point} = die
            tree.merge()
        """)
        repo.crash()
        repo.resume()
        assert (repo.read("a.txt").count("more"), repo.read("b.txt"), repo.read(".gitignore")) == (1, "x\n", None)

    def test_two_processes_share_a_repository_and_test_what_they_land(self, repo):
        repo.write(
            "@flow\ndef main(name: str):\n    with worktree() as tree:\n        sh(['touch', name])\n        note(name)\n"
            "        while len(Path(NOTES).read_text().split()) < 2: time.sleep(0.01)\n"
            "        tree.merge(gate='sleep 0.3; ! test -e x -a -e y')"
        )
        runs = [repo.start("run", "flow.py", "--name", name, "-q") for name in "xy"]
        assert sorted(run.wait() for run in runs) == [0, 1]
        assert sorted([repo.read("x") is None, repo.read("y") is None]) == [False, True]

    @pytest.mark.parametrize("edit", ["notes.txt", "a.txt"])
    def test_a_person_keeps_working_while_the_gate_runs(self, repo, edit):
        go = repo.root / "go"
        repo.flow(
            f"with worktree() as tree:\n    sh('echo seven >> a.txt')\n    tree.merge(gate=f'echo gate >> {{NOTES}}; until test -e {go}; do sleep 0.02; done')"
        )
        process = repo.start("run", "flow.py", "-q")
        eventually(lambda: repo.noted("gate"))
        repo.put({edit: "mine\n" + (repo.read(edit) or "")})
        go.touch()
        assert (process.wait(), len(repo.notes())) == (0, 2)
        assert (repo.read(edit).startswith("mine\n"), repo.read("a.txt").endswith("seven\n")) == (True, True)


class TestWhatMustNotSlipThrough:
    def test_files_that_keep_changing_starve_no_merge_and_hide_no_red(self, repo):
        busy = f"echo gate >> $NOTES; echo x >> {repo.folder}/notes; test $(cat notes | wc -l) -lt 3"
        repo.flow(f"with worktree() as tree:\n    sh('touch work'); tree.merge(gate={busy!r})")
        assert "its gate fails" in repo.run(expect=4).stderr
        assert (repo.read("work"), len(repo.notes())) == ("", 4)

    def test_what_setup_leaves_is_not_merged_from_parallel_worktrees_and_survives_a_fix(self, repo):
        repo.flow(
            "parallel(job, 'w x y z'.split())",
            """
        def job(name):
            with worktree(setup="echo $$ > local.cfg; sleep 0.2") as tree:
                sh(f"touch {name}"); tree.merge(gate=f"test ! -e {name} || test -e {name}2", fix=f"test -e local.cfg && touch {name}2")
        """,
        )
        repo.run()
        assert (repo.read("local.cfg"), repo.read("z2")) == (None, "")

    @pytest.mark.parametrize(
        "line", ["touch secret.key; sh('echo *.key >> .gitignore')", "true; sh('echo !.env >> .gitignore')"]
    )
    def test_an_ignored_secret_is_not_committed(self, repo, line):
        repo.put({".env": "x"})
        first, second = line.split("; ")
        repo.flow(
            f"with worktree(branch='pr', copy=['.env']):\n    sh({first!r}); {second.replace('*', chr(34) + '*' + chr(34))}; sh('touch later')"
        )
        repo.run()
        assert repo.git("ls-tree", "--name-only", "pr").split() == [".gitignore", "a.txt", "later"]

    @pytest.mark.parametrize("theirs", ["printf '\\0b' > a.txt", "rm a.txt"], ids=["binary", "deleted"])
    def test_a_conflict_without_markers_is_not_settled_by_doing_nothing(self, repo, theirs):
        repo.flow(f"""
        with worktree() as tree:
            sh("echo ours > a.txt"); sh({theirs!r}, cwd=os.getcwd())
            for _ in range(2):
                try:
                    tree.merge(fix="true", attempts=1)
                except MergeFailed:
                    note("refused")
            tree.merge(fix="$(grep '^git show' a.txt | tail -1) > b; mv b a.txt")
        """)
        repo.run()
        assert (repo.notes(), repo.read("a.txt")) == (["refused"] * 2, "ours\n")

    def test_a_file_against_a_folder_is_refused(self, repo):
        repo.flow(
            "with worktree() as tree:\n    sh('mkdir d; touch d/x'); sh('touch d', cwd=os.getcwd()); tree.merge(fix='true')"
        )
        assert "a file where the other has a folder" in repo.run(expect=1).stderr
        assert [path.name for path in repo.folder.glob("d*")] == ["d"]

    def test_work_in_a_repository_with_no_commit_is_not_lost(self, repo):
        repo.flow(
            "with worktree() as tree:\n    note(tree.path); sh('git init -q app; touch app/main.py'); tree.merge()"
        )
        assert "inside another repository" in repo.run(expect=1).stderr
        assert os.path.exists(os.path.join(repo.notes()[0], "app/main.py"))

    def test_a_gate_does_not_pass_on_an_earlier_gates_build(self, repo):
        repo.flow("""
        for line in ("touch b", "rm a.txt"):
            with worktree() as tree:
                sh(line); tree.merge(gate="mkdir -p build; cp a.txt build; test -e build/a.txt")
        """)
        repo.run(expect=1)
        assert (repo.read("b"), bool(repo.read("a.txt"))) == ("", True)

    def test_a_gate_that_hangs_fails_only_its_own_merge(self, repo):
        repo.flow(
            "return [bool(each) for each in parallel(job, 'x hang y'.split(), errors='collect')]",
            HELPERS
            + """
meet = together(3)
def job(name):
    with worktree() as tree:
        sh(f"touch {name}"); meet(); tree.merge(gate="test ! -e hang || sleep 100", timeout=1.5)
        return True
""",
        )
        assert json.loads(repo.run(expect=3).stdout) == [True, False, True]

    def test_a_fix_outside_the_files_gets_another_test(self, repo):
        repo.flow(
            "with worktree() as tree:\n    sh('touch x'); tree.merge(gate='test ! -e x || test -e $NOTES', fix='touch $NOTES')"
        )
        repo.run()

    def test_a_recycled_worktree_is_on_nobodys_branch(self, repo):
        repo.git("branch", "mine")
        repo.flow("""
        with worktree(base="HEAD"): sh("git checkout -q mine")
        with worktree(base="HEAD"): sh("git -c user.name=A -c user.email=a@b commit -q --allow-empty -m x")
        """)
        repo.run()
        assert repo.git("rev-parse", "mine") == repo.git("rev-parse", "main")

    def test_a_flows_own_forced_commit_stands(self, repo):
        repo.flow(
            "with worktree(branch='pr'):\n    sh('mkdir build; touch build/x; git add -f build/x; git -c user.name=A -c user.email=a@b commit -qm Ship')"
        )
        repo.run()
        assert repo.git("log", "--format=%s", "--name-only", "main..pr").split() == ["Ship", "build/x"]

    def test_ignoring_a_new_protected_file_does_not_hide_it(self, project):
        project.repository({"tests/t": ""}).flow(
            "with worktree(protect=['tests']):\n    sh('touch tests/conf; echo conf >> .gitignore'); gate('true')"
        )
        assert "Protected files still differ" in project.run(expect=1).stderr


class TestProtect:
    @pytest.mark.parametrize(
        "cheat", ["echo > tests/t.txt", "rm tests/t.txt", "touch tests/conftest.py", "chmod +x tests/t.txt"]
    )
    @pytest.mark.parametrize(
        "check",
        [
            "with worktree(protect=['tests/**']) as tree:\n    sh(CHEAT); tree.merge(gate='true')",
            "with worktree(protect=['tests']):\n    with worktree():\n        sh(CHEAT); gate('true')",
            "sh(CHEAT); gate('true', protect=['tests/*'])",
        ],
        ids=["merge", "nested gate", "gate in the checkout"],
    )
    def test_a_change_through_a_shell_is_no_pass(self, project, check, cheat):
        project.repository({"tests/t.txt": "strict\n"}).flow(check, f"CHEAT = {cheat!r}")
        assert re.search(r"rotected files.*tests/", project.run(expect=1).stderr)

    def test_a_branch_gets_no_such_commit_and_a_typo_is_named(self, project):
        project.repository({"tests/t.txt": ""}).flow(
            "with worktree(branch='b', protect=['tests', 'tets/**']): sh('echo x > tests/t.txt')"
        )
        message = project.run(expect=1).stderr
        assert ("protected files: tests/t.txt" in message, "'tets/**', which matches no file" in message) == (
            True,
            True,
        )
        assert project.git("branch", "--list", "b") == ""

    def test_the_fixer_is_shown_what_to_put_back(self, project):
        project.repository({"tests/t.txt": "strict\n"}).flow("""
        with worktree(protect=["tests/**"]) as tree:
            sh("echo weak > tests/t.txt; touch work")
            tree.merge(fix=lambda prompt: "-strict" in prompt and sh("git checkout tests"))
        """)
        project.run()
        assert (project.read("tests/t.txt"), project.read("work")) == ("strict\n", "")


def dirty(p):
    p.put({"a.txt": "stashed\n"})
    p.git("stash")
    p.put({"staged": "1", "untracked": "u"})
    p.git("add", "staged")
    p.put({"staged": "2"})


def no_commits(p):
    p.git("update-ref", "-d", "refs/heads/main")
    (p.folder / ".git" / "index").unlink()


def hooks_and_signing(p):
    for hook in ("pre-commit", "post-checkout", "reference-transaction", "post-index-change"):
        p.put(
            {
                f".git/hooks/{hook}": f"#!/bin/sh\ncase $(ps -o args= -p $PPID) in *segue*) touch {p.folder}/hooked;; esac"
            }
        )
        (p.folder / ".git/hooks" / hook).chmod(0o755)
    for setting in (("commit.gpgsign", "true"), ("gpg.program", "false"), ("user.useConfigOnly", "true")):
        p.git("config", *setting)


def submodule(p):
    p.git("clone", "-q", ".", p.root / "lib")
    p.git("submodule", "add", "-q", p.root / "lib", "lib")
    p.git("commit", "-qm", "Add lib")


def mid_merge(p):
    for branch in ("side", "main"):
        p.git("checkout", "-qB", branch, "main")
        p.put({"c.txt": branch})
        p.git("add", "c.txt")
        p.git("commit", "-qm", branch)
    with pytest.raises(AssertionError):
        p.git("merge", "side")


def linked_worktree(p):
    p.git("worktree", "add", "-q", "--detach", p.root / "linked")
    p.folder = p.root / "linked"


def sparse(p):
    p.put({"far/x": "x"})
    p.git("add", "-A")
    p.git("commit", "-qm", "Far")
    p.git("sparse-checkout", "set", "--sparse-index", "near")


def hidden_edit(p):
    p.git("update-index", "--assume-unchanged", "a.txt")
    p.put({"a.txt": "mine\n" + p.read("a.txt")})


SHAPES = {
    each.__name__: each
    for each in (dirty, no_commits, hooks_and_signing, submodule, mid_merge, linked_worktree, sparse, hidden_edit)
}
SHAPES |= {
    "detached": lambda p: p.git("checkout", "-q", "--detach"),
    "autocrlf": lambda p: (p.git("config", "core.autocrlf", "true"), p.git("config", "core.safecrlf", "true")),
    "split index": lambda p: p.git("update-index", "--split-index"),
    "empty repository inside": lambda p: p.git("init", "-q", "inner"),
    "a branch called segue": lambda p: p.git("branch", "segue"),
}


class TestRepositoriesAsPeopleHaveThem:
    @pytest.mark.parametrize("shape", SHAPES)
    def test_only_the_work_changes(self, repo, shape):
        SHAPES[shape](repo)
        repo.flow("""
        with worktree() as tree:
            sh("test ! -e .gitmodules || test -f lib/a.txt; echo seven >> a.txt; git -c user.name=A -c user.email=a@b -c commit.gpgsign=0 -c core.safecrlf=0 commit -qam Mine")
            tree.merge(gate="grep seven a.txt")
        with worktree(branch="pr"):
            sh("touch for-pr")
        with worktree():
            sh("touch unmerged")
        """)
        before, text = users_state(repo), repo.read("a.txt")
        files = {path: path.read_bytes() for path in repo.folder.glob("[b-z]*") if path.is_file()}
        assert "unmerged" not in repo.run().stdout
        assert (repo.read("a.txt"), users_state(repo)) == (text + "seven\n", before)
        repo.edit("seven", "eight")
        files.pop(repo.folder / "flow.py")
        repo.resume("--rewind")
        assert (repo.read("a.txt"), users_state(repo)) == (text + "eight\n", before)
        assert {
            path: path.read_bytes() for path in repo.folder.glob("[b-z]*") if path.is_file() and path.name != "flow.py"
        } == files
        assert "for-pr" in repo.git("ls-tree", "pr")

    def test_every_kind_of_file_lands_and_is_rewound_exactly(self, project):
        project.repository({"becomes-folder": "f", "becomes-file/x": "x", "crlf.txt": b"a\r\nb\r\n", "private": "1"})
        (project.folder / "private").chmod(0o600)
        project.flow(
            "with worktree() as tree:\n    sh(LINE); tree.merge()",
            """
        LINE = '''rm -r becomes-*; mkdir becomes-folder '空 格'; echo y > becomes-folder/y; echo z > becomes-file; echo 2 > private
        ln -s a.txt link; chmod +x a.txt; printf 'c\\\\r\\\\n' >> crlf.txt; echo 字 > '空 格/文 件"[*].txt'; head -c 20000000 /dev/zero > big.bin'''
        """,
        )

        def listing():
            paths = (path for path in project.folder.rglob("*") if ".git" not in path.parts and path.name != "flow.py")
            return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}

        before, folder = listing(), project.folder
        project.run()
        assert (
            project.read("becomes-folder/y"),
            project.read("becomes-file"),
            project.read('空 格/文 件"[*].txt'),
        ) == ("y\n", "z\n", "字\n")
        assert (os.readlink(folder / "link"), os.access(folder / "a.txt", os.X_OK)) == ("a.txt", True)
        assert ((folder / "crlf.txt").read_bytes(), (folder / "big.bin").stat().st_size) == (
            b"a\r\nb\r\nc\r\n",
            20_000_000,
        )
        assert (folder / "private").stat().st_mode & 0o777 == 0o600
        project.edit("sh(LINE)", "pass")
        project.resume("--rewind")
        assert listing() == before

    def test_a_run_in_a_subfolder(self, project):
        project.repository({"pkg/tests/t": "", "tests/t": ""})
        project.flow(
            "with worktree(protect=['tests/**']) as tree:\n    sh('touch here; echo 1 > ../tests/t'); tree.merge(gate='test -f here')"
        )
        project.segue("run", "../flow.py", cwd=project.folder / "pkg")
        assert (project.read("pkg/here"), project.read("tests/t")) == ("", "1\n")

    def test_edits_inside_a_submodule_are_refused_and_not_lost(self, repo):
        submodule(repo)
        repo.flow("with worktree() as tree:\n    note(tree.path); sh('echo x >> lib/a.txt'); tree.merge()")
        assert "inside another repository" in repo.run(expect=1).stderr
        with open(os.path.join(repo.notes()[0], "lib/a.txt")) as file:
            assert file.read().endswith("x\n")
