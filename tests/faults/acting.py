"""What a generated step does, in the flow's process or as a program of its own.

Every step hashes the files of all the writing steps before it. It learns their names behind Segue's back, so only
the replay rules can keep its result fresh. A turn also hashes the conversation that its agent really has.
"""

import _thread
import contextlib
import hashlib
import os
import sys
import time

ORDERS = "FAULTS_ORDERS"
"""The variable that names the world's folder, the run's process, and what is to befall it when."""
WRITING = ("write", "fail", "run", "turn", "land")


def world(*path):
    return os.path.join(os.environ[ORDERS].split("\n")[0], *path)


def read(path):
    with open(path) as file:
        return file.read()


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


def digest(*values):
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def note(*words):
    """Add a line to the log. The blow falls at one of these lines, or a moment after it."""
    with open(world("log"), "a") as log:
        log.write(" ".join(words) + "\n")
    _, pid, line, delay, *disks = os.environ[ORDERS].split("\n")
    if 0 < int(line) <= read(world("log")).count("\n"):
        blow = (int(pid), float(delay), disks)
        _thread.start_new_thread(strike, blow) if float(delay) else strike(*blow)


def strike(pid, delay, disks):
    """Fill up some disks, or else kill the run."""
    time.sleep(delay)
    if not disks:
        os.kill(pid, 9)
    for disk in disks:
        with open(world(disk, "ballast"), "ab", buffering=0) as ballast, contextlib.suppress(OSError):
            while True:
                ballast.write(bytes(65536))


def act(folder, kind, name, version, *conversation):
    note("began", name, kind)
    files = os.path.join(folder, "files")
    seen = [read(os.path.join(files, each)) for each in read(world("before", name)).split()]
    if os.path.exists(world("exact")):  # Nothing else may be there: no sibling's work, nor a later or retired step's.
        there = os.listdir(files) if os.path.isdir(files) else ()
        seen.append(sorted(each for each in there if each.startswith("top") and each != name))
    value = digest(name, str(version), seen, conversation)
    if kind in WRITING:
        os.makedirs(files, exist_ok=True)
        write(os.path.join(files, name), value)
        write(os.path.join(files, f"last-in-{name.rpartition('-')[0]}"), value)
    note("acted", name)
    if kind == "fail":
        raise KeyError(value)
    return value


if __name__ == "__main__":
    if hasattr(os, "posix_spawnp"):  # A daemon, which nothing but the guard will end.
        quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
        os.posix_spawnp("sleep", ["sleep", "120"], os.environ, file_actions=quiet, setsid=True)
    print(f"<{act('.', *sys.argv[1:])}>")
