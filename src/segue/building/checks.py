"""The first stage of verification: the project's own commands, judged against how they stood at the start."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from segue import TimedOut, log, sh
from segue.building.detecting import Check
from segue.building.settings import Settings
from segue.building.survey import Survey, survey
from segue.extend import matcher, new_complaints

TIMEOUT = 3600
State = Literal["green", "red", "empty"]
_PASSED = re.compile(r"(\d+) pass(?:ed|ing)\b|^[#ℹ] pass (\d+)$|^Ran (\d+) tests? in", re.MULTILINE)
_NONE_PASSED = re.compile(r"^=* ?(no tests ran|\d+ (skipped|deselected|tests? collected))", re.MULTILINE)
_SKIPPED_BY_UNITTEST = re.compile(r"^OK \(.*skipped=(\d+)", re.MULTILINE)


@dataclass(frozen=True)
class Result:
    check: Check
    state: State
    """`empty` if no test ran, which proves nothing."""
    output: str
    passed: int | None = None
    """How many tests, where the runner says."""
    whole: str = field(default="", repr=False)
    """All of the output, of which `output` is the end."""


def run(checks: Iterable[Check]) -> list[Result]:
    results = []
    for check in checks:
        try:
            done = sh(check.command, readonly=True, check=False, timeout=TIMEOUT)
        except TimedOut as error:
            results.append(Result(check, "red", str(error), whole=str(error)))
            continue
        whole = f"{done.stdout}\n{done.stderr}"
        passed = _count(whole) if check.kind == "test" else None
        is_empty = passed == 0 and done.code in (0, 5)  # Python's runners exit with 5 when they find no test.
        state: State = "empty" if is_empty else "green" if done else "red"
        results.append(Result(check, state, done.tail(6000), passed, whole))
    return results


def as_one(commands: Iterable[str]) -> str | None:
    """For a merge's gate. A configured command may have operators of its own."""
    return " && ".join(f"({each})" if re.search(r"[;|&\n]", each) else each for each in commands) or None


def literally(name: str) -> str:
    """A pattern for just that file, though its name has brackets."""
    return "/" + re.sub(r"[][*?]", r"[\g<0>]", name.lstrip("/"))


class Baseline:
    """Made in the build's worktree, before any work."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.survey = survey()
        self.results = {each.check.command: each for each in run(self.survey.checks)}
        for each in self.survey.missing:
            log(
                f"`{each.command}` cannot be run, as it is not installed. [build] in segue.toml can say how.", "warning"
            )
        for command in (command for command, each in self.results.items() if each.state == "red"):
            hint = "If it needs ignored files, name them in `copy` under [build] in segue.toml."
            log(f"`{command}` fails before the work has begun, so it cannot judge a merge. {hint}", "warning")

    def now(self, final: bool = False) -> Survey:
        """With the checks that the work has added. One that it has removed still counts, unless the settings say."""
        present = survey(self._settings.checks if final else None)
        kept = [each for each in self.survey.checks if each.kind not in present.configured]
        added = [new for new in present.checks if not any(_are_one(old, new) for old in kept)]
        return replace(present, checks=kept + added)

    def was(self, check: Check) -> State | None:
        return self.results[check.command].state if check.command in self.results else None

    def broken(self, results: Iterable[Result]) -> list[Result]:
        """Those that the work has made red. For one that was red already, only its new complaints are the work's."""
        red = [each for each in results if each.state == "red"]
        # A failing test's output differs from run to run, so new lines there prove nothing.
        old = (each for each in red if self.was(each.check) == "red" and each.check.kind != "test")
        worse = [replace(each, output="\n".join(self.news(each))[:6000]) for each in old if self.news(each)]
        return [each for each in red if self.was(each.check) != "red"] + worse

    def news(self, result: Result) -> list[str]:
        return new_complaints(result.whole, self.results[result.check.command].whole)

    def binding(self, checks: Iterable[Check]) -> list[Check]:
        """Those that a merge must pass."""
        return [each for each in checks if self.was(each) in ("green", None)]

    def redefined(self, allowed: Iterable[str]) -> list[Check]:
        """Those that no longer mean what they did, unless the plan says that their file changes."""
        present, may_change = survey(self._settings.checks), matcher(allowed)
        meant = {(each.file, each.definition) for each in present.checks}
        replaced = set(present.configured) - set(self.survey.configured)
        watched = (each for each in self.survey.checks if each.file and each.kind not in replaced)
        return [each for each in watched if (each.file, each.definition) not in meant and not may_change(each.file)]

    def protected(self, changing: Iterable[str]) -> list[str]:
        """A pattern for each test that exists already, so that new ones can be added beside them."""
        may_change = matcher(changing)
        return [*(literally(name) for name in self.survey.tests if not may_change(name)), *self._settings.protect]


def _are_one(old: Check, new: Check) -> bool:
    return old.command == new.command or bool(old.file and (old.kind, old.file) == (new.kind, new.file))


def _count(output: str) -> int | None:
    plain = re.sub(r"\x1b\[[\d;]*m", "", output)
    if found := _PASSED.findall(plain):
        return sum(int("".join(groups)) for groups in found) - sum(map(int, _SKIPPED_BY_UNITTEST.findall(plain)))
    return 0 if _NONE_PASSED.search(plain) else None
