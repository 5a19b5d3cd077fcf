"""The nine replay rules, each through the command line, with real edits and real kills."""

import json
import time

import pytest
from support import alive, eventually, of_type, posix_only

STEPS = """
@step
def write(name):
    note(name)
    return name

@step(readonly=True)
def read(name):
    note(name)
    return name

"""


def flow_of(project, body, more=""):
    project.flow(body, STEPS + more)


class TestReuse:
    def test_a_finished_run_runs_nothing_again(self, project):
        flow_of(project, "return [write(None), write('a'), read('b')]")
        first = project.run()
        assert project.notes() == ["None", "a", "b"]
        assert project.resume().stdout == first.stdout
        assert project.notes() == []

    def test_a_kill_loses_only_the_step_in_flight(self, project):
        flow_of(project, "write('a'); die(); write('b')", "@step\ndef die():\n    note('die'); crash()\n")
        project.crash()
        assert project.state()["status"] == "interrupted"
        project.resume()
        assert project.notes() == ["a", "die", "die", "b"]

    def test_a_changed_write_reruns_all_after_it(self, project):
        flow_of(project, "write('a'); write('b'); read('c'); write('d')")
        project.run()
        project.notes()
        project.edit("'b'", "'B'")
        project.resume("--yes")
        assert project.notes() == ["B", "c", "d"]

    def test_an_inserted_call_gets_its_own_result(self, project):
        flow_of(project, "return [write('a'), write('b')]")
        project.run()
        project.edit("write('b')", "write('new'), write('b')")
        assert json.loads(project.resume("--yes").stdout) == ["a", "new", "b"]

    def test_logs_and_reports_are_not_repeated(self, project):
        flow_of(project, "log('x'); log('x'); report({'n': 1}); write('a'); crash(); log('x')")
        project.crash()
        project.resume("-o", "out.json")
        events = project.events()
        assert (len(of_type(events, "log")), len(of_type(events, "report"))) == (3, 1)
        assert json.loads((project.folder / "out.json").read_text()) == {"n": 1}

    def test_a_sleep_keeps_its_deadline(self, project):
        flow_of(project, "sleep(1000)")
        for attempt in (1, 2):
            process = project.start("run", "flow.py", "--id", "r", "--json")
            while json.loads(process.stdout.readline())["type"] != "checkpoint":
                pass
            process.kill()
            process.wait()
            assert len(of_type(project.events(), "step_started")) == attempt
        assert len({event["until"] for event in of_type(project.events(), "step_started")}) == 1


