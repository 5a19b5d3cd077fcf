"""One run of a generated program over many attempts, and the judge of what it does."""

import contextlib
import json
import math
import multiprocessing
import re
import shutil
import sqlite3
import subprocess
import sys
from dataclasses import dataclass

import psutil
from faults import acting, generated, programs
from faults.talkers import TOKENS
from support import alive, eventually

from segue.core import questions
from segue.core.journal import Journal
from segue.core.lock import RunLock
from segue.testing.programs import isolated

FAULTS = (
    "steps lost",
    "finished steps repeated",
    "stale results",
    "files that differ from a fresh run's",
    "surviving processes",
    "finished turns left out of the cost",
    "turns begun past a budget",
    "resumes that failed, hung or asked for consent again",
    "errors that did not name their cause",
)
LOST, REPEATED, STALE, FILES, SURVIVORS, UNCOUNTED, OVERSPENT, STUCK, UNEXPLAINED = FAULTS

processes = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
if sys.platform != "win32":
    processes.set_forkserver_preload(["pytest", "segue.aio", "segue.extend", "segue.agents.agent", "jsonschema"])


@dataclass(frozen=True)
class Kind:
    is_async: bool
    in_git: bool
    agent: str | None = None
    """A real one, in place of the `Talker`."""
    exact: bool = False
    """For a checkout in which no step writes beside a merge. Where one does, the two fall together."""


