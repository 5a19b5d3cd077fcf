"""Acting on a run from outside: starting, answering, watching, telling, attaching, and being notified."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import pytest
from support import alive, eventually, of_type, posix_only

from segue import ask, flow, notify
from segue.agents.errors import AgentMissing
from segue.control import launching, runs, steering
from segue.core.errors import AlreadyAnswered, NeedsPerson, StartFailed, UsageError
from segue.core.journal import FILE, Journal
from segue.core.presence import watching
from segue.testing import isolated, script, serve

pytestmark = posix_only


@pytest.fixture
def journal(project, monkeypatch):
    """The project's. Runs that this process launches get the project's bare environment."""
    monkeypatch.chdir(project.folder)
    with mock.patch.dict(os.environ, project.environ, clear=True), Journal.here() as journal:
        yield journal
        for run in journal.runs():
            steering.stop(journal, run)


@pytest.fixture
def server():
    with serve() as server:
        yield server


def use(name, project, server):
    try:
        program = isolated(name, server, project.root / "home")
    except AgentMissing as missing:
        pytest.skip(str(missing))
    project.env = program.environ
    return ["--agent", name, *(["--model", program.model] if program.model else [])]


def state(journal, id="r"):
    return runs.state(journal, journal.run(id))


def ended(journal, id="r"):
    assert steering.ends_within(journal, journal.run(id), 60)
    return state(journal, id)


def question(journal, id="r"):
    return eventually(lambda: journal.find(id) and state(journal, id)["questions"])[0]


def events(journal, type, **fields):
    return of_type(journal.events(journal.run("r")), type, **fields)


class TestLaunching:
    def test_a_run_is_started_answered_previewed_and_resumed(self, project, journal):
        project.write("@flow\ndef main(text: str):\n    sh('true')\n    return [text, ask('How many?', int)]")
        id = launching.start("flow.py", {"text": "--dry-run $(x) 你好"}, {"max_usd": 2})
        waiting, run = ended(journal, id), journal.run(id)
        assert (waiting["status"], run.setup["limits"]) == ("waiting", {"usd": 2})
        with pytest.raises(UsageError, match="a whole number"):
            steering.answer(journal, run, None, 1.5, by_person=False)
        steering.answer(journal, run, None, 3, by_person=False)
        assert [each["name"] for each in launching.preview(journal, run, from_step="true")["dropped"]] == ["true"]
        launching.resume(journal, run)
        done = ended(journal, id)
        assert (done["result"], done["progress"]["done"], done["attempts"]) == (["--dry-run $(x) 你好", 3], 2, 2)

    @pytest.mark.parametrize(
        ("target", "arguments", "flags", "said"),
        [
            ("--help", {}, {}, "There is no file --help"),
            ("broken.py", {}, {}, "SyntaxError"),
            ("flow.py", {"other": 1}, {}, "no such parameter"),
            ("flow.py", {}, {"max_usd": "--yes"}, "not a number above 0"),
            ("flow.py", {}, {"command": "sh"}, "not a flag of a run"),
            ("flow\0.py", {}, {}, "could not be started"),
            (launching.Goal(" "), {}, {}, "nothing to start"),
        ],
    )
    def test_a_failure_to_start_is_reported(self, project, journal, target, arguments, flags, said):
        project.flow("pass")
        project.put({"broken.py": "def"})
        with pytest.raises((StartFailed, UsageError), match=said):
            launching.start(target, arguments, flags)
        assert not journal.runs()

    def test_a_running_run_shows_its_work_refuses_a_second_owner_and_stops(self, project, journal):
        project.flow("sh('true')\nsleep(600)")
        launching.start("flow.py", flags={"id": "r"})
        eventually(lambda: [each["name"] for each in state(journal)["progress"]["working"]] == ["sleep 600 s"])
        assert state(journal)["progress"]["done"] == 1
        with pytest.raises(StartFailed, match="already running"):
            launching.resume(journal, journal.run("r"))
        assert steering.stop(journal, journal.run("r"))
        assert ended(journal)["status"] == "stopped"
        assert not steering.stop(journal, journal.run("r"))

    def test_a_journal_of_the_first_version_is_brought_up_to_date(self, project, journal):
        project.flow("return 1")
        project.run()
        with closing(sqlite3.connect(journal.folder / FILE)) as db:
            db.executescript("DROP TABLE messages; PRAGMA user_version = 1")
        assert project.state()["result"] == 1
        assert journal.collect(journal.run("r"), 1) == []


class TestAnswers:
    def test_of_many_answers_at_once_the_first_counts_and_the_rest_are_told(self, journal):
        @flow
        def main():
            return ask("Which?", int)

        id = main.run(id="r").questions[0]["question_id"]

        def answer(number):
            with Journal.here() as own:
                try:
                    return steering.answer(own, own.run("r"), id, number, by_person=True) and number
                except AlreadyAnswered as error:
                    return error.code

        with ThreadPoolExecutor(8) as pool:
            outcomes = list(pool.map(answer, range(8)))
        assert outcomes.count("already_answered") == 7
        assert main.run(id="r").result in outcomes

    def test_consent_to_drop_work_takes_a_person_who_is_watching(self, project, journal):
        project.flow("sh('echo one')")
        project.run()
        project.edit("one", "two")
        with watching(journal, "r"):
            launching.resume(journal, journal.run("r"))
            asked = question(journal)["question_id"]
            with pytest.raises(NeedsPerson):
                steering.answer(journal, journal.run("r"), asked, "yes", by_person=False)
            steering.answer(journal, journal.run("r"), asked, "yes", by_person=True)
            assert ended(journal)["status"] == "completed"

    def test_a_watcher_can_approve_a_tool(self, project, journal, server):
        flags = use("claude", project, server)
        project.flow(f"agent()({script({'shell': 'python -c 1 > made'})!r})")
        with watching(journal, "r"):
            project.start("run", "flow.py", "--id", "r", *flags)
            asked = question(journal)["question_id"]
            with pytest.raises(NeedsPerson):
                steering.answer(journal, journal.run("r"), asked, "once", by_person=False)
            project.segue("answer", "r", "once")
            assert ended(journal)["status"] == "completed"
        assert project.read("made") == ""

    def test_a_watcher_that_is_killed_leaves_no_run_hanging(self, project, journal):
        project.flow("ask('Go on?')")
        watch = "from segue.core import presence as p, journal as j\nwith p.watching(j.Journal.here(), 'r'): input('.')"
        watcher = project.start(watch, program=["-uc"], stdin=subprocess.PIPE)
        assert watcher.stdout.read(1) == "."
        launching.start("flow.py", flags={"id": "r"})
        question(journal)
        assert state(journal)["status"] == "running"
        watcher.kill()
        assert ended(journal)["status"] == "waiting"


class TestTell:
    def hold(self, project, journal, server, name, *steps):
        """Start a turn whose first model request waits for the event that is returned."""
        flags, reached, go_on, usual = use(name, project, server), threading.Event(), threading.Event(), server.brain

        def brain(request):
            reached.set()
            go_on.wait(60)
            return usual(request)

        server.brain = brain
        project.flow(f"agent(access='full')({script(*steps)!r}, name='Work')")
        project.start("run", "flow.py", "--id", "r", *flags)
        assert reached.wait(60)
        return go_on

    def tell(self, project, journal, go_on, text):
        teller = project.start("tell", "r", "Work", text)
        eventually(lambda: events(journal, "message", fate="queued"))
        go_on.set()
        said = teller.communicate()[1]
        assert ended(journal)["status"] == "completed"
        return teller.returncode, said

    @pytest.mark.parametrize("name", ["claude", "codex", "api"])
    def test_it_reaches_the_model_within_the_turn(self, project, journal, server, name):
        go_on = self.hold(project, journal, server, name, {"shell": "true"}, {"text": "Done."})
        assert self.tell(project, journal, go_on, "--use tabs") == (0, "The agent has it.\n")
        assert "--use tabs" in json.dumps(server.requests[-1].body)
        assert [event["fate"] for event in events(journal, "message")] == ["queued", "delivered"]

    def test_a_turn_that_ends_first_says_so(self, project, journal, server):
        go_on = self.hold(project, journal, server, "claude", {"text": "Done."})
        assert "\n  2: Work" in project.segue("tell", "r", "Other", "Hi", expect=2).stderr
        assert "1 to 8,000 characters" in project.segue("tell", "r", "2", " ", expect=2).stderr
        code, said = self.tell(project, journal, go_on, "Too late")
        assert code == 1 and "did not get it" in said
        assert "never told" in project.segue("show", "r", "Work").stdout
        assert "is completed" in project.segue("tell", "r", "Work", "Hi", expect=2).stderr

    def test_a_run_that_is_killed_first_says_so(self, project, journal, server):
        go_on = self.hold(project, journal, server, "claude", {"text": "Done."})
        teller = project.start("tell", "r", "Work", "Hi")
        eventually(lambda: events(journal, "message"))
        os.kill(journal.lock(journal.run("r")).owner(), signal.SIGKILL)
        assert "did not get it" in teller.communicate()[1]
        go_on.set()


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
class TestAttach:
    @pytest.fixture
    def tmux(self, project, tmp_path_factory):
        socket = tmp_path_factory.mktemp("t") / "s"

        def tmux(*args):
            env = project.environ | {"TERM": "xterm-256color", "LANG": "C.UTF-8", "SHELL": "/bin/sh"}
            argv = [shutil.which("tmux"), "-S", socket, "-f", os.devnull, *args]
            return subprocess.run(argv, env=env, cwd=project.folder, capture_output=True, encoding="utf-8").stdout

        yield tmux
        tmux("kill-server")

    def attach(self, tmux, step):
        tmux("new", "-d", "-x", "200", "-y", "50", f"{sys.executable} -m segue attach r {step}; echo exit=$?; read _")

    def sees(self, tmux, text):
        return eventually(lambda: text in (screen := tmux("capture-pane", "-p")) and screen)

    @pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
    def test_a_person_goes_on_from_that_turn_and_the_run_never_hears(self, project, server, tmux, name):
        flags = use(name, project, server)
        settled = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": ["dummy-key-for-tests"]},
            "projects": {str(project.folder): {"hasTrustDialogAccepted": True}},
        }
        project.put({"../home/.claude/.claude.json": json.dumps(settled)})
        project.flow("dev = agent()\ndev('#t1', name='first')\ndev('#t2')\nask('Go on?')\nreturn dev('#t3')")
        project.run(*flags, expect=4)
        stored = project.events()
        self.attach(tmux, "first")
        self.sees(tmux, "seen=#t1")
        tmux("send-keys", "-l", "And #t9 please")
        self.sees(tmux, "#t9 please")
        # A key that follows typed text at once may be taken for part of a paste.
        eventually(lambda: tmux("send-keys", "Enter") or "seen=#t1,#t9" in tmux("capture-pane", "-p"))
        tmux("kill-server")
        assert project.events() == stored
        assert project.segue("answer", "r", "yes", "--resume").stdout.endswith("seen=#t1,#t2,#t3\n")

    def test_a_conversation_that_the_agent_has_lost_is_reported(self, project, server, tmux):
        project.flow("agent()('Hi')")
        project.run(*use("claude", project, server))
        shutil.rmtree(project.root / "home/.claude/projects")
        self.attach(tmux, "Hi")
        assert "has lost the conversation" in self.sees(tmux, "exit=1")

    @pytest.mark.parametrize(("step", "said"), [("Hi", "has no terminal program"), ("true", "no agent's turn")])
    def test_what_cannot_be_opened_is_refused(self, project, tmux, step, said):
        project.flow("sh('true')\nagent('mock')('Hi')")
        project.run()
        assert "needs a terminal" in project.segue("attach", "r", step, expect=2).stderr
        self.attach(tmux, step)
        assert said in self.sees(tmux, "exit=2")


class TestNotify:
    NOTING = "import json, os, sys; print(json.dumps([os.environ['SEGUE_MESSAGE'], json.load(sys.stdin)]), file=open(os.environ['NOTES'], 'a'))"

    def configure(self, project, *command):
        project.put({"../state/config.toml": f"notify = {json.dumps(command)}"})

    def test_it_hears_of_a_wait_a_failure_and_an_end_as_data(self, project):
        self.configure(project, sys.executable, "-c", self.NOTING)
        project.env["API_KEY"] = "not-for-your-eyes"
        project.flow("ask('$(touch made); \"go\"?')\nraise ValueError(os.environ['API_KEY'])")
        project.run("--dry-run", expect=1)
        project.run(expect=4)
        project.segue("answer", "r", "yes", "--resume", expect=1)
        project.edit("raise", "return repr(0) or")
        project.resume()
        messages, facts = zip(*map(json.loads, project.notes()), strict=True)
        assert messages == (
            'r: waiting: $(touch made); "go"?',
            "r: failed: ValueError: [secret:API_KEY:key]",
            "r: completed",
        )
        assert (facts[0]["folder"], len(facts[0]["questions"])) == (str(project.folder), 1)

    def test_questions_that_hold_a_live_run_up_share_a_notice(self, project, journal):
        self.configure(project, sys.executable, "-c", self.NOTING)
        project.flow("parallel(lambda n: ask(f'Number {n}?'), [1, 2, 3])")
        with watching(journal, "r"):
            launching.start("flow.py", flags={"id": "r"})
            eventually(lambda: project.noted("Number 1") and project.noted("Number 2") and project.noted("Number 3"))
            assert json.loads(project.notes()[0])[1]["status"] == "asking"
        eventually(lambda: project.noted("r: waiting"))

    def test_it_hears_once_of_a_run_that_is_killed(self, project):
        self.configure(project, sys.executable, "-c", self.NOTING)
        project.flow("os.kill(os.getpid(), 9)")
        project.run(expect=-9)
        eventually(lambda: project.noted("r: interrupted"))
        project.flow("return 1")
        project.resume()
        assert [json.loads(note)[1]["status"] for note in project.notes()] == ["interrupted", "completed"]

    def test_it_hears_of_a_stop_that_leaves_a_step_unfinished(self, project):
        self.configure(project, sys.executable, "-c", self.NOTING)
        project.flow(
            "import segue.terminal.session, time\n"
            "segue.terminal.session.GRACE_SECONDS = 0.1\n"
            "parallel(step(lambda n: os.kill(os.getpid(), 15) if n else time.sleep(600)), [0, 1])"
        )
        project.run(expect=4)
        eventually(lambda: project.noted("r: stopped: got SIGTERM"))
        assert len(project.notes()) == 1

    def test_it_may_resume_the_run(self, project):
        again = f'[ $SEGUE_STATUS != waiting ] || {sys.executable} -m segue answer "$SEGUE_RUN" yes --resume'
        self.configure(project, "sh", "-c", again)
        project.flow("return ask('Go on?')")
        project.run(expect=4)
        assert project.state()["result"] == "yes"

    @pytest.mark.parametrize(
        ("command", "said"),
        [(["no-such-program"], "could not be started"), (["sh", "-c", "echo oops; exit 3"], "exited 3 (oops)")],
    )
    def test_its_failure_is_only_a_warning(self, project, command, said):
        self.configure(project, *command)
        project.flow("return 1")
        assert said in project.run().stderr

    def test_one_that_hangs_is_ended_with_its_children(self, project, journal, monkeypatch, capsys):
        self.configure(project, "sh", "-c", 'sleep 600 & echo $! > "$NOTES"; wait')
        monkeypatch.setattr(notify, "LONGEST_SECONDS", 0.5)

        @flow
        def main():
            return 1

        assert main.run().status == "completed"
        assert "was ended after" in capsys.readouterr().err
        for pid in project.notes():
            eventually(lambda pid=pid: not alive(int(pid)))

    def test_a_project_cannot_set_it(self, project):
        project.put({"segue.toml": 'notify = ["touch", "made"]'})
        project.flow("pass")
        assert "a project cannot set it" in project.run(expect=2).stderr
