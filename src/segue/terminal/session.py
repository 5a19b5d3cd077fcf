"""Attaches the terminal to an attempt: the view, the keyboard, and the signals that stop it."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from segue.core import questions, source, variables
from segue.core.attempt import Attempt
from segue.core.journal import Event
from segue.core.runs import EXIT_CODES
from segue.core.styles import Threads

GRACE_SECONDS = 10
"""How long a stopped run waits for `@step` functions, which cannot be interrupted, before it leaves them."""
CTRL_C = "interrupted"
_showing = threading.Lock()


def exit_code(outcome: dict[str, Any]) -> int:
    return 130 if outcome["reason"] == CTRL_C else outcome.get("exit_code") or EXIT_CODES[outcome["status"]]


@contextlib.contextmanager
def shown(attempt: Attempt, verbose: bool = False, quiet: bool = False) -> Iterator[None]:
    """Draw the attempt on stderr, unless another is being drawn. At a terminal, its questions are asked there."""
    # In a preview of a resume, the branches only stop short, which would read as trouble.
    quiet = quiet or (attempt.dry_run and attempt.replay is not None and not verbose)
    if quiet:
        attempt.log.listen(_summary_only)
    if quiet or not _showing.acquire(blocking=False):
        yield
        return
    try:
        view = _view(attempt, verbose)
        attempt.log.listen(view)
        with contextlib.closing(view):
            yield
    finally:
        _showing.release()


@contextlib.contextmanager
def owning_the_process(attempt: Attempt) -> Iterator[None]:
    """For a process that does nothing but this run: signals stop it, and all that it starts ends with it."""
    from segue.workspace.process import adopt_strays

    _allow_many_files()
    attempt.on_restart = variables.remember()
    stopper = _Stopper(attempt)
    attempt.log.listen(stopper.hear)
    with contextlib.ExitStack() as stack:
        stack.callback(stopper.over.set)
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if (number := getattr(signal, name, None)) and signal.getsignal(number) is not signal.SIG_IGN:  # nohup
                stack.callback(signal.signal, number, signal.signal(number, stopper.on_signal))
        if attempt.lock is not None:
            stack.enter_context(adopt_strays(attempt.lock))
        yield


def _allow_many_files() -> None:
    """Each running program takes four descriptors, and some systems start a process with only 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))


def _summary_only(event: Event) -> None:
    if event["type"] == "run_done":
        from segue.terminal import summary, text

        text.write(sys.stderr, text.plain(summary.summary(event)))


def _view(attempt: Attempt, verbose: bool) -> Any:
    if verbose or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        from segue.terminal.lines import Lines

        return Lines(sys.stderr, verbose=verbose)
    from segue.terminal.live import LiveView

    def answer(question_id: str, text: str) -> None:
        questions.answer(attempt.journal, attempt.run, question_id, text)

    def detach() -> None:
        attempt.attended = False

    attempt.attended = here = _at_keyboard() and not attempt.dry_run
    return LiveView(sys.stderr, answer=answer if here else None, detach=detach)


def _at_keyboard() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    if sys.platform == "win32":
        return True
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()  # Reading would suspend a background job.
    except OSError:
        return True


class _Stopper:
    def __init__(self, attempt: Attempt) -> None:
        self.over = threading.Event()
        self._attempt = attempt
        self._signals = 0

    def on_signal(self, number: int, frame: FrameType | None) -> None:
        self._signals += 1
        reason = CTRL_C if number == signal.SIGINT else f"got {signal.Signals(number).name}"
        # On a thread, because this one may have been holding any lock when the signal came.
        stopping = threading.Thread(
            target=self._leave if self._signals > 1 else self._attempt.stop, args=(reason,), daemon=True
        )
        stopping.start()
        if self._signals == 1 and _in_users_code(frame):
            stopping.join()
            self._attempt.root.check()

    def hear(self, event: Event) -> None:
        if event["type"] == "stopping":
            threading.Thread(target=self._leave, args=(event["reason"], GRACE_SECONDS), daemon=True).start()

    def _leave(self, reason: str, after: float = 0) -> None:
        if not self.over.wait(after) and not self._attempt.outcome:
            self._attempt.stop(reason)
            self._attempt.end(abandon=True)
            assert self._attempt.outcome
            sys.stderr.flush()
            os._exit(exit_code(self._attempt.outcome))  # The guard ends what is still running.


def _in_users_code(frame: FrameType | None) -> bool:
    """Whether the nearest frame of Segue's is the one that calls the flow or a step, so that raising is safe."""
    while frame and not frame.f_code.co_filename.startswith(source.SEGUE):
        frame = frame.f_back
    return frame is not None and frame.f_code is Threads.call.__code__
