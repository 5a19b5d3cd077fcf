"""Runs on a real Temporal server, with workers that are processes of their own, each with its own HOME."""

import base64
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import psutil
import pytest
from support import alive, eventually, of_type, posix_only

from segue.testing import isolated, serve

TEMPORAL = shutil.which("temporal", path=f"{Path(sys.prefix, 'temporal', 'bin')}{os.pathsep}{os.environ['PATH']}")
pytestmark = [posix_only, pytest.mark.skipif(not TEMPORAL, reason="needs the `temporal` program")]
SCRIPT = "from segue.testing import script\n"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def temporal(tmp_path_factory):
    """Its address, and namespaces that no test has used."""
    home, port, spaces = tmp_path_factory.mktemp("temporal"), free_port(), [f"test-{n}" for n in range(16)]
    argv = [TEMPORAL, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    log = home / "log"
    with log.open("w") as file:
        server = subprocess.Popen(
            [*argv, *(f"--namespace={each}" for each in spaces)], env={"HOME": home}, stdout=file, stderr=file
        )
    try:
        eventually(lambda: str(port) in log.read_text())
        yield f"127.0.0.1:{port}", spaces
    finally:
        server.kill()
        server.wait()


class Fleet:
    def __init__(self, project, address, namespace, model):
        self.project, self.address, self.model, self.workers = project, address, model, {}
        self.remote = project.root / "remote.git"
        project.repository().git("init", "-q", "--bare", self.remote)
        self.namespace = project.env["TEMPORAL_NAMESPACE"] = namespace
        self.flags = ["--temporal", address, "--git-remote", self.remote, "--worker-timeout", "5"]

    def hire(self, *names, agent="codex", slots=2, flags=(), env=None, program=("-P", "-m", "segue")):
        for name in names:
            home = self.project.root / name
            own = isolated(agent, self.model, home).environ | {"TEMPORAL_NAMESPACE": self.namespace, "WHO": name}
            own |= {"SEGUE_HOME": str(home / "state")} | (env or {})
            argv = [
                sys.executable,
                *program,
                "worker",
                "--temporal",
                self.address,
                "--name",
                name,
                "--slots",
                str(slots),
            ]
            with (home / "log").open("w") as log:
                self.workers[name] = subprocess.Popen([*argv, *map(str, flags)], env=own, cwd=home, stderr=log)
        for name in names:
            eventually(lambda: "is ready" in self.log(name) or self.workers[name].poll() is not None)  # noqa: B023
            assert "is ready" in self.log(name)

    def log(self, name):
        return (self.project.root / name / "log").read_text()

    def flow(self, body, more=""):
        self.project.flow(body, SCRIPT + more)

    def run(self, *flags, **options):
        return self.project.run(*self.flags, "--agent", "codex", *flags, **options)

    def start(self, *flags):
        return self.project.start("run", "flow.py", "--id", "r", "-q", *self.flags, "--agent", "codex", *flags)

    def history(self):
        """All that Temporal was told."""
        where = ["--address", self.address, "--namespace", self.namespace, "-o", "json"]

        def ask(*words):
            return subprocess.run(
                [TEMPORAL, "workflow", *words, *where], env={"HOME": self.project.root}, capture_output=True, text=True
            ).stdout

        ids = eventually(lambda: re.findall(r'"workflowId": "(.*?)"', ask("list")))
        return b"".join(
            base64.b64decode(each) for id in set(ids) for each in re.findall(r'"data": "(.*?)"', ask("show", "-w", id))
        )


@pytest.fixture
def fleet(project, temporal):
    with serve() as model:
        made = Fleet(project, temporal[0], temporal[1].pop(), model)
        yield made
        for worker in made.workers.values():
            worker.kill()
            worker.wait()


def hold(model, text):
    """Keep the model from answering the first request that has this text, until `release` is set."""
    reached, release, usual = threading.Event(), threading.Event(), model.brain

    def brain(request):
        if not reached.is_set() and any(text in said for _, said in request.history):
            reached.set()
            release.wait(150)
        return usual(request)

    model.brain = brain
    return reached, release


def test_a_worktree_stays_with_one_worker_and_its_files_come_back(fleet, project):
    fleet.hire("ann", "bob")
    project.put({"uncommitted": "mine\n"})
    fleet.flow(
        """
        with worktree(setup="mkdir -p build; echo $WHO > build/ready; touch litter") as tree:
            who = [sh("echo $WHO; cat build/ready uncommitted; echo made > made; rm a.txt").stdout]
            dev = agent(tools=[double])
            dev("#t1 " + script({"shell": "echo $WHO > turn"}, {"tool": "double", "args": {"n": 21}}))
            who += [dev("#t2"), read("turn"), sh(["cat", tree.path / "made"], readonly=True).stdout]
            sh("git add made && git -c user.name=A -c user.email=a@localhost commit -qm Mine")
            who += [sh("git log -1 --format=%s").stdout, tree.commit("Rest")]
            tree.merge(gate="test -e made")
        return who + [sh("echo ${WHO:-here}").stdout]
        """,
        "@step(readonly=True)\ndef read(name): return (cwd() / name).read_text()\ndef double(n: int): note(n); return 2 * n\n",
    )
    first, second, turn, made, subject, _, outside = json.loads(fleet.run().stdout)
    name = first.split()[0]
    assert (first, turn, made, subject, outside) == (
        f"{name}\n{name}\nmine\n",
        f"{name}\n",
        "made\n",
        "Mine\n",
        "here\n",
    )
    assert ("#t1" in second, project.notes()) == (True, ["21"])
    assert project.git("status", "--porcelain").split() == [
        "D",
        "a.txt",
        "??",
        "flow.py",
        "??",
        "made",
        "??",
        "turn",
        "??",
        "uncommitted",
    ]
    events = project.events()
    assert {each["worker"] for each in of_type(events, "worker", state="working")} == {name}
    assert of_type(events, "agent_progress", kind="text") and of_type(events, "run_done")[0]["usage"]["output"] == 40
    assert f"on {name}" in project.segue("show", "r").stdout

    refs = project.git("ls-remote", fleet.remote).split()[1::2]
    assert refs and all(ref.startswith("refs/segue/") for ref in refs)
    project.segue("clean", "r", "--yes")
    assert project.git("ls-remote", fleet.remote) == ""


def test_keys_never_travel_and_large_things_go_by_reference(fleet, project):
    (project.root / "files").mkdir()
    (project.root / "files" / ".env").write_text("the worker's own")
    fleet.hire("ann", env={"SHOP_TOKEN": "the-workers-own-token-123"}, flags=["--files", project.root / "files"])
    project.env["SHOP_TOKEN"] = "the-runs-own-token-456789"
    project.put({".env": "the run's own file"})
    fleet.flow("""
        with worktree(copy=[".env", "absent"], setup="true " + os.environ["SHOP_TOKEN"]) as tree:
            seen = sh("echo $T $MODE | tee .seen; cat .env; grep -c workers .seen; rm .seen", env={"T": os.environ["SHOP_TOKEN"], "MODE": "quick"}).stdout
            long = agent()("Say. " + "x" * 300_000 + script({"text": "0123456789", "repeat": 1_000_000}))
            try:
                sh("true", env={"DB_PASSWORD": "only-the-run-knows"})
            except SegueError as error:
                return [seen, len(long), str(error), tree.diff()]
    """)
    seen, length, refusal, diff = json.loads(fleet.run("-q").stdout)
    assert (re.sub(r":\w+>", ">", seen), length, diff) == (
        "<segue:key:SHOP_TOKEN> quick\nthe worker's own1\n",
        10_000_000,
        "",
    )
    assert "needs DB_PASSWORD" in refusal
    told = fleet.history()
    assert b"quick" in told and not re.search(b"own-token|only-the-run|own file", told)


def test_the_policy_and_approvals_hold_on_a_worker(fleet, project):
    fleet.hire("ann", agent="claude")
    fleet.flow("""
        with worktree() as tree:
            dev = agent("claude", scope=["mine", "asked"])
            dev(script({"write": "other", "content": "x"}, {"write": "mine", "content": "x"}, {"shell": "touch asked"}))
            return sorted(line[13:].split()[0] for line in tree.diff().splitlines() if line.startswith("diff"))
    """)
    watcher = project.start(
        program=[
            "-c",
            "import time; from segue.core import presence, journal\nwith presence.watching(journal.Journal.here(), 'r'): print(flush=True); time.sleep(200)",
        ]
    )
    watcher.stdout.readline()
    running = fleet.start()
    [question] = eventually(
        lambda: json.loads(project.segue("show", "r", "--json", expect=None).stdout or "{}").get("questions")
    )
    assert "touch asked" in question["text"]
    project.segue("answer", "r", "once")
    assert json.loads(running.communicate()[0]) == ["asked", "mine"]
    assert "outside this task's scope" in of_type(project.events(), "agent_progress", kind="denied")[0]["reason"]


def test_a_budget_and_a_stop_reach_the_worker(fleet, project):
    fleet.hire("ann")
    fleet.flow("""
        with worktree():
            agent()(script(*[{"shell": "true"}] * 6))
            sh("echo begun > begun; sleep 300", timeout=200)
    """)
    fleet.run("--max-tokens", "400", expect=4)
    assert len(fleet.model.requests) == 3
    running = project.start("resume", "r", "-q", "--max-tokens", "none")
    eventually(lambda: list((project.root / "ann").glob("state/workers/ann/worktrees/*/begun")))
    project.segue("stop", "r")
    assert running.wait() == 4
    assert not [
        each for each in psutil.Process(fleet.workers["ann"].pid).children(recursive=True) if each.name() == "sleep"
    ]
    assert of_type(project.events(), "run_done")[-1]["usage"]["output"] == 10 * len(fleet.model.requests)


def test_work_outlives_a_killed_run_and_a_worker_that_is_asked_to_end(fleet, project):
    fleet.hire("ann")
    reached, release = hold(fleet.model, "Second")
    fleet.flow("""
        with worktree() as tree:
            dev = agent()
            dev("First " + script({"text": "1"}))
            said = dev("Second " + script({"shell": "echo once >> count"}, {"text": "2"}))
            tree.merge()
        return said
    """)
    running = fleet.start()
    reached.wait(100)
    running.kill()
    fleet.workers["ann"].terminate()
    release.set()
    assert fleet.workers["ann"].wait(100) == 0
    assert (project.resume().stdout, project.read("count"), len(fleet.model.requests)) == ("2\n", "once\n", 3)
    assert of_type(project.events(), "run_done")[-1]["usage"]["output"] == 30


def test_files_stay_one_set_between_the_worker_and_the_flows_functions(fleet, project):
    fleet.hire("ann", env={"DB_PASSWORD": "postgres"})
    project.env["DB_PASSWORD"] = "postgres"
    project.put({".git/info/exclude": "*.local\n"})
    fleet.flow(
        """
        with worktree() as tree:
            agent(tools=[tidy])(script({"shell": "echo postgres > new; touch x.local"}, {"tool": "tidy", "args": {}}, {"shell": "cp new seen"}))
            slow = spawn(sh, "sleep 1; echo worker >> a.txt")
            sleep(0.3)
            append()
            slow.result()
            tree.merge()
            return sh("cat seen").stdout
        """,
        """
@step
def append():
    with open(cwd() / "a.txt", "a") as file: file.write("here\\n")
def tidy():
    (cwd() / "new").write_text((cwd() / "new").read_text() + "tidied\\n")
""",
    )
    assert fleet.run().stdout == "postgres\ntidied\n"
    assert (sorted(project.read("a.txt").split()[-2:]), project.read("x.local")) == (["here", "worker"], None)


def test_a_once_command_happens_once_and_a_killed_runs_work_is_stopped_and_counted(fleet, project):
    fleet.hire("ann")
    reached, release = hold(fleet.model, "Old")
    fleet.flow("""
        with worktree():
            sh(f"echo deployed >> {NOTES}; while [ ! -e {NOTES}.go ]; do sleep 0.05; done", once="deploy")
            agent()("Old " + script({"shell": "true"}, {"text": "1"}))
    """)
    running = fleet.start()
    eventually(lambda: project.noted("deployed"))
    running.kill()
    running.wait()
    (project.root / "notes.go").touch()
    running = project.start("resume", "r", "-q")
    assert reached.wait(100)
    running.kill()
    running.wait()
    release.set()
    eventually(lambda: fleet.log("ann").count("Ended") == 2)
    project.edit("Old", "New")
    project.resume("--yes")
    assert project.notes() == ["deployed"]
    assert of_type(project.events(), "run_done")[-1]["usage"]["output"] == 10 * len(fleet.model.requests) == 40
    eventually(lambda: not list((project.root / "ann").glob("state/workers/ann/worktrees/r-*")))


def test_stop_ends_what_a_killed_run_left_on_a_worker(fleet, project):
    fleet.hire("ann")
    fleet.flow("""
        with worktree():
            sh(f"echo $$ >> {NOTES}; exec sleep 300")
    """)
    running = fleet.start()
    eventually(lambda: project.noted("\n"))
    [pid] = map(int, project.notes())
    running.kill()
    eventually(lambda: project.state()["status"] == "interrupted")
    assert alive(pid)
    assert "stopping them" in project.segue("stop", "r").stderr
    eventually(lambda: not alive(pid))


def test_a_finished_turn_waits_for_a_remote_that_is_down(fleet, project):
    fleet.hire("ann")
    reached, release = hold(fleet.model, "Write")
    fleet.flow("""
        with worktree() as tree:
            agent()("Write " + script({"shell": "touch made"}, {"text": "1"}))
            tree.merge()
    """)
    running = fleet.start()
    assert reached.wait(100)
    away = fleet.remote.rename(project.root / "away")
    release.set()
    eventually(lambda: of_type(project.events(), "agent_progress", kind="notice"))
    away.rename(fleet.remote)
    assert (running.wait(), project.read("made"), len(fleet.model.requests)) == (0, "", 2)


def test_what_is_missing_is_named(fleet, project):
    fleet.flow('with worktree(): agent("opencode" if os.path.exists("other") else "mock")("Hi")')
    base = ["run", "flow.py", "--temporal"]
    assert (
        "Temporal at" in project.segue(*base, f"127.0.0.1:{free_port()}", "--git-remote", fleet.remote, expect=1).stderr
    )
    assert "--git-remote" in project.segue(*base, fleet.address, expect=2).stderr
    assert "cannot be used" in project.segue(*base, fleet.address, "--git-remote", "gone.git", expect=2).stderr
    assert (
        "keys never travel"
        in project.segue(*base, fleet.address, "--git-remote", "https://me:pw@localhost/x", expect=2).stderr
    )

    impatient = ["-c", "from segue.cluster import channel; channel.PATIENCE = 4; from segue.cli import main; main()"]
    older = "from segue.cluster import wire; wire.SHARED_QUEUE = 'segue-0.0.1'"
    fleet.hire("old", program=["-c", f"{older}; from segue.cli import main; main()"])
    assert "No worker with Segue" in fleet.run(expect=4, program=impatient).stderr
    fleet.hire("ann")
    project.resume()
    project.put({"other": ""})
    assert re.search("On the worker ann: .*opencode", project.resume("--yes", expect=1).stderr)


def test_without_the_flag_temporal_is_not_imported(project):
    project.repository().flow(
        'with worktree(): sh("true")\nreturn [name for name in sys.modules if "temporalio" in name]'
    )
    assert project.run().stdout == "[]\n"


BRANCHES = """
def work(n):
    with worktree() as tree:
        dev = agent()
        dev(f"first-{n}. " + script({"shell": f"echo a >> f{n}"}, {"text": "done"}))
        dev(f"second-{n}. " + script({"shell": f"echo b >> f{n}"}, {"text": "done"}))
        sh(f"wc -l < f{n} > count{n}")
        tree.merge()
"""


def test_24_branches_survive_a_killed_worker_a_frozen_one_and_a_killed_run(fleet, project):
    fleet.hire("ann", "bob", "cy")
    fleet.flow("parallel(work, range(24), limit=6)", BRANCHES)
    last, release_last = hold(fleet.model, "second-23")
    running = fleet.start()

    def in_mid_turn(name, steps):
        """Codex tells the model its directory, which has the worker's name in it."""
        eventually(lambda: fleet.log(name).count("Ended") >= steps)
        reached, release = hold(fleet.model, f"workers/{name}/")
        assert reached.wait(100)
        return fleet.workers[name], release

    (ann, release_ann), (bob, release_bob) = in_mid_turn("ann", 2), in_mid_turn("bob", 2)
    ann.kill()
    bob.send_signal(signal.SIGSTOP)
    release_ann.set()
    release_bob.set()
    eventually(lambda: {"ann", "bob"} <= {each["worker"] for each in of_type(project.events(), "worker", state="lost")})
    bob.send_signal(signal.SIGCONT)
    assert last.wait(150)
    running.kill()
    running.wait()
    release_last.set()
    project.resume("-q")

    files = {
        name: project.read(name).strip() for name in os.listdir(project.folder) if re.fullmatch(r"(f|count)\d+", name)
    }
    assert files == {f"f{n}": "a\nb" for n in range(24)} | {f"count{n}": "2" for n in range(24)}
    events = project.events()
    finished = Counter(
        each["name"] for each in of_type(events, "agent_done", status="completed") if not each.get("reused")
    )
    assert (len(finished), set(finished.values())) == (48, {1})
    assert of_type(events, "worker", state="attached")
    # Each turn takes two requests. Only those that a lost worker had in hand can have taken more.
    assert len(fleet.model.requests) <= 2 * (48 + len(of_type(events, "worker", state="lost")))