class TestInputs:
    CODE = '''
    import helpers
    LIMIT = 3
    TABLE = {"a": 1}
    CALLS = []

    def double(x):
        return x * 2

    @step(retries=0)
    def work(x, scale=1):
        """Docs."""
        note("ran")  # a comment
        CALLS.append(x)
        from late import EXTRA
        return double(x) + LIMIT + TABLE["a"] + helpers.shift(x) + EXTRA

    def unrelated():
        return 1

    @flow
    def main():
        with phase("one"):
            return work(1)
    '''

    @pytest.fixture
    def ran(self, project):
        project.write("BY = 1\ndef shift(x):\n    return x + BY\ndef other():\n    return 0\n", "helpers.py", header="")
        project.write("EXTRA = 0\n", "late.py", header="")
        project.write(self.CODE)
        project.env["PYTHONDONTWRITEBYTECODE"] = "1"
        project.run()
        project.notes()
        return project

    @pytest.mark.parametrize(
        ("old", "new", "file"),
        [
            ("+ LIMIT", "- LIMIT", "flow.py"),
            ("LIMIT = 3", "LIMIT = 4", "flow.py"),
            ('{"a": 1}', '{"a": 2}', "flow.py"),
            ("x * 2", "x * 3", "flow.py"),
            ("scale=1", "scale=2", "flow.py"),
            ("work(1)", "work(1.0)", "flow.py"),
            ("x + BY", "x - BY", "helpers.py"),
            ("BY = 1", "BY = 2", "helpers.py"),
            ("EXTRA = 0", "EXTRA = 1", "late.py"),
        ],
    )
    def test_these_edits_rerun_a_step(self, ran, old, new, file):
        ran.edit(old, new, file)
        ran.resume("--yes")
        assert ran.notes() == ["ran"]

    def test_comments_layout_labels_and_options_are_not_inputs(self, ran):
        for old, new in [
            ("# a comment", "# another\n"),
            ('"""Docs."""', '"""Other docs."""'),
            ("double(x) + LIMIT", "double(\n x,\n) + (LIMIT)"),
            ("retries=0", "retries=2"),
            ('phase("one")', 'phase("two")'),
            ("return 1", "return 2"),
            ("work(1)", "work(scale=1, x=1)"),
        ]:
            ran.edit(old, new)
        ran.edit("return 0", "return 5", "helpers.py")
        ran.resume()
        assert ran.notes() == []

    def test_a_version_stands_in_for_the_code(self, project):
        flow_of(project, "return work()", "@step(version=1)\ndef work():\n    return 'old'\n")
        project.run()
        project.edit("'old'", "'new'")
        assert project.resume().stdout == "old\n"
        project.edit("version=1", "version=2")
        assert project.resume("--yes").stdout == "new\n"

    def test_a_step_is_known_by_the_code_that_ran_if_its_file_is_edited_meanwhile(self, project):
        edit = "p = Path(__file__); p.write_text(p.read_text().replace('return ' + '111', 'return 222'))"
        flow_of(project, f"{edit}\nreturn [write('a'), work()]", "@step\ndef work():\n    return 111\n")
        assert json.loads(project.run().stdout) == ["a", 111]
        assert json.loads(project.resume("--yes").stdout) == ["a", 222]
        assert project.notes() == ["a"]

    def test_what_a_closure_holds_is_an_input(self, project):
        flow_of(project, "n = 1\n@step\ndef inner():\n    return n\nreturn inner()")
        project.run()
        project.edit("n = 1", "n = 2")
        assert project.resume("--yes").stdout == "2\n"


@pytest.mark.parametrize(
    ("definitions", "expression", "file"),
    [
        ("class Repo:\n    def update(self): return 'OLD'\nrepo = Repo()", "repo.update()", "flow.py"),
        ("CFG = {'m': 'OLD'}", "CFG.setdefault('t', 1) and CFG['m']", "flow.py"),
        ("class Cfg:\n    P = ''\nCfg.P = 'OLD'", "Cfg.P", "flow.py"),
        ("class Cfg:\n    P = Path('words.py').read_text()", "Cfg.P", "words.py"),
        ("import textwrap\nW = textwrap.TextWrapper(initial_indent='OLD')", "W.fill('x')", "flow.py"),
        ("import typing\nK = typing.Literal['OLD']", "typing.get_args(K)[0]", "flow.py"),
        ("import collections\nK = collections.ChainMap({'a': 'OLD'})", "K['a']", "flow.py"),
        ("T = 'OLD {}'.format", "T(1)", "flow.py"),
        (
            "import functools\n@functools.singledispatch\ndef r(x): pass\n@r.register\ndef _(x: int): return 'OLD'",
            "r(1)",
            "flow.py",
        ),
        ("import functools\n@functools.cache\ndef g(): return 'OLD'", "g()", "flow.py"),
        (
            "def O(): return 'OL' 'D'\ndef N(): return 'NEW'\npick = {'OL' 'D': O, 'NEW': N}['OLD']",
            "O and N and pick()",
            "flow.py",
        ),
        ("import words", "getattr(words, 'p'.upper())", "words.py"),
        ("def late():\n    from middle import word\n    return word()", "late()", "words.py"),
        ("M = None\ndef use(m):\n    global M\n    M = m\nuse('OLD')", "M or use('default')", "flow.py"),
    ],
)
def test_an_edit_to_anything_that_a_step_reaches_reruns_it(project, definitions, expression, file):
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    project.put({"words.py": "P = 'OLD'", "middle.py": "from words import P\ndef word(): return P"})
    project.flow("return work()", f"{definitions}\n@step\ndef work(): return {expression}\n")
    assert "OLD" in project.run().stdout
    project.edit("OLD", "NEW", file)
    assert "NEW" in project.resume("--yes").stdout


