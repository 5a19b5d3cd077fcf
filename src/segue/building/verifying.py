"""Verification of the whole: the checks, then a reviewer, and a bounded repair of what they find."""

from __future__ import annotations

from dataclasses import dataclass, field

from segue import Failure, Finding, Worktree, agent, phase, spawn
from segue.building import checks, prompts
from segue.building.checks import Baseline
from segue.building.learning import knowledge_tools
from segue.building.plan import Brief, Task
from segue.building.settings import Settings
from segue.building.survey import Check
from segue.building.tasks import Crew
from segue.extend import settle
from segue.patterns.common import paragraphs, tagged

_LONGEST_DIFF = 200_000


@dataclass
class Review:
    findings: list[Finding] = field(metadata={"examples": [[]]})


@dataclass
class Verdict:
    """On the files as they finally are."""

    results: list[checks.Result] = field(default_factory=list)
    missing: list[Check] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    repaired: list[Finding] = field(default_factory=list)
    """Serious findings of earlier reviews that went back for repair."""
    review_error: Exception | None = None

    @property
    def serious(self) -> list[Finding]:
        return [each for each in self.findings if each.severity in ("critical", "high")]


def verify_work(tree: Worktree, base: str, brief: Brief, baseline: Baseline, crew: Crew, settings: Settings) -> Verdict:
    repaired: list[Finding] = []
    for round in range(settings.repairs + 1):
        with phase("Verify" if not round else "Verify again"):
            verdict = _judge(tree, base, brief, baseline, crew, settings, repaired)
        broken = [each for each in verdict.results if each.state == "red" and baseline.was(each.check) != "red"]
        # What a failed task left undone is no matter for a repair, and would only spend the budget again.
        if round == settings.repairs or crew.errors or not (verdict.serious or broken):
            break
        [repair] = crew.carry_out("Repair", [_repair(round + 1, brief, verdict.serious, broken)], reserve=0)
        if repair.status != "merged":
            break
        repaired = [*repaired, *verdict.serious]
    return verdict


def _judge(
    tree: Worktree, base: str, brief: Brief, baseline: Baseline, crew: Crew, settings: Settings, repaired: list[Finding]
) -> Verdict:
    survey = baseline.now()
    results = checks.run(survey.checks)
    merged = [task for task in brief.plan.tasks if any(e.id == task.id and e.status == "merged" for e in crew.outcomes)]
    if not any(each.check.kind == "test" and each.state == "green" for each in results):  # Or that covers them.
        own = dict.fromkeys(Check("test", task.check) for task in merged if task.check)
        results += checks.run(each for each in own if each.command not in {c.command for c in survey.checks})

    def review() -> Review:
        patch = tree.diff()
        rest = f"\nThe rest is cut. To see it: git diff {base}" if len(patch) > _LONGEST_DIFF else ""
        background = paragraphs(
            "\n- ".join(["Each of these should now hold:", *(task.acceptance for task in merged)]),
            crew.errors
            and "Other tasks failed or were skipped. That is known, so do not report what they would have done.",
            "\n- ".join(["The checks:", *(f"{each.check.command}: {each.state}" for each in results)]) * bool(results),
            "\n- ".join(["A repair was to mend these. See that it has:", *map(str, repaired)]) * bool(repaired),
        )
        prompt = prompts.REVIEW.format(
            goal=tagged("goal", brief.goal),
            specification=tagged("specification", brief.specification),
            diff=tagged("diff", patch[:_LONGEST_DIFF]) + rest,
            background=background + "\n\n",
        )
        return agent(settings.reviewer, access="read", tools=knowledge_tools() or None).data(prompt, Review)

    # In a branch of its own, so that `--retry-failed` can ask a reviewer that failed again.
    [outcome] = settle([spawn(review, key=len(repaired))])
    if isinstance(outcome, Failure):
        return Verdict(results, survey.missing, repaired=repaired, review_error=outcome.error)
    return Verdict(results, survey.missing, outcome.findings, repaired)


def _repair(number: int, brief: Brief, findings: list[Finding], broken: list[checks.Result]) -> Task:
    problems = [f"{each}\n{each.evidence}" for each in findings]
    problems += [f"`{each.check.command}` fails:\n{each.output}" for each in broken]
    return Task(
        id=f"repair:{number}",
        title="Repair what verification found",
        instructions=prompts.REPAIR.format(problems="\n".join(tagged("problem", each) for each in problems)),
        scope=["**"],
        acceptance="None of those is so any more.",
        changes_tests=[pattern for task in brief.plan.tasks for pattern in task.changes_tests],
    )
