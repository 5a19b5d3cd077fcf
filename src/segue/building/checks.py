"""The first stage of verification: the project's own commands, judged against how they stood at the start."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from segue import TimedOut, log, sh
from segue.building.settings import Settings
from segue.building.survey import Check, Survey, look
from segue.extend import left_behind, matcher

TIMEOUT = 3600
State = Literal["green", "red", "empty"]
_NO_TESTS = re.compile(r"^(Ran 0 tests|no tests ran|[#ℹ] tests 0$)", re.MULTILINE)


@dataclass(frozen=True)
class Result:
    check: Check
    state: State
    """`empty` if it found no test, which proves nothing."""
    output: str


def run(checks: Iterable[Check]) -> list[Result]:
    results = []
    for check in checks:
        try:
            done = sh(check.command, readonly=True, check=False, timeout=TIMEOUT)
        except TimedOut as error:
            results.append(Result(check, "red", str(error)))
        else:
            empty = done.code in (0, 5) and _NO_TESTS.search(done.tail())
            results.append(Result(check, "empty" if empty else "green" if done else "red", done.tail(6000)))
    return results


class Baseline:
    """Made in the build's worktree, before any work."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.survey = look(settings)
        self.results = {each.check.command: each for each in run(self.survey.checks)}
        for each in self.results.values():
            if each.state == "red":
                message = f"`{each.check.command}` fails before the work has begun, so it cannot judge a merge."
                log(message + left_behind().replace("with worktree(copy=[...])", "with [build] copy="), "warning")

    def now(self) -> Survey:
        """With the checks that the work has added. One that it has removed still counts."""
        present = look(self._settings)
        known = {(each.kind, each.file) for each in self.survey.checks} | self.results.keys()
        added = [each for each in present.checks if known.isdisjoint([each.command, (each.kind, each.file or None)])]
        return Survey(self.survey.checks + added, present.missing, present.runners, present.tests)

    def was(self, check: Check) -> State | None:
        return self.results[check.command].state if check.command in self.results else None

    def binding(self, checks: Iterable[Check]) -> list[Check]:
        """Those that a merge must pass."""
        return [each for each in checks if self.was(each) in ("green", None)]

    def redefined(self, allowed: Iterable[str]) -> list[Check]:
        """Those that no longer mean what they did, unless the plan says that their file changes."""
        present, may_change = look(self._settings).checks, matcher(allowed)
        meant = {(each.file, each.definition) for each in present}
        defined = (each for each in self.survey.checks if each.file and not may_change(each.file))
        return [each for each in defined if (each.file, each.definition) not in meant]

    def protected(self, changing: Iterable[str]) -> list[str]:
        """Patterns for each test that exists already, so that new ones can be added beside them."""
        may_change = matcher(changing)
        kept = (name for name in self.survey.tests if not may_change(name))
        return [*("/" + re.sub(r"[][*?]", r"[\g<0>]", name) for name in kept), *self._settings.protect]


def as_one(commands: Iterable[str]) -> str | None:
    """For a merge's gate. A configured command may have operators of its own."""
    return " && ".join(f"({each})" if re.search(r"[;|&\n]", each) else each for each in commands) or None
