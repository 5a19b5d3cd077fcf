import io
import re
import subprocess
import sys

from terminal.script import ERROR, Script, plan

from segue.terminal.lines import Lines
from segue.terminal.tree import Tree


def told(script, **options):
    lines = Lines(stream := io.StringIO(), **options)
    for event in script.events:
        lines(event)
    lines.close()
    return re.sub(r"(?m)^\d\d:\d\d:\d\d ", "", stream.getvalue())


def test_a_turn_is_told_in_full_and_names_its_branch():
    script = Script()
    with script.group("parallel", "fix", total=1), script.group("branch", "a.py"):
        script.turn("Is it fixed?\nBe honest.", "yes")
    script.finish()
    assert told(script).startswith(
        "▸ fix_tests  run r1\n"
        "▸ fix  1 to do\n"
        "[a.py] ▸ Is it fixed?  claude\n"
        "[a.py]     prompt │ Is it fixed?\n"
        "[a.py]            │ Be honest.\n"
        "[a.py]       tool │ Bash pytest -q\n"
        "[a.py]    refused │ Bash rm x (not allowed)\n"
        "[a.py]   rejected │ perhaps\n"
        "[a.py] correction │ expected yes or no\n"
        "[a.py] ✓ Is it fixed?  claude · 1 correction · 1.5s · 1,200 tokens, $0.25\n"
        "[a.py]     answer │ yes\n"
        "✓ fix  1/1 · 1.5s · 1,200 tokens, $0.25\n"
        "\n"
        "✓ Completed"
    )


def test_only_verbose_shows_long_texts_and_debug_logs():
    script = Script()
    script.turn("Count", "\n".join(f"line {n}" for n in range(100)))
    script.emit("log", level="debug", message="a detail")
    script.emit("report", value={"fixed": 3}, markdown=None)
    short, long = told(script), told(script, verbose=True)
    assert "more characters: segue show r1 2" in short
    assert '{"fixed": 3}' in short
    for part in ("line 99", "a detail"):
        assert part in long
        assert part not in short


def test_reused_steps_are_folded_with_the_groups_around_them():
    script = Script()
    for number in range(1000):
        with script.group("phase", f"round {number}"):
            script.reused("count")
    with script.group("phase", "new round"):
        script.step("new")
    text = told(script)
    assert "↺ count  reused\n↺ 995 more steps reused\n▸ new round\n✓ new" in text
    assert text.count("\n") < 20


def test_an_error_is_told_once_where_it_began():
    script = Script()
    with script.group("branch", "a.py", end={"status": "failed", "error": ERROR}):
        script.step("pytest", "command", status="failed", error=ERROR, code=1, output="1 failed")
    text = told(script)
    assert text.count("no such test") == 1
    assert "output │ 1 failed" in text


def test_attempts_follow_each_other():
    script = Script()
    with script.group("branch", "a.py"):
        script.start_turn("Cut short")
    script.attempt(2)
    script.emit("from_the_future")
    script.finish()
    assert "■ Interrupted\n\n▸ fix_tests  run r1 · attempt 2\n\n✓ Completed" in told(script)


def test_no_escape_sequence_gets_through():
    nasty = "a\x1b[2J\x1b]0;x\x07b"
    script = Script()
    with script.group("branch", nasty):
        script.turn(nasty, nasty)
        script.emit("log", level="info", message=nasty)
        question = script.question(nasty, nasty, {"enum": [nasty]}, default=nasty)
    error = {
        "type": nasty,
        "message": nasty,
        "trace": [dict.fromkeys(ERROR["trace"][0], nasty) | {"line": 1}],
    }
    script.finish("failed", error=error, reason=nasty, questions=[question, question])
    assert not set(told(script)) & set("\x1b\x07")


def test_rich_is_not_imported():
    code = "import sys, segue.terminal.lines; sys.exit('rich' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_progress_counts_finished_branches_only():
    script = Script()
    with script.group("phase", "all", planned=5), script.group("parallel", "each", total=5):
        for status in ("completed", "completed", "stopped", "waiting", "cancelled"):
            script.step("item", "branch", status=status)
    assert all(part in told(script) for part in ("each  2/5", "all  2/5"))


def test_labels_are_short():
    script = Script()
    script.step("/opt/env/bin/python -m pytest a/b.py", "command")
    script.step("'/my env/bin/python' -V", "command")
    script.done(script.start("agent", "Go", agent="claude", model="claude-opus"))
    assert all(part in told(script) for part in ("$ python -m pytest a/b.py", "$ python -V", "Go  claude-opus"))


def test_a_declined_plan_is_told_once():
    script = Script()
    script.question("consent", "Go on?", plan=plan())
    script.finish("waiting", plan=plan())
    assert told(script).count("+be kind") == 1


def test_a_restart_begins_the_tree_anew_and_only_steps_count():
    script, tree = Script(), Tree()
    script.step("before")
    script.emit("rewound", paths=["a.py"], saved="refs/saved")
    script.emit("restart", reason="files were rewound")
    with script.group("merge", "fix"), script.group("step", "land"):
        script.done(script.start("command", "pytest", inner=True))
    script.finish(kept=[{"branch": "b", "name": "n", "path": None}])
    for event in script.events:
        tree.apply(event)
    assert ([span.name for span in tree.root.finished], tree.root.ran, tree.root.status) == (["fix"], 2, "completed")
    assert all(part in told(script) for part in ("refs/saved", "files were rewound", "merge fix"))
