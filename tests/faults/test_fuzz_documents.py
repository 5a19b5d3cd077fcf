"""Fuzzes what people write: templates, graphs, notes, plans and eval suites. Only a `SegueError` may come out."""

import copy
import json
import random
import re
import shutil
import subprocess
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import yaml
from faults.scale import SEED, size
from support import posix_only

from segue import Graph, GraphFailed, SegueError, UsageError, notes
from segue.building import plan
from segue.evals import compare, store, suite, wording
from segue.notes import markdown
from segue.notes.compose import compose
from segue.notes.words import plain
from segue.patterns.documents import Document
from segue.patterns.graph.shell import Script
from segue.patterns.graph.templates import Template

pytestmark = posix_only

PIECES = [
    *"'\"`$\\;|&*?~\n\t #!%@(){}[]<>:,-=.",
    *("\r", "\r\n", "\x00", "\x1b[0m", "\x85", "\xa0", "\u2028", "\ufeff", "\u0301", "é", "名", "😀", "e", "word"),
    *("---", "\n---\n", "\n...\n", "# ", ": ", "- ", " #1", "null", "no", "true", "3.10", "1e3", "{v}", "{input}"),
]
ODD = [
    *(None, True, 0, -1, 1.5, 10**30, float("inf"), float("nan"), "", " ", "a", "input", "\x00", "\ud800", "x" * 5000),
    *("{a}", "{a.b.0}", "{input.x}", "{", "[", "..", "/", ":", "a:b", "x.py:", "g.yaml", "a/" * 1200, "!", "\\"),
    *([], [[]], [None], [{}], ["a", 1], {}, {"": ""}, {"id": "z"}, {"nodes": 1}, {"$ref": "#"}, {"type": []}),
]


@pytest.fixture
def dice(request):
    return random.Random(f"{SEED} {request.node.name}")


def noise(dice, most=8, pieces=PIECES):
    return "".join(dice.choices(pieces, k=dice.randint(0, most)))


# Templates


BEFORE = ["# it's {v}\n", ': \\\n# "\n', "(:)# '\n", ": $((1 + (2))); ", ": $# ${#X} a#b; ", ": `echo \\'`; "]
AROUND = ["( %s )", "{ %s; }", "f() { %s; }; f", "case a in a) %s;; esac"]
ANYWHERE = ["a", "\\$", '\\"', "\\\\", "${U:-{v}}", "$(echo a)#", "`echo a #`", "${U%a}", "\\\n"]
QUOTED, BARE = ["'", " #", "(", "<<", "${U+ #}"], ["'{v}'", "'\"'", "\\'", "'($\\ '", "a${U+ #(}", "${U:-'{v}'}"]


def shell_code(dice, depth):
    """It prints some words, each between < and >."""
    words = " ".join(shell_word(dice, depth) for _ in range(dice.randint(1, 2)))
    return dice.choice(BEFORE + [""] * 8) + dice.choice(AROUND + ["%s"] * 12) % f"printf '<%s>' {words}"


def shell_word(dice, depth, quoted=False):
    def part():
        if not depth or dice.random() < 0.55:
            return dice.choice(["{v}"] * 6 + ANYWHERE + (QUOTED if quoted else BARE))
        if not quoted:
            return dice.choice(['"%s"', '"%s"', '${U:-"%s"}']) % shell_word(dice, depth - 1, True)
        code = shell_code(dice, depth - 1)
        in_backticks = "`" + re.sub(r'[\\`"]', r"\\\g<0>", code) + "`"
        return dice.choice([f"$( {code})"] * 4 + [in_backticks, '${U:-"{v}"}', "${U#{v}}"])

    return "".join(part() for _ in range(dice.randint(1, 3)))


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_value_reaches_the_shell_as_one_argument_or_is_refused(here, dice, record_property, shell):
    """It must print what it would with a harmless word typed in the value's place."""
    if not (program := shutil.which(shell)):
        pytest.skip(f"needs {shell}")

    def printed(*arguments):  # On some systems bash is `sh`, and goes by that name.
        return subprocess.run(["sh", *arguments], executable=program, capture_output=True).stdout.decode()

    Path("file").touch()  # For a stray * to match.
    harmful = [each for each in PIECES if each != "\x00"] + ["$(touch hit)", "`touch hit`", "; touch hit;", " * "]
    ran, count = 0, size(80, 3000)
    for _ in range(count):
        value, code = noise(dice, pieces=harmful), shell_code(dice, 3)
        try:
            command = Script(Template(code, {"v"})).command({"v": {"output": value}})
        except ValueError:
            continue
        if isinstance(command, list) and "WORD" in (plainly := printed("-c", code.replace("{v}", "WORD"))):
            assert printed(*command[1:]) == plainly.replace("WORD", value), f"{code}\n{value!r}"
            ran += 1
    assert ran > count / 4 and not Path("hit").exists()
    record_property("commands in which a value stayed one argument", ran)


