"""What a build leaves for the next one. All of it is a draft, until a person activates it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from segue import Agent, SegueError, agent, log, notes
from segue.building import prompts
from segue.building.job import Job
from segue.extend import budget_used, recorded
from segue.patterns import described, tagged


@dataclass
class Rule:
    rule: str
    reason: str
    paths: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)


@dataclass
class Skill:
    name: str
    description: str
    instructions: str


def knowledge_tools() -> list[Callable[..., object]]:
    """With nothing to find, the tool would only cost tokens."""
    return [notes.query_knowledge] if notes.has_knowledge() else []


def draw_rule(dev: Agent) -> None:
    """Ask the agent that has just mended a red check, while it still knows why."""
    if not notes.in_trial() and _can_afford_it():
        with _at_no_risk():
            if found := dev.data(prompts.RULE, Rule | None, readonly=True):
                _offer(notes.draft("rule", found.rule, found.reason, tags=found.tags, paths=found.paths))


def keep_specification(goal: str, specification: str) -> None:
    with _at_no_risk():
        notes.draft("knowledge", goal, specification, tags=["specification"])


def note_success(job: Job, summary: str) -> None:
    with _at_no_risk():
        if (alike := notes.succeeded(job.goal, summary)) and _can_afford_it():
            jobs = "\n".join(tagged("job", f"{each.goal}\n\n{each.summary}") for each in alike)
            skill = agent(job.settings.planner, access="read").data(prompts.SKILL.format(successes=jobs), Skill)
            _offer(notes.draft("skill", skill.description, skill.instructions, name=skill.name))


def _can_afford_it() -> bool:
    """A run that meets its limit stops. No lesson is worth that."""
    return recorded("look at the budget", lambda: budget_used() < 0.6)


def _offer(note: notes.Note) -> None:
    if note.status == "draft":
        log(f"Drafted a {note.kind}: {note.title}\nTo use it: segue notes activate {note.id}")


@contextlib.contextmanager
def _at_no_risk() -> Iterator[None]:
    """Work that is done does not fail for want of a lesson."""
    try:
        yield
    except SegueError as error:
        log(f"Nothing was learnt from this: {described(error)}", "warning")
