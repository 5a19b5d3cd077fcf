"""The live part of the view. A frame's cost depends on the terminal's size, not the run's."""

from __future__ import annotations

from itertools import islice

from segue.terminal.outline import Detail, Row, outline
from segue.terminal.paint import crop
from segue.terminal.rows import Layout
from segue.terminal.text import Line, amount, dotted, out_of
from segue.terminal.tree import Tree

KEEP = 12
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_LIVE = (
    Detail(finished=6, troubled=3, depth=0, text=2),
    Detail(finished=3, troubled=2, depth=0, text=2),
    Detail(finished=1, troubled=1, depth=0, text=2),
    Detail(finished=0, troubled=0, depth=0, text=2, compact=True),
    Detail(finished=0, troubled=0, depth=0, text=1, compact=True),
    Detail(finished=0, troubled=0, depth=0, text=0, compact=True),
)
_FINAL = (
    Detail(),
    Detail(depth=3),
    Detail(depth=2, troubled=5),
    Detail(finished=5, troubled=3, depth=2),
    Detail(finished=5, troubled=1, depth=1),
)
_FINAL_ROWS = 30


def frame(tree: Tree, width: int, height: int, now: float) -> list[Line]:
    """At most `height` lines of at most `width` cells: the run, its budget, its tree, then the totals."""
    budget = [crop(line, width)] if height > 4 and (line := _budget(tree)) else []
    room = max(height - 1 - len(budget), 1)
    rows = list(islice(outline(tree.root, _LIVE, room, width), room + 1))
    if len(rows) > room:
        del rows[max(room - 1, 1) :]
        rows.append(Row("  ", note=[(f"… {_running_unseen(rows):,} more running", "dim")]))
    spinner = (f"{SPINNER[int(now * 10) % len(SPINNER)]} ", "cyan")
    layout = Layout(width, now, spinner, usage=bool(tree.root.tokens))
    header, *rest = map(layout.draw, rows)
    return [header, *budget, *rest, crop(_totals(tree), width)][:height]


def last_frame(tree: Tree, width: int) -> list[Line]:
    """The finished tree, which stays on the screen."""
    layout = Layout(width, 0, usage=bool(tree.root.tokens))
    return [layout.draw(row) for row in outline(tree.root, _FINAL, _FINAL_ROWS, width)]


def _running_unseen(rows: list[Row]) -> int:
    return sum(len(row.span.running) for row in rows if row.span) - (len(rows) - 1)


def _budget(tree: Tree) -> Line:
    """Only dollars and tokens can be counted from events. Every run has a limit on turns, so that shows when near."""
    usage, parts = tree.usage, []
    spent = {"usd": usage.usd, "tokens": usage.tokens}
    limits = tree.root.start.get("limits") or {}
    for measure, limit in sorted(limits.items(), key=lambda pair: pair[0] not in spent):
        mark: float = tree.marks.get(measure, 0)
        if (used := spent.get(measure)) is not None:
            text, mark = out_of(measure, used, limit), 100 * used / limit
        elif mark:
            text = f"past {mark}% of {amount(measure, limit)}"
        elif measure != "turns":
            text = f"up to {amount(measure, limit)}"
        else:
            continue
        parts += [(" · ", "dim"), (text, "red" if mark >= 95 else "yellow" if mark >= 70 else "")]
    return [("│ Budget ", "dim"), *parts[1:]] if parts else []


def _totals(tree: Tree) -> Line:
    root, usage = tree.root, tree.usage
    earlier = " over all attempts" if usage.tokens > root.tokens else ""
    totals = dotted(
        f"{usage}{earlier}" if usage.tokens else None,
        f"{root.ran:,} ran",
        f"{root.reused:,} reused" if root.reused else None,
    )
    return [("  ", ""), (tree.stopping and f"Stopping: {tree.stopping}  ", "yellow"), (totals, "dim")]