def test_state_that_steps_change_is_no_input(project):
    project.flow(
        "api.fetch(1); use(1); use(2); api.fetch(2); crash(); use(3)",
        """
    import functools

    class Api:
        def __init__(self): self.calls, self.log = 0, []
        @functools.cached_property
        def session(self): return os.getpid()
        def get(self): self.calls += 1; self.log.append(self.session)
        @step
        def fetch(self, n): self.get(); note(n)

    api, other, total = Api(), Api(), 0

    @step
    def use(n):
        global total
        total += 1; other.get(); note(n)
    """,
    )
    project.crash()
    project.resume()
    assert project.notes() == ["1", "1", "2", "2", "3"]


def test_a_key_may_be_rotated(project):
    project.flow(
        "return agent('mock')(use()) and use()",
        "KEY = os.environ['API_KEY']\n@step\ndef use():\n    note('ran')\n    return KEY",
    )
    for key in ("sk-the-first-long-key", "sk-the-second-long-key"):
        project.env["API_KEY"] = key
        assert project.run().stdout == f"{key}\n"
    assert project.notes() == ["ran", "ran"]
    del project.env["API_KEY"]
    project.edit("os.environ['API_KEY']", "'[secret:API_KEY:key]'")
    assert "the value of API_KEY" in project.resume(expect=4).stderr


class TestBranches:
    def test_adding_one_item_to_200_runs_one_branch(self, project):
        flow_of(project, "return parallel(lambda n: write(n), list(range(200)))[:2]")
        project.run()
        project.notes()
        project.edit("list(range(200))", "[-1, *reversed(range(200))]")
        assert json.loads(project.resume().stdout) == [-1, 199]
        assert project.notes() == ["-1"]

    def test_equal_items_and_equal_steps_stay_separate_samples(self, project):
        sample = "@step(readonly=True)\ndef sample():\n    return os.urandom(8).hex()\n"
        flow_of(project, "return [sample(), sample(), *parallel(lambda _: sample(), 3 * ['x'])]", sample)
        first = json.loads(project.run().stdout)
        assert len(set(first)) == 5
        assert json.loads(project.resume().stdout) == first

    def test_timing_swaps_no_results(self, project):
        stages = """
@step
def stage(name, n):
    time.sleep((n if Path("second").exists() else 20 - n) / 500)
    if (name, n) == ("b", 7) and not Path("second").exists():
        raise ValueError("flaky")
    note(f"{name}{n}")
    return f"{name}{n}"
"""
        flow_of(project, "return parallel(lambda n: stage('a', n) + stage('b', n), range(20), limit=20)", stages)
        assert "7: ValueError: flaky" in project.run(expect=1).stderr
        project.notes()
        (project.folder / "second").touch()
        assert json.loads(project.resume().stdout) == [f"a{n}b{n}" for n in range(20)]
        assert project.notes() == ["b7"]

    def test_an_edit_to_one_branch_spares_its_siblings_and_reruns_what_joins_it(self, project):
        flow_of(
            project,
            "a = spawn(write, 'a'); b = spawn(lambda: write('b'))\nspawn(write, 'c', after=[a])\nb.result(); write('d')",
        )
        project.run()
        project.notes()
        project.edit("write('b')", "write('B')")
        project.resume("--yes")
        assert project.notes() == ["B", "d"]


