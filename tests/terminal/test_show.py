import io

import pytest
from terminal.script import ERROR, Script, usage

from segue import agent, flow, parallel, phase, step
from segue.control.runs import around_step
from segue.core.errors import UsageError
from segue.core.journal import Journal
from segue.terminal.show import show, show_step
from segue.testing import ScriptedAgent


def shown(script, status="completed", **options):
    show(iter(script.events), status, stream := io.StringIO(), **options)
    return stream.getvalue()


def step_shown(script, step_id):
    show_step(iter(script.events), step_id, stream := io.StringIO())
    return stream.getvalue()


def test_the_latest_attempt_is_shown_with_step_ids():
    script = Script()
    first = script.step("list files")
    script.step("only in the first attempt")
    script.attempt(2)
    script.reused("list files", first)
    with script.group("phase", "Repair"):
        script.turn("Fix it", "done")
    script.finish()
    assert [" ".join(line.split()) for line in shown(script).splitlines()[:6]] == [
        "✓ fix_tests run r1 · attempt 2 1.5s 1.2k tok $0.25",
        "2 ├ ↺ list files reused",
        "└ ✓ Repair 1.5s 1.2k tok $0.25",
        "10 └ ✓ Fix it claude · 1 correction 1.5s 1.2k tok $0.25",
        "",
        "✓ Completed run r1 · 1.5s",
    ]


@pytest.mark.parametrize(("status", "command"), [("interrupted", "resume r1"), ("running", "logs r1 -f")])
def test_a_run_with_no_end_counts_what_it_has_spent(status, command):
    script = Script(usage=usage(1000, 1.0))
    script.emit("agent_progress", script.start_turn("Fix it"), kind="usage", usage=usage(500, 0.5))
    text = shown(script, status)
    assert "1,500 tokens, $1.50" in text
    assert text.endswith(f"segue {command}\n")


def test_a_question_answered_since_is_not_asked_again():
    script = Script()
    script.finish("waiting", questions=[script.question("q1", "Ship it?")])
    script.emit("question_closed", question_id="q1", answer="yes")
    assert shown(script, "waiting").endswith("segue resume r1\n")


def test_a_huge_run_is_folded_around_its_failures():
    script = Script()
    with script.group("parallel", "fix", total=2000):
        for number in range(2000):
            end = {"status": "failed", "error": ERROR} if number == 700 else {}
            with script.group("branch", f"item {number}", end=end):
                script.step("work", **end)
    script.finish("partial")
    text = shown(script, "partial")
    assert all(part in text for part in ("✗ item 700", "no such test", "… 1,969 more", "--all"))
    assert text.count("\n") < 100
    assert shown(script, "partial", everything=True).count("work") == 2000


def test_one_step_is_shown_whole():
    script = Script()
    turn = script.turn("Fix it\n" + "and more\n" * 50 + "the end", "word\n" * 50 + "last word")
    script.attempt(2)
    script.emit("retired", steps=[turn], finished=1, why="its prompt changed")
    text = step_shown(script, str(turn))
    for part in ("the end", "pytest -q", "expected yes or no", "last word", "1,200 in", "retired │"):
        assert part in text


def test_a_step_shows_its_error_or_how_far_it_got():
    script = Script()
    failed = script.step("pytest", "command", status="failed", error=ERROR, output="1 failed")
    turn = script.start_turn("Fix it")
    script.emit("agent_progress", turn, kind="text", text="Looking")
    assert all(part in step_shown(script, failed) for part in ("output │ 1 failed", "flow.py:12"))
    assert all(part in step_shown(script, turn) for part in ("not finished", "so far │ Looking"))


def test_an_unknown_step_points_to_the_list():
    with pytest.raises(UsageError, match="segue show r1"):
        step_shown(Script(), 99)


def test_the_events_around_a_step_show_it_as_the_whole_run_does(here):
    @step
    def echo(item):
        return item

    @flow
    def main(word):
        with phase("Work"):
            parallel(lambda item: (agent()(f"{word} {item}"), echo(item)), range(3))

    for word in ("Plan", "Plan", "Build"):
        assert main.run(word, id="r", agent=ScriptedAgent(str.upper), yes=True).error is None

    def told(events, id):
        try:
            show_step(events, id, stream := io.StringIO())
        except UsageError as error:
            return str(error)
        return stream.getvalue()

    with Journal.here() as journal:
        run = journal.run("r")
        events = list(journal.events(run))
        texts = {id: told(around_step(journal, run, id), id) for id in [*range(len(events) + 2), 2**70]}
    assert texts == {id: told(events, id) for id in texts}
    assert sum("It will not be reused" in text for text in texts.values()) >= 6
