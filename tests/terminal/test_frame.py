import pytest
from rich.cells import cell_len
from terminal.script import Script, usage

from segue.terminal import outline
from segue.terminal.frame import KEEP, frame
from segue.terminal.text import plain
from segue.terminal.tree import Tree


def busy(finished, running):
    script = Script()
    group = script.start("parallel", "fix", total=finished + running)
    for number in range(finished + running):
        branch = script.start("branch", f"日本語 {number}", group)
        turn = script.start_turn("Make the test pass " * 5, branch)
        script.emit("agent_progress", turn, kind="text", text="I will run \x1b[3")
        script.emit("agent_progress", turn, kind="text", text="1mthe [bold]tests")
        script.emit("agent_progress", turn, kind="tool", tool="Bash", detail="pytest -q")
        script.emit("agent_progress", turn, kind="usage", usage=usage(100, 0.5))
        if number < finished:
            script.done(turn, usage=usage(300, 1.0))
            script.done(branch)
    return script


def grown(script):
    tree = Tree(KEEP)
    for event in script.events:
        tree.apply(event)
    return tree


def test_a_running_turn_shows_its_text_tool_and_cost():
    text = plain(frame(grown(busy(1, 1)), 99, 24, 1.7e9 + 9))
    for part in (
        "━━━━━━━━━━──────────  1/2",
        "I will run the [bold]tests",
        "Bash pytest -q",
        "400 tokens, $1.50",
    ):
        assert part in text


@pytest.mark.parametrize(("finished", "running"), [(0, 1), (3, 4), (9800, 200), (0, 10_000)])
def test_a_frame_fits_any_terminal(finished, running):
    tree = grown(busy(finished, running))
    for width, height in [(1, 1), (10, 3), (39, 10), (79, 22), (110, 40)]:
        lines = plain(frame(tree, width, height, 1.7e9)).splitlines()
        assert len(lines) <= height
        assert max(map(cell_len, lines)) <= width


def test_what_does_not_fit_is_counted():
    text = plain(frame(grown(busy(5, 200)), 79, 10, 1.7e9))
    assert f"… {200 - text.count('日本語')} more running" in text


def test_the_work_for_a_frame_does_not_grow_with_the_run(monkeypatch):
    made, row = [], outline.Row
    monkeypatch.setattr(outline, "Row", lambda *args, **fields: made.append(1) or row(*args, **fields))

    def work(size):
        made.clear()
        frame(grown(busy(size, size)), 79, 22, 1.7e9)
        return len(made)

    assert work(3000) == work(100)


def test_a_megabyte_with_no_newline_shows_its_end():
    script = Script()
    script.emit("agent_progress", script.start_turn("Talk"), kind="text", text="x" * 1_000_000 + " end")
    assert "end" in plain(frame(grown(script), 79, 22, 1.7e9))


def test_a_branch_that_outlives_its_phase_stays_in_sight():
    script = Script()
    with script.group("phase", "Start"):
        script.start("branch", "in the background")
    assert "in the background" in plain(frame(grown(script), 79, 22, 1.7e9))