class TestReadingSteps:
    def test_they_hold_nothing_up(self, project):
        flow_of(project, "read('a'); write('b'); read('c'); write('d')")
        project.run()
        project.notes()
        project.edit("read('a'); write('b'); read('c')", "write('b'); read('C'); parallel(read, ['e'])")
        project.resume()
        assert project.notes() == ["C", "e"]

    FRESH = "@step(fresh=True)\ndef outside():\n    note('looked')\n    return Path('world').read_text()\n"

    def test_a_fresh_step_reads_again_except_to_deliver_an_answer(self, project):
        flow_of(project, "seen = outside()\nreturn [seen, ask('Ship it?', bool)]", self.FRESH)
        (world := project.folder / "world").write_text("one")
        project.run(expect=4)
        project.resume(expect=4)
        assert project.notes() == ["looked", "looked"]
        world.write_text("two")
        assert json.loads(project.segue("answer", "r", "yes", "--resume").stdout) == ["one", True]
        assert project.notes() == []
        assert "Ship it?" in project.resume(expect=4).stderr  # The approval does not cover "two".


class TestRetirement:
    def test_undoing_an_edit_does_not_bring_the_old_result_back(self, project):
        put = "@step\ndef put(text):\n    Path('out').write_text(text)\n    crash(text) if text == 'B' else None\n"
        flow_of(project, "put('A')", put)
        project.run()
        project.edit("put('A')", "put('B')")
        project.crash("--yes")
        project.edit("put('B')", "put('A')")
        project.resume()
        assert (project.folder / "out").read_text() == "A"

    def test_a_write_added_to_a_branch_retires_what_came_after_the_join(self, project):
        more = "@step\ndef die():\n    crash()\n\ndef job():\n    write('a')\n"
        flow_of(project, "branch = spawn(job); time.sleep(0.2); write('beside'); branch.result(); write('after')", more)
        project.run()
        project.notes()
        project.edit("    write('a')", "    write('a'); die()")
        project.crash("--yes")
        project.edit("; die()", "")
        project.resume()
        assert project.notes() == ["after"]

    def test_a_branch_that_raises_retires_nothing(self, project):
        flow_of(project, "write('a'); pass; write('b')")
        project.run()
        project.notes()
        project.edit("pass", "typo")
        assert "NameError" in project.resume(expect=1).stderr
        project.edit("typo", "pass")
        project.resume()
        assert project.notes() == []

    def test_a_removed_item_is_retired_at_the_join(self, project):
        flow_of(project, "parallel(write, ['a', 'b']); crash() if Path('x').exists() else None")
        project.run()
        project.notes()
        (project.folder / "x").touch()
        project.edit("['a', 'b']", "['a']")
        project.crash("--yes")
        project.edit("['a']", "['a', 'b']")
        project.resume()
        assert project.notes() == ["b"]

    PUSH = "@step(once='push')\ndef push(what) -> str:\n    note('push')\n    crash() if Path('x').exists() else None\n    return what\n"

    def test_a_once_step_is_known_by_its_key_alone(self, project):
        flow_of(project, "return push(write('a')), write('b')", self.PUSH)
        project.run()
        project.notes()
        project.edit("write('a')", "write('A')")
        assert json.loads(project.resume("--yes").stdout) == ["a", "b"]
        assert project.notes() == ["A", "b"]

    @pytest.mark.parametrize(("answers", "again", "result"), [(["no"], ["push"], "a"), (["yes", "told"], [], "told")])
    def test_an_interrupted_once_step_asks_whether_it_happened(self, project, answers, again, result):
        flow_of(project, "return push('a')", self.PUSH)
        (project.folder / "x").touch()
        project.crash()
        project.notes()
        assert "Did it happen?" in project.resume("--yes", expect=4).stderr
        for answer in answers:
            last = project.segue("answer", "r", answer, "--resume", expect=None)
        assert (last.returncode, last.stdout, project.notes()) == (0, f"{result}\n", again)

    def test_a_once_step_whose_result_no_longer_fits_does_not_happen_again(self, project):
        flow_of(project, "push()", "@step(once='push')\ndef push() -> tuple[int]:\n    note('push')\n    return (1,)\n")
        project.run()
        project.edit("tuple[int]", "tuple[int, int]")
        assert "has happened, but" in project.resume("--yes", expect=1).stderr
        assert project.notes() == ["push"]

    def test_one_once_key_twice_is_an_error(self, project):
        flow_of(project, "push('a'); push('b')", self.PUSH)
        assert "once='push' was already used" in project.run(expect=1).stderr


