"""The command line, as a user types it."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys

import pytest
from support import eventually, of_type, posix_only

TYPED = '''
import datetime, enum
from dataclasses import dataclass
from typing import Literal

class Level(enum.Enum):
    LOW = "low"

@dataclass
class Box:
    side: int

@flow
def main(path: Path, count=1, ratio: float | None = None, loud: bool = False, tag: list[int] = [], model: str = "m",
         mode: Literal["a", "b"] = "a", level: Level | None = None, day: datetime.date | None = None, box: Box | None = None):
    """Shows what it got."""
    return repr((path.name, count, ratio, loud, tag, model, mode, level and level.name, day and day.year, box and box.side))
'''
BUSY = """
@flow
def main():
    try:
        note("started")
        {}
    finally:
        step(lambda: note("cleanup"))()
"""


def only_our_message(result):
    assert "segue/core" not in result.stderr
    assert "segue/cli" not in result.stderr
    return result.stderr


class TestFlags:
    def test_parameters_become_flags_and_survive_a_resume(self, project):
        project.write(TYPED)
        flags = "--path x --count 2 --ratio .5 --loud --tag 1 --tag 2 --model own --mode b --level low --day 2027-01-02"
        result = project.run(*flags.split(), "--box", '{"side": 3}').stdout
        assert result == "('x', 2, 0.5, True, [1, 2], 'own', 'b', 'LOW', 2027, 3)\n"
        assert project.resume().stdout == result

    def test_args_as_json_with_flags_over_them(self, project):
        project.write(TYPED)
        assert project.run("--args", '{"path": "x", "count": 2}', "--count", "3").stdout.startswith("('x', 3,")

    def test_help_lists_them(self, project):
        project.write(TYPED)
        shown = project.segue("run", "flow.py", "--help").stdout
        assert all(part in shown for part in ("Shows what it got.", "--count INTEGER", "--agent"))

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ([], "--path"),
            (["--path", "x", "--cuont", "1"], "--count"),
            (["--path", "x", "--count", "many"], "not a valid integer"),
            (["--path", "x", "--box", '{"side": "wide"}'], "side Input should be a valid integer"),
            (["--args", "{path: 1}"], "not valid JSON"),
            (["--args", '{"paht": "x"}'], "no such parameter"),
            (["--args", '{"path": 3}'], "does not fit"),
            (["--path", "x", "--agent", "clod"], "no agent called"),
            (["--path", "x", "--id", "../x"], "cannot be a run id"),
            (["--path", "x", "-o", "nowhere/out.md"], "cannot write"),
            (["--path", "x", "--command-arg", "y"], "needs --command"),
            (["--path", "x", "-o", "flow.py"], "the flow's source"),
            (["--path", "x", "--log", "./flow.py"], "the flow's source"),
            (["--path", "x", "--rewind", "--keep-files"], "Choose one"),
        ],
    )
    def test_wrong_usage_exits_2_and_leaves_no_run(self, project, flags, message):
        project.write(TYPED)
        assert message in only_our_message(project.run(*flags, expect=2))
        assert project.segue("ls", "--json").stdout == ""


class TestLoading:
    @pytest.mark.parametrize(
        ("code", "message"),
        [
            ("def broken(:\n", "def broken(:"),
            ("import no_such_module\n", "No module named 'no_such_module'"),
            ("x = 1\n", "has no flow"),
            ("@flow\ndef a(): pass\n@flow\ndef b(): pass\n", "flow.py:a or flow.py:b"),
            ("@flow\ndef a(): note('ran')\na()\n", '__name__ == "__main__"'),
            ("with agent('mock') as a: note('ran')\n", '__name__ == "__main__"'),
        ],
    )
    def test_a_bad_file_gets_one_message(self, project, code, message):
        project.write(code)
        assert message in only_our_message(project.run(expect=2))
        assert project.notes() == []

    def test_a_flow_is_chosen_by_name_or_called_main(self, project):
        project.write("@flow\ndef main(): return 'm'\n@flow\ndef other(): return 'o'\n", "select.py")
        assert project.segue("run", "select.py").stdout + project.segue("run", "select.py:other").stdout == "m\no\n"

    def test_a_flow_in_a_package_imports_its_neighbours(self, project):
        project.write("", "jobs/__init__.py", header="")
        project.write("WORD = 'hi'", "jobs/words.py", header="")
        project.write("from .words import WORD\n@flow\ndef main(): return WORD", "jobs/job.py")
        assert project.segue("run", "jobs/job.py").stdout == "hi\n"

    def test_a_file_saved_on_windows_is_the_same_flow(self, project):
        project.write("@step\ndef a():\n    note('ran')\n    return '''汉\n字'''\n@flow\ndef main(): return a()\n")
        first = project.run().stdout
        path = project.folder / "flow.py"
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
        assert (project.resume().stdout, project.notes()) == (first, ["ran"])

    def test_a_failure_shows_the_users_frames_only(self, project):
        project.write("@step\ndef divide(n):\n    return 1 / n\n@flow\ndef main():\n    parallel(divide, [0])\n")
        message = only_our_message(project.run(expect=1))
        assert all(part in message for part in ("return 1 / n", "parallel(divide, [0])", "segue resume r"))

    def test_a_flow_chooses_the_exit_code_of_its_verdict(self, project):
        project.write("@flow\ndef main(): report('Two bugs'); sys.exit(10)")
        assert "Fix the cause" not in project.run("-o", "review.md", expect=10).stderr
        assert project.read("review.md") == "Two bugs\n"

    def test_the_report_file_holds_until_the_run_completes(self, project):
        project.write("@flow\ndef main(): report(ask('Title?'))")
        project.run("-o", "out.md", expect=4)
        project.segue("answer", "r", "Done", "--resume")
        assert project.read("out.md") == "Done\n"
        project.put({"out.md": "Edited"})
        project.resume()
        assert project.read("out.md") == "Edited"

    def test_a_change_of_settings_is_named_as_the_cause(self, project):
        project.put({"segue.toml": '[agents.dev]\nagent = "mock"\nmodel = "small"\n'})
        project.write("@flow\ndef main(): agent('dev')('Work')")
        project.run()
        project.edit("small", "large", "segue.toml")
        said = project.resume(expect=4).stderr
        assert ("your settings" in said, "a clock" in said) == (True, False)

    def test_consent_names_every_branch_and_file(self, project):
        project.repository().write("""
            def work(number):
                with worktree() as tree:
                    sh(f"seq 10 > old{number}")
                    tree.merge()

            @flow
            def main(): parallel(work, range(100, 108))
        """)
        project.run()
        project.edit("> old", "> new")
        said = " ".join(project.resume("-q", expect=4).stderr.split())
        assert all(f"{number} 2 steps" in said and f"old{number}" in said for number in range(100, 108))

    def test_sys_exit_is_not_success(self, project):
        project.write("@flow\ndef main(): sys.exit(0)")
        assert "sys.exit(0)" in project.run(expect=1).stderr

    @pytest.mark.parametrize(("typed", "code", "notes"), [("y\n", 0, ["imported"]), ("n\n", 4, []), ("", 4, [])])
    def test_confirm_comes_before_even_the_import(self, project, typed, code, notes):
        project.write("note('imported')\n@flow\ndef main(): pass")
        assert "note('imported')" in project.run("--confirm", input=typed, expect=code).stderr
        assert project.notes() == notes


class TestScripts:
    SCRIPT = """
    class Busy(Exception): pass

    @step
    def fail(name):
        note(name)
        raise Busy

    @flow
    def job(where: Path):
        try:
            fail(where.name)
        except Busy:
            return ask("Go on?")

    if __name__ == "__main__":
        print(job(Path("a")))
    """

    def test_a_script_shows_progress_and_its_run_resumes_from_anywhere(self, project):
        project.write(self.SCRIPT)
        assert "segue answer" in project.segue(program=["flow.py"], expect=4).stderr
        run = json.loads(project.segue("ls", "--json").stdout)["id"]
        assert project.segue("answer", run, "sure", "--resume", cwd=project.root / "home").stdout == "sure\n"
        assert project.notes() == ["a"]

    def test_a_failing_script_exits_1_with_one_message(self, project):
        project.write(self.SCRIPT.replace("except Busy", "except KeyError"))
        assert "raise Busy" in only_our_message(project.segue(program=["flow.py"], expect=1))

    def test_a_script_does_not_run_for_real_under_a_flag_that_it_ignores(self, project):
        project.write(self.SCRIPT)
        assert "segue run flow.py --dry-run" in project.segue("--dry-run", program=["flow.py"], expect=2).stderr
        assert project.notes() == []

    def test_an_async_flow_runs_both_ways(self, project):
        project.write(
            "import asyncio\nfrom segue.aio import *\n@flow\nasync def main(): return await step(lambda: 7)()\n"
            "if __name__ == '__main__': print(asyncio.run(main()))"
        )
        assert project.run().stdout == project.segue(program=["flow.py"]).stdout == "7\n"


class TestOutput:
    def test_json_keeps_stdout_for_events(self, project):
        project.write(
            "print('loading')\n@flow\ndef main():\n    print('noise'); os.system('echo child'); return {'n': 1}"
        )
        result = project.run("--json", "--log", "log.jsonl", "--log-format", "jsonl")
        events = [json.loads(line) for line in result.stdout.splitlines()]
        assert (events[-1]["type"], events[-1]["result"]) == ("run_done", {"n": 1})
        assert (project.folder / "log.jsonl").read_text() == result.stdout
        assert project.events() == events
        assert all(word in result.stderr for word in ("loading", "noise", "child"))

    def test_the_result_is_never_masked(self, project):
        project.write("@flow\ndef main():\n    sh('echo', env={'P': 'src/application'}); return 'src/application'")
        assert project.run("-o", "out.md").stdout == (project.folder / "out.md").read_text() == "src/application\n"

    @pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
    def test_a_full_device_gets_one_message(self, project):
        project.write("@flow\ndef main(): return 1")
        results = [project.run("-q", "--log", "/dev/full")]
        assert results[0].stdout == "1\n"
        with open("/dev/full", "w") as full:
            results += [project.run("-q", *flags, stdout=full, expect=1) for flags in (["-o", "out.md"], ["--json"])]
        assert [only_our_message(result).count("No space left") for result in results] == [1, 1, 1]
        assert (project.folder / "out.md").read_text() == "1\n"

    def test_a_preview_shows_no_progress(self, project):
        code = "@flow\ndef main(): parallel(lambda n: agent('mock')(f'Old {n}'), range(2))"
        project.write(code)
        project.run()
        project.write(code.replace("Old", "New"))
        shown = project.resume("--dry-run", "-o", "out.md").stderr
        assert shown.startswith("▸ Preview")
        assert "not written" in shown

    def test_hints_name_what_works(self, project):
        project.write("@step\ndef double(n): return n * 21\n@flow\ndef main(n=2): return double(n)")
        project.run()
        assert "segue run flow.py --id r --n 4" in project.resume("--n", "4", expect=2).stderr
        assert "is a folder" in project.segue("run", ".", expect=2).stderr
        assert "edits no files" in project.segue("demo", "--agent", "mock", expect=2).stderr
        [started] = of_type(project.events(), "step_started")
        assert "42" in project.segue("show", "r", started["name"]).stdout

    def test_a_closed_pipe_does_not_end_the_run(self, project):
        project.write("@flow\ndef main():\n    for n in range(2000): log(n)\n    return 1")
        process = project.start("run", "flow.py", "--id", "r", "--json", "-q")
        process.stdout.close()
        assert process.wait() == 0

    def test_o_writes_the_last_report_as_markdown(self, project):
        project.write("@flow\ndef main():\n    report('draft'); report({'Findings': ['one', 'two']}); return 1")
        project.run("-o", "out.md", "--log", "log.txt")
        assert (project.folder / "out.md").read_text() == "## Findings\n\n- one\n- two\n"
        assert "draft" in (project.folder / "log.txt").read_text()

    def test_a_dry_run_calls_nothing_and_changes_nothing(self, project):
        project.write("""
        @step(readonly=True)
        def look(): return "real"

        @step
        def change() -> list[str]: Path("x").touch()

        @flow
        def main():
            dev = agent("claude")
            gate("touch x; false", fix=dev); sleep(1000); dev("Go")
            return [look(), change(), dev.check("?"), dev.choose("?", [1, 2]), ask("?", bool), sh("touch x").ok]
        """)
        assert json.loads(project.run("--dry-run", "-o", "out.md").stdout) == [
            "real",
            ["placeholder"],
            True,
            1,
            True,
            True,
        ]
        assert [path.name for path in project.folder.iterdir()] == ["flow.py"]
        assert not (project.root / "state").exists()

    def test_keys_and_env_values_are_never_stored_yet_replay_whole(self, project):
        project.env["SERVICE_API_KEY"] = "sk-from-the-environment"
        project.write("""
        KEY = os.environ["SERVICE_API_KEY"]

        @step
        def carry(text): return text + KEY

        @flow
        def main():
            code = "import os; print(os.environ['P'], os.environ['SERVICE_API_KEY'])"
            said = sh([sys.executable, "-c", code], env={"P": 'pass"word-123'}).stdout
            log(said); agent("mock")(said); note(carry(said.strip()))
            raise ValueError(said)
        """)
        shown = project.run("--log", "log.txt", expect=1).stderr + project.resume(expect=1).stderr
        assert project.notes() == ['pass"word-123 sk-from-the-environmentsk-from-the-environment'] * 2
        assert project.events()[-1]["ran"] == 0
        everything = project.stored_bytes() + shown.encode() + (project.folder / "log.txt").read_bytes()
        assert b"word-123" not in everything
        assert b"sk-from" not in everything


class TestStopping:
    @pytest.mark.parametrize("work", ["sleep(1000)", "sh([sys.executable, '-c', 'import time; time.sleep(1000)'])"])
    def test_stop_ends_a_run_which_logs_follows(self, project, work):
        project.write(BUSY.format(work))
        process = project.start("run", "flow.py", "--id", "r")
        eventually(lambda: project.noted("started"))
        follower = project.start("logs", "r", "-f", "--json")
        assert "is stopped" in project.segue("stop", "r").stderr
        assert (process.wait(), project.notes()) == (4, ["started"])
        assert json.loads(follower.communicate()[0].splitlines()[-1])["status"] == "stopped"
        assert "not running" in project.segue("stop", "r").stderr

    @posix_only
    @pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 4)])
    @pytest.mark.parametrize(
        "work", ["step(lambda: (note('in'), time.sleep(1000)))()", "note('in'); parallel(sleep, [1000])"]
    )
    def test_a_signal_stops_it(self, project, number, code, work):
        project.write(BUSY.format(work))
        process = project.start(
            "run", "flow.py", "--id", "r", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )
        eventually(lambda: project.noted("in"))
        process.send_signal(number)
        assert (process.wait(), project.state()["status"]) == (code, "stopped")
        assert "cleanup" not in project.notes()

    @posix_only
    def test_a_second_signal_leaves_a_step_that_will_not_end(self, project):
        project.write(BUSY.format("parallel(step(lambda n: (note('in'), time.sleep(n))), [1000])"))
        process = project.start("run", "flow.py", "--id", "r")
        eventually(lambda: project.noted("in"))
        process.terminate()
        eventually(lambda: of_type(project.events(), "stopping"))
        process.terminate()
        assert (process.wait(), project.state()["status"]) == (4, "stopped")


class TestQuestions:
    def test_other_branches_finish_and_each_question_is_answered_by_id(self, project):
        project.write(
            "@flow\ndef main(): return parallel(lambda n: ask(f'How many {n}?', int) if n else note('done'), range(3), limit=1)"
        )
        project.run(expect=4)
        assert project.notes() == ["done"]
        assert "--question" in project.segue("answer", "r", "1", expect=2).stderr
        first, second = (each["question_id"] for each in project.state()["questions"])
        project.segue("answer", "r", "-1", "--question", second)
        assert json.loads(project.segue("answer", "r", "5", "--question", first, "--resume").stdout) == [None, 5, -1]
        assert "no open question" in project.segue("answer", "r", "1", expect=2).stderr

    def test_text_that_starts_with_a_dash_is_text(self, project):
        project.flow("return [ask('First?'), ask('Second?')]")
        project.run(expect=4)
        assert "No such option" in project.segue("answer", "r", "--resme", expect=2).stderr
        assert "requires an argument" in project.segue("answer", "r", "x", "--question", expect=2).stderr
        project.segue("answer", "r", "- the quiet, very short one", "--resume", expect=4)
        quiet = project.segue("answer", "--resume", "-q", "r", "--", "--force")
        assert json.loads(quiet.stdout) == ["- the quiet, very short one", "--force"]
        assert quiet.stderr.startswith("✓ Completed")


class TestJournal:
    STEPS = "@step\ndef big(n):\n    return 'x' * 50_000\n@flow\ndef main():\n    for n in range(40):\n        try:\n            big(n); note(n)\n        except Exception:\n            note('swallowed')\n"

    def file(self, project):
        return next((project.root / "state").rglob("journal.db"))

    @posix_only
    def test_it_is_private(self, project):
        project.write(self.STEPS)
        project.run()
        assert self.file(project).parent.stat().st_mode & 0o077 == 0

    @posix_only
    def test_a_full_disk_stops_the_run_and_loses_nothing(self, project):
        import resource

        project.write(self.STEPS)
        full = project.run(expect=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (700_000, 700_000)))
        assert "Free some disk space" in only_our_message(full)
        seen = project.notes()
        assert 0 < len(seen) < 40
        assert "swallowed" not in seen
        project.resume()
        assert project.events()[-1]["reused"] >= len(seen)

    def test_a_newer_journal_is_left_alone(self, project):
        project.write(self.STEPS)
        project.run()
        with contextlib.closing(sqlite3.connect(self.file(project))) as db:
            db.execute("PRAGMA user_version = 99")
        before = self.file(project).read_bytes()
        assert "Upgrade Segue" in only_our_message(project.resume(expect=1))
        assert self.file(project).read_bytes() == before

    @pytest.mark.parametrize("keep", [0, 8192])
    def test_a_damaged_journal_is_left_alone(self, project, keep):
        project.write(self.STEPS)
        project.run()
        whole = self.file(project).read_bytes()
        self.file(project).write_bytes(damaged := whole[:keep].ljust(len(whole), b"\xa5"))
        for command in (["resume", "r"], ["show", "r"], ["doctor"]):
            result = project.segue(*command, expect=1)
            assert "is damaged" in result.stdout + only_our_message(result)
        assert self.file(project).read_bytes() == damaged

    def test_an_event_that_is_no_json_is_damage(self, project):
        project.flow("log('Hello')")
        project.run()
        with contextlib.closing(sqlite3.connect(self.file(project))) as db, db:
            db.execute("UPDATE events SET data = '{' WHERE type = 'log'")
        assert "is damaged (event " in only_our_message(project.segue("logs", "r", expect=1)).splitlines()[-1]

    def test_clean_wipes_a_small_run_and_does_not_rewrite_the_file(self, project):
        project.write(self.STEPS + "@flow\ndef small(): log('to be ' + 'forgotten')")
        project.segue("run", "flow.py:small", "--id", "small")
        project.run()
        with contextlib.closing(sqlite3.connect(self.file(project))) as db:
            before = db.execute("PRAGMA schema_version").fetchall()  # VACUUM raises it.
        project.segue("clean", "small", "--yes")
        assert b"to be forgotten" not in project.stored_bytes()
        with contextlib.closing(sqlite3.connect(self.file(project))) as db:
            assert db.execute("PRAGMA schema_version").fetchall() == before

    def test_clean_shows_asks_and_spares_unfinished_runs(self, project):
        project.write(self.STEPS + "@flow\ndef asks(): ask('?')")
        project.run()
        project.segue("run", "flow.py:asks", "--id", "open", expect=4)
        size = self.file(project).stat().st_size
        assert "Nothing to remove" in project.segue("clean").stderr
        assert project.segue("clean", "--older-than", "0", expect=4).stdout.startswith("r  to remove: completed")
        project.segue("clean", "--older-than", "0", "--yes")
        assert [line.split()[:2] for line in project.segue("ls").stdout.splitlines()[1:]] == [["open", "waiting"]]
        assert self.file(project).stat().st_size < size / 10
        assert "no run 'r'" in project.resume(expect=2).stderr


def test_with_no_agent_installed_it_says_how_to_get_one(project):
    project.env["PATH"] = str(project.root / "bin")
    project.write("@flow\ndef main(): return agent()('Hi')")
    assert "npm install" in only_our_message(project.run(expect=1))
    assert "No agent is usable" in project.segue("doctor", expect=1).stdout
    assert "mock" in project.resume("--agent", "mock").stdout


def test_the_demo_repairs_a_real_project_and_says_that_its_agent_is_scripted(project):
    result = project.segue("demo")
    assert "The agent is scripted" in result.stderr
    assert result.stderr.splitlines()[-1].startswith("  segue resume fix-tests-")
    [copy] = project.root.glob("segue-demo-*")
    changed = subprocess.check_output(["git", "status", "--porcelain"], cwd=copy, text=True).split()[1::2]
    assert changed == ["shop/durations.py", "shop/prices.py", "shop/slugs.py"]
    subprocess.run([sys.executable, "-m", "unittest", "-q"], cwd=copy, check=True)
