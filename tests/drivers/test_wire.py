"""Reading what the agents write."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from segue.agents.drivers.claude import wire as claude_wire
from segue.agents.drivers.codex import wire as codex_wire
from segue.agents.drivers.limits import reset_time

NOW = datetime(2030, 12, 30, 14, 0, tzinfo=UTC).timestamp()
CWD = Path("/project").absolute()


@pytest.mark.parametrize(
    ("notice", "expected"),
    [
        ("You've hit your limit · resets 3pm (UTC)", "2030-12-30 15:00:59+00:00"),
        ("You've hit your limit · resets 12:30am (Asia/Tokyo)", "2030-12-31 00:30:59+09:00"),
        ("You've hit your limit · resets 1:59pm (UTC)", "2030-12-30 13:59:59+00:00"),
        ("Weekly limit reached ∙ resets Jan 2 at 9am (UTC)", "2031-01-02 09:00:59+00:00"),
        ("Upgrade, or try again at Jan 3rd, 2031 12:05 PM.", "2031-01-03 12:05:59"),
        ("Please try again in 1m30s.", "2030-12-30 14:01:30+00:00"),
        ("Try again in 2 hours 5 minutes.", "2030-12-30 16:05:00+00:00"),
        ("resets 3pm (Nowhere/Land)", None),
        ("resets Feb 31, 3pm", None),
        ("Try again later.", None),
    ],
)
def test_the_time_at_which_a_limit_lifts(notice, expected):
    assert reset_time(notice, NOW) == (expected and datetime.fromisoformat(expected).timestamp())


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("/bin/bash -lc 'pytest -q; rm x'", "pytest -q; rm x"),
        ("zsh -c ls", "ls"),
        ("/bin/bash -lc \"sh -c 'ls'\"", "sh -c 'ls'"),
        (r"'C:\Tools\pwsh.exe' -NoProfile -Command dir", "dir"),
        ("./bash -lc ls", None),
        ("bash -lc ls extra", None),
        ("python -c ls", None),
        ("bash -lc 'unclosed", None),
    ],
)
def test_only_codexs_own_wrapping_is_taken_off_a_command(command, line):
    assert codex_wire.shell_line(command) == (line or command)


def test_a_moved_file_counts_at_both_ends():
    change = {"path": "old", "kind": {"type": "update", "move_path": "../new"}}
    call = codex_wire.tool_call({"type": "fileChange", "changes": [change]}, CWD, confined=False)
    assert call.paths == (CWD / "old", CWD / "../new")


@pytest.mark.parametrize(
    ("name", "arguments", "kind"),
    [
        ("Grep", {"pattern": "x"}, "read"),
        ("Agent", {"prompt": "x"}, "read"),
        ("Agent", {"prompt": "x", "isolation": "worktree"}, "other"),
        ("NotebookEdit", {"notebook_path": "a.ipynb"}, "edit"),
        ("Write", {}, "other"),
        ("SomethingNew", {}, "other"),
    ],
)
def test_the_kind_of_a_claude_tool(name, arguments, kind):
    assert claude_wire.tool_call(name, arguments, CWD).kind == kind
