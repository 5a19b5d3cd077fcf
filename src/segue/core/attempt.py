"""One attempt at a run: from taking its lock to its `run_done`."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol, TypeVar

from segue.core import home, presence, questions, resume, source
from segue.core.allowances import MEASURES, checked_limits
from segue.core.branch import Branch
from segue.core.budgets import DEFAULT_TURNS, Budgets
from segue.core.errors import BudgetExceeded, JournalError, SegueError, Stopped, UsageError, Waiting
from segue.core.events import EventLog
from segue.core.failures import Handlers, chosen_exit_code, describe_error
from segue.core.files import Files
from segue.core.history import Stretches
from segue.core.inputs import Aliases, aliases
from segue.core.journal import Journal, RunRow
from segue.core.memory import Memory
from segue.core.options import Options
from segue.core.recording import ROOT
from segue.core.replay import Replay
from segue.core.secrets import Secrets
from segue.core.span import Span, status_of
from segue.core.styles import Style
from segue.core.tally import Tally
from segue.core.values import dumps, for_display

_TICK_SECONDS = 0.05
_MOST_RESTARTS = 100


class Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)


class Attempt:
    """The caller holds the run's lock, from before this is made until after `end`."""

    def __init__(self, journal: Journal, run: RunRow, lock: int | None, style: Style, options: Options) -> None:
        self.lock, self.style, self.options, self.dry_run = lock, style, options, options.dry_run
        self.number = run.attempts + 1
        self.setup = dict(run.setup)
        self.cwd = Path(self.setup.setdefault("cwd", os.getcwd()))
        self.folder = journal.folder
        """The project's, in the state directory."""
        self.secrets = Secrets.of(self.setup.setdefault("salt", os.urandom(8).hex()), os.environ)
        self.first_seq = journal.last_seq(run)
        self.is_flow = True
        self._attended = False
        self.tally, self.memory = Tally(), Memory(None)
        self.config: object = None
        """The user's settings, which are not the core's to read."""
        self.executor: Any = None
        """What runs turns and commands on other machines. That is not the core's to call."""
        self.budgets = Budgets(self, {})
        self.replay: Replay | None = None
        self.files: Files | None = None
        self.open_files: Callable[[Attempt], object] | None = None
        """Sets `files` from the recording."""
        self.restart: str | None = None
        """Why the flow must run again from the top, once nothing is running."""
        self.on_restart: Callable[[], None] = lambda: None
        self.report: dict[str, Any] | None = None
        self.keyboard_interrupt: BaseException | None = None
        self.journal_error: JournalError | None = None
        self.outcome: dict[str, Any] | None = None
        """The fields of `run_done`, once it has ended."""
        self.span: Span = None  # type: ignore[assignment]  # Until `begin`.
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._shared: dict[Hashable, Any] = {}
        self._stop_reason: str | None = None
        self._stored = journal, run
        self.journal, self.run = _scratch_copy(journal, run) if self.dry_run else self._stored
        self.log = EventLog(self.journal, self.run, self.first_seq)
        self._start_over()

    # Life

    def load(self, file: str | None, changed_arguments: list[str], limits: Mapping[str, float], settings: str) -> None:
        """Read what earlier attempts recorded. `limits` apply where no flag, now or earlier, says otherwise.

        `settings` is a digest of the user's, so that a resume can name them as the cause of a change.
        """
        flags = {each: getattr(self.options, f"max_{each}") for each in MEASURES}
        lifted = {each: None for each, limit in flags.items() if limit == math.inf}
        self.setup["limits"] = self.setup.get("limits", {}) | checked_limits(flags | lifted) | lifted
        self.budgets = Budgets(self, checked_limits({"turns": DEFAULT_TURNS, **limits, **self.setup["limits"]}))
        if self.first_seq:
            self.replay = resume.first_replay(self, *self._stored, changed_arguments, file, settings)
            self.tally, self.memory = Tally(self.replay.recording.usage), Memory(self.replay.recording)
            self.budgets.load(self.replay.recording, first=True)
            self._start_over()
        elif self.options.from_step is not None:
            raise UsageError(f"Run {self.run.id} has no steps yet, so there is none to run again.")
        self.setup |= {"file": file, "settings": settings}

    def begin(self, **described: Any) -> None:
        self.setup["sources"] = source.snapshot(self.setup.get("sources", ()))
        self.journal.sql("DELETE FROM questions WHERE run = ? AND answer IS NULL", self.run.number)
        self.journal.update(self.run, status="running", attempts=self.number, stop=0, setup=self.setup)
        fields = {"attempt": self.number, "dry_run": self.dry_run, "usage": asdict(self.tally.usage)}
        fields["limits"] = self.budgets.run.limits
        self.root.span = self.span = Span(self.root, "run", self.run.flow, fields | described)
        self._ticker = threading.Thread(target=self._tick, name="segue-journal", daemon=True)
        self._ticker.start()

    def execute(self, body: Callable[[], Any]) -> None:
        """Run the flow as the root branch. If the files have to change under replayed steps, run it again."""
        places = {str(home.project_root(self.cwd)): "<project>"}
        places |= {str(home.worktree_folder(self.folder, self.run.id)): "<worktrees>"} if self.folder else {}
        token = aliases.set(Aliases(places | self.secrets.keys))
        try:
            for restarts in itertools.count():
                self._run_root(body)
                again = isinstance(self.root.error, Waiting) or (self.restart and not self.root.error)
                if not (again and restarts < _MOST_RESTARTS and self._restarted()):
                    break
        finally:
            aliases.reset(token)

    def stop(self, reason: str) -> None:
        """From any thread. Turns and commands are interrupted; a running `@step` is left to finish."""
        with self._lock:
            if self._stop_reason or self._ended.is_set():
                return
            self._stop_reason = reason
        if self.span:
            self.span.emit("stopping", {"reason": reason})
        self.root.interrupt(Stopped(reason))

    def end(self, abandon: bool = False) -> None:
        """Write the attempt's last event. With `abandon`, do so although steps are still running."""
        with self._lock:
            if self._ended.is_set():
                return
            self._ended.set()
        self.root.done = not abandon
        self._ticker.join()
        for resource in reversed(self._shared.values()):
            resource.close()
        error, kept = Stopped() if abandon else self.root.error, {}
        try:
            kept = self.files.close(finished=not error) if self.files and not abandon else {}
        except (SegueError, OSError, Stopped) as failure:  # Work that could not be put away is not done.
            error = self.root.error = error or failure
        self.outcome = fields = self._conclude(error) | kept
        self.budgets.note_clocks()
        if error and status_of(error) == "failed":
            self.span.emit("escaped", None, key="escaped", form="run", body=dumps(self.handlers.escape(error)))
        if not error:  # Consent was for this edit, and the edit is taken.
            self.setup |= {"edits": {}, "grant": {"kept_through": self.setup.get("grant", {}).get("kept_through", 0)}}
        self.span.branch = self.root
        self.span.end(error, fields)
        try:
            self.log.flush()
            self.journal.update(self.run, status=fields["status"], usage=fields["usage"], setup=self.setup)
        except JournalError as failure:
            self.journal_error = self.journal_error or failure

    # What steps need

    @property
    def attended(self) -> bool:
        """Whether a person is there to answer: at this process's terminal, which sets it, or at a dashboard."""
        return self._attended or presence.is_watched(self.journal, self.run.id)

    @attended.setter
    def attended(self, here: bool) -> None:
        self._attended = here

    def flush(self, through: int = 0) -> None:
        """Work must not go on unrecorded, so a journal that cannot be written stops the run."""
        try:
            self.log.flush(through)
        except JournalError as error:
            self._lose_journal(error)
            raise Stopped(str(error)) from None

    def sync(self, branch: Branch) -> None:
        """Put the record on disk, in one commit with those of branches that finish at the same moment."""
        record = self.log.seq
        if branch.parent or branch.children:
            self.style.let_others_run()
        self.flush(record)

    def save(self, **setup: Any) -> None:
        with self._lock:
            self.setup |= setup
            self.journal.update(self.run, setup=dict(self.setup))

    def shared(self, key: Hashable, make: Callable[[], C]) -> C:
        """One object for each key, closed when the attempt ends."""
        with self._lock:
            if key not in self._shared:
                self._shared[key] = make()
            made: C = self._shared[key]
            return made

    # Private

    def _start_over(self) -> None:
        self.stretches, self.handlers = Stretches(), Handlers()
        self.once_keys: dict[str, object] = {}
        self.collected: list[tuple[str, Exception]] = []
        self.tally.forget_reuse()
        self._new_root()

    def _new_root(self) -> Branch:
        root = self.root = Branch(self, None, ROOT, self.run.flow)
        root.halt = Stopped(self._stop_reason) if self._stop_reason else None
        return root

    def _run_root(self, body: Callable[[], Any]) -> None:
        self.root.enter()
        value, error = None, None
        try:
            self.root.check()
            if self.open_files and self.replay and self.replay.recording.files:
                self.open_files(self)
            value = body()
        except BaseException as raised:
            error = raised
        self.root.leave(value, error)

    def _restarted(self) -> bool:
        waited, root = self.root, self._new_root()  # One that has not been halted, so that it can ask.
        root.secrets, root.value, root.error = waited.secrets, waited.value, waited.error
        try:
            if self.replay and self.replay.consent.holding:
                self.restart = "steps were retired, and the files follow" if self.replay.settle(root) else None
            if not self.restart or self.dry_run:
                return False
            files, self.files = self.files, None
            if files:
                self.style.blocking(lambda: files.close(finished=False), None)
            self.span.emit("restart", {"reason": self.restart})
            self.flush()
            self.replay, self.restart = resume.replay_again(self), None
            self.budgets.load(self.replay.recording, first=False)
            self.on_restart()
        except BaseException as error:
            root.error = root.halt or error
            return False
        self._start_over()
        return True

    def _conclude(self, error: BaseException | None) -> dict[str, Any]:
        status = "partial" if not error and self.collected else status_of(error)
        measure = self.budgets.reached
        reason = self.budgets.run.used(measure) + self.budgets.reached_by if measure else self._stop_reason
        if isinstance(error, BudgetExceeded):
            status, measure, reason = "stopped", None, str(error)
        holding = self.replay and self.replay.consent.holding and (self.dry_run or status == "waiting")
        open_questions = []
        with contextlib.suppress(JournalError):
            open_questions = questions.open_questions(self.journal, self.run) if status == "waiting" else []
        return {
            "status": status,
            "result": for_display(self.root.value),
            **self.tally.totals(),
            "failures": [{"name": name, "error": describe_error(each)} for name, each in self.collected],
            "questions": open_questions,
            "plan": self.replay.consent.plan() if self.replay and holding else None,
            "reason": reason if status == "stopped" else None,
            "limit": f"--max-{measure}" if measure and status == "stopped" else None,
            "limits": self.budgets.run.limits,
            "dry_run": self.dry_run,
        } | ({"exit_code": code} if (code := chosen_exit_code(error)) else {})

    def _tick(self) -> None:
        """Write what nobody had to wait for, such as streamed text, and hear `segue stop`."""
        usage, then, ticks = self.tally.usage, time.monotonic(), itertools.count()
        while not self._ended.wait(_TICK_SECONDS):
            try:
                before, then = then, time.monotonic()
                self.budgets.tick(then - before)
                if next(ticks) % 20 == 0 and self.budgets.is_timed:  # So that a kill gives back a second at most.
                    self.budgets.note_clocks()
                    self.save()
                self.log.flush()
                if self.journal.sql("SELECT stop FROM runs WHERE number = ?", self.run.number) == [(1,)]:
                    self.stop("asked to by `segue stop`")
                if usage != (usage := self.tally.usage):
                    self.journal.update(self.run, usage=asdict(usage))
            except JournalError as error:
                self._lose_journal(error)

    def _lose_journal(self, error: JournalError) -> None:
        self.journal_error = self.journal_error or error
        self.stop("the journal cannot be written")


def _scratch_copy(journal: Journal, run: RunRow) -> tuple[Journal, RunRow]:
    """Where a dry run writes, so that it changes nothing."""
    scratch = Journal(None)
    copy = scratch.add_run(run.id, run.flow)
    for id, answer in questions.answered(journal, run).items():
        scratch.sql("INSERT INTO questions VALUES (?, ?, '{}', ?)", copy.number, id, answer)
    return scratch, copy
