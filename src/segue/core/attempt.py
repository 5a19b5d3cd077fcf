"""One attempt at a run: from taking its lock to its `run_done`."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from segue.core import questions, source
from segue.core.branch import Branch
from segue.core.consent import Consent, Grant, changed_files
from segue.core.errors import JournalError, Stopped, UsageError
from segue.core.events import EventLog
from segue.core.failures import Handlers, describe_error
from segue.core.history import Stretches
from segue.core.inputs import digest
from segue.core.journal import Journal, RunRow
from segue.core.recording import NO_USAGE, ROOT, Record, Recording
from segue.core.replay import Replay
from segue.core.secrets import Secrets, keys_in
from segue.core.span import Span, status_of
from segue.core.styles import Style
from segue.core.usage import Usage
from segue.core.values import dumps, for_display
from segue.core.work import Live, Work

_TICK_SECONDS = 0.05


class Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)


@dataclass
class Options:
    """How an attempt is to go. None of it is an input to any step."""

    yes: bool = False
    keep_done: bool = False
    retry_failed: bool = False
    from_step: str | int | None = None
    dry_run: bool = False
    raw: bool = False
    stand_in: Any = None
    """A driver that takes the place of every agent."""


class Attempt:
    """The caller holds the run's lock, from before this is made until after `end`."""

    def __init__(self, journal: Journal, run: RunRow, lock: int | None, style: Style, options: Options) -> None:
        self.lock, self.style, self.options, self.dry_run = lock, style, options, options.dry_run
        self.number = run.attempts + 1
        self.setup = dict(run.setup)
        self.cwd = Path(self.setup.setdefault("cwd", os.getcwd()))
        self.secrets = Secrets(self.setup.setdefault("salt", os.urandom(8).hex())).adding(keys_in(os.environ))
        self.first_seq = journal.last_seq(run)
        self.attended = False
        """Whether a person is there to answer."""
        self.stretches, self.handlers = Stretches(), Handlers()
        self.once_keys: dict[str, object] = {}
        self.collected: list[tuple[str, Exception]] = []
        self.report: dict[str, Any] | None = None
        self.running_usage: dict[int, Usage] = {}
        self.keyboard_interrupt: BaseException | None = None
        self.journal_error: JournalError | None = None
        self.outcome: dict[str, Any] | None = None
        """The fields of `run_done`, once it has ended."""
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._shared: dict[Hashable, Any] = {}
        self._noted: set[str] = set()
        self._ran, self._reused = itertools.count(), itertools.count()
        self._spent = self._saved = NO_USAGE
        self._stop_reason: str | None = None
        self._pinned: set[int] = set()
        self._redo: Record | None = None
        self.replay = self._load(journal, run) if self.first_seq else None
        if options.from_step is not None and not self.replay:
            raise UsageError(f"Run {run.id} has no steps yet, so there is none to run again.")
        self.journal, self.run = (journal, run) if not self.dry_run else _scratch_copy(journal, run)
        self.log = EventLog(self.journal, self.run, self.first_seq)
        self.root = Branch(self, None, ROOT, run.flow)

    # Life

    def begin(self, **described: Any) -> None:
        self.setup["sources"] = source.snapshot(self.setup.get("sources", ()))
        self.journal.sql("DELETE FROM questions WHERE run = ? AND answer IS NULL", self.run.number)
        self.journal.update(self.run, status="running", attempts=self.number, stop=0, setup=self.setup)
        fields = {"attempt": self.number, "dry_run": self.dry_run, "usage": asdict(self.usage)}
        self.root.span = self._span = Span(self.root, "run", self.run.flow, fields | described)
        self._ticker = threading.Thread(target=self._tick, name="segue-journal", daemon=True)
        self._ticker.start()

    def execute(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Run the flow's body as the root branch."""
        self.root.enter()
        value, error = None, None
        try:
            self.root.check()
            value = self.style.call(function, args, kwargs)
        except BaseException as raised:
            error = raised
        self.root.leave(value, error)

    def stop(self, reason: str) -> None:
        """From any thread. Turns and commands are interrupted; a running `@step` is left to finish."""
        with self._lock:
            if self._stop_reason or self.outcome:
                return
            self._stop_reason = reason
        if self.root.span:
            self.root.span.emit("stopping", {"reason": reason})
        self.root.interrupt(Stopped(reason))

    def end(self, abandon: bool = False) -> None:
        """Write the attempt's last event. With `abandon`, do so although steps are still running."""
        with self._lock:
            if self.outcome:
                return
            error = Stopped() if abandon else self.root.error
            self.outcome = fields = self._conclude(error)
        self.root.done = not abandon
        self._ended.set()
        self._ticker.join()
        for resource in reversed(self._shared.values()):
            resource.close()
        if fields["status"] == "failed" and error:
            self._span.emit("escaped", None, key="escaped", form="run", body=dumps(self.handlers.escape(error)))
        self._span.end(error, fields)
        try:
            self.log.flush()
            setup = self.setup if error else self.setup | {"edited": []}
            self.journal.update(self.run, status=fields["status"], usage=fields["usage"], setup=setup)
        except JournalError as failure:
            self.journal_error = self.journal_error or failure

    # What steps need

    def flush(self) -> None:
        """Work must not go on unrecorded, so a journal that cannot be written stops the run."""
        try:
            self.log.flush()
        except JournalError as error:
            self._lose_journal(error)
            raise Stopped(str(error)) from None

    def sync(self, branch: Branch) -> None:
        """Put the record on disk, in one commit with those of branches that finish at the same moment."""
        if branch.parent or branch.children:
            self.style.let_others_run()
        self.flush()

    def save(self, **setup: Any) -> None:
        with self._lock:
            self.setup |= setup
            self.journal.update(self.run, setup=self.setup)

    def shared(self, key: Hashable, make: Callable[[], C]) -> C:
        """One object for each key, closed when the attempt ends."""
        with self._lock:
            if key not in self._shared:
                self._shared[key] = make()
            made: C = self._shared[key]
            return made

    def may_reuse(self, record: Record, work: Work) -> bool:
        return record is not self._redo and (not work.fresh or record.id in self._pinned)

    def note_source(self, branch: Branch, text: str) -> None:
        """Keep a step's code, once, to show what changed in it later."""
        if text not in self._noted:
            self._noted.add(text)
            if not (self.replay and digest(text) in self.replay.recording.sources):
                branch.span.emit("source", None, key=digest(text), body=dumps(branch.secrets.hide(text)))

    def count_reused(self, usage: Usage) -> None:
        next(self._reused)
        if usage is not NO_USAGE:
            with self._lock:
                self._saved += usage

    def count_spent(self, live: Live, finished: bool) -> None:
        if finished:
            next(self._ran)
        if live.usage is not NO_USAGE:
            with self._lock:
                self._spent += self.running_usage.pop(live.id)

    @property
    def usage(self) -> Usage:
        """The whole run's, over all attempts."""
        with self._lock:
            return sum(list(self.running_usage.values()), self._spent)

    # Private

    def _load(self, journal: Journal, run: RunRow) -> Replay:
        options = self.options
        recording = Recording.load(journal, run, options.retry_failed)
        self._spent = recording.usage
        files = changed_files(self.setup.get("sources", {}))
        grant = Grant() if files else Grant(**self.setup.get("grant", {}))
        files = sorted({*files, *self.setup.get("edited", ())})  # An edit counts until the run has taken it.
        flags = ["--retry-failed"] if options.retry_failed else []
        if options.from_step is not None:
            self._redo = recording.find(options.from_step)
            self._redo.node.result = None
            flags += ["--from", str(self._redo.id)]
        # Choosing a step to rerun is consent for what follows it, but not for what an edit would cost.
        if options.yes or options.keep_done or (self._redo and not files):
            grant = Grant(self.first_seq, options.keep_done or (grant.keep_done and not options.yes))
        self.setup |= {"grant": asdict(grant), "edited": [] if grant.through else files}
        # An answer was given to what the fresh steps read then, so they are not read again to deliver it.
        if answers := questions.answered(journal, run):
            for record in recording.by_key.values():
                if (
                    record.form == "open"
                    and (saved := record.checkpoint)
                    and answers.keys() & saved.get("questions", {}).values()
                ):
                    self._pinned.update(saved.get("fresh", ()))
        shown = [os.path.relpath(path, self.cwd) if path.startswith(str(self.cwd)) else path for path in files]
        return Replay(recording, Consent(recording, grant, shown, flags, preview=self.dry_run))

    def _conclude(self, error: BaseException | None) -> dict[str, Any]:
        status = "partial" if not error and self.collected else status_of(error)
        holding = self.replay and self.replay.consent.holding and (self.dry_run or status == "waiting")
        open_questions = []
        with contextlib.suppress(JournalError):
            open_questions = questions.open_questions(self.journal, self.run) if status == "waiting" else []
        return {
            "status": status,
            "result": for_display(self.root.value),
            "usage": asdict(self.usage),
            "ran": next(self._ran),
            "reused": next(self._reused),
            "saved": asdict(self._saved),
            "failures": [{"name": name, "error": describe_error(each)} for name, each in self.collected],
            "questions": open_questions,
            "plan": self.replay.consent.plan() if self.replay and holding else None,
            "reason": self._stop_reason if status == "stopped" else None,
            "dry_run": self.dry_run,
        }

    def _tick(self) -> None:
        """Write what nobody had to wait for, such as streamed text, and hear `segue stop`."""
        usage = self.usage
        while not self._ended.wait(_TICK_SECONDS):
            try:
                self.log.flush()
                if self.journal.sql("SELECT stop FROM runs WHERE number = ?", self.run.number) == [(1,)]:
                    self.stop("asked to by `segue stop`")
                if usage != (usage := self.usage):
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
