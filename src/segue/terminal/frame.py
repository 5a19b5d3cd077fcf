"""The live part of the view. A frame's cost depends on the terminal's size, not the run's."""

from __future__ import annotations

from itertools import islice

from segue.terminal.outline import Detail, Row, outline
from segue.terminal.paint import crop
from segue.terminal.rows import Layout
from segue.terminal.text import Line, dotted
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
    """At most `height` lines of at most `width` cells: the tree, then the totals."""
    room = max(height - 1, 1)
    rows = list(islice(outline(tree.root, _LIVE, room, width), room + 1))
    if len(rows) > room:
        del rows[max(room - 1, 1) :]
        rows.append(Row("  ", note=[(f"… {_running_unseen(rows):,} more running", "dim")]))
    spinner = (f"{SPINNER[int(now * 10) % len(SPINNER)]} ", "cyan")
    layout = Layout(width, now, spinner, usage=bool(tree.root.tokens))
    return [*map(layout.draw, rows), crop(_totals(tree), width)][:height]


def last_frame(tree: Tree, width: int) -> list[Line]:
    """The finished tree, which stays on the screen."""
    layout = Layout(width, 0, usage=bool(tree.root.tokens))
    return [layout.draw(row) for row in outline(tree.root, _FINAL, _FINAL_ROWS, width)]


def _running_unseen(rows: list[Row]) -> int:
    return sum(len(row.span.running) for row in rows if row.span) - (len(rows) - 1)


def _totals(tree: Tree) -> Line:
    root, usage = tree.root, tree.usage
    earlier = " over all attempts" if usage.tokens > root.tokens else ""
    totals = dotted(
        f"{usage}{earlier}" if usage.tokens else None,
        f"{root.ran:,} ran",
        f"{root.reused:,} reused" if root.reused else None,
    )
    return [("  ", ""), (tree.stopping and f"Stopping: {tree.stopping}  ", "yellow"), (totals, "dim")]
