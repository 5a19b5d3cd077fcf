import io
import re

from support import scripted

from segue import Graph, pipeline, verify
from segue.terminal.graph import Part, nodes_of
from segue.terminal.mermaid import flowchart
from segue.terminal.show import graphs_in, show, show_graph


def drawn(needs):
    outline = [{"id": id, "kind": "value", "needs": list(own)} for id, own in needs.items()]
    show_graph(Part("graph", nodes_of(outline)), stream := io.StringIO())
    return [line.removesuffix("  value") for line in stream.getvalue().splitlines()[1:]]


def shown(run):
    show(run.events, run.status, stream := io.StringIO())
    return stream.getvalue()


def test_a_node_comes_after_its_needs_and_joins_their_lanes():
    lines = drawn({"d": "bc", "a": "", "b": "a", "c": "a"})
    assert [line for line in lines if "●" in line] == ["●   ○ a", "├─● ○ b", "● │ ○ c", "●─╯ ○ d"]


def test_needs_with_no_room_for_a_lane_are_named():
    roots = [f"n{number}" for number in range(20)]
    assert drawn(dict.fromkeys(roots, "") | {"last": roots})[-1].endswith("n18, n19")


def test_a_long_chain_is_folded():
    lines = drawn({f"n{number}": [f"n{number - 1}"] * bool(number) for number in range(10_000)})
    assert len(lines) < 150 and "│ … 9,940 more" in lines and "--all" in lines[-1]


def test_a_run_shows_what_was_chosen_skipped_and_not_taken(here):
    cases = {'"] <b>': [{"id": "again", "max_iterations": 2, "loop": [{"id": "x", "value": 1}]}], "end": []}
    graph = Graph(
        [
            {"id": "pick", "branch": "{input}", "cases": cases},
            {"id": "bad", "call": lambda: 1 / 0},
            {"id": "end", "value": "{pick} {bad}"},
        ]
    )
    run = scripted(lambda: graph.run('"] <b>'))
    for words in ('pick  case "] <b>', "2 iterations", "case end  not taken", "✗ bad", "– end  skipped\n"):
        assert words in shown(run)
    chart = flowchart(graphs_in(run.events))
    assert '["end<br>skipped"]' in chart and '["case #34;#93; #60;b#62;"]' in chart
    assert len(re.findall(r"^ *end$", chart, re.MULTILINE)) == chart.count("subgraph")


def test_a_pattern_takes_the_place_of_its_parallel(here):
    run = scripted(
        lambda: bool(pipeline(["a", "b"], str.upper) and verify("It is")), lambda _: {"reason": "", "holds": True}
    )
    assert "pipeline upper  2/2" in shown(run) and not re.search("each_item|sceptic", shown(run))
