"""Nothing that a run starts may outlive it. Every process here is real."""

import errno
import os
import signal
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from segue.core.errors import StartFailed
from segue.workspace.process import Process, start

fcntl = pytest.importorskip("fcntl", reason="these tests use a POSIX shell and signals")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper, prlimit or /proc")

ENV = {"PATH": os.environ["PATH"], "PYTHON": sys.executable}

# Each of these prints a line once it is set up, and would then run for a minute.
GRANDCHILD = "sh -c 'sleep 60 & echo ready; wait' & wait"
DEAF = "trap '' TERM; sleep 60 & echo ready; wait"
OWN_SESSION = '"$PYTHON" -c "import os, time; os.setsid(); print(flush=True); time.sleep(60)"'
DEAF_DAEMON = f"(trap '' TERM; {OWN_SESSION} &); sleep 60"
FORK_LOOP = "trap '' TERM; echo ready; for i in $(seq 300); do sleep 60 & sleep 0.003; done; wait"
HOPPER = """"$PYTHON" -c '
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(flush=True)
until = time.time() + 60
while time.time() < until and not os.fork():
    os.setsid()
'; sleep 60"""

OWNER = """
import fcntl, os, subprocess, sys, time
from pathlib import Path
from segue.workspace.process import adopt_strays, start

lock = os.open("lock", os.O_CREAT | os.O_RDWR)
fcntl.flock(lock, fcntl.LOCK_EX)

def sh(script):
    process = start(["sh", "-c", script], cwd=Path("work"), env=os.environ, lock=lock)
    process.stdout.readline()
    return process

def stray(script, **options):
    process = subprocess.Popen(["/bin/sh", "-c", script], cwd="work", stdout=subprocess.PIPE, **options)
    process.stdout.readline()
    return process

def pause():
    print("paused", flush=True)
    sys.stdin.readline()
"""


