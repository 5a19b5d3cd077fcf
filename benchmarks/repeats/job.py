"""The job, which is the same for every contender. The benchmark edits a copy of this file."""

from collections.abc import Callable

BRANCHES, TURNS, AT_ONCE = 50, 3, 8
EDITED = (17, 1)
"""The branch and the turn, counted from 0."""


def prompt_for(branch: int, turn: int, answer: str) -> str:
    """The flow calls this, and passes the text to the step."""
    return f"<task>Do part {turn} of task {branch}. So far: {answer}</task>"


def take_turn(model: Callable[[str], str], branch: int, turn: int, prompt: str) -> str:
    """The step's code."""
    return model(prompt)
