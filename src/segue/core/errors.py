"""Errors, and the signals that unwind a flow without being errors."""

from __future__ import annotations

from collections.abc import Sequence


class SegueError(Exception):
    """The base of every error that Segue raises. `code` is stable; the message is for people."""

    code = "error"


class UsageError(SegueError):
    """Segue was called in a way that cannot work. The command line exits 2 for these."""

    code = "usage"


class NotRecordable(SegueError):
    """A value would not come back from the journal as it went in."""

    code = "not_recordable"


class JournalError(SegueError):
    """The journal cannot be read or written."""

    code = "journal"


class RunBusy(SegueError):
    """Another process owns the run."""

    code = "run_busy"


class AlreadyAnswered(UsageError):
    """Somebody else's answer to the question came first."""

    code = "already_answered"


class NeedsPerson(UsageError):
    """Only a person may approve a command or a diff, or consent to dropping finished work."""

    code = "needs_person"


class TimedOut(SegueError):
    """A turn, command or question passed its time limit."""

    code = "timed_out"


class BudgetExceeded(SegueError):
    """A `budget` block, or a branch's share of one, has reached its limit."""

    code = "budget_exceeded"
    budget = ""
    """Which one, by an id that is the same in every attempt."""
    exceptions: Sequence[Exception] = ()
    """Those of the branches, where it ended several of a `parallel`."""


class StartFailed(SegueError):
    """A program could not be started."""

    code = "start_failed"


class WorkerFailed(SegueError):
    """A worker on another machine could not take a step, or workers kept being lost in the middle of it."""

    code = "worker_failed"


class Unwind(BaseException):
    """Ends a branch early. Not an `Exception`, so that a flow's handlers let it pass."""

    status = "stopped"


class Stopped(Unwind):
    """The run was told to stop."""


class Waiting(Unwind):
    """The branch needs a person, and nobody is attached."""

    status = "waiting"


class Cancelled(Unwind):
    """A sibling failed under `parallel(errors="cancel")`."""

    status = "cancelled"
