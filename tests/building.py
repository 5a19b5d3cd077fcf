"""Small projects for `build` to work on, and a scripted model that does the work through a real agent."""

import functools
import json
import shlex

CALC = {
    "calc.py": "def add(a, b):\n    return a + b\n",
    "CHANGES.md": "# Changes\n",
    "tests/test_add.py": "from calc import add\n\n\ndef test_add():\n    assert add(1, 2) == 3\n",
}
NODE = {
    "package.json": json.dumps({"name": "shop", "scripts": {"test": "node --test"}}),
    "CHANGES.md": "# Changes\n",
    "add.test.js": "require('node:test')('adds', () => require('node:assert').equal(1 + 2, 3));\n",
}
QUESTION = {
    "question": "What should halving 3 give?",
    "options": [{"answer": "1", "reason": "It stays whole."}, {"answer": "1.5", "reason": "It is exact."}],
    "sources": ["https://example.com/halves"],
}
FINDING = {
    "title": "Halving is not documented",
    "severity": "high",
    "place": "CHANGES.md",
    "evidence": "No word of it.",
}


def task(id, *scope, **more):
    words = {"title": f"Add {id}", "instructions": f"Write {id}.", "acceptance": f"{id} works."}
    return {"id": id, "scope": list(scope or [f"{id}.*"]), **words, **more}


def plan(*tasks, **more):
    return {"specification": "It can double and halve.", "tasks": list(tasks), **more}


def study(*tasks, complexity=1, questions=(), **more):
    return {"complexity": complexity, "questions": list(questions), "plan": plan(*tasks, **more) if tasks else None}


def python_files(name, body, claim):
    return {
        f"{name}.py": f"def {name}(x):\n    return {body}\n",
        f"tests/test_{name}.py": f"from {name} import {name}\n\n\ndef test_it():\n    assert {name}{claim}\n",
    }


def node_files(name, body, claim):
    return {
        f"{name}.js": f"module.exports = (x) => {body};\n",
        f"{name}.test.js": f"require('node:test')('{name}', () => require('node:assert').ok(require('./{name}'){claim}));\n",
    }


def eventful_job(files, agent):
    """What the model does for each prompt: a question, two tasks that conflict, a red gate, and a finding."""
    double, wrong, halve = (
        files("double", "x * 2", "(2) == 4"),
        files("halve", "x", "(3) == 1.5"),
        files("halve", "x / 2", "(3) == 1.5"),
    )
    writing = functools.partial(steps_to_write, agent=agent)
    both = "# Changes\n- double\n- halve\n"
    tasks = [task("double", *double), task("halve", *halve)]
    return {
        "Study the goal": [{"json": study(complexity=8, questions=[QUESTION])}],
        "Write the plan": [{"json": plan(*tasks, shared=["CHANGES.md"])}],
        "Repair what verification found": writing({"CHANGES.md": both + "Halves are exact.\n"}),
        "Add double\n": writing(double | {"CHANGES.md": "# Changes\n- double\n"}),
        "Add halve\n": writing(wrong | {"CHANGES.md": "# Changes\n- halve\n"}),
        "Resolve the merge conflicts": writing({"CHANGES.md": both}),
        "Make this check pass": writing(halve),
        "Draw a lesson": [{"json": {"rule": "Divide with a slash.", "reason": "Halves are exact.", "tags": ["halve"]}}],
        "A repair was to mend": [{"json": {"findings": []}}],
        "Review the change": [{"json": {"findings": [FINDING]}}],
    }


def steps_to_write(files, agent):
    """As the default policy allows: Codex in its sandbox, and Claude Code with its own tools, which read first."""
    if agent == "codex":
        steps = [{"shell": f"printf %s {shlex.quote(text)} > {name}"} for name, text in files.items()]
    else:
        reads = [{"tool": "Read", "args": {"file_path": name}} for name in files]
        steps = reads + [{"write": name, "content": text} for name, text in files.items()]
    return [*steps, {"text": "Done."}]


def brain_for(job):
    """Takes the steps for the latest prompt that has one of the job's keys in it. The first key that fits counts."""

    def brain(request):
        for at, (role, text) in reversed(list(enumerate(request.history))):
            if role == "user" and (piece := next(filter(text.__contains__, job), None)):
                calls = sum(role == "result" for role, _ in request.history[at:])
                return job[piece][min(calls, len(job[piece]) - 1)]
        return {"text": "Nothing is scripted for this."}

    return brain