class World:
    def __init__(self, folder, kind, model, faults):
        """What goes wrong is added to `faults`, as pairs of a name and a detail."""
        self.folder, self.kind, self.model, self.faults, self.kills = folder, kind, model, faults, 0
        self.finished = {}
        """The signature of each step that the flow has had a result from, and that no edit has touched since."""
        self.turns, self.cut_short = 0, set()
        for name in ("project", "talks", "before"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        program = isolated(kind.agent or "api", model, folder / "home")
        self.environ = program.environ | {"SEGUE_HOME": str(folder / "state")}
        self.options = {"agent": kind.agent, "model": program.model} if kind.agent else {}
        if kind.exact:
            (folder / "exact").touch()
        if kind.in_git:
            subprocess.run(["git", "init", "-q"], cwd=folder / "project", check=True)

    def attempt(self, program, edited=False, blow=(0, 0), **limits):
        """Returns how it ended, or None if it was killed. `blow` is a line of the log, a delay and any disks to fill."""
        program = programs.in_git(program) if self.kind.in_git else program
        (self.folder / "program.py").write_text(f"PROGRAM = {program!r}")
        (self.folder / "log").write_text("")
        (file := self.folder / "outcome").unlink(missing_ok=True)
        options = self.options | {"rewind": edited, "max_turns": math.inf, "max_tokens": math.inf} | limits
        arguments = (str(self.folder), self.environ, self.kind.is_async, blow, options)
        (process := processes.Process(target=generated.attempt, args=arguments)).start()
        process.join(150)
        exit_code = process.exitcode
        process.kill()
        self._find_survivors()
        outcome = json.loads(file.read_text()) if file.exists() else None
        self.kills += not outcome
        self._read_log(programs.signatures(program), options["max_turns"], killed=not outcome)
        self._judge(outcome, exit_code, limits, disk_filled=len(blow) > 2)
        return outcome

    def finish(self, program, edited=False):
        """Answer its questions until it completes, and return its result."""
        while (outcome := self.attempt(program, edited)) and outcome["status"] == "waiting" and self.answer():
            edited = False
        return outcome and outcome["result"]

    def answer(self, which=lambda: True):
        """Returns whether any question was open."""
        with Journal(next(self.folder.glob("state/**/journal.db")).parent) as journal:
            for question in (asked := questions.open_questions(journal, run := journal.run("r"))):
                name = question["text"].split()[0]
                if name in self.finished:
                    self.faults.append((REPEATED, f"{name} was asked again"))
                if which():
                    questions.answer(journal, run, question["question_id"], (self.folder / "before" / name).read_text())
        return bool(asked)

    def compare(self, program, edited=False):
        """Finish the run, and set it beside a fresh one."""
        fresh = World(self.folder.with_name("fresh"), self.kind, self.model, self.faults)
        if (result := self.finish(program, edited)) != (expected := fresh.finish(program)):
            self.faults.append((STALE, f"{result} != {expected}"))
        files, wanted = self.files(), fresh.files()
        # Outside git nothing is rewound, so a deleted step's file stays.
        names = {*files, *wanted} if self.kind.in_git else {name for name in wanted if name.startswith("top")}
        self.faults += [(FILES, name) for name in names if files.get(name) != wanted.get(name)]

    def files(self):
        return {path.name: path.read_text() for path in (self.folder / "project" / "files").glob("*")}

    def _judge(self, outcome, exit_code, limits, disk_filled):
        if not outcome:
            if exit_code not in (-9, 9):
                self.faults.append((STUCK, f"exit code {exit_code}"))
            return
        if disk_filled and outcome["status"] in ("failed", "refused", "stopped"):
            if not re.search("No space left|disk space", outcome["error"]):
                self.faults.append((UNEXPLAINED, outcome["error"]))
            return
        if outcome["plan"] or outcome["status"] not in ("completed", "waiting", *["stopped"] * bool(limits)):
            self.faults.append((STUCK, outcome))
        missing = self.turns - outcome.get("tokens", 0) // (TOKENS * (2 if self.kind.agent else 1))
        self.faults += [(UNCOUNTED, outcome)] * missing

    def _read_log(self, signatures, max_turns, killed):
        self.finished = {name: each for name, each in self.finished.items() if signatures.get(name) == each}
        recorded, room, paying = self._recorded(), max_turns - self.turns, set()
        reached = set()
        for what, name, *more in map(str.split, (self.folder / "log").read_text().splitlines()):
            if what == "began" and name in self.finished:
                self.faults.append((REPEATED, name))
            if what == "began" and more[0] in programs.TURNS:
                if name not in self.cut_short and (room := room - 1) < 0:
                    self.faults.append((OVERSPENT, name))
                paying.add(name)
                self.cut_short.add(name)
            if what == "reached":
                reached.add(name)
            if what == "got":
                reached.discard(name)
                if more[0] not in recorded:
                    self.faults.append((LOST, name))
                if self.kind.exact or not self.kind.in_git:
                    self.finished[name] = signatures[name]
                self.turns += name in paying
                paying.discard(name)
                self.cut_short.discard(name)
        if killed:  # A turn may have been counted, and not yet have begun.
            self.cut_short |= reached

    def _recorded(self):
        """The results in the journal, read from a copy, so that the resume finds the files as the kill left them."""
        shutil.rmtree(copy := self.folder / "copy", ignore_errors=True)
        copy.mkdir()
        for file in self.folder.glob("state/**/journal.db*"):
            shutil.copy(file, copy)
        with contextlib.closing(sqlite3.connect(copy / "journal.db")) as journal:
            return "".join(body for (body,) in journal.execute("SELECT body FROM events WHERE type LIKE '%_done'"))

    def _find_survivors(self):
        """The promise is that there are none once the run's lock is free."""
        eventually(lambda: not any(RunLock(path).is_held() for path in self.folder.glob("state/**/locks/1")))
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(acting.ORDERS, "").startswith(f"{self.folder}\n"):
                    self._must_be_gone(process)

    def _must_be_gone(self, process):
        if "guard.serving" in " ".join(command := process.cmdline()):  # It frees the lock as it exits.
            eventually(lambda: not alive(process.pid))
        elif command:
            self.faults.append((SURVIVORS, command))
            process.kill()


def account(faults, tried, record_property):
    """Put the counts in the campaign's table, and fail on any fault."""
    for each in (*tried.items(), *((each, sum(fault == each for fault, _ in faults)) for each in FAULTS)):
        record_property(*each)
    assert not faults, "\n".join(f"{fault}: {detail}" for fault, detail in faults)
