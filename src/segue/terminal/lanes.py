"""A graph's edges as lanes down the margin, in the manner of `git log --graph`.

●      A node's lane runs down to the last node that needs it.
├─●    A node joins the lanes of its needs,
● │
╰─│─●  and passes behind the others.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from segue.terminal.graph import Node


@dataclass(frozen=True)
class Margin:
    beside: str
    """On the node's own row."""
    below: str
    """On any rows between it and the next node."""
    undrawn: list[str]
    """Its needs that had no room for a lane."""
    touches_next: bool
    """The next node is right below and needs it, so the edge takes a row of its own."""


def margins(nodes: Sequence[Node], most: int) -> Iterator[Margin]:
    """One for each node, with up to `most` lanes. Each node must come after its needs."""
    awaited = Counter(need for node in nodes for need in node.needs)
    lanes: list[str | None] = [None] * (most + 1)  # The last is only ever a place for a node.
    for node, following in zip(nodes, [*nodes[1:], None], strict=False):
        awaited.subtract(node.needs)
        needs = set(node.needs)
        joined = [at for at, id in enumerate(lanes) if id in needs]
        undrawn = [need for need in node.needs if need not in lanes]
        ending = [at for at in joined if not awaited[lanes[at] or ""]]
        own = ending[0] if ending else lanes.index(None)
        beside = _row(lanes, own, joined, ending)
        for at in ending:
            lanes[at] = None
        if awaited[node.id] and own < most:
            lanes[own] = node.id
        below = " ".join("│" if id else " " for id in lanes).rstrip()
        touches = bool(following and lanes[own] and awaited[node.id] == 1 and node.id in following.needs)
        yield Margin(beside, below, undrawn, touches)


def _row(lanes: Sequence[str | None], own: int, joined: list[int], ending: list[int]) -> str:
    left, right, row = min([own, *joined]), max([own, *joined]), ""
    for at, id in enumerate(lanes):
        if at == own:
            row += "●"
        elif at in joined:
            row += ("╰┴╯" if at in ending else "├┼┤")[(at > left) + (at == right)]
        else:
            row += "│" if id else "─" if left < at < right else " "
        row += "─" if left <= at < right else " "
    return row.rstrip()
