"""The live view of a run on a terminal: a tree that redraws, the scrollback above it, and questions."""

from __future__ import annotations

import builtins
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from segue.core.errors import UsageError
from segue.terminal.frame import KEEP, frame, last_frame
from segue.terminal.keyboard import Keyboard
from segue.terminal.questions import default_answer
from segue.terminal.screen import Screen, divert_prints
from segue.terminal.scrollback import Scrollback
from segue.terminal.summary import summary
from segue.terminal.text import Event, Line, clean, excerpt, indent
from segue.terminal.tree import Span, Tree

TICK = 0.08
TALLEST = 40
PROMPT: Line = [("  › ", "bold cyan")]
_USE_ASK: Line = [
    ("The flow is waiting in input(). Use `ask` instead, and a resume will remember the answer.", "yellow")
]
_NO_ARROWS = "Arrow and other special keys do not work here. Type it again, and correct it with Backspace."


class LiveView:
    """Call it with each event, from any thread. Drawing and asking happen on a thread of its own.

    With `answer`, questions are asked on stdin, one at a time. It gets the question's id and the typed line,
    and raises `UsageError` to have the question asked again. `detach` is called when stdin ends.
    """

    def __init__(
        self, stream: TextIO, *, answer: Callable[[str, str], None] | None, detach: Callable[[], None]
    ) -> None:
        self._answer = answer
        self._detach = detach
        self._screen = Screen(stream)
        self._keyboard = Keyboard()
        self._tree = Tree(KEEP)
        self._scrollback = Scrollback()
        self._inbox: deque[Event | str] = deque()
        """Events and printed text, in the order that they came."""
        self._queued: dict[str, tuple[Event, Span]] = {}
        self._asking: str | None = None
        self._typed: set[str] = set()
        self._default = ""
        self._inputs = 0
        """How many calls of `input()` are waiting."""
        self._real_input = builtins.input
        self._lock = threading.Lock()
        self._divert()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="segue-view", daemon=True)
        self._thread.start()

    def __call__(self, event: Event) -> None:
        if event["type"] == "run_started" and not self._diverted:
            self._divert()
        if event["type"] != "run_done":
            self._inbox.append(event)
            return
        # The summary is out before this returns, so that the caller's own output comes after it.
        self._restore_prints()
        self._inbox.append(event)
        self._refresh()

    def close(self) -> None:
        """Write what is left, and give the terminal back."""
        self._closed.set()
        self._restore_prints()
        self._refresh()
        if threading.current_thread() is not self._thread:
            self._thread.join(1)  # It may be inside `answer`, waiting for our caller.

    def _divert(self) -> None:
        self._diverted = divert_prints(self._inbox.append)
        builtins.input = self._input

    def _input(self, prompt: object = "", /) -> str:
        """Stands in for `input()`, whose prompt and echo each frame would erase."""
        for stream in list(self._diverted):
            stream.end_line()
        with self._lock:
            self._inputs += 1
            self._catch_up()
            self._scrollback.add([_USE_ASK])
            self._screen.draw(self._scrollback.take())
            self._screen.say([(clean(str(prompt)), "")])
        try:
            return self._real_input()
        finally:
            with self._lock:
                self._inputs -= 1

    def _restore_prints(self) -> None:
        if builtins.input == self._input:
            builtins.input = self._real_input
        while self._diverted:
            self._diverted.pop().restore()

    def _run(self) -> None:
        try:
            while not self._closed.wait(TICK):
                self._refresh()
                self._listen()
        finally:
            self._restore_prints()  # After a crash here, its traceback must still be seen.

    def _refresh(self) -> None:
        # A terminal that went away must not end the run.
        with self._lock, suppress(OSError):
            self._catch_up()
            if self._closed.is_set():
                self._wind_up()
            over = self._closed.is_set() or self._tree.root.end
            if self._asking is not None or (self._inputs and not over):
                return
            if self._queued:
                self._ask(next(iter(self._queued)))
            else:
                self._screen.draw(self._scrollback.take(), self._frame())

    def _catch_up(self) -> None:
        for _ in range(len(self._inbox)):
            self._take_in(self._inbox.popleft())

    def _frame(self) -> list[Line]:
        if self._closed.is_set() or self._tree.root.end or not self._tree.root.start:
            return []
        width, height = self._screen.painter.size
        return frame(self._tree, width, min(height - 2, TALLEST), time.time())

    def _take_in(self, event: Event | str) -> None:
        if isinstance(event, str):
            self._scrollback.printed(event)
            return
        span = self._tree.apply(event)
        match event["type"]:
            case "run_started":
                self._wind_up()
            case "run_done":
                self._wind_up()
                if span.children_done:
                    self._scrollback.add(last_frame(self._tree, self._screen.painter.size[0]))
                self._scrollback.add([*summary(event, told=self._tree.plan), []])
            case "restart":
                self._wind_up()
                self._scrollback.tell(event, span)
            case "question" if self._answer:
                self._queued[event["question_id"]] = event, span
            case "question_closed" if event["question_id"] in self._typed:
                self._typed.remove(event["question_id"])
                if event["question_id"] == self._asking:
                    self._asking = None
            case "question_closed":
                if unasked := self._queued.pop(event["question_id"], None):
                    self._scrollback.tell(*unasked)
                if event["question_id"] == self._asking:
                    self._dismiss()
                self._scrollback.tell(event, span)
            case _:
                self._scrollback.tell(event, span)

    def _wind_up(self) -> None:
        self._scrollback.end_turns()
        self._queued.clear()
        self._dismiss()

    def _ask(self, question_id: str) -> None:
        self._asking = question_id
        question, span = self._queued.pop(question_id)
        self._default = default_answer(question)
        self._scrollback.tell(question, span)
        self._keyboard.discard()  # What was typed before the question cannot be an answer to it.
        self._screen.draw(self._scrollback.take())
        self._screen.say(PROMPT)

    def _dismiss(self) -> None:
        if self._asking is not None:
            self._asking = None
            self._keyboard.discard()  # Or half an answer would reach the shell.
            with suppress(OSError):
                self._screen.say([("\n", "")])

    def _listen(self) -> None:
        """Hand over a typed line. The callbacks run without the lock, as they may wait for the run."""
        try:
            with self._lock:
                question_id, answer = self._asking, self._answer
                if question_id is None or answer is None or (line := self._keyboard.line()) is None:
                    return
        except EOFError:
            with self._lock:
                self._answer = None
                self._queued.clear()
                self._dismiss()
            self._detach()
            return
        problem: list[Line] = []
        if "\x1b" in line:  # The terminal's own line editing puts such keys into the text.
            problem = indent([[(_NO_ARROWS, "red")]])
        elif line := line if line.strip() else self._default:
            self._typed.add(question_id)
            try:
                answer(question_id, line)
            except UsageError as error:
                self._typed.discard(question_id)
                problem = indent([(text, "red")] for text in excerpt(str(error), 12))
        with self._lock, suppress(OSError):
            if self._asking != question_id:
                return
            if problem or not line:
                self._screen.draw(problem)
                self._screen.say(PROMPT)
            else:
                self._asking = None
