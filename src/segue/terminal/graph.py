"""A graph's outline, matched with the spans of a run of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from segue.terminal.text import Event, one_line
from segue.terminal.tree import Span


@dataclass(frozen=True)
class Node:
    id: str
    kind: str
    needs: list[str]
    span: Span | None
    """None if it has not started."""
    parts: list[Part]


@dataclass(frozen=True)
class Part:
    """A sub-graph: one case of a branch, or one iteration of a loop."""

    label: str
    nodes: list[Node]
    untaken: bool = False


def nodes_of(outline: Sequence[Event], holder: Span | None = None) -> list[Node]:
    """Each after its needs, and otherwise as written. `holder` is the span that they ran in."""
    spans = {each.name: each for each in holder.children if each.kind == "node"} if holder else {}
    return [
        Node(each["id"], each["kind"], each["needs"], spans.get(each["id"]), _parts(each, spans.get(each["id"])))
        for each in _needs_first(outline)
    ]


def _parts(node: Event, span: Span | None) -> list[Part]:
    inside = node.get("inside", {})
    if node["kind"] == "loop":
        iterations = [each for each in span.children if each.kind == "phase"] if span else []
        ran = [Part(each.name.lower(), nodes_of(inside[""], each)) for each in iterations]
        return ran or [Part("each iteration", nodes_of(inside[""]))]
    taken = _case_taken(inside, span) if inside and span else None
    return [
        Part(f"case {one_line(case)}", nodes_of(nodes, span if case == taken else None), taken not in (None, case))
        for case, nodes in inside.items()
    ]


def _case_taken(cases: dict[str, list[Event]], branch: Span) -> str | None:
    """A branch names it only as it ends. Until then, the nodes that have started may give it away."""
    if branch.end and "case" in branch.end:
        return str(branch.end["case"])
    started = {each.name for each in branch.children if each.kind == "node"}
    fitting = [case for case, nodes in cases.items() if started and started <= {each["id"] for each in nodes}]
    return fitting[0] if len(fitting) == 1 else None


def _needs_first(outline: Sequence[Event]) -> list[Event]:
    unplaced, placed = {each["id"]: each for each in outline}, []
    stack = [(id, False) for id in reversed(unplaced)]  # Not recursion: a chain may be 100,000 long.
    while stack:
        id, is_ready = stack.pop()
        if id in unplaced and is_ready:
            placed.append(unplaced.pop(id))
        elif id in unplaced:
            stack += [(id, True), *((need, False) for need in reversed(unplaced[id]["needs"]))]
    return placed