def test_other_braces_stay(dice, record_property):
    kept = ["{}", "{ v }", '{"v": 1}', "${HOME}", "{1}", "{v,w}", "{v.}", "{v:3}", "{-v}", "} ", "{ ", "\\", "%s", "\n"]
    for _ in range(count := size(300, 30_000)):
        value = noise(dice)
        parts = dice.choices([*zip(kept, kept, strict=True), ("{v}", value), ("{{v}}", "{v}")], k=dice.randint(0, 6))
        filled = Template("".join(each for each, _ in parts), {"v"}).text({"v": {"output": value}})
        assert filled == "".join(each for _, each in parts)
    record_property("templates filled", count)


# Graphs, plans, suites and results

GRAPH = {
    "limit": 2,
    "output": "{b}",
    "nodes": [
        {"id": "a", "prompt": "Sort {input}", "access": "read", "schema": {"properties": {"b": {"enum": ["x"]}}}},
        {"id": "r", "run": "true {a.b}", "needs": ["a"], "timeout": 5, "check": False, "cwd": "."},
        {"id": "p", "prompt": "Go", "agent": "mock", "tools": ["web_search"], "allow": ["x *"], "scope": ["x"]},
        {"id": "c", "call": "shout", "with": {"text": "{r.code}"}},
        {"id": "b", "branch": "{a.b}", "cases": {"default": {"nodes": [{"id": "f", "flow": "inner.json"}]}}},
        {"id": "l", "until": "{v.0}", "max_iterations": 2, "loop": [{"id": "v", "value": [True, "{l}"]}]},
    ],
}
TASK = {"title": "T", "instructions": "I", "acceptance": "A", "scope": ["a/**", "b.py"], "weight": 2, "check": "true"}
PLAN = {
    "goal": "G",
    "assumptions": ["A"],
    "plan": {"specification": "S", "shared": ["c"], "tasks": [TASK | {"id": "a"}, TASK | {"id": "b", "needs": ["a"]}]},
}
SUITE = {
    "baseline": "main",
    "cases": [
        {"name": "a", "goal": "G", "commit": "HEAD", "expect": [{"exists": "a"}, {"file": "a", "contains": "b"}]},
        {"name": "b", "flow": "inner.json", "args": {"input": "x"}, "expect": [{"run": "true"}]},
    ],
}
CASE = {
    "passed": 0,
    "total": 1,
    "usd": 0.5,
    "counts": {"test": 1},
    "inputs": {"a": "b"},
    "samples": [{"failures": ["F"]}],
}
RESULT = {"format": 1, "label": "l", "run": "r", "created": 1.5, "passed": 0, "total": 1, "cases": {"a": CASE}}


def shout(text: str) -> str:
    return text.upper()


def read_graph(path):
    json.dumps(Graph.load(path, tools=[shout]).outline())


def read_plan(path):
    brief = plan.load(path)
    assert brief.text.encode() and plan.needs_in_order(brief.plan, path.parent)


def read_result(path):
    result = store.find(str(path))
    assert wording.of_result(result) and wording.of_comparison(compare(result, RESULT))


READERS = {
    "graphs": (GRAPH, read_graph),
    "plans": (PLAN, read_plan),
    "suites": (SUITE, suite.load),
    "results": (RESULT, read_result),
}


def slots(data):
    for key in list(data) if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield data, key
        yield from slots(data[key])


def reshaped(dice, data):
    """With a part or two replaced, dropped, or copied from elsewhere in it."""
    data = copy.deepcopy(data)
    for _ in range(dice.randint(1, 2)):
        (holder, key), (other, name) = dice.choices(list(slots(data)), k=2)
        if (move := dice.random()) < 0.1:
            del holder[key]
        elif move < 0.3:
            holder[name if isinstance(holder, dict) and isinstance(name, str) else key] = copy.deepcopy(other[name])
        else:
            holder[key] = copy.deepcopy(dice.choice(ODD)) if move < 0.85 else noise(dice)
    return data


def mistyped(dice, content):
    marks = [*(each.encode() for each in PIECES), b"&x ", b"*x", b"<<: ", b"? ", b"!!set ", b"\xff", b"%YAML 9\n"]
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(content) + 1)
        content = content[:at] + dice.choice([b"", *marks]) + content[at + dice.choice([0, 0, 1, 9, 10**6]) :]
    return content


@pytest.mark.parametrize("kind", READERS)
def test_a_damaged_file_is_read_or_refused_by_name(here, dice, record_property, kind):
    (sample, read), count = READERS[kind], size(60, 2000)
    Path("inner.json").write_text('[{"id": "i", "value": "{input}"}]')
    (here / "g.json").write_text(json.dumps(sample))
    read(here / "g.json")
    for _ in range(count):
        path = here / ("g.json" if kind == "results" else dice.choice(["g.json", "g.yaml"]))
        write = json.dumps if path.suffix == ".json" else yaml.safe_dump
        is_typo = dice.random() < 0.3
        path.write_bytes(mistyped(dice, write(sample).encode()) if is_typo else write(reshaped(dice, sample)).encode())
        try:
            read(path)
        except UsageError as error:
            assert path.name in str(error) and len(str(error)) < 20_000, path.read_bytes()
    record_property(f"damaged {kind} read or refused", count)


