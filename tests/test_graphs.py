"""Graphs: how they run, how they are checked, and how their files are read."""

import asyncio
import json
import re
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import of_type, posix_only
from support import scripted as run

from segue import AgentError, Graph, GraphFailed, UsageError, agent, aio, flow
from segue.patterns.graph import keys
from segue.patterns.graph.shell import Script
from segue.patterns.graph.templates import Template
from segue.testing import Edit, ScriptedAgent

pytestmark = posix_only
DOCS = Path(__file__).parent.parent / "docs"
TRIAGE = re.search(r"```yaml\n(.*?)```", (DOCS / "graphs.md").read_text("utf-8"), re.DOTALL)[1]


def load(text, name="g.yaml", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Graph.load(name, **options)


def output(nodes, input="", replies=str.upper):
    return Graph(nodes).run(input, agent=ScriptedAgent(replies)).output


@dataclass
class Point:
    x: int


# Running


def test_templates_fill_and_other_braces_stay(here):
    prompt = 'Use {a.name} {a.list.1} {b}. Reply {"k": {"n": 1}} or {} or { a } or ${HOME}, {{a}} costs ${b}'
    nodes = [
        {"id": "p", "prompt": prompt},
        {"id": "a", "value": {"name": "{input}", "list": [1, "{b}"]}},
        {"id": "b", "value": 7},
    ]
    filled = 'Use {b} 7 7. Reply {"k": {"n": 1}} or {} or { a } or ${HOME}, {a} costs $7'
    assert output(nodes, "{b}", lambda prompt: prompt) == filled


def test_functions_get_the_values_that_they_name_in_their_types(here):
    def add(count: int, point: Point, path: Path, bonus=100) -> list:
        return [count + point.x + bonus, path.name]

    nodes = [
        {"id": "count", "run": "echo 2"},
        {"id": "point", "prompt": "Where?", "schema": {"type": "object"}},
        {"id": "sum", "call": "add", "with": {"path": "dir/{input}"}},
    ]
    assert Graph(nodes, tools=[add]).run("f", agent=ScriptedAgent([{"x": 3}])).output == [105, "f"]


def test_a_number_sign_in_quotes_is_text(here):
    assert load('- {id: a, value: "é a #1"}').run().output == "é a #1"


def test_a_number_can_fill_an_option_that_is_text(here):
    Path("7").mkdir()
    assert output([{"id": "a", "run": "basename $PWD", "cwd": "{input}"}], 7) == "7"


def test_a_node_does_not_wait_for_one_that_it_does_not_need(here):
    later_ran = threading.Event()
    nodes = [
        {"id": "slow", "call": lambda: later_ran.wait(30)},
        {"id": "quick", "value": 1},
        {"id": "later", "call": lambda quick: later_ran.set()},
    ]
    assert output(nodes) == {"slow": True, "later": None}


def test_the_longest_path_goes_first_under_a_limit(here):
    nodes = [{"id": "lone", "prompt": "lone"}, {"id": "a", "prompt": "a"}, {"id": "b", "prompt": "b", "needs": "a"}]
    nodes += [
        {
            "id": "c",
            "needs": ["b"],
            "max_iterations": 1,
            "loop": [{"id": "d", "prompt": "d"}, {"id": "e", "prompt": "e{d}"}],
        }
    ]
    prompts = run(Graph(nodes, limit=1).run, str.upper).prompts
    assert (prompts[:2], sorted(prompts[2:])) == (["a", "b"], ["d", "eD", "lone"])


def test_a_failure_skips_its_dependants_and_a_resume_tries_it_again(here):
    graph = Graph(
        [
            {"id": "bad", "prompt": "bad"},
            {"id": "child", "prompt": "child {bad}"},
            {"id": "grandchild", "prompt": "{child}"},
            {"id": "other", "prompt": "other"},
        ]
    )
    first = run(graph.run, {"bad": AgentError("down"), "other": "fine"}, id="r")
    statuses = {id: node.status for id, node in first.error.result.nodes.items()}
    assert statuses == {"bad": "failed", "child": "skipped", "grandchild": "skipped", "other": "completed"}
    assert (first.status, sorted(first.prompts), len(of_type(first.events, "node_done", status="skipped"))) == (
        "failed",
        ["bad", "other"],
        2,
    )
    assert run(graph.run, ["good", "kid", "end"], id="r").prompts[1:] == ["child good", "kid"]


@pytest.mark.parametrize("limit", [1, 8])
def test_an_edit_reruns_only_that_node_and_its_dependants(repo, limit):
    def body(b):
        nodes = [{"id": "a", "prompt": "a"}, {"id": "b", "prompt": b, "needs": ["a"]}, {"id": "c", "prompt": "c{a}"}]
        nodes += [{"id": "d", "prompt": "d", "needs": ["b"]}, {"id": "e", "prompt": "e{c}"}]
        return lambda: (Graph(nodes, limit=limit).run(), agent()("after"))

    run(body("b"), str.upper, id="r")
    assert run(body("new"), id="r").status == "waiting"
    assert run(body("new"), str.upper, id="r", yes=True).prompts == ["new", "d", "after"]


def test_the_manuals_graph_branches_and_loops(repo):
    graph = load(TRIAGE.replace("pytest -q", "cat n; grep -q 2 n"))
    script = ScriptedAgent([{"kind": "bug"}, Edit({"n": "1"}), Edit({"n": "2"})])
    result = graph.run("it", agent=script)
    assert (result.output, result.nodes["handle"].case, script.prompts[1:]) == (
        "2",
        "bug",
        ["Fix this: it\n", "Fix this: it\n1"],
    )
    assert graph.run("it", agent=ScriptedAgent([{"kind": "question"}, "So."])).output == "So."
    assert graph.run("it", dry_run=True).nodes["handle"].status == "completed"


def test_a_loop_that_never_ends_is_no_success(here):
    def counting(**more):
        body = [{"id": "next", "call": lambda count: (count or 0) + 1}]
        return Graph([{"id": "count", "loop": body, "until": lambda next: next == 5, **more}])

    assert counting().run().nodes["count"].iterations == 5
    assert counting(max_iterations=2, on_limit="continue").run().output == 2
    with pytest.raises(GraphFailed, match="still false after 2"):
        counting(max_iterations=2).run()
    with pytest.raises(GraphFailed, match="true or false, not 'NOT APPROVED'"):
        output([{"id": "l", "loop": [{"id": "p", "prompt": "not approved"}], "until": "{p}"}])
    for vague in ({"approved": False}, 1):
        with pytest.raises(GraphFailed, match="true or false"):
            output([{"id": "l", "loop": [{"id": "p", "value": vague}], "until": "{p}"}])


@pytest.mark.parametrize("value, case", [("Bug.", "bug"), (True, "yes"), ("NO", "no"), (3, "3"), ("other", "default")])
def test_a_branch_picks_its_case(here, value, case):
    cases = "".join(f"      {name}: [{{id: x, value: '{name}'}}]\n" for name in ("bug", "yes", "no", "3", "default"))
    assert load("nodes:\n  - id: b\n    branch: {input}\n    cases:\n" + cases).run(value).output == case


def test_files_run_from_the_command_line_and_resume_after_an_edit(project):
    project.repository().write("def shout(input): note('shout'); return input.upper()", "sub/helpers.py")
    project.write("@flow\ndef twice(text: str, times: int): return text * times", "sub/twice.py")
    project.put({"sub/inner.json": '{"nodes": [{"id": "i", "call": "helpers:shout"}]}'})
    nodes = "- {id: a, flow: inner.json}\n- {id: b, flow: twice.py, with: {text: '{a}', times: '2'}}\n"
    project.put({"sub/g.yaml": f"nodes:\n{nodes}- {{id: c, run: 'echo one {{b}}'}}\n"})
    assert project.segue("run", "sub/g.yaml", "--id", "r", "--input", "hi").stdout == "one HIHI\n"
    project.edit("one", "two", "sub/g.yaml")
    assert "sub/g.yaml" in project.resume(expect=4).stderr
    assert (project.resume("--yes").stdout, project.notes()) == ("two HIHI\n", ["shout"])
    assert "--input" in project.segue("run", "sub/g.yaml", expect=2).stderr


def test_a_graph_in_a_script_is_resumed_by_its_name(project):
    project.write("""
        def first(): note("first")
        mine = Graph([{"id": "a", "call": first}, {"id": "b", "call": lambda a: crash() or "end"}])
        other = Graph([])
        if __name__ == "__main__":
            mine.run(id="r")
    """)
    project.segue(program=["flow.py"], expect=-9)
    assert (project.resume().stdout, project.notes()) == ("end\n", ["first"])


def test_an_async_graph_awaits_its_functions_outside_a_flow_too(here):
    async def double(input):
        await asyncio.sleep(0)
        return input * 2

    @flow
    def plain(input):
        return input

    graph = aio.Graph([{"id": "a", "call": double}])
    assert asyncio.run(graph.run("ab")).output == "abab"
    assert asyncio.run(aio.as_agent(graph)("c")) == "cc"
    assert output([{"id": "a", "flow": plain}], 3) == 3


def test_a_wide_and_deep_graph_needs_few_threads(here):
    most = []
    nodes = [{"id": f"n{i}", "value": i, "needs": [f"n{j}" for j in (i - 1, i - 2) if j >= 0]} for i in range(1000)]
    nodes += [{"id": "count", "call": lambda n1: most.append(threading.active_count())}]
    before = threading.active_count()
    assert (output(nodes)["n999"], most[0] - before < 20) == (999, True)


def test_an_async_function_runs_in_a_plain_graph_and_is_refused_in_a_plain_flow(here):
    async def double(input):
        return input * 2

    graph = Graph([{"id": "first", "prompt": "Go"}, {"id": "a", "call": double, "needs": "first"}])
    assert graph.run("x", agent=ScriptedAgent(["ok"])).output == "xx"
    refused = run(graph.run)
    assert (type(refused.error), refused.prompts) == (UsageError, [])


def test_a_function_cannot_change_another_nodes_value(here):
    nodes = [{"id": "todo", "value": [1, 2]}, {"id": "first", "call": lambda todo: todo.pop(0)}]
    assert output([*nodes, {"id": "both", "value": "{first} of {todo}"}]) == "1 of [1, 2]"


def test_a_run_of_a_graph_never_keeps_the_nodes_of_another(here):
    graph = Graph([{"id": "review", "prompt": "{input}", "readonly": True}])

    def over(*names):
        return lambda: [graph.run(name).output for name in names]

    run(over("a"), str.upper, id="r")
    ended = run(over("new", "a"), str.upper, id="r", keep_done=True)
    assert (ended.result, ended.prompts) == (["NEW", "A"], ["new"])


def test_a_module_is_one_module_for_a_graph_and_those_that_it_runs(here):
    Path("shapes.py").write_text(
        "class P: ...\nfrom segue import flow\n@flow\ndef make(): return P()\n@flow\ndef take(input): return type(input) is P"
    )
    load("- {id: b, call: 'shapes:take'}", "inner.yaml")
    assert (
        load("- {id: a, call: 'shapes:make'}\n- {id: b, flow: inner.yaml, with: {input: '{a}'}}").run().output is True
    )


# Commands


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([*"'\"`$\\;|&*\n #(){}-é", "$(touch pwned)", "{input}", "$1"]), max_size=8).map("".join)
)
def test_a_value_is_one_argument_wherever_it_stands(value):
    text = """true;# don't
        f() { printf '[%s]' {input}; }; f; printf '[%s]' "a{input}" 'b{input}' "$(printf %s {input}.)" "it's {input}" """
    command = Script(Template(text, {"input"})).command({"input": {"output": value}})
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    assert printed == f"[{value}][a{value}][b{value}][{value}.][it's {value}]"


