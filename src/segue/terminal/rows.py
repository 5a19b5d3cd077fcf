"""Drawing one row of a tree, with its time, tokens and cost in columns."""

from __future__ import annotations

import math
from dataclasses import dataclass

from segue.terminal.outline import Row
from segue.terminal.paint import crop, width_of
from segue.terminal.text import Line, dotted, duration, mark, one_line
from segue.terminal.tree import BRANCHES, STEPS, Span
from segue.terminal.wording import UNTIMED, facts, failures, progress, symbol, title


@dataclass(frozen=True)
class Layout:
    """What the rows of one picture have in common."""

    width: int
    now: float
    open_mark: tuple[str, str] = mark("running")
    usage: bool = True
    """Whether there are columns for tokens and cost."""

    def draw(self, row: Row) -> Line:
        if row.span is None:
            return crop([(row.guide, "dim"), *(row.note or ())], self.width)
        columns = self._columns(row.span)
        room = self.width - len(columns)
        left = crop(self._label(row, row.span, room), room)
        gap = " " * (room - width_of(left))
        return crop([*left, (gap + columns.rstrip(), "dim")], self.width)

    def _label(self, row: Row, span: Span, room: int) -> Line:
        state = symbol(span) if span.end else mark("waiting") if span.asking else self.open_mark
        gauge = self._gauge(span)
        room = max(room - len(row.guide) - 2 - width_of(gauge), 8)
        style = "dim" if span.status in UNTIMED else "" if span.kind in STEPS | BRANCHES else "bold"
        name: Line = [(title(span), style)]
        if row.lead:
            name = [(one_line(row.lead, max(room // 2, 8)), ""), (" › ", "dim"), *name]
        details = dotted(facts(span), span.activity if row.lead else None)
        if details and room > 30:  # A long name must not crowd out `exit 1` or the current tool.
            room -= min(len(details) + 2, room // 3)
        return [(row.guide, "dim"), state, *crop(name, room), *gauge, (details and f"  {details}", "dim")]

    def _gauge(self, span: Span) -> Line:
        if span.cooldown:
            left = max(math.ceil(span.cooldown["until"] - self.now), 0)
            return [(f"  cool-down {duration(left) if left >= 60 else f'{left}s'}", "yellow")]
        if not (steps := progress(span)):
            return []
        done, total = steps
        failed = failures(span)
        numbers = [(f"  {done:,}/{total:,}", ""), (failed and f"  {failed}", "red")]
        if span.end:
            return numbers
        cells = 20 if self.width >= 90 else 12 if self.width >= 60 else 5
        full = cells * done // total
        return [("  " + "━" * full, "cyan"), ("─" * (cells - full), "dim"), *numbers]

    def _columns(self, span: Span) -> str:
        elapsed = "" if span.status in UNTIMED else duration(span.seconds(self.now))
        if not self.usage or self.width < 70:
            return f"{elapsed:>8}"
        if not (span.tokens or span.usd):
            return f"{elapsed:>8}{'':21}"
        price = "$?" if span.unpriced else "<$0.01" if 0 < span.usd < 0.005 else f"${span.usd:.2f}"
        return f"{elapsed:>8}{_short(span.tokens):>8} tok{price:>9}"


def _short(number: int) -> str:
    if number < 1000:
        return str(number)
    return f"{number / 1000:.1f}k" if number < 999_950 else f"{number / 1_000_000:.1f}M"
