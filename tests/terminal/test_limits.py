"""Budgets, cool-downs, fallback and focus, in each view."""

import io

import pytest
from terminal.script import ERROR, Script, usage

from segue.terminal.frame import KEEP, frame
from segue.terminal.lines import Lines
from segue.terminal.scrollback import Scrollback
from segue.terminal.summary import summary
from segue.terminal.text import plain
from segue.terminal.tree import Tree

NOW = 1.7e9


def live(script, now=NOW, height=24):
    """The scrollback, then the frame."""
    tree, scrollback = Tree(KEEP), Scrollback()
    for event in script.events:
        scrollback.tell(event, tree.apply(event))
    return plain(scrollback.take()), plain(frame(tree, 100, height, now))


def test_the_header_shows_spending_over_all_attempts_against_the_limits():
    script = Script(limits={"turns": 20, "usd": 5, "tokens": 9000, "seconds": 300}, usage=usage(1000, 1.0))
    script.emit("agent_progress", script.start_turn("Go"), kind="usage", usage=usage(500, 0.5))
    assert live(script)[1].splitlines()[1] == "│ Budget $1.50 of $5.00 · 1,500 of 9,000 tokens · up to 5m 00s"
    script.emit("budget", name="the run", measure="turns", mark=70, spent=14, limit=20)
    told, shown = live(script)
    assert "the run has passed 70% of its limit: 14 of 20 turns" in told
    assert "past 70% of 20 turns" in shown
    assert all(live(script, height=height)[1].count("\n") <= height for height in range(1, 9))
    assert "Budget" not in live(Script(limits={"turns": 1000}))[1]


def test_of_marks_passed_at_once_only_the_highest_is_told():
    script = Script()
    for mark in (70, 85, 95, 100):
        script.emit("budget", name="review", measure="usd", mark=mark, spent=1.2, limit=1)
    assert live(script)[0].strip() == "budget │ review has reached its limit: $1.20 of $1.00"


def test_a_cooldown_is_told_once_and_counts_down():
    script = Script()
    turns = [script.start_turn("Go"), script.start_turn("Go too")]
    for turn in turns:
        script.emit("cooldown", turn, agent="claude", until=NOW + 90, reason="429")
    told, shown = live(script)
    assert told.count("Waiting for claude") == 1
    assert "cool-down 1m 30s" in shown
    assert "cool-down 5s" in live(script, NOW + 85)[1]
    for turn in turns:
        script.emit("cooldown", turn, agent="claude", until=None, reason="429")
    assert "cool-down" not in live(script)[1]


def test_a_turn_tells_its_fallback_focus_and_advice():
    script = Script()
    turn = script.start_turn("Go")
    script.emit("fallback", turn, **{"from": "claude", "to": "codex", "reason": "\x1b[31mlimit"})
    script.emit("focus", turn, score=0.7, signal=None, action=None)
    script.emit("focus", turn, score=0.0, signal="repeat", action="nudge")
    script.emit("advice", turn, text="Try another way.")
    script.emit("memory", turn)
    assert "codex · in place of claude · focus 0%" in live(script)[1]
    script.done(turn)
    lines = Lines(stream := io.StringIO())
    for event in script.events:
        lines(event)
    for text in (live(script)[0], stream.getvalue()):
        assert "codex takes over from claude: limit" in text
        assert "so it is nudged" in text and "Try another way." in text
        assert "70%" not in text and "memory" not in text


@pytest.mark.parametrize(
    ("measure", "limit", "higher"),
    [("usd", 5, "10"), ("usd", 0.001, "0.50"), ("tokens", 1e6, "2000000"), ("seconds", 0.2, "1"), ("turns", 3, "6")],
)
def test_a_run_at_its_limit_gives_the_command_that_raises_it(measure, limit, higher):
    done = Script().finish("stopped", limit=f"--max-{measure}", limits={measure: limit}, reason="It is used up")
    assert plain(summary(done)).endswith(f"segue resume r1 --max-{measure} {higher}\n")


def test_a_blocks_budget_is_raised_in_the_flow():
    text = plain(summary(Script().finish("stopped", limit=None, error=ERROR, reason=ERROR["message"])))
    assert text.endswith("Raise that budget in the flow, then go on:\n    segue resume r1\n")
    assert text.count(ERROR["message"]) == 1
