"""Runs the user's `notify` command when a run asks a question, and when an attempt ends or dies."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from segue.core.attempt import Attempt
from segue.core.journal import Event
from segue.terminal.text import one_line

PATIENCE_SECONDS = 2
"""A question that is answered at once, or that ends the run as `waiting`, needs no notice of its own."""
LONGEST_SECONDS = 10
_WITNESS = "import sys; notices = sys.stdin.readlines(); import segue.notify; segue.notify.send_last(notices)"
"""It gets to the end of its input only if the run's process goes without killing it."""


@contextlib.contextmanager
def notifying(attempt: Attempt, command: Sequence[str]) -> Iterator[None]:
    """Leave this block once the run's lock is free, so that the command may resume the run."""
    notifier = _Notifier(attempt, command)
    attempt.log.listen(notifier.hear)
    try:
        yield
    finally:
        attempt.style.blocking(notifier.close, None)


class _Notifier:
    """Its facts come from events, in which secrets are masked."""

    def __init__(self, attempt: Attempt, command: Sequence[str]) -> None:
        self._run, self._folder, self._command = attempt.run, attempt.cwd, command
        self._untold: dict[str, Event] = {}
        self._ending: dict[str, Any] | None = None
        self._timer: threading.Timer | None = None
        self._trouble: str | None = None
        self._lock = threading.Lock()
        self._witness = subprocess.Popen(
            [sys.executable, "-P", "-c", _WITNESS],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._leave_word(self._notice("interrupted", {"questions": [], "error": None, "reason": None, "usage": None}))

    def hear(self, event: Event) -> None:
        with self._lock:
            if event["type"] == "question":
                if not self._untold:  # Those that come together share a notice.
                    self._cancel_timer()
                    self._timer = threading.Timer(PATIENCE_SECONDS, self._tell_of_questions)
                    self._timer.daemon = True
                    self._timer.start()
                self._untold[event["question_id"]] = event
            elif event["type"] == "question_closed":
                self._untold.pop(event["question_id"], None)
            elif event["type"] == "run_done":
                self._cancel_timer()
                details = {name: event.get(name) for name in ("questions", "error", "reason", "usage")}
                self._ending = self._notice(event["status"], details)
                self._leave_word(self._ending)  # A run that abandons a step exits at once.

    def close(self) -> None:
        self._cancel_timer()
        self._witness.kill()
        self._witness.communicate()
        if self._ending:
            self._send(self._ending)
        if self._trouble:
            print(f"Warning: The `notify` command {self._trouble}. `segue config` shows it.", file=sys.stderr)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _tell_of_questions(self) -> None:
        with self._lock:
            questions, self._untold = list(self._untold.values()), {}
        if questions:
            self._send(self._notice("asking", {"questions": questions}))

    def _notice(self, status: str, details: dict[str, Any]) -> dict[str, Any]:
        why = _why(details)
        message = one_line(f"{self._run.id}: {status}" + (f": {why}" if why else ""), 300)
        facts = {"run": self._run.id, "flow": self._run.flow, "folder": str(self._folder)}
        return facts | {"status": status, "message": message} | details

    def _send(self, notice: dict[str, Any]) -> None:
        try:
            self._trouble = _execute(self._command, notice) or self._trouble
        except (OSError, ValueError) as error:
            self._trouble = f"could not be started ({error})"

    def _leave_word(self, notice: dict[str, Any]) -> None:
        """What the witness is to send if this process goes now."""
        assert self._witness.stdin
        with contextlib.suppress(OSError, ValueError):  # It has been ended.
            self._witness.stdin.write(json.dumps([self._command, notice]).encode() + b"\n")
            self._witness.stdin.flush()


def send_last(notices: list[str]) -> None:
    """In the witness. The run's process may have died in the middle of a line."""
    _execute(*json.loads([line for line in notices if line.endswith("\n")][-1]))


def _why(details: dict[str, Any]) -> str | None:
    if questions := details["questions"]:
        return str(questions[0]["text"])
    error = details["error"]
    return f"{error['type']}: {error['message']}" if error else details["reason"]


def _execute(command: Sequence[str], notice: dict[str, Any]) -> str | None:
    """What went wrong, if anything. Files stand in for pipes, which a child of the command could hold open."""
    variables = {f"SEGUE_{name.upper()}": notice[name] for name in ("run", "flow", "folder", "status", "message")}
    env = os.environ | variables
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as output:
        stdin.write(json.dumps(notice).encode() + b"\n")
        stdin.seek(0)
        # Not in the project, where a relative name could find a program that an agent wrote.
        home = os.path.expanduser("~")
        argv = [os.path.expanduser(command[0]), *command[1:]]
        with subprocess.Popen(
            argv, cwd=home, env=env, stdin=stdin, stdout=output, stderr=output, start_new_session=True
        ) as process:
            try:
                code = process.wait(LONGEST_SECONDS)
            except subprocess.TimeoutExpired:
                return f"was ended after {LONGEST_SECONDS} seconds"
            finally:
                if process.poll() is None:
                    process.kill() if sys.platform == "win32" else os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        said = one_line(output.read(1000).decode(errors="replace"))
        return f"exited {code}" + (f" ({said})" if said else "") if code else None
