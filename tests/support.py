"""Runs the real command line on flow files, in an environment that holds no login and no key."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

from segue import flow
from segue.core.journal import Journal
from segue.testing import ScriptedAgent

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell or signals")

HEADER = '''\
import os, signal, sys, time
from pathlib import Path
from segue import *

def note(text):
    with open(NOTES, "a") as file:
        file.write(f"{text}\\n")

def crash(name="crash"):
    """Die as by kill -9, the first time only."""
    if not (flag := Path(NOTES).with_name(name)).exists():
        flag.touch()
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

NOTES = os.environ["NOTES"]
'''


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def of_type(events, type, **fields):
    return [event for event in events if event["type"] == type and fields.items() <= event.items()]


def scripted(body, replies=(), **options):
    """Run a function as a flow, in this process. The `Run` also has the `prompts` and `events`."""
    script = replies if isinstance(replies, ScriptedAgent) else ScriptedAgent(replies)

    @flow
    def main():
        return body()

    events = []
    ended = main.run(agent=script, on_event=events.append, **options)
    ended.prompts, ended.events = script.prompts, events
    return ended


def journal(run):
    """All the events of a run of this process."""
    with Journal.here() as stored:
        return list(stored.events(stored.run(run)))


class Project:
    def __init__(self, root):
        self.root, self.folder = root, root / "project"
        self.folder.mkdir(exist_ok=True)
        (root / "home").mkdir(exist_ok=True)
        (root / "bin").mkdir(exist_ok=True)
        folders = [root / "bin", Path(sys.executable).parent, Path(shutil.which("git")).parent, "/usr/bin", "/bin"]
        self.env = {"PATH": os.pathsep.join(map(str, folders)), "HOME": str(root / "home"), "TMPDIR": str(root)}
        self.env |= {name: os.environ[name] for name in ("SYSTEMROOT", "COMSPEC", "PATHEXT") if name in os.environ}
        self._ours = {"SEGUE_HOME": str(root / "state"), "NOTES": str(root / "notes"), "PYTHONUTF8": "1"}
        self._started = []

    @property
    def environ(self):
        return self.env | self._ours

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.communicate()

    def write(self, code, name="flow.py", header=HEADER):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(header + textwrap.dedent(code), encoding="utf-8")

    def edit(self, old, new, name="flow.py"):
        path = self.folder / name
        text = path.read_text(encoding="utf-8")
        assert old in text
        path.write_text(text.replace(old, new), encoding="utf-8")

    def start(self, *args, program=("-P", "-m", "segue"), **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.folder}
        argv = [sys.executable, *program, *map(str, args)]
        process = subprocess.Popen(argv, env=self.environ, encoding="utf-8", **pipes | options)
        self._started.append(process)
        return process

    def segue(self, *args, expect=0, input=None, **options):
        """Run a command to its end. An `expect` of None takes any exit code."""
        process = self.start(*args, **options | ({} if input is None else {"stdin": subprocess.PIPE}))
        stdout, stderr = process.communicate(input, timeout=150)
        self._started.remove(process)
        assert expect in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
        assert "Traceback (most recent call last)" not in stderr or "AssertionError" in stderr, stderr
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def run(self, *args, **options):
        return self.segue("run", "flow.py", "--id", "r", *args, **options)

    def resume(self, *args, **options):
        return self.segue("resume", "r", *args, **options)

    def crash(self, *args):
        """Run a flow that calls `crash()`."""
        assert self.run(*args, expect=None).returncode in (-9, 15)

    def git(self, *args, cwd=None):
        who = ["-c", "user.name=Tester", "-c", "user.email=tester@localhost", "-c", "protocol.file.allow=always"]
        done = subprocess.run(["git", *who, *map(str, args)], cwd=cwd or self.folder, env=self.env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def repository(self, files=None):
        """Make it a checkout with one commit. The flow's file is left untracked."""
        self.git("init", "-qb", "main")
        self.put({"a.txt": "one\ntwo\nthree\nfour\nfive\nsix\n", ".gitignore": ".env\nbuild/\n"} | (files or {}))
        self.git("add", "-A")
        self.git("commit", "-qm", "First")
        return self

    def put(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name):
        return (self.folder / name).read_text() if (self.folder / name).exists() else None

    def flow(self, body, more=""):
        """Write a flow with this body, after other definitions."""
        lines = textwrap.indent(textwrap.dedent(body).strip(), "    ")
        self.write(f"{textwrap.dedent(more)}\n@flow\ndef main():\n{lines}\n")

    def notes(self):
        """What the flow has noted since the last call."""
        path = self.root / "notes"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return lines

    def noted(self, text):
        path = self.root / "notes"
        return path.exists() and text in path.read_text()

    def events(self, run="r"):
        return [json.loads(line) for line in self.segue("logs", run, "--json").stdout.splitlines()]

    def state(self, run="r"):
        return json.loads(self.segue("show", run, "--json").stdout)

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in (self.root / "state").rglob("*") if path.is_file())