class TestFailures:
    FLAKY = """
class Busy(Exception):
    def __init__(self, place, wait):
        super().__init__(f"{place} is busy")
        self.wait = wait

@step
def flaky(name="flaky"):
    note(name)
    if not Path("mended").exists():
        raise Busy("db", 5)
    return "ok"
"""

    def mend(self, project):
        project.notes()
        (project.folder / "mended").touch()

    def test_a_handled_failure_is_replayed_as_the_same_type(self, project):
        flow_of(project, "try:\n    flaky()\nexcept Busy as error:\n    return [str(error), error.wait]", self.FLAKY)
        project.run()
        self.mend(project)
        assert json.loads(project.resume().stdout) == ["db is busy", 5]
        assert project.notes() == []

    def test_an_escaped_failure_is_tried_again_and_what_its_finally_ran_is_dropped_unasked(self, project):
        flow_of(project, "write('a')\ntry:\n    flaky(); write('b')\nfinally:\n    write('cleanup')", self.FLAKY)
        project.run(expect=1)
        self.mend(project)
        project.resume()
        assert project.notes() == ["flaky", "b", "cleanup"]

    def test_a_wrapped_failure_is_tried_again_but_its_handlers_work_takes_consent(self, project):
        flow_of(
            project, "try:\n    flaky()\nexcept Busy as e:\n    write('paid')\n    raise OSError from e", self.FLAKY
        )
        project.run(expect=1)
        self.mend(project)
        project.resume(expect=4)
        project.resume("--yes")
        assert project.notes() == ["flaky"]

    def test_a_bug_in_a_handler_does_not_undo_its_work(self, project):
        flow_of(project, "try:\n    flaky()\nexcept Busy:\n    write('fallback'); typo", self.FLAKY)
        project.run(expect=1)
        self.mend(project)
        project.edit("; typo", "")
        project.resume()
        assert project.notes() == []

    def test_collected_failures_stay_until_retry_failed(self, project):
        body = "return [bool(each) for each in parallel(lambda n: flaky() if n else write('fine'), [0, 1], errors='collect')]"
        flow_of(project, body, self.FLAKY)
        assert "--retry-failed" in project.run(expect=3).stderr
        self.mend(project)
        assert json.loads(project.resume(expect=3).stdout) == [True, False]
        assert json.loads(project.resume("--retry-failed").stdout) == [True, True]
        assert project.notes() == ["flaky"]

    def test_branches_that_a_handled_cancel_caught_stay_cancelled(self, project):
        job = "\ndef job(n):\n    flaky() if n == 0 else (sleep(60), write('late'))\n"
        body = "try:\n    parallel(job, range(4), errors='cancel', limit=2)\nexcept ParallelFailed:\n    write('after')"
        flow_of(project, body, self.FLAKY + job)
        project.run()
        assert project.notes() == ["flaky", "after"]
        project.resume()
        assert project.notes() == []

    def test_a_cancel_that_escaped_is_tried_again_in_full(self, project):
        flow_of(project, "parallel(flaky, ['a', 'b'], errors='cancel', limit=1)", self.FLAKY)
        project.run(expect=1)
        self.mend(project)
        project.resume()
        assert project.notes() == ["a", "b"]

    def test_from_reruns_a_chosen_step_and_what_depends_on_it(self, project):
        flow_of(project, "write('a'); write('b'); write('c')")
        project.run()
        project.notes()
        assert "Choose one by its id" in project.resume("--from", "write", expect=2).stderr
        project.resume("--from", of_type(project.events(), "step_started")[1]["span_id"])
        assert project.notes() == ["b", "c"]

    @posix_only
    def test_a_gate_gets_fresh_attempts(self, project):
        flow_of(project, "gate('test $(wc -l < tries) -ge 3', fix='echo x >> tries', attempts=2)")
        assert "after 2 fixes" in project.run(expect=1).stderr
        project.resume()
        project.resume()
        assert (project.folder / "tries").read_text() == "x\n" * 3


