"""The processes that outlive Segue just long enough to end whatever it started (POSIX).

    Segue ─┬─ guard ─┬─ keeper ── program ── ...    `process.start`: a keeper for each program
           │         └─ keeper ── program ── ...
           └─ sweeper                               `process.adopt_strays`

The guard is a small Python that forks keepers. A keeper and the sweeper each hold a copy of the run's lock
and a line to Segue. The kernel closes that line however Segue dies; they then end their processes and exit,
and only that frees the lock.

This file runs as a script under `python -I -S`. It may import only the standard library, and every import
delays the first command of a run.
"""

from __future__ import annotations

import errno
import fcntl
import marshal
import os
import resource
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress

assert sys.platform != "win32"

LINUX = sys.platform == "linux"

GRACE = 0.5
"""Seconds between SIGTERM and SIGKILL, unless Segue asks for another time."""
LINGER = 0.25
"""Seconds that a program's leftovers get to finish by themselves."""
PATIENCE = 1.0
"""Seconds after which processes that we may not signal, such as those under sudo, are left alone."""
LAST_WORDS = 8.0
"""Seconds for a program that runs after Segue's death. The next owner of the run waits 15 for its lock."""
TICK = 0.01

# On a keeper's line, Segue sends the LENGTH of a request and the request; later, an ORDER to end, which holds
# the grace. The keeper REPORTs STARTED (a pid) and EXITED (a code), or else a failure (an errno).
LENGTH = struct.Struct("q")
ORDER = struct.Struct("d")
REPORT = struct.Struct("ii")
STARTED, EXITED, BAD_DIRECTORY, BAD_PROGRAM = range(4)


# Both ends of the line.


def send(line: socket.socket, data: bytes) -> None:
    """Say nothing if the other end is gone: the next read finds that out."""
    with suppress(OSError):
        line.sendall(data, getattr(socket, "MSG_NOSIGNAL", 0))


def receive(line: socket.socket, size: int) -> bytes:
    """Exactly `size` bytes, or none if the other end is gone."""
    data = bytearray()
    with suppress(OSError):
        while len(data) < size and (chunk := line.recv(size - len(data))):
            data += chunk
    return bytes(data) if len(data) == size else b""


def readable(fds: Iterable[int], timeout: float | None) -> list[int]:
    poll = select.poll()  # `select.select` fails on descriptors above 1023.
    for fd in fds:
        poll.register(fd, select.POLLIN)
    milliseconds = None if timeout is None else min(max(timeout, 0) * 1000, 2**31 - 1)
    return [fd for fd, _ in poll.poll(milliseconds)]


def request(program: str, argv: Sequence[str], cwd: str, env: Mapping[str, str], after_death: bool) -> bytes:
    # Bytes, because the guard's idea of the file system's encoding may differ from Segue's.
    encode = os.fsencode
    variables = {encode(name): encode(value) for name, value in env.items()}
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    body = marshal.dumps((encode(program), list(map(encode, argv)), encode(cwd), variables, open_files, after_death))
    return LENGTH.pack(len(body)) + body


def hand_over(line: socket.socket, fds: Sequence[int]) -> bool:
    """Ask the guard for a keeper that holds `fds`. False if the guard is gone."""
    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))
    try:
        line.sendmsg([b"?"], [rights], getattr(socket, "MSG_NOSIGNAL", 0))
    except ConnectionError:
        return False
    return bool(receive(line, 1))


def launch_guard(line: int, marks: Collection[Mark]) -> int:
    return _launch([*_script(), "serve", *map(str, marks)], unmarked(os.environ, marks), {0: line})


def unmarked(env: Mapping[str, str], marks: Collection[Mark]) -> dict[str, str]:
    """The environment for a process that is not to be taken for a stray."""
    variables = {mark.variable for mark in marks}
    return {name: value for name, value in env.items() if name not in variables}


