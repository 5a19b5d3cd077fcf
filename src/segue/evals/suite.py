"""A suite's file: its cases, and what each expects."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from segue import UsageError
from segue.patterns import Document, Place, converted, described, is_version
from segue.patterns.graph import flow_at

FILE = Path("segue-evals.yaml")


@dataclass
class Expectation:
    exists: str | None = None
    absent: str | None = None
    file: str | None = None
    contains: str | None = None
    run: str | None = None

    def __str__(self) -> str:
        if self.run:
            return f"`{self.run}` succeeds"
        return (
            f"{self.file} contains {self.contains!r}"
            if self.file
            else f"{self.path} {'exists' if self.exists else 'is absent'}"
        )

    @property
    def path(self) -> str:
        return self.exists or self.absent or self.file or ""


@dataclass
class Case:
    name: str
    expect: list[Expectation]
    goal: str | None = None
    flow: str | None = None
    args: dict[str, Any] = field(default_factory=dict)
    commit: str = "HEAD"


@dataclass
class Suite:
    cases: list[Case]
    baseline: str | None = None


def load(path: Path) -> tuple[Suite, dict[str, Callable[..., Any]]]:
    """With the flow of each case that has one, by the case's name."""
    if not path.is_file():
        raise UsageError(f"There is no suite at {path}. Write one as docs/evals.md shows, or name it with --suite.")
    document = Document(path, lambda place, typed: "args" not in place or is_version(typed))
    suite, flows = document.as_a(Suite), dict[str, Callable[..., Any]]()
    problems = list(_problems(suite))
    for number, case in enumerate(suite.cases):
        try:
            if case.flow:
                flow = flows[case.name] = flow_at(path.parent, case.flow)
                inspect.signature(flow).bind(**case.args)
                case.args = {name: converted(flow, name, value) for name, value in case.args.items()}
        except (UsageError, TypeError, ValueError) as error:
            wrong = f"Its `args` do not fit the flow: {described(error)}" if case.name in flows else str(error)
            problems.append((("cases", number, "flow"), wrong))
    if problems:
        raise UsageError("\n".join(f"{document.where(place)}: {problem}" for place, problem in problems[:20]))
    return suite, flows


def _problems(suite: Suite) -> Iterator[tuple[Place, str]]:
    if not suite.cases:
        yield ("cases",), "A suite needs a case."
    names = set()
    for number, case in enumerate(suite.cases):
        place: Place = ("cases", number)
        if case.name in names or not case.name.strip():
            yield (*place, "name"), "Each case needs a name of its own."
        names.add(case.name)
        if bool(case.goal) == bool(case.flow) or (case.goal and case.args):
            yield place, "A case has either a `goal`, or a `flow` with its `args`."
        if not case.expect:
            yield (*place, "expect"), "A case that expects nothing would always pass."
        for at, each in enumerate(case.expect):
            given = {name for name, value in vars(each).items() if value}
            if given not in ({"exists"}, {"absent"}, {"file", "contains"}, {"run"}):
                yield (*place, "expect", at), "An expectation is `exists`, `absent`, `run`, or `file` with `contains`."
            if PurePath(each.path).is_absolute() or ".." in PurePath(each.path).parts:
                yield (*place, "expect", at), f"{each.path} is outside the case's worktree. Give a relative path."
