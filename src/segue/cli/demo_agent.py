"""The demo's agent: prepared edits to the sample project, with a slip or two to show Segue catching them."""

from __future__ import annotations

import json
from typing import NamedTuple

from segue.agents.drivers.mock import StandIn, StandInTurn
from segue.agents.errors import AgentError
from segue.testing.scripted import write


class Fix(NamedTuple):
    file: str
    cause: str
    edits: list[tuple[str, str]]
    """Each turn makes the first that is still needed."""


FIXES = {
    "test_durations": Fix(
        "shop/durations.py",
        "An hour was counted as 360 seconds.",
        [('"h": 360,', '"h": 3600,')],
    ),
    "test_prices": Fix(
        "shop/prices.py",
        "The discount was returned in place of the discounted price, and half cents were rounded down.",
        [
            ("cents * percent // 100", "cents * (100 - percent) // 100"),
            ("cents * (100 - percent) // 100", "(cents * (100 - percent) + 50) // 100"),
        ],
    ),
    "test_slugs": Fix(
        "shop/slugs.py",
        "Each punctuation mark became its own dash, even at the ends.",
        [('r"[^a-z0-9]", "-", title.lower())', 'r"[^a-z0-9]+", "-", title.lower()).strip("-")')],
    ),
}


class DemoAgent(StandIn):
    model = "scripted"

    def __init__(self) -> None:
        self._slipped = False

    def respond(self, turn: StandInTurn) -> str:
        prompt = turn.request.prompt
        fix = next((fix for test, fix in FIXES.items() if test in prompt), None)
        if turn.request.schema:
            if fix is FIXES["test_slugs"] and not self._slipped:
                self._slipped = True
                return _say(turn, json.dumps({"file": fix.file}))
            fix = fix or FIXES["test_slugs"]  # A correction names no test.
            return _say(turn, json.dumps({"file": fix.file, "cause": fix.cause}))
        if fix is None:
            raise AgentError("The demo's agent is scripted for the sample project alone. Try --agent claude or codex.")
        _say(turn, f"The failure comes from {fix.file}, so I will change that and leave the test alone. ")
        path = turn.settings.cwd / fix.file
        code = path.read_text(encoding="utf-8")
        for old, new in fix.edits:
            if old in code:
                write(turn, path, code.replace(old, new))
                break
        return _say(turn, f"I have changed {fix.file}. The test should pass now.")


def _say(turn: StandInTurn, text: str) -> str:
    for word in text.split(" "):
        turn.observer.text(word + " ")
        turn.pause(0.025)
    return text