def launch_sweeper(line: int, lock: int, mark: Mark) -> int:
    # A shell does the waiting, so that Python has to boot only if Segue dies.
    shell = ["/bin/sh", "-c", 'trap "" HUP INT TERM; read -r _; exec "$@"', "segue-sweeper"]
    return _launch([*shell, *_script(), "sweep", str(mark), str(os.getpid())], os.environ, {0: line, 3: lock})


def dismiss(pid: int) -> None:
    """End and reap a guard or a sweeper. Its keepers do not need it."""
    with suppress(ChildProcessError, ProcessLookupError):
        if not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _script() -> list[str]:
    return [sys.executable, "-I", "-S", os.path.abspath(__file__)]


def _launch(argv: list[str], env: Mapping[str, str], fds: Mapping[int, int]) -> int:
    """Start a process in a session of its own, with `fds` and none of Segue's stdio."""
    # High copies, so that putting one descriptor in place cannot overwrite the next.
    copies = {target: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 10) for target, fd in fds.items()}
    try:
        place = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in copies.items()]
        mute = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
        return os.posix_spawn(argv[0], argv, env, file_actions=[*place, *mute], setsid=True, setsigmask=())
    finally:
        _close(copies.values())


def _close(fds: Iterable[int]) -> None:
    for fd in fds:
        with suppress(OSError):
            os.close(fd)


# Finding processes, and ending them.


class Entry:
    """A row of the system's process table."""

    def __init__(self, pid: int, parent: int, group: int, alive: bool) -> None:
        self.pid, self.parent, self.group, self.alive = pid, parent, group, alive


def process_table() -> list[Entry]:
    if LINUX:
        return [entry for pid in _pids() if (entry := _entry(pid))]
    rows = map(bytes.split, _ps("-o", "pid=,ppid=,pgid=,stat="))
    return [Entry(int(pid), int(up), int(group), state[:1] != b"Z") for pid, up, group, state in rows]


def _pids() -> list[int]:
    """Newest first, as those are the likeliest to be gone in a moment."""
    return [int(name) for name in reversed(os.listdir("/proc")) if name.isdigit()]


def _proc(pid: int, name: str) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read()
    return b""


def _entry(pid: int) -> Entry | None:
    # The fields follow the program's name, which may itself hold spaces and brackets.
    fields = _proc(pid, "stat").rpartition(b")")[2].split(None, 18)
    if not fields:
        return None
    # A process reads as a zombie once its first thread is done, though others may still run.
    alive = fields[0] not in b"ZX" or int(fields[17]) > 1
    return Entry(pid, int(fields[1]), int(fields[2]), alive)


def _ps(*options: str) -> list[bytes]:
    import subprocess

    return subprocess.run(["/bin/ps", "-A", *options], capture_output=True, env={}).stdout.splitlines()


def families(is_root: Callable[[Entry], bool]) -> list[Entry]:
    """The chosen processes and all their descendants."""
    found: list[Entry] = []
    children: dict[int, list[Entry]] = {}
    for entry in process_table():
        (found if is_root(entry) else children.setdefault(entry.parent, [])).append(entry)
    for entry in found:
        found += children.pop(entry.pid, ())
    return found


def kill(target: int, number: int = signal.SIGKILL) -> bool:
    """Signal a process, or a group if `target` is negative. Says whether the signal was delivered."""
    if abs(target) <= 1:  # These would mean init, our own group, or everybody.
        return False
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def terminate(target: int) -> None:
    kill(target, signal.SIGTERM)
    kill(target, signal.SIGCONT)  # A stopped process would never see the first.


def end_all(find: Callable[[], list[int]], grace: float) -> None:
    """End processes until `find` finds no more."""
    pids = find()
    for pid in pids:
        terminate(pid)
    deadline = time.monotonic() + grace
    while pids:
        if time.monotonic() >= deadline:
            if sum(map(kill, pids)):
                deadline = time.monotonic()
            elif time.monotonic() > deadline + PATIENCE:
                return
        time.sleep(TICK)
        pids = find()