class TestConsent:
    def test_unattended_it_says_what_and_why_and_drops_nothing(self, project):
        flow_of(project, "parallel(lambda n: agent()(f'Fix {n}\\nquickly'), range(5), limit=2); write('end')")
        project.run("--agent", "mock")
        project.notes()
        project.edit("quickly", "with care")
        message = project.resume(expect=4).stderr
        assert all(part in message for part in ("-quickly", "+with care", "segue resume r --yes"))
        plan = project.state()["plan"]
        assert sorted(each["name"] for each in plan["dropped"]) == [*(f"Fix {n}" for n in range(5)), "write"]
        project.edit("with care", "quickly")
        project.resume()
        assert (project.notes(), project.events()[-1]["ran"]) == ([], 0)

    @pytest.mark.parametrize(
        "body",
        [
            "agent(access='read')(f'It is {time.time()}')",
            "parallel(lambda item: agent(access='read')('Review'), [time.time()])",
            "write(time.time())",
        ],
    )
    def test_a_clock_is_named_as_the_likely_cause_before_anything_is_paid_twice(self, project, body):
        flow_of(project, body)
        project.run("--agent", "mock")
        assert "a clock" in project.resume(expect=4).stderr
        assert project.events()[-1]["ran"] == 0

    def test_adding_an_item_to_two_reading_stages_asks_nothing(self, project):
        more = "def one(x):\n    return agent(access='read')(x)\ndef two(x):\n    return agent(access='read')(x)\n"
        flow_of(project, "items = ['a']; parallel(one, items); parallel(two, items)", more)
        project.run("--agent", "mock")
        project.edit("['a']", "['a', 'b']")
        project.resume()
        assert project.events()[-1]["ran"] == 2

    def test_a_preview_changes_nothing(self, project):
        flow_of(project, "write('a'); write('b')")
        project.run()
        project.edit("'b'", "'B'")
        project.notes()
        before = project.events(), project.state()
        assert '"name": "B"' in project.resume("--dry-run").stderr
        assert (project.events(), project.state(), project.notes()) == (*before, [])

    def test_consent_outlives_a_crash_but_not_another_edit(self, project):
        flow_of(project, "parallel(job, 'a b c'.split(), limit=1)", "def job(n):\n    write(n + '1'); pass\n")
        project.run()
        project.edit("'1'); pass", "'2'); crash(n)")
        project.crash("--yes")
        project.crash()
        project.edit("'2'", "'3'")
        project.resume(expect=4)

    def test_consent_ends_with_the_run_and_a_new_argument_is_named(self, project):
        project.write(STEPS + "@flow\ndef main(topic='a'): write(topic + Path('p.md').read_text())")
        for text, flags, code in [("1", [], 0), ("2", ["--yes"], 0), ("3", [], 4), ("2", ["--topic", "b"], 4)]:
            project.put({"p.md": text})
            project.run(*flags, expect=code)
        assert project.state()["plan"]["arguments"] == ["topic"]

    def test_keep_done_never_takes_a_turn_out_of_a_conversation(self, project):
        flow_of(project, "dev = agent('mock'); spawn(lambda: dev('old')).result(); dev('next')")
        project.run()
        project.edit("'old'", "'new'")
        project.resume("--keep-done", expect=4)

    def test_keep_done_lets_only_unfinished_branches_take_the_edit(self, project):
        job = "def job(n):\n    made = write(f'old {n}')\n    crash() if n == 2 else None\n    return made\n"
        flow_of(project, "done = parallel(job, range(4), limit=1); write('end'); return done", job)
        project.crash()
        project.edit("old", "new")
        project.notes()
        kept = project.resume("--keep-done")
        assert json.loads(kept.stdout) == ["old 0", "old 1", "new 2", "new 3"]
        assert len(of_type(project.events(), "branch_done", kept=True)) == 2
        project.notes()
        assert (project.resume().stdout, project.notes()) == (kept.stdout, [])
        project.edit("write('end')", "write('end')  # changed")
        project.resume(expect=4)