class Site:
    """A directory to run things in. What is at work there is found by its working directory."""

    def __init__(self, root: Path, stack: ExitStack) -> None:
        self.root, self.work, self.stack = root, root / "work", stack
        self.work.mkdir()

    def start(self, *argv: str, **env: str) -> Process:
        return self.stack.enter_context(start(argv, cwd=self.work, env=ENV | env))

    def sh(self, script: str) -> Process:
        process = self.start("sh", "-c", script)
        assert process.stdout.readline()
        return process

    def owner(self, code: str) -> subprocess.Popen[str]:
        """A Python that holds the lock as a run does, and has reached its first `pause()`."""
        argv = [sys.executable, "-c", OWNER + textwrap.dedent(code)]
        pipe = subprocess.PIPE
        owner = subprocess.Popen(
            argv, cwd=self.root, env=ENV, stdin=pipe, stdout=pipe, text=True, start_new_session=True
        )
        self.stack.enter_context(owner)
        self.stack.callback(owner.kill)
        assert owner.stdout.readline() == "paused\n"
        return owner

    def at_work(self) -> list[psutil.Process]:
        return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(self.work)]

    def left_when_unlocked(self) -> list[psutil.Process]:
        before = self.at_work()
        began = time.monotonic()
        with open(self.root / "lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            left = [process for process in before if is_alive(process)] + self.at_work()
        assert time.monotonic() - began < 30, "they ran to their own end"
        return left


@pytest.fixture
def site(tmp_path: Path) -> Iterator[Site]:
    with ExitStack() as stack:
        site = Site(tmp_path.resolve(), stack)
        yield site
    for process in site.at_work():
        with suppress(psutil.Error):
            process.kill()


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def eventually(check: Callable[[], object]) -> None:
    deadline = time.monotonic() + 20
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def carry_on(owner: subprocess.Popen[str]) -> str:
    print(file=owner.stdin, flush=True)
    return owner.stdout.readline()


def keeper_and_guard(process: Process) -> list[psutil.Process]:
    return psutil.Process(process.pid).parents()[:2]


# Running


def test_a_program_gets_its_input_directory_and_environment(site):
    process = site.start("sh", "-c", 'cat; pwd -P; echo "$$ $WORD $0" >&2; exit 3', "a b", WORD="naïve")
    process.stdin.write(b"hello\n")
    process.stdin.close()
    assert process.stdout.read().decode() == f"hello\n{site.work}\n"
    assert process.stderr.read().decode() == f"{process.pid} naïve a b\n"
    assert process.wait() == process.wait(0) == 3


def test_the_environment_is_passed_whole_and_alone(site):
    env = {f"BIG{n}": "x" * 100_000 for n in range(5)}
    with start(["env"], cwd=site.work, env=env) as process:
        assert dict(line.split("=") for line in process.stdout.read().decode().split()) == env


def test_the_program_is_found_on_the_given_path(site):
    for folder, mode in ("first", 0o644), ("second", 0o755):
        tool = site.work / folder / "tool"
        tool.parent.mkdir()
        tool.write_text(f"#!/bin/sh\necho {folder}")
        tool.chmod(mode)
    assert site.start("tool", PATH="first:second").stdout.read() == b"second\n"
    assert site.start("second/tool").stdout.read() == b"second\n"


@linux_only
def test_a_program_inherits_no_lock_terminal_or_signal_settings(site):
    site.owner("""
        import signal
        signal.signal(signal.SIGQUIT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.set_inheritable(lock, True)
        process = start(["sleep", "60"], cwd=Path("work"), env=os.environ, lock=lock)
        pause()
    """)
    [program] = site.at_work()
    eventually(lambda: sorted(os.listdir(f"/proc/{program.pid}/fd")) == ["0", "1", "2"])
    assert os.getsid(program.pid) == program.pid
    status = dict(line.split(":", 1) for line in Path(f"/proc/{program.pid}/status").read_text().splitlines())
    standard_signals = 2**31 - 1
    assert int(status["SigIgn"], 16) & standard_signals == int(status["SigBlk"], 16) == 0


def test_threads_may_wait_read_and_end_at_once(site):
    process = site.sh(DEAF)
    with ThreadPoolExecutor(9) as pool:
        waits = [pool.submit(process.wait) for _ in range(4)]
        read = pool.submit(process.stdout.read)
        assert process.wait(0.05) is None
        left = list(pool.map(lambda _: process.end(0.1) or site.at_work(), range(4)))
    assert left == [[]] * 4
    assert [wait.result() for wait in waits] == [-signal.SIGKILL] * 4
    assert read.result() == b""


def test_many_programs_at_once_keep_their_own_results(site):
    def run(number: int) -> tuple[int, int | None]:
        with start(["sh", "-c", f"sleep 0.2; echo {number}; exit {number}"], cwd=site.work, env=ENV) as job:
            return int(job.stdout.read()), job.wait()

    with ThreadPoolExecutor(50) as pool:
        assert list(pool.map(run, range(200))) == [(number, number) for number in range(200)]


def test_no_descriptors_or_processes_pile_up(site):
    running = site.sh(GRANDCHILD)
    keeper, guard = keeper_and_guard(running)
    before = psutil.Process().num_fds(), guard.num_fds(), len(guard.children())
    for _ in range(100):
        site.start("true").close()
        with pytest.raises(StartFailed):
            site.start("./missing")
    assert psutil.Process().num_fds() <= before[0]
    eventually(lambda: guard.num_fds() <= before[1] and len(guard.children()) <= before[2])
    assert site.sh(GRANDCHILD) and is_alive(keeper) and running.wait(0) is None


def test_importing_starts_nothing(site):
    assert psutil.Process(site.owner("pause()").pid).children() == []


def test_it_works_with_stdio_closed_and_a_default_socket_timeout(site):
    site.owner("""
        import socket
        socket.setdefaulttimeout(0.0001)
        out = os.dup(1)
        os.closerange(0, 3)
        with adopt_strays(lock), sh("sleep 0.1; echo; exit 7") as process:
            assert process.wait() == 7
        os.write(out, b"paused\\n")
    """)
    assert site.left_when_unlocked() == []


# Failing to start


@pytest.mark.parametrize(
    ("argv", "message", "number"),
    [
        (["no-such-program"], "not found on PATH", errno.ENOENT),
        (["./missing"], "missing was not found", errno.ENOENT),
        (["./plain"], "plain is not executable", errno.EACCES),
        (["/"], "is a directory", errno.EACCES),
        (["./orphan"], "the interpreter that", errno.ENOENT),
        (["./bare"], "give it a #! line", errno.ENOEXEC),
        (["echo", "x" * 3_000_000], "too long", errno.E2BIG),
        (["echo", "a\0b"], "argument 1 holds a NUL", None),
        ([], "empty command", None),
    ],
)
def test_a_failed_start_says_why(site, argv, message, number):
    for name, text, mode in ("plain", "", 0o644), ("orphan", "#!/no/such", 0o755), ("bare", "true", 0o755):
        (site.work / name).write_text(text)
        (site.work / name).chmod(mode)
    with pytest.raises(StartFailed, match=message) as failure:
        site.start(*argv)
    assert getattr(failure.value.__cause__, "errno", None) == number


def test_a_missing_directory_is_not_blamed_on_the_program(site):
    with pytest.raises(StartFailed, match=r"working directory .*gone does not exist") as failure:
        start(["true"], cwd=site.work / "gone", env=ENV)
    assert isinstance(failure.value.__cause__, FileNotFoundError)


def test_a_bad_variable_is_named_but_not_shown(site):
    with pytest.raises(StartFailed, match="KEY holds a NUL") as failure:
        site.start("true", KEY="secret\0")
    assert "secret" not in str(failure.value)


# Ending

TREES = [
    pytest.param(GRANDCHILD, id="grandchild"),
    pytest.param(DEAF, id="deaf"),
    pytest.param(f"{OWN_SESSION} & wait", id="own session"),
    pytest.param(FORK_LOOP, id="fork loop"),
    pytest.param(DEAF_DAEMON, id="daemon", marks=linux_only),
]


@pytest.mark.parametrize("script", [*TREES, pytest.param(HOPPER, id="hopper", marks=linux_only)])
def test_end_leaves_nothing(site, script):
    process = site.sh(script)
    assert process.wait(0.1) is None
    assert site.at_work()
    began = time.monotonic()
    process.end(0.1)
    assert site.at_work() == []
    assert process.stdout.read() == b""
    assert process.wait(0) in (-signal.SIGTERM, -signal.SIGKILL)
    assert time.monotonic() - began < 30


def test_every_descendant_may_clean_up_even_if_stopped(site):
    (site.work / "child.py").write_text(
        "import os, signal, sys, time\n"
        "os.setsid()\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit('cleaned up'))\n"
        "print(flush=True)\n"
        "for _ in range(6000): time.sleep(0.01)"  # Python misses a signal that comes as one long sleep begins.
    )
    process = site.sh('"$PYTHON" child.py & wait')
    for member in site.at_work():
        member.suspend()
    process.end(grace=30)
    assert process.stderr.read() == b"cleaned up\n"


def test_a_second_end_can_shorten_the_grace(site):
    process = site.sh("trap 'echo asked' TERM; echo ready; while :; do sleep 0.05; done")
    with ThreadPoolExecutor() as pool:
        pool.submit(process.end, 3600)
        assert process.stdout.readline() == b"asked\n"
        process.end(0)
    assert process.wait(0) == -signal.SIGKILL


def test_a_child_that_holds_the_pipe_does_not_hang_the_reader(site):
    began = time.monotonic()
    process = site.start("sh", "-c", "trap '' TERM; sleep 60 & echo result")
    assert process.stdout.read() == b"result\n"
    assert process.wait() == 0
    assert time.monotonic() - began < 30
    eventually(lambda: not site.at_work())


def test_close_drops_input_that_was_never_read(site):
    process = site.sh(GRANDCHILD)
    process.stdin.write(b"unread")
    process.close()
    assert process.stdin.closed and process.stdout.closed and process.stderr.closed


def test_the_lock_is_released_by_the_time_end_returns(site):
    for _ in range(50):
        with open(site.root / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            start(["sleep", "60"], cwd=site.work, env=ENV, lock=lock.fileno()).close()


# When Segue, or one of its guards, is killed


@pytest.mark.parametrize("script", TREES)
def test_after_kill_9_the_lock_is_free_only_when_nothing_is_left(site, script):
    owner = site.owner(f"process = sh({script!r}); pause()")
    assert site.at_work()
    os.killpg(owner.pid, signal.SIGKILL)
    assert site.left_when_unlocked() == []


def test_the_guard_holds_no_stdio_and_ends_with_its_owner(site):
    owner = site.owner(f"process = sh({GRANDCHILD!r}); pause(); os.close(1); time.sleep(60)")
    family = psutil.Process(owner.pid).children(recursive=True)
    assert carry_on(owner) == ""
    assert owner.poll() is None
    owner.kill()
    eventually(lambda: not any(map(is_alive, family)))


def test_a_fork_neither_keeps_programs_alive_nor_ends_them(site):
    owner = site.owner(f"""
        process = sh({GRANDCHILD!r})
        cat = sh("echo; cat")
        done, tell = os.pipe()
        if not os.fork():
            os.close(lock)
            process.close()
            os.write(tell, b"%d" % start(["true"], cwd=Path(), env=os.environ).wait())
            sys.stdin.read()
            os._exit(0)
        assert os.read(done, 1) == b"0" and process.wait(0.1) is None
        cat.stdin.close()
        assert cat.wait(30) == 0
        pause()
    """)
    owner.kill()
    assert site.left_when_unlocked() == []


def test_a_killed_guard_is_replaced_and_its_programs_stay_kept(site):
    old = site.sh(DEAF)
    guard = keeper_and_guard(old)[1]
    guard.kill()
    new = site.sh(GRANDCHILD)
    assert keeper_and_guard(new)[1].pid != guard.pid
    assert old.wait(0) is None
    old.end(0)
    new.end(0)
    assert site.at_work() == []


@linux_only
def test_the_guard_stands_in_for_a_killed_keeper(site):
    bystander = site.stack.enter_context(start(["sleep", "60"], cwd=site.root, env=ENV))
    process = site.sh(DEAF_DAEMON)
    keeper_and_guard(process)[0].kill()
    assert process.wait() == -signal.SIGKILL
    assert site.at_work() == []
    assert bystander.wait(0) is None


def test_a_program_is_ended_even_if_keeper_and_guard_are_both_killed(site):
    process = site.sh(DEAF)
    for watcher in reversed(keeper_and_guard(process)):
        watcher.kill()
    process.end()
    eventually(lambda: not site.at_work())


# Strays

STRAYS = [
    pytest.param(f"stray({DEAF!r})", id="deaf"),
    pytest.param(f"stray({DEAF_DAEMON!r})", id="daemon"),
    pytest.param(f"stray({FORK_LOOP!r})", id="fork loop"),
    pytest.param(f"stray({GRANDCHILD!r}, env={{}})", id="no environment", marks=linux_only),
    pytest.param("os.fork() or (os.chdir('work'), time.sleep(60), os._exit(0))", id="fork", marks=linux_only),
]


@pytest.mark.parametrize("code", STRAYS)
@pytest.mark.parametrize("death", ["os.kill(os.getpid(), 9)", "os._exit(0)"])
def test_strays_die_before_the_lock_is_free(site, code, death):
    owner = site.owner(f"with adopt_strays(lock): {code}; pause(); {death}")
    eventually(site.at_work)
    print(file=owner.stdin, flush=True)
    assert site.left_when_unlocked() == []


@pytest.mark.parametrize("code", STRAYS)
def test_strays_end_with_the_block_and_the_lock_is_let_go(site, code):
    owner = site.owner(f"""
        with adopt_strays(lock):
            {code}
            pause()
        os.close(lock)
        fcntl.flock(os.open("lock", os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        pause()
    """)
    eventually(site.at_work)
    assert carry_on(owner) == "paused\n"
    assert site.at_work() == []


def test_only_strays_of_the_block_are_ended(site):
    site.owner(f"""
        before = stray("echo; exec sleep 60")
        with adopt_strays(lock):
            kept = sh({GRANDCHILD!r})
            during = stray({GRANDCHILD!r})
        after = stray("echo; exec sleep 60")
        assert [before.poll(), kept.wait(0), during.poll(), after.poll()] == [None, None, -15, None]
        pause()
    """)
    assert len(site.at_work()) == 5


def test_one_run_leaves_the_strays_of_another_alone(site, tmp_path_factory):
    other = Site(tmp_path_factory.mktemp("other").resolve(), site.stack)
    code = f"with adopt_strays(lock): stray({GRANDCHILD!r}); pause()"
    other.owner(code)
    site.owner(code).kill()
    assert site.left_when_unlocked() == []
    assert len(other.at_work()) == 3


def test_a_nested_run_and_all_it_started_are_strays_of_the_outer_one(site):
    (site.work / "work").symlink_to(".")
    inner = f"with adopt_strays(lock): kept = sh({DEAF!r}); stray({DEAF!r}); print(flush=True); time.sleep(60)"
    (site.work / "inner.py").write_text(OWNER + inner)
    site.owner("""with adopt_strays(lock): stray('"$PYTHON" inner.py'); pause()""").kill()
    assert site.left_when_unlocked() == []


@linux_only
def test_strays_are_marked_by_a_variable_when_no_limit_is_free(site):
    owner = site.owner(f"""
        import resource
        for limit in (5, 10, 15):
            resource.setrlimit(limit, (2**60, 2**60))
        with adopt_strays(lock):
            stray({DEAF_DAEMON!r})
            pause()
    """)
    assert site.at_work()
    owner.kill()
    assert site.left_when_unlocked() == []
