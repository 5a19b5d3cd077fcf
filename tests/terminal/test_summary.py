import pytest
from terminal.script import ERROR, Script, plan, usage

from segue.terminal.summary import format_error, summary
from segue.terminal.text import plain


def closing(status, **fields):
    return plain(summary(Script().finish(status, **fields)))


def commands(text):
    return [line.strip() for line in text.splitlines() if line.strip().startswith("segue ")]


def test_a_completed_run_shows_its_totals_but_not_its_result():
    assert closing("completed", reused=3, saved=usage(5000, 1.5)) == (
        "✓ Completed  run r1 · 1.5s\n"
        "  Steps   2 ran, 3 reused\n"
        "  Usage   1,200 tokens, $0.25\n"
        "  Saved   5,000 tokens, $1.50 by reuse\n"
        "\n"
        "  See every step:\n"
        "    segue show r1\n"
    )


def test_an_error_shows_the_users_frames():
    assert format_error(ERROR) == "flow.py:12 in fix\n    check(test)\nValueError: no such test"
    text = closing("failed", error=ERROR)
    assert "flow.py:12 in fix" in text
    assert commands(text) == ["segue resume r1"]


def test_a_stopped_run_says_why():
    text = closing("stopped", reason="Ctrl-C")
    assert "Ctrl-C" in text
    assert commands(text) == ["segue resume r1"]


def test_a_partial_run_names_its_failed_items():
    text = closing("partial", failures=[{"name": f"item {n}", "error": ERROR} for n in range(25)])
    assert all(part in text for part in ("25 items failed", "✗ item 0", "no such test", "and 20 more"))
    assert text.count("no such test") == 1
    assert commands(text) == ["segue resume r1 --retry-failed"]


def test_the_question_is_named_only_when_several_are_open():
    script = Script()
    ship, where = script.question("q1", "Ship it?"), script.question("q2", "Where?")
    assert commands(closing("waiting", questions=[ship])) == ["segue answer r1 VALUE --resume"]
    assert commands(closing("waiting", questions=[ship, where])) == [
        "segue answer r1 VALUE --question q1 --resume",
        "segue answer r1 VALUE --question q2 --resume",
    ]


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": "boolean"}, "y or n"),
        ({"enum": ["staging", "prod"]}, " 2  prod"),
        ({"type": "integer"}, "a whole number"),
        (
            {
                "properties": {"n": {"type": "integer"}, "to": {"items": {"$ref": "#/$defs/To"}}},
                "required": ["n"],
                "$defs": {"To": {"enum": ["a", "b"]}},
            },
            'JSON: {"n": integer, "to"?: ["a" | "b", ...]}',
        ),
    ],
)
def test_a_question_says_how_to_answer(schema, expected):
    assert expected in closing("waiting", questions=[Script().question("q", "Well?", schema)])


def test_a_plan_says_what_why_and_at_what_cost():
    text = closing("waiting", plan=plan(flags=["--model", "big one"]))
    for part in ("7  Write the plan", "900 tokens, $0.25", "its prompt changed", "+be kind", "4 later steps"):
        assert part in text
    assert "clock" not in text
    assert commands(text) == [
        "segue resume r1 --yes --model 'big one'",
        "segue resume r1 --keep-done --model 'big one'",
    ]


def test_a_change_with_no_edit_points_to_the_likely_cause():
    assert "a clock, a random value" in closing("waiting", plan=plan(files=[]))
    assert "clock" not in closing("waiting", plan=plan(files=[], flags=["--from", "7"]))


def test_a_preview_needs_no_consent_if_nothing_is_dropped():
    text = closing("waiting", dry_run=True, plan=plan(dropped=[], changes=[]))
    assert "Preview" in text
    assert commands(text) == ["segue resume r1"]


def test_a_dry_run_points_to_no_run():
    text = closing("completed", dry_run=True)
    assert "r1" not in text
    assert "without --dry-run" in text


def test_one_edit_met_by_many_branches_is_shown_once():
    changes = [{"name": f"Fix {n}", "why": "it changed", "diff": f" Fix {n}\n-old\n+new"} for n in range(4)]
    text = closing("waiting", plan=plan(changes=changes))
    assert "Fix 0: it changed (and 3 more alike)" in text
    assert text.count("+new") == 1


@pytest.mark.parametrize("cause", [{"arguments": ["n"]}, {"outside": True}])
def test_a_known_cause_gets_no_guess(cause):
    text = closing("waiting", plan=plan(files=[], keepable=False, **cause))
    assert "clock" not in text
    assert ("Changed arguments: n" in text) == ("arguments" in cause)
    assert commands(text) == ["segue resume r1 --yes"]


def test_changes_in_the_checkout_need_a_choice():
    text = closing("waiting", plan=plan(keepable=False, patch="-gone\n" * 500, untracked=True))
    assert all(part in text for part in ("-gone", "more characters", "does not track"))
    assert commands(text) == ["segue resume r1 --rewind", "segue resume r1 --keep-files"]
    text = closing("waiting", plan=plan(keepable=False, conflicts=["a.py"]))
    assert "edits in: a.py" in text
    assert commands(text) == ["segue resume r1 --keep-files"]


def test_unmerged_work_and_branches_are_named():
    text = closing("completed", kept=[{"branch": "segue/a", "name": "fix", "path": None}], branches=["feature"])
    assert all(part in text for part in ("fix  segue/a\n", "made: feature"))


def test_a_failed_dry_run_does_not_invite_a_real_one():
    assert "for real" not in closing("failed", dry_run=True, error=ERROR)
