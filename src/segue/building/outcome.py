"""How a build ended. Each fact is a recorded step's result, and only the tasks' summaries are an agent's word."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal

from segue import Finding, SegueError, Usage
from segue.building.tasks import TaskOutcome

Status = Literal["passed", "unverified", "incomplete", "planned", "declined", "rehearsed"]
_MOST_FILES, _MOST_LINES = 40, 15
_HEADLINES = {
    "passed": "The checks pass, and the review found nothing serious.",
    "unverified": "The work is done, but nothing proves it.",
    "incomplete": "The work falls short.",
    "rehearsed": "This was a dry run, with placeholders for all the work.",
    "planned": "The plan is saved, and no work was done.",
    "declined": "The plan was declined, and no work was done.",
}


class BuildFailed(SegueError):
    """No task of a build was merged."""

    code = "build_failed"

    def __init__(self, message: str, exceptions: list[Exception] | None = None) -> None:
        super().__init__(message)
        self.exceptions = exceptions or []


class Shortfall(SegueError):
    """One reason why a build did not pass."""

    code = "shortfall"


@dataclass(frozen=True)
class CheckOutcome:
    kind: str
    command: str
    before: str | None
    """`green`, `red` or `empty`. None if the work added it."""
    after: str


@dataclass
class BuildResult:
    """It is truthy only when the build passed, and nothing else fell short."""

    goal: str
    status: Status
    shortfalls: list[str] = field(default_factory=list)
    """Why it did not pass."""
    remarks: list[str] = field(default_factory=list)
    branch: str | None = None
    base: str = ""
    applied: bool = False
    specification: str = ""
    decisions: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    tasks: list[TaskOutcome] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    """For each that changed, its lines added and removed."""
    checks: list[CheckOutcome] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """Those of the last review."""
    repaired: list[Finding] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    """How often `lint`, `types`, `test`, `conflict` and `review` found something."""
    usage: Usage = field(default_factory=Usage)
    agents: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    prompts: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.status == "passed" and not self.shortfalls

    @property
    def markdown(self) -> str:
        files = [f"{_code(name)} {lines}" for name, lines in self.files.items()]
        more = [f"and {len(files) - _MOST_FILES:,} more"] if len(files) > _MOST_FILES else []
        sections = {
            "What is missing": self.shortfalls,
            "Tasks": [_task(each) for each in self.tasks],
            "Changes": files[:_MOST_FILES] + more,
            "Checks": [f"{each.after}: {_code(each.command)} ({_was(each)})" for each in self.checks],
            "Review": [
                *(f"{each}\n{each.evidence}" for each in self.findings),
                *(
                    f"sent back for repair: {each}"
                    for each in dict.fromkeys(self.repaired)
                    if each not in self.findings
                ),
            ],
            "Decisions": self.decisions,
            "Assumptions": self.assumptions,
            "Remarks": self.remarks,
        }
        who = f", on {', '.join(self.agents)} ({', '.join(self.models) or 'model unknown'})" if self.agents else ""
        where = f"The work is on the branch {_code(self.branch)}, on top of {self.base[:12]}. " if self.branch else ""
        parts = [f"# {self.status.capitalize()}: {_line(self.goal, 100)}"]
        parts += [f"{_HEADLINES[self.status]} {where}It took {self.usage}{who}."]
        parts += ["\n- ".join([f"## {name}\n", *map(_item, items)]) for name, items in sections.items() if items]
        return "\n\n".join(parts)


def _task(task: TaskOutcome) -> str:
    return f"{task.status}: {task.title}" + (f"\n{task.summary}" if task.status == "disputed" else "")


def _item(text: str) -> str:
    """Its first line, over the end of the rest as a block of code."""
    first, *rest = text.strip().splitlines() or [""]
    block = [f"      {line[:200]}" for line in rest[-_MOST_LINES:]]
    return "\n".join([_line(first), "", *block, ""] if block else [_line(first)])


def _was(check: CheckOutcome) -> str:
    return f"{check.kind}, {f'{check.before} before' if check.before else 'new'}"


def _line(text: str, most: int = 600) -> str:
    """An agent's words cannot start a heading of their own."""
    line = " ".join(text.split())
    return line if len(line) <= most else line[: most - 1] + "…"


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{text}{fence}" if len(fence) == 1 else f"{fence} {text} {fence}"
