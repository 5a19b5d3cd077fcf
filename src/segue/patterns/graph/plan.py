"""A graph once it is checked: its nodes in the order that they should start."""

from __future__ import annotations

import graphlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Call:
    function: Callable[..., Any]
    """The user's."""
    parameters: Mapping[str, inspect.Parameter]
    durable: Callable[..., Any]
    arguments: dict[str, Any]
    """A template or a reference for each parameter that is given."""


@dataclass
class Node:
    id: str
    kind: str
    options: dict[str, Any]
    """As they were written."""
    action: Any = None
    """Its templates, its script or its `Call`. For a branch, what chooses, and for a loop, what ends it."""
    filled: dict[str, Any] = field(default_factory=dict)
    """Those of its options that are templates too."""
    plans: dict[str, Plan] = field(default_factory=dict)
    """A branch's cases, or under "" a loop's body."""
    uses: dict[str, None] = field(default_factory=dict)
    """Every name from outside itself that it needs."""
    needs: list[str] = field(default_factory=list)
    """Those of them that are nodes beside it."""
    rests_on: frozenset[str] = frozenset()
    """The names from around its plan that reach it, also through other nodes."""
    after: int = 0
    """The length of the longest path that follows it."""

    @property
    def rank(self) -> int:
        return self.after + max([1, *(plan.length for plan in self.plans.values())])


class Plan:
    """Raises `graphlib.CycleError`."""

    def __init__(self, nodes: list[Node], output: Any) -> None:
        by_id = {node.id: node for node in nodes}
        for node in nodes:
            node.needs = [name for name in node.uses if name in by_id]
        order = list(graphlib.TopologicalSorter({node.id: node.needs for node in nodes}).static_order())
        for node in map(by_id.__getitem__, order):
            node.rests_on = frozenset().union(
                *(by_id[name].rests_on if name in by_id else [name] for name in node.uses)
            )
        for node in map(by_id.__getitem__, reversed(order)):
            rank = node.rank
            for need in map(by_id.__getitem__, node.needs):
                need.after = max(need.after, rank)
        self.nodes, self.output = nodes, output
        self.by_rank = sorted(nodes, key=lambda node: -node.rank)
        """Longest path first, which also puts each node after its needs."""
        self.length = self.by_rank[0].rank if nodes else 0
        self.outer = {name: None for node in nodes for name in node.uses if name not in by_id}
        """The names that it takes from around it."""

    def outline(self) -> list[dict[str, Any]]:
        """Its shape as JSON, for the views."""
        return [
            {"id": node.id, "kind": node.kind, "needs": node.needs}
            | ({"inside": {name: plan.outline() for name, plan in node.plans.items()}} if node.plans else {})
            for node in self.nodes
        ]
