"""A run as plain lines, for pipes, CI and log files. Importing this must not import rich."""

from __future__ import annotations

import time
from typing import TextIO

from segue.terminal.summary import summary
from segue.terminal.text import Event, Line, count, mark, plain, write
from segue.terminal.tree import BRANCHES, STEPS, Span, Tree
from segue.terminal.wording import body, headline, title

REUSED_IN_A_ROW = 5


class Lines:
    """Call it with each event in order. It writes no colour and no cursor codes."""

    def __init__(self, stream: TextIO, *, verbose: bool = False) -> None:
        self._stream = stream
        self._verbose = verbose
        self._tree = Tree(keep=0)
        self._second = -1
        self._clock = ""
        self._streak = 0
        self._held: dict[Span, str] = {}
        """Opening lines of groups met in a streak of reused steps. They show only if work follows."""

    def __call__(self, event: Event) -> None:
        if event["type"] == "run_started":
            self._end_attempt()
        span = self._tree.apply(event)
        if int(event["ts"]) != self._second:
            self._second = int(event["ts"])
            self._clock = time.strftime("%H:%M:%S ", time.localtime(self._second))
        if event["type"] == "run_done":
            self._write("\n" + plain(summary(event, told=self._tree.plan)))
        elif event.get("minor") and not self._verbose:
            return
        elif event is span.start:
            self._started(span)
        elif event is span.end:
            self._done(span, event)
        elif lines := body(event, span, verbose=self._verbose):
            self._write(self._format(span, lines))

    def close(self) -> None:
        """Write what is still folded. The stream stays open."""
        self._write("")

    def _end_attempt(self) -> None:
        root = self._tree.root
        if root.end:
            self._write("\n")
        elif root.start:
            self._write(self._format(root, [[mark("interrupted"), ("Interrupted", "")]]) + "\n")

    def _started(self, span: Span) -> None:
        if span.start.get("reused") or (span.kind in BRANCHES and not self._verbose):
            return
        if span.kind == "step" and not (self._verbose or span.start.get("until")):
            self._write("")  # Most steps are quick, and one line at their end is enough.
            return
        text = self._tell(span, span.start)
        if span.kind in STEPS or not self._streak:
            self._write(text)
        elif self._streak < REUSED_IN_A_ROW:
            write(self._stream, text)
        else:
            self._held[span] = text

    def _done(self, span: Span, event: Event) -> None:
        if self._verbose or span.kept:
            self._write(self._tell(span, event))
        elif event.get("reused"):
            self._streak += 1
            if self._streak <= REUSED_IN_A_ROW:
                write(self._stream, self._tell(span, event))
        elif span.status == "reused":
            self._held.pop(span, None)
        elif span.kind not in BRANCHES or span.status in ("failed", "skipped") or event.get("outcome"):
            self._write(self._tell(span, event))

    def _tell(self, span: Span, event: Event) -> str:
        name = span.kind if span.kind in BRANCHES else title(span, full=self._verbose)  # The margin names it.
        return self._format(span, [headline(span, name), *body(event, span, verbose=self._verbose)])

    def _format(self, span: Span, lines: list[Line]) -> str:
        return plain(lines, f"{self._clock}[{span.branch}] " if span.branch else self._clock)

    def _write(self, text: str) -> None:
        """Write lines that end any streak of reused steps."""
        if self._streak:
            folded = self._streak - REUSED_IN_A_ROW
            fold: Line = [mark("reused"), (f"{count(folded, 'more step')} reused", "")]
            text = (plain([fold], self._clock) if folded > 0 else "") + "".join(self._held.values()) + text
            self._streak, self._held = 0, {}
        if text:
            write(self._stream, text)
