"""The limits on graphs, notes, plans and patterns, from just below and just above, under a cap on time and memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from faults.scale import LONG
from support import posix_only

from segue import Graph, SegueError, flow, notes, verify
from segue.building import plan
from segue.evals.flow import evaluate
from segue.patterns import Document
from segue.testing import ScriptedAgent

pytestmark = posix_only


def written(name, text):
    (path := Path(name).absolute()).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def document(name, text):
    return Document(written(name, text), lambda *_: False).data


def nested_aliases(depth):
    return document("d.yaml", "- &a1 x\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(1, depth)))


def aliased_values(count):
    rows, rest = divmod(count - 1, 1000)
    return document("d.yaml", "- &a [" + "1," * 999 + "]\n" + "- *a\n" * (rows - 1) + "- 1\n" * rest)


def aliased_text(length):
    rows, rest = divmod(length, 10_000)
    return document("d.yaml", f"- &a {'x' * 10_000}\n" + "- *a\n" * (rows - 1) + f"- '{'x' * rest}'")


def merges(count):
    assert len(document("d.yaml", "<<: [" + "".join(f"{{k{n}: 1}}," for n in range(count)) + "]")) == count


def chain(count):
    nodes = [{"id": f"n{n}", "value": f"{{n{n - 1}}}" if n else 1} for n in range(count)]
    return Graph.load(written("g.json", json.dumps(nodes)))


def nested(kind):
    def run(depth):
        nodes = [{"id": "end", "value": "deep"}]
        for n in range(depth):
            inner = (
                {"loop": nodes, "max_iterations": 1} if kind == "loop" else {"branch": "{input}", "cases": {"x": nodes}}
            )
            nodes = [{"id": f"n{n}", **inner}]
        assert Graph.load(written("g.json", json.dumps(nodes))).run("x").output == "deep"

    return run


def nested_files(depth):
    written("0.yaml", "- {id: a, value: deep}")
    for n in range(depth):
        last = written(f"{n + 1}.yaml", f"- {{id: a, flow: {n}.yaml}}")
    assert Graph.load(last).run().output == "deep"


def reach(count):
    inner = [{"id": f"i{n}", "value": f"{{o{n}}}", "needs": [f"i{n - 1}"] if n else []} for n in range(count)]
    return Graph(
        [*({"id": f"o{n}", "value": n} for n in range(count)), {"id": "l", "loop": inner, "max_iterations": 1}]
    )


def brackets(depth):
    return Graph([{"id": "a", "run": "$( " * depth + "echo {input}" + ")" * depth}])


def references(count):
    return Graph([{"id": "a", "run": "echo" + " '{input}'" * count}])


def note(text):
    written(".segue/notes/rules/n.md", text)
    try:
        return notes.get("rules/n")
    finally:
        os.remove(".segue/notes/rules/n.md")


def added_note(size):
    notes.delete(notes.add("knowledge", "T", "word " * 99 + "x" * (size - 514)).note.id)


def long_drafts(words):
    first, second = (notes.draft("rule", "Same", "tick tock " * (words // 2) + end) for end in ("one", "two"))
    assert first != second


def planned(tasks, patterns=1, length=1):
    listed = [{"id": f"t{n}", "title": "T", "instructions": "I", "acceptance": "A", "scope": []} for n in range(tasks)]
    for n in range(max(tasks, patterns)):
        listed[n % tasks]["scope"].append(f"src/{n}.py".rjust(length, "x"))
    brief = plan.load(written("p.json", json.dumps({"goal": "G", "plan": {"specification": "S", "tasks": listed}})))
    assert not any(plan.needs_in_order(brief.plan, Path.cwd()).values())


def votes(count):
    run = flow(lambda: verify("So", voters=count).survived).run(
        agent=ScriptedAgent(lambda _: {"reason": "", "holds": True})
    )
    if run.error:
        raise run.error
    assert run.result == count


def repeats(count):
    """Its commit is missing, and that is looked for once the count is accepted."""
    written("segue-evals.yaml", "cases: [{name: a, goal: G, expect: [{exists: a}], commit: none}]")
    if "no commit" not in str(error := evaluate.run("l", repeat=count).error):
        raise error


# What takes a size, the last that works, and a word of the refusal at the next. With no word, there is no limit.
SMALL = {
    "YAML's depth": (lambda n: document("d.yaml", "[" * n + "]" * n), 100, "nested over 100"),
    "JSON's depth": (lambda n: document("d.json", "[" * n + "]" * n), 100, "nested over 100"),
    "depth by aliases": (nested_aliases, 100, "nested over 100"),
    "values by aliases": (aliased_values, 5_000_000, "over 5,000,000 values"),
    "text by aliases": (aliased_text, 32_000_000, "over 32,000,000 characters"),
    "loops in loops": (nested("loop"), 20, "nested up to 20"),
    "branches in branches": (nested("branch"), 20, "nested up to 20"),
    "graphs in graphs": (nested_files, 20, "up to 20 deep"),
    "a sub-graph's reach": (reach, 1000, "too many from around"),
    "brackets in a command": (brackets, 100, "over 100 open brackets"),
    "a note's depth": (lambda n: note(f"---\nx: {'[' * (n - 1)}{']' * (n - 1)}\n---\nText"), 100, "nested over 100"),
    "tasks": (planned, 100, "1 to 100 tasks"),
    "a pattern's length": (lambda n: planned(2, length=n), 1000, "up to 1,000 characters"),
    "samples": (repeats, 1000, "1 to 1,000"),
}
LARGE = {
    "a file's size": (
        lambda n: Graph.load(written("g.yaml", "- id: a\n  prompt: " + "x" * (n - 18))),
        32_000_000,
        "over 32 MB",
    ),
    "JSON's values": (lambda n: document("d.json", json.dumps([1] * (n - 1))), 5_000_000, "over 5,000,000 values"),
    "nodes": (chain, 100_000, "up to 100,000 nodes"),
    "merges": (merges, 200_000, None),
    "references": (references, 200_000, None),
    "a note's size": (lambda n: note(("Some words\n" * n)[:n]), 4_000_000, "up to 4 MB"),
    "a new note's size": (added_note, 4_000_000, "up to 4 MB"),
    "aliases in a note": (lambda n: note(f"---\ntags: [&a {'x' * n}{', *a' * n}]\n---\nText"), 300_000, None),
    "like drafts": (long_drafts, 200_000, None),
    "a plan's patterns": (lambda n: planned(100, n), 2000, "up to 2,000 patterns"),
    "voters": (votes, 1000, "up to 1,000 voters"),
}
BOMBS = [
    lambda: document("d.yaml", "[" * 10**6),
    lambda: document("d.json", "[" * 10**6),
    lambda: document("d.yaml", "- &a0 x\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))),
    lambda: note(f"---\nx: {'[' * 10**6}\n---\nText"),
    lambda: note(
        "---\nx:\n- &a0 x\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)) + "*a60 : 1\n---\nT"
    ),
    lambda: Graph([{"id": "a" * 10**5, "value": "{" + "ab" * 50_000 + "}"}]),
]


def try_out(names):
    for name in names:
        action, most, refusal = (SMALL | LARGE)[name]
        print(name, flush=True)
        action(most)
        if refusal:
            with pytest.raises(SegueError, match=refusal):
                action(most + 1)


def set_off():
    for bomb in BOMBS:
        with pytest.raises(SegueError):
            bomb()


def capped(call):
    """In a process of its own, with two minutes of processor time, that must end with under 1.5 GB."""
    program = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9, 3 * 10**9))
from faults.test_limits_documents import set_off, try_out
{call}
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) < 1.5e9
"""
    environ = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run([sys.executable, "-c", program], env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]


def test_small_limits_and_bombs(here, record_property):
    capped(f"try_out({[*SMALL]}); set_off()")
    record_property("limits on documents tried", len(SMALL))


@pytest.mark.skipif(not LONG, reason="only in the long campaign")
@pytest.mark.parametrize("name", LARGE)
def test_a_large_limit(here, record_property, name):
    capped(f"try_out({[name]})")
    record_property("limits on documents tried", 1)
