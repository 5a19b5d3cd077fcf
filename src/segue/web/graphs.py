"""An attempt's graphs, with how each node stands. One whose nodes are tasks is shown as a board."""

from __future__ import annotations

from segue.terminal.tree import Span
from segue.web.timeline import Json, Timeline, newest_work

_MOST_GRAPHS = 10
_MOST_NODES = 400


def graphs(timeline: Timeline) -> list[Json]:
    timeline.read_until()
    return [_graph(timeline, graph) for graph in timeline.graphs[-_MOST_GRAPHS:]]


def is_board(graph: Span) -> bool:
    return all(node["kind"] == "task" for node in graph.start["nodes"])


def _graph(timeline: Timeline, graph: Span) -> Json:
    declared = graph.start["nodes"]
    spans = {span.name: span for span in timeline.children.get(graph, {}).values() if span.kind == "node"}
    nodes = [_node(timeline, node, spans.get(node["id"])) for node in declared[:_MOST_NODES]]
    return {"name": graph.name, "board": is_board(graph), "nodes": nodes, "total": len(declared)}


def _node(timeline: Timeline, node: Json, span: Span | None) -> Json:
    declared = {
        "id": node["id"],
        "title": node.get("title") or node["id"],
        "kind": node["kind"],
        "needs": node["needs"],
    }
    if span is None:
        return declared | {"status": "pending", "row": None, "doing": "", "worker": ""}
    busiest = newest_work(span)
    row, inner = timeline.row(span), timeline.row(busiest)
    error = ((span.end or {}).get("error") or {}).get("message") or ""
    # A task's turn is named after it, which would say nothing new.
    doing = inner["doing"] or ("" if inner["name"] in (row["name"], declared["title"]) else inner["name"])
    return declared | {"status": inner["status"], "row": row, "doing": doing or error[:200], "worker": inner["worker"]}