class Mark:
    """Something that all descendants of a process inherit, and by which they can be found once it is dead.

    On Linux it is a random, unreachably high value of a resource limit that has no effect anyway. Unlike a
    variable, that survives `env={}`, shows in forks, and is read with one system call. Nested runs each take
    another limit. Where none is to be had, the mark is a variable in the environment.
    """

    IDLE_LIMITS = (10, 15, resource.RLIMIT_RSS) if LINUX else ()  # RLIMIT_LOCKS and RLIMIT_RTTIME come first.
    UNLIMITED = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)
    NO_LIMIT = -1

    def __init__(self, limit: int, value: int) -> None:
        self.limit, self.value = limit, value
        self.variable = f"SEGUE_MARK_{value:X}"

    @classmethod
    def new(cls) -> Mark:
        free = (limit for limit in cls.IDLE_LIMITS if resource.getrlimit(limit) == cls.UNLIMITED)
        return cls(next(free, cls.NO_LIMIT), 1 << 62 | int.from_bytes(os.urandom(7)))

    @classmethod
    def parse(cls, text: str) -> Mark:
        return cls(*map(int, text.split(":")))

    def __str__(self) -> str:
        return f"{self.limit}:{self.value}"

    def put_on(self) -> None:
        if self.limit == self.NO_LIMIT:
            os.environ[self.variable] = "1"
        else:
            resource.setrlimit(self.limit, (self.value, resource.RLIM_INFINITY))

    def take_off(self) -> None:
        if self.limit == self.NO_LIMIT:
            os.environ.pop(self.variable, None)
        else:
            resource.setrlimit(self.limit, self.UNLIMITED)

    def end_bearers(self, spare: Collection[int]) -> None:
        end_all(lambda: [pid for pid in self._bearers() if pid not in spare], GRACE)

    def _bearers(self) -> list[int]:
        if not LINUX:
            rows = _ps("-Eww", "-o", "pid=,command=")
            return [int(row.split()[0]) for row in rows if f"{self.variable}=1".encode() in row]
        found: list[int] = []
        seen: set[int] = set()
        # List again until nothing is new: a bearer may fork and exit between the listing and the look at it.
        for _ in range(100):
            if not (new := [pid for pid in _pids() if pid not in seen]):
                break
            seen.update(new)
            found += [pid for pid in new if self._is_on(pid) and (entry := _entry(pid)) and entry.alive]
        return found

    def _is_on(self, pid: int) -> bool:
        if sys.platform == "linux" and self.limit != self.NO_LIMIT:
            try:
                return resource.prlimit(pid, self.limit)[0] == self.value
            except OSError:
                return False
        return f"{self.variable}=1".encode() in _proc(pid, "environ")


# The keeper.