# Checking


@pytest.mark.parametrize(
    "nodes, line, message",
    [
        ("- {id: a, value: '{c}'}\n- {id: b, needs: [a], value: 1}\n- {id: c, value: '{b}'}", 2, "a → b → c → a"),
        ("- {id: review, value: 1}\n- id: b\n  prompt: See {reveiw}", 4, "Did you mean `review`?"),
        ("- {id: test, value: 1}\n- id: b\n  value: 1\n  needs: [tset]", 5, "Did you mean `test`?"),
        ("- {id: a, value: 1}\n- {id: a, value: 2}", 3, "taken by the node at g.yaml:2"),
        ("- id: a\n  promt: x", 2, "Did you mean `prompt`?"),
        ("- id: a\n  prompt: x\n  run: y", 2, "It has prompt and run"),
        ("- id: a\n  prompt: x\n  modle: y", 4, "Did you mean `model`?"),
        ("- id: a\n  prompt: x\n  id: b", 4, "given twice"),
        ("- {id: a, prompt: x, agent: cluade}", 2, "claude"),
        ("- {id: a, prompt: x, schema: {type: strng}}", 2, "not a valid JSON Schema"),
        ("- {id: a, prompt: x}\n- {id: b, value: '{a.f}'}", 3, "Give it a `schema`"),
        ("- {id: a, prompt: x, schema: {properties: {kind: {}}}}\n- {id: b, value: '{a.knid}'}", 3, "`kind`"),
        ("- {id: a, call: 'json:dumpss'}", 2, "Did you mean `dumps`?"),
        ("- {id: a, call: 'json:dumps'}", 2, "takes `obj`"),
        ("- {id: a, flow: g.yaml}", 2, "g.yaml → g.yaml"),
        ("- {id: a, flow: gone.py}", 2, "There is no file"),
        ("- {id: a, loop: []}", 2, "Nothing would end"),
        ("- {id: a, loop: [], until: '{a} == 3'}", 2, "one value that is true or false"),
        ("- {id: a, loop: [{id: b, value: 1}], max_iterations: 1}\n- {id: c, value: '{b}'}", 3, "{b} names no node"),
        ("- {id: a, branch: '{input}'}", 2, "needs `cases`"),
        ("- {id: input, value: 1}", 2, "kept for {input}"),
        ("- id: a\n  run: |\n    cat <<'END'\n    {input}\n    END", 3, "after `<<`"),
        ("- id: a\n  run: echo \\{input}", 3, "backslash"),
        ('- id: a\n  run: echo "$(case a in a) echo {input};; esac)"', 3, "`case`"),
        ("- id: a\n  run: echo ${X:{input}}", 3, "in this `${...}`"),
        ("- id: a\n  run: echo $[{input}]", 3, "in arithmetic"),
        ("- id: a\n  prompt: Fix é issue #12 today", 3, "Put quotes around it"),
        ("- id: a\n  prompt: null", 3, "not nothing"),
        ("- id: a\n  prompt:\xa0x\n  model: y", 4, "no-break space"),
        ("- id: a\n  run: ! grep x y", 3, "leading `!`"),
        ("- id: a\n  prompt: {input} and more", 3, "put quotes"),
        ("- id: a\n  prompt:", 3, "not nothing"),
        ("- id: a\n  value: " + "[" * 200 + "]" * 200, 3, "nested over"),
        (
            "- id: a\n  value: [&a0 [1], " + ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(60)) + "]",
            3,
            "aliases",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_with_its_line(here, nodes, line, message):
    with pytest.raises(UsageError) as refusal:
        load("nodes:\n" + nodes)
    assert str(refusal.value).startswith(f"g.yaml:{line}: ")
    assert message in str(refusal.value)


def test_every_mistake_is_named_at_once_in_json_and_python_too(here):
    nodes = [{"id": "a", "value": "{x}😀"}, {"id": "b", "value": "{y}"}]
    with pytest.raises(UsageError, match=r"g.json:5: .*\{x\}.*\ng.json:9: .*\{y\}"):
        load(json.dumps({"nodes": nodes}, indent="\t"), "g.json")
    with pytest.raises(UsageError, match=r"test_graphs.py:\d+, nodes\[0\]\['value'\]: In `a`"):
        Graph(nodes)


CLEAN = "x-shell: &shell {readonly: true}\nnodes:\n  - id: 名前\n    value: |\n      é\n      two\n  - id: b\n    <<: *shell\n    run: [echo, 3.10, true, '{名前}']\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\n\n---\n" + CLEAN.replace("  - id: b", "\n\n  - id: b  ") + "\n\n---\n").encode(),
        CLEAN.replace("echo, 3.10, true,", "echo\xa0, 3.10, true,").replace("id: b", "id: b  #2").encode(),
    ],
    ids=["clean", "notepad", "powershell", "loose", "pasted"],
)
def test_a_file_reads_the_same_however_it_is_saved(here, saved):
    assert load(saved).run().output == "3.10 true é\ntwo"


def test_the_published_schema_is_current_and_takes_the_manuals_graph():
    published = json.loads((DOCS / "graph.schema.json").read_text())
    assert published == keys.json_schema()
    jsonschema.validate(yaml.safe_load(TRIAGE), published)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"nodes": [{"id": "a", "promt": "x"}]}, published)