def test_a_damaged_graph_that_passes_its_checks_runs_or_fails_as_a_graph(here, dice, record_property):
    Path("inner.json").write_text('[{"id": "i", "value": "{input}"}]')
    ran = 0
    while ran < size(5, 200):
        Path("g.json").write_text(json.dumps(reshaped(dice, GRAPH)))
        try:
            graph = Graph.load("g.json", tools=[shout])
        except UsageError:
            continue
        ran += 1
        try:
            graph.run("x", dry_run=True)  # So no made-up command is executed.
        except GraphFailed as failure:
            assert all(isinstance(each, SegueError) for each in failure.exceptions), Path("g.json").read_text()
    record_property("damaged graphs dry-run", ran)


def test_yaml_and_json_read_back_as_they_were_written(here, dice, record_property):
    def made(depth):
        kind, items = dice.randrange(4 if depth else 2), range(dice.randint(0, 3))
        if kind > 1:
            return [made(depth - 1) for _ in items] if kind == 2 else {noise(dice): made(depth - 1) for _ in items}
        return noise(dice) if kind else dice.choice([None, True, False, 0, -7, 2.5])

    for _ in range(count := size(100, 1500)):
        data, unicode = {"k": made(3)}, dice.random() < 0.5
        Path("d.json").write_text(json.dumps(data, ensure_ascii=not unicode), "utf-8")
        Path("d.yaml").write_text(yaml.safe_dump(data, default_style='"', allow_unicode=unicode), "utf-8")
        typed = re.sub(r'!!\w+ "([^"]*)"', r"\1", Path("d.yaml").read_text("utf-8"))
        Path("d.yaml").write_text(typed, "utf-8")
        assert [Document(here / name, lambda *_: False).data for name in ("d.json", "d.yaml")] == [data, data]
    record_property("documents read back", count)


def test_a_saved_plan_reads_back_the_same(here, dice, record_property):
    for _ in range(count := size(40, 1500)):
        words = [text for _ in range(99) if (text := noise(dice, 3)).strip()]
        task = plan.Task("a", words[0], words[1], ["a"], words[2], noise(dice, 2), weight=dice.choice([1, 2.5, 1e-5]))
        brief = plan.Brief(words[3], plan.Plan(words[4], [task]), words[5:7], [noise(dice, 2)])
        Path("plan.yaml").write_text(brief.as_yaml(), "utf-8")
        assert asdict(plan.load(here / "plan.yaml")) == asdict(brief)
    record_property("plans saved and read back", count)


# Notes


def test_a_note_reads_back_the_same_and_loses_no_word(here, dice, record_property):
    ran = 0
    for _ in range(size(150, 10_000)):
        kind, title, body = dice.choice(["lesson", "rule", "skill", "knowledge"]), noise(dice, 70), noise(dice, 20)
        try:
            note = compose(kind, "active", title, body, tags=[noise(dice)], paths=[noise(dice)], name="n")
        except UsageError:
            assert not plain(title).strip().partition("\n")[0].strip("# \t\u2028")
            continue
        note = note if kind == "skill" else replace(note, scope=compose(kind, "active", "t", "", scope=title).scope)
        (file := here / markdown.file_name(note)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(markdown.render(note).encode())
        assert markdown.read(here, markdown.file_name(note)) == note
        assert f"{note.title} {note.body}".count("word") >= f"{title} {body}".count("word")
        ran += 1
    record_property("notes written and read back", ran)


def test_a_damaged_note_is_listed_or_named_and_spoils_no_other(here, dice, record_property):
    sample = {"title": "T", "tags": ["a"], "paths": ["a/*"], "status": "active", "metadata": {"scope": "s"}}
    (folder := here / ".segue/notes/rules").mkdir(parents=True)
    for number in range(count := size(150, 4000)):
        front = yaml.safe_dump(sample if number % 2 else reshaped(dice, sample))
        content = f"---\n{front}---\nText\n".encode()
        (folder / f"{number}.md").write_bytes(mistyped(dice, content) if number % 2 else content)
    listed, problems = notes.listing(), notes.problems()
    assert len(listed) + len(problems) == count and all(re.search(r"\d+\.md:\d+: ", each) for each in problems)
    for _ in range(3):
        assert len(notes.section(notes.rules_for(noise(dice), [noise(dice), "a/" * 1200]))) <= 12_000
        assert len(notes.search(f"{noise(dice)} text", limit=5)) == 5
    record_property("damaged notes read or named", count)