class Keeper:
    """Watches one program, and does not return while anything that it started is alive.

    The program leads a new session, so the groups of its descendants hold nobody else. Signals go to those
    groups, which also reaches a child that is being forked at that moment.
    """

    def __init__(self, line: socket.socket, program: int, child_exits: int) -> None:
        self.line = line
        self.program = program
        self.child_exits = child_exits
        self.running = True
        self.listening = True
        self.groups = {program}
        self.deadline = float("inf")
        """When the grace is over. Infinite until the tree is to end."""

    def keep(self) -> None:
        while not self.is_empty() and self.running and not self.ending:
            self.pause(None)
        leftovers_due = time.monotonic() + LINGER
        if self.empties(lambda: 0 if self.ending else leftovers_due):
            return
        if not self.ending:
            self.end_within(GRACE)
        if not self.ask_to_end():
            self.force_to_end()

    def ask_to_end(self) -> bool:
        asked = set()
        if LINUX and self.running:
            # Most trees are a single group, and end before anyone has had to read the process table.
            terminate(-self.program)
            asked.add(self.program)
            soon = time.monotonic() + 2 * TICK
            if self.empties(lambda: min(soon, self.deadline)):
                return True
        for group in self.groups_of(self.members()):
            if group not in asked:
                terminate(-group)
        return self.empties(lambda: self.deadline)

    def force_to_end(self) -> None:
        progress = time.monotonic()
        while not self.is_empty() and time.monotonic() < progress + PATIENCE:
            members = self.members()
            for group in self.groups_of(members):
                kill(-group)
            if any(entry.alive and kill(entry.pid, 0) for entry in members):
                progress = time.monotonic()
            self.pause(TICK)

    @property
    def ending(self) -> bool:
        return self.deadline != float("inf")

    def end_within(self, grace: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + min(grace, 1e9))

    def members(self) -> list[Entry]:
        if LINUX:
            me = os.getpid()
            return families(lambda entry: entry.parent == me)
        # Orphans go to init here, so their group is all that they can be known by.
        members = families(lambda entry: entry.group in self.groups)
        self.groups = {entry.group for entry in members}
        return members

    def groups_of(self, members: list[Entry]) -> list[int]:
        """The program's own comes first, or a wrapper could see its child die and exit with success."""
        groups = dict.fromkeys(entry.group for entry in members)
        return sorted(groups, key=lambda group: group != self.program)

    def is_empty(self) -> bool:
        """Reap the dead, report the program's exit, and say whether the whole tree is gone."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.program and self.running:
                    self.running = False
                    send(self.line, REPORT.pack(EXITED, os.waitstatus_to_exitcode(child[1])))
        except ChildProcessError:
            # A subreaper inherits every orphan, so no children means no descendants.
            return LINUX or not any(kill(-group, 0) for group in self.groups)
        return False

    def empties(self, by: Callable[[], float]) -> bool:
        """Wait for the tree to be gone, up to a time that an order may bring forward."""
        while not self.is_empty():
            if (left := by() - time.monotonic()) <= 0:
                return False
            self.pause(left if LINUX else min(left, TICK))
        return True

    def pause(self, timeout: float | None) -> None:
        """Sleep until a child exits or Segue has news."""
        line = [self.line.fileno()] if self.listening else []
        for fd in readable([self.child_exits, *line], timeout):
            if fd == self.child_exits:
                os.read(fd, 4096)
            elif order := receive(self.line, ORDER.size):
                self.end_within(*ORDER.unpack(order))
            else:
                self.listening = False
                self.end_within(GRACE)


SIGNALS = {int(number) for number in signal.valid_signals()} - {signal.SIGKILL, signal.SIGSTOP}


def run_program(line: socket.socket, stdio: Sequence[int], busy: tuple[int, int]) -> None:
    """The life of a keeper."""
    length = receive(line, LENGTH.size)
    if not (body := length and receive(line, *LENGTH.unpack(length))):
        return
    program, argv, cwd, env, open_files, after_death = marshal.loads(body)
    if after_death and not _outlives_segue(line, busy):
        return
    child_exits = _watch_children()[0]
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, open_files)
    for target, fd in enumerate(stdio):
        os.dup2(fd, target)
    failure = BAD_DIRECTORY
    try:
        os.chdir(cwd)
        failure = BAD_PROGRAM
        pid = os.posix_spawn(program, argv, env, setsid=True, setsigdef=SIGNALS)
    except OSError as error:
        send(line, REPORT.pack(failure, error.errno))
        return
    send(line, REPORT.pack(STARTED, pid))
    # Only the program may hold its pipes and its directory.
    for target, fd in enumerate(stdio):
        os.dup2(child_exits, target)
        os.close(fd)
    os.chdir("/")
    keeper = Keeper(line, pid, child_exits)
    if after_death:
        keeper.listening = False
        due = time.monotonic() + LAST_WORDS
        keeper.empties(lambda: due)
        keeper.end_within(GRACE)
    keeper.keep()


def _outlives_segue(line: socket.socket, busy: tuple[int, int]) -> bool:
    """Wait until Segue has died and the other keepers have ended their trees, or until it calls the wait off."""
    os.close(busy[1])
    send(line, REPORT.pack(STARTED, os.getpid()))
    if receive(line, ORDER.size):
        send(line, REPORT.pack(EXITED, 0))
        return False
    readable([busy[0]], GRACE + PATIENCE + 1)
    return True


def _watch_children() -> tuple[int, int]:
    """A pipe that becomes readable when a child exits."""
    read, write = os.pipe()
    os.set_blocking(write, False)
    signal.set_wakeup_fd(write, warn_on_full_buffer=False)
    return read, write


# The guard.


class Guard:
    """Forks a keeper for each request, and stands in for any keeper that is killed."""

    def __init__(self, line: socket.socket) -> None:
        self.line = line
        self.become_subreaper = _subreaper_call()
        self.become_subreaper()
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.child_exits = _watch_children()
        self.busy = os.pipe()
        """Nothing is written to it. It reads as ended once Segue and every ordinary keeper are gone."""
        self.keepers: dict[int, list[int]] = {}
        """For each keeper, copies of its lock and its line, in the order in which to close them."""

    def serve(self) -> None:
        watched = [self.child_exits[0], self.line.fileno()]
        while self.line.fileno() in watched or self.keepers:
            for fd in readable(watched, None):
                if fd == self.child_exits[0]:
                    os.read(fd, 4096)
                    self.reap()
                elif not self.accept():
                    watched.remove(fd)
                    os.close(self.busy[1])

    def accept(self) -> bool:
        try:
            asked, fds, _, _ = socket.recv_fds(self.line, 1, 5)
        except ConnectionError:
            return False
        if not asked:
            return False
        send(self.line, b"!")
        stdio, held = fds[:3], fds[3:]
        try:
            pid = os.fork()
        except OSError as error:
            with suppress(OSError):
                os.write(held[-1], REPORT.pack(BAD_PROGRAM, error.errno or errno.EAGAIN))
            _close(fds)
            return True
        if pid == 0:
            self.become_keeper(stdio, held)
        self.keepers[pid] = held
        _close(stdio)
        return True

    def become_keeper(self, stdio: list[int], held: list[int]) -> None:
        status = 1
        try:
            self.become_subreaper()
            signal.set_wakeup_fd(-1)
            _close([self.line.detach(), *self.child_exits])
            for others in self.keepers.values():
                _close(others)
            for fd in stdio + held:
                os.set_inheritable(fd, False)
            line = socket.socket(fileno=held[-1])
            run_program(line, stdio, self.busy)
            # The lock before the line: Segue takes the end of the line to mean that both are released.
            _close(held)
            status = 0
        finally:
            os._exit(status)

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = child
                if (held := self.keepers.pop(pid, None)) is not None:
                    if status:
                        end_all(self.orphans, grace=0)
                    _close(held)

    def orphans(self) -> list[int]:
        me = os.getpid()
        found = families(lambda entry: entry.parent == me and entry.pid not in self.keepers)
        return [entry.pid for entry in found if entry.alive]


def _subreaper_call() -> Callable[[], object]:
    """A function that makes its caller, in place of init, the parent of its orphaned descendants."""
    if not LINUX:
        return lambda: None
    import ctypes

    set_child_subreaper = 36
    prctl = ctypes.CDLL(None).prctl
    arguments = [ctypes.c_ulong(number) for number in (1, 0, 0, 0)]
    return lambda: prctl(set_child_subreaper, *arguments)


def serve(marks: Iterable[Mark]) -> None:
    # A guard is no stray: its keepers must be left to finish their work.
    for mark in marks:
        mark.take_off()
    # Whoever signals Segue by name or by cgroup may hit us too. We end when it has.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.chdir("/")
    _close(fd for fd in map(int, os.listdir("/dev/fd")) if fd > 2)
    # Segue may raise its own limit later. Each program gets the one that Segue has at that time.
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (10240 if hard == resource.RLIM_INFINITY else hard, hard))
    line = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)
    Guard(line).serve()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", *marks]:
            serve(map(Mark.parse, marks))
        case ["sweep", mark, owner]:
            Mark.parse(mark).end_bearers(spare=[int(owner)])
    os._exit(0)
