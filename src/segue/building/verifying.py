"""Verification of the whole: the checks, then a reviewer, and a bounded repair of what they find."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from segue import Failure, Finding, agent, phase, sh, spawn
from segue.building import checks, prompts
from segue.building.detecting import Check
from segue.building.plan import Task
from segue.building.tasks import Crew
from segue.extend import settle
from segue.patterns import paragraphs, tagged

_LONGEST_DIFF = 200_000
_LONGEST_PART = 40_000
"""Of one file, so that a lock file cannot crowd out the code."""


@dataclass
class Review:
    findings: list[Finding] = field(metadata={"examples": [[]]})


@dataclass
class Verdict:
    """On the files as they finally are."""

    files: dict[str, str] = field(default_factory=dict)
    results: list[checks.Result] = field(default_factory=list)
    missing: list[Check] = field(default_factory=list)
    turned_off: list[str] = field(default_factory=list)
    most_passed: dict[str, int] = field(default_factory=dict)
    """For each command, the most tests that have passed at an earlier point."""
    findings: list[Finding] = field(default_factory=list)
    sent_back: list[Finding] = field(default_factory=list)
    """Serious findings of earlier reviews."""
    review_error: Exception | None = None

    @property
    def serious(self) -> list[Finding]:
        return [each for each in self.findings if each.severity in ("critical", "high")]

    def count(self, results: list[checks.Result]) -> None:
        for each in results:
            self.most_passed[each.check.command] = max(self.most_passed.get(each.check.command, 0), each.passed or 0)


def verify_work(crew: Crew) -> Verdict:
    verdict, baseline = Verdict(), crew.job.baseline
    verdict.count(list(baseline.results.values()))
    for round in range(crew.job.settings.repairs + 1):
        with phase("Verify again" if round else "Verify"):
            _check(crew, verdict)
            if crew.errors:  # It is incomplete whatever a review says, and a retry would need another.
                break
            _review(crew, verdict, round)
        broken = baseline.broken(verdict.results)
        is_deadlock = any(each.status == "disputed" for each in crew.outcomes.values())  # A person must settle that.
        if round == crew.job.settings.repairs or is_deadlock or not (verdict.serious or broken):
            break
        crew.do("Repair", [_repair(crew, round + 1, verdict.serious, broken)])
        if crew.errors:
            break
        verdict.sent_back += verdict.serious
    return verdict


def _check(crew: Crew, verdict: Verdict) -> None:
    survey = crew.job.baseline.now(final=True)
    of_tasks = {task.check for task in crew.merged} - {"", *(each.command for each in survey.checks)}
    verdict.count(verdict.results)
    verdict.results = checks.run([*survey.checks, *(Check("test", each) for each in sorted(of_tasks))])
    verdict.missing = survey.missing
    verdict.turned_off = sorted({*survey.configured} - {each.kind for each in survey.checks})
    listing = sh(["git", "diff", "--numstat", "--no-renames", "-z", crew.job.base], readonly=True, name="list changes")
    rows = re.findall(r"([\d-]+)\t([\d-]+)\t([^\0]*)\0", listing.stdout)
    verdict.files = {name: "binary" if added == "-" else f"+{added} -{removed}" for added, removed, name in rows}


def _review(crew: Crew, verdict: Verdict, round: int) -> None:
    job = crew.job

    def review() -> Review:
        old_tests = [name for name in verdict.files if name in job.baseline.survey.tests]
        states = [
            f"{r.check.command}: {r.state} ({job.baseline.was(r.check) or 'absent'} before)" for r in verdict.results
        ]
        repairs = [tagged("reply", each.summary) for id, each in crew.outcomes.items() if id.startswith(Task.REPAIR)]
        prompt = prompts.REVIEW.format(
            goal=tagged("goal", job.goal),
            specification=tagged("specification", crew.brief.specification),
            background=paragraphs(
                _listed("Each of these should now hold:", [task.acceptance for task in crew.merged]),
                _listed("The checks:", states),
                _listed("These tests existed before, and were changed. See that none is weaker:", old_tests),
                _listed(
                    "A repair was to mend these. See if it has, or if its reply shows one to be mistaken:",
                    verdict.sent_back,
                ),
                *repairs,
                _listed("The files that changed:", [f"{name} {lines}" for name, lines in verdict.files.items()][:500]),
            ),
            diff=tagged("diff", _abridged(job.tree.diff(), job.base)),
        )
        return agent(job.settings.reviewer, access="read", tools=crew.tools).data(prompt, Review)

    # In a branch of its own, so that `--retry-failed` can ask a reviewer that failed again.
    [outcome] = settle([spawn(review, key=round + 1)])
    if isinstance(outcome, Failure):
        verdict.findings, verdict.review_error = [], outcome.error
    else:
        verdict.findings = outcome.findings


def _abridged(patch: str, base: str) -> str:
    if len(patch) <= _LONGEST_DIFF:
        return patch
    cut = f"\n[Cut here. To see the rest: git diff {base} -- FILE]\n"
    parts = re.split(r"(?m)^(?=diff --git )", patch)
    return "".join(each if len(each) <= _LONGEST_PART else each[:2000] + cut for each in parts)[:_LONGEST_DIFF] + cut


def _listed(heading: str, items: list[str] | list[Finding]) -> str:
    return "\n- ".join([heading, *map(str, items)]) if items else ""


def _repair(crew: Crew, number: int, findings: list[Finding], broken: list[checks.Result]) -> Task:
    problems = [f"{each}\n{each.evidence}" for each in findings]
    problems += [f"`{each.check.command}` fails:\n{each.output}" for each in broken]
    return Task(
        id=f"{Task.REPAIR}{number}",
        title="Repair what verification found",
        instructions=prompts.REPAIR.format(problems="\n".join(tagged("problem", each) for each in problems)),
        scope=["**"],
        acceptance="None of those is so any more.",
        needs=[task.id for task in crew.merged],
        changes_tests=crew.brief.plan.changes_tests,
    )