class TestOwnership:
    def test_of_two_resumes_one_runs_and_one_is_refused(self, project):
        flow_of(project, "note('in')\nwhile not Path('go').exists(): time.sleep(0.02)\nwrite('a')")
        first, second = (project.start("run", "flow.py", "--id", "r") for _ in range(2))
        refused = eventually(lambda: next((each for each in (first, second) if each.poll() is not None), None))
        assert "already running" in refused.stderr.read()
        assert project.state()["status"] == "running"
        (project.folder / "go").touch()
        assert sorted([first.wait(), second.wait()]) == [0, 1]
        assert project.notes() == ["in", "a"]

    @posix_only
    @pytest.mark.parametrize("start", ["sh(LINE)", "own()"], ids=["a command", "a step's subprocess"])
    def test_nothing_outlives_a_kill(self, project, start):
        more = """LINE = "trap '' TERM; sleep 300 & echo $! $$ > pids.new; mv pids.new pids; wait"
@step
def own():
    import subprocess
    subprocess.run(LINE, shell=True)
"""
        flow_of(
            project,
            f"if Path('pids').exists(): return [p for p in Path('pids').read_text().split() if Path('/proc', p).exists() and 'zombie' not in Path('/proc', p, 'status').read_text()]\n{start}",
            more,
        )
        process = project.start("run", "flow.py", "--id", "r")
        eventually((project.folder / "pids").exists)
        process.kill()
        assert json.loads(project.resume().stdout) == []
        assert not any(alive(int(pid)) for pid in (project.folder / "pids").read_text().split())

    def test_twenty_runs_share_a_new_project(self, project):
        flow_of(project, "for n in range(20): write(n)")
        runs = [project.start("run", "flow.py", "-q") for _ in range(20)]
        assert [run.wait() for run in runs] == [0] * 20
        assert len(project.segue("ls", "--json").stdout.splitlines()) == 20


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("list(ThreadPoolExecutor().map(write, ['a']))", "parallel"),
        ("ThreadPoolExecutor().submit(contextvars.copy_context().run, write, 'a').result()", "parallel"),
        ("ThreadPoolExecutor().submit(flow(lambda: 1)).result()", "parallel"),
        ("step(lambda: write('a'))()", "@flow"),
    ],
)
def test_steps_in_the_wrong_place_fail_at_once(project, body, advice):
    flow_of(project, body, "import contextvars\nfrom concurrent.futures import ThreadPoolExecutor\n")
    project.run(expect=1)
    assert advice in project.state()["error"]["message"]
    assert project.notes() == []


def test_a_question_times_out_to_its_default_with_no_process_alive(project):
    flow_of(project, "return ask('Which?', ['a', 'b'], default='b', timeout=1.5)")
    project.run(expect=4)
    deadline = project.state()["questions"][0]["deadline"]
    eventually(lambda: time.time() > deadline)
    assert "has passed" in project.segue("answer", "r", "a", expect=2).stderr
    assert project.resume().stdout == "b\n"
