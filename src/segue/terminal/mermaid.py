"""Graphs as a Mermaid flowchart."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

from segue.terminal.graph import Node, Part
from segue.terminal.text import dotted, duration, one_line

_STYLES = {
    "completed": "stroke:#2da44e,stroke-width:2px",
    "reused": "stroke:#0969da,stroke-width:2px",
    "failed": "stroke:#cf222e,stroke-width:3px",
    "unfinished": "stroke:#bf8700,stroke-width:2px",
    "skipped": "stroke:#8c959f,color:#8c959f,stroke-dasharray:4",
}
_SHAPES = {"branch": '{{"%s"}}', "loop": '(["%s"])'}


def flowchart(graphs: Sequence[Part], unended: str = "running") -> str:
    """`unended` is the status of a node that started and has no end."""
    chart = _Chart(unended)
    parts = [chart.nodes(graphs[0].nodes)] if len(graphs) == 1 else [chart.box(chart.key(), each) for each in graphs]
    lines = [line for part in parts for line in part]
    lines += [f"classDef {name} {style}" for name, style in _STYLES.items() if name in chart.styles]
    return "\n  ".join(["flowchart TD", *lines]) + "\n"


class _Chart:
    def __init__(self, unended: str) -> None:
        self._unended, self._numbers = unended, itertools.count(1)
        self.styles: set[str] = set()

    def key(self) -> str:
        """Never a node's own id, which may be a word of Mermaid's, such as `end`, or recur in another case."""
        return f"n{next(self._numbers)}"

    def nodes(self, nodes: Sequence[Node], untaken: bool = False) -> Iterator[str]:
        keys = {node.id: self.key() for node in nodes}
        for node in nodes:
            key = keys[node.id]
            yield key + self._shape(node, untaken)
            yield from (f"{keys[need]} --> {key}" for need in node.needs)
            for part in node.parts[-1:] if node.kind == "loop" else node.parts:
                yield from self.box(box := self.key(), part, untaken)
                yield f"{key} -.-{'' if untaken or part.untaken else '>'} {box}"

    def box(self, key: str, part: Part, untaken: bool = False) -> Iterator[str]:
        yield f'subgraph {key}["{_text(dotted(part.label, "not taken" if part.untaken else None))}"]'
        yield from (f"  {line}" for line in self.nodes(part.nodes, untaken or part.untaken))
        yield "end"

    def _shape(self, node: Node, untaken: bool) -> str:
        details, style = node.kind, "skipped" if untaken else ""
        if span := node.span:
            status = span.status if span.end else self._unended
            took = duration(span.seconds(0)) if status in ("completed", "failed") else None
            details = dotted(status, (span.end or {}).get("outcome"), took)
            style = status if status in _STYLES else "unfinished"
        self.styles.add(style)
        return _SHAPES.get(node.kind, '["%s"]') % f"{_text(node.id)}<br>{_text(details)}" + (style and f":::{style}")


def _text(text: str) -> str:
    """With an entity for whatever Mermaid could read as syntax, HTML or Markdown."""
    return re.sub(r"[^\w ·.,-]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"#{ord(found[0])};", one_line(text))
