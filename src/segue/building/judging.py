"""Whether a build passed, from what was recorded of it."""

from __future__ import annotations

from dataclasses import astuple
from typing import Any

from segue import Usage
from segue.building import prompts
from segue.building.checks import Result
from segue.building.job import Job
from segue.building.outcome import BuildResult, CheckOutcome, Shortfall
from segue.building.tasks import Crew
from segue.building.verifying import Verdict
from segue.extend import is_dry_run, recorded, spending, this_run
from segue.patterns import described

Reasons = dict[str, Exception]
"""Why a build did not pass, each by a name."""
NO_TESTS = "tests"
NOT_REVIEWED = "It was not reviewed, as a task failed."


def conclude(crew: Crew, verdict: Verdict) -> tuple[BuildResult, Reasons]:
    job, brief, troubles = crew.job, crew.brief, crew.troubles
    faults, doubts = _faults(crew, verdict), _doubts(crew, verdict) if crew.merged and not is_dry_run() else {}
    troubles["review"] = len(verdict.findings) + len(verdict.sent_back)
    remarks = [f"`{each.command}` was not run, as its program is not installed." for each in verdict.missing]
    remarks += [f"`{kind}` is turned off in the settings." for kind in verdict.turned_off]
    if changed := [name for name in verdict.files if name in job.baseline.survey.tests]:
        remarks.append(f"As the plan said, it changes tests that existed: {', '.join(changed)}")
    if crew.errors and crew.merged and not verdict.findings:
        remarks.append(NOT_REVIEWED)
    if crew.errors and (run := this_run()):
        remarks.append(f"What a failed task had done is on a branch under segue/{run.id}/.")
    result = BuildResult(
        goal=job.goal,
        status="rehearsed" if is_dry_run() else "incomplete" if faults else "unverified" if doubts else "passed",
        shortfalls=[_worded(name, error) for name, error in (faults | doubts).items()],
        remarks=remarks,
        base=job.base,
        specification=brief.plan.specification,
        decisions=brief.decisions,
        assumptions=brief.assumptions,
        tasks=list(crew.outcomes.values()),
        files=verdict.files,
        checks=[
            CheckOutcome(r.check.kind, r.check.command, job.baseline.was(r.check), r.state) for r in verdict.results
        ],
        findings=verdict.findings,
        repaired=verdict.sent_back,
        counts={kind: troubles[kind] for kind in ("lint", "types", "test", "conflict", "review")},
    )
    return result, faults | doubts


def account(job: Job, result: BuildResult) -> BuildResult:
    """Add what it took. That is a step, as on a later resume the journal also has the turns that followed."""

    def add_up() -> list[Any]:
        spent = spending()[job.earlier_turns :]
        usage = list(astuple(sum((each.usage for each in spent), Usage())))
        return [
            usage,
            sorted({each.agent or "" for each in spent} - {""}),
            sorted({each.model or "" for each in spent} - {""}),
        ]

    usage, result.agents, result.models = recorded("add up the cost", add_up, result.markdown)
    result.usage, result.prompts, result.notes = Usage(*usage), prompts.VERSIONS, job.notes_given
    return result


def _faults(crew: Crew, verdict: Verdict) -> Reasons:
    """What is known to be wrong."""
    faults: Reasons = dict(crew.errors)
    if skipped := [id for id, task in crew.outcomes.items() if task.status == "skipped"]:
        faults["skipped"] = Shortfall(f"These tasks need one that failed: {', '.join(skipped)}")
    if crew.merged and not verdict.files and not is_dry_run():
        faults["changes"] = Shortfall("In the end, no file differs.")
    for each in verdict.results:
        command, before = each.check.command, crew.job.baseline.was(each.check)
        if each.state == before == "red":
            faults[command] = _still_red(each, crew.job.baseline.news(each))
        elif each.state == "red":
            faults[command] = Shortfall(f"`{command}` fails.\n{each.output[-1500:]}")
        elif each.state == "empty" and verdict.most_passed.get(command):
            faults[command] = Shortfall(f"`{command}` no longer runs any test.")
    if verdict.serious:
        faults["review"] = Shortfall(f"The review found: {'; '.join(map(str, verdict.serious))}")
    if verdict.review_error and verdict.sent_back:
        faults["review"] = Shortfall(f"No review has confirmed the repair of: {'; '.join(map(str, verdict.sent_back))}")
    return faults


def _still_red(now: Result, new: list[str]) -> Shortfall:
    said = "failed before the work too, but these lines of its output are new" if new else "fails as it did before"
    way_on = f'To go without it, set `{now.check.kind} = ""` under [build] in segue.toml, and resume with --yes.'
    lines = new[:15] or now.output.split("\n")[-15:]
    return Shortfall("\n".join([f"`{now.check.command}` {said}. {way_on}", *lines]))


def _doubts(crew: Crew, verdict: Verdict) -> Reasons:
    """What is not known to be right."""
    doubts: Reasons = {}
    tests, may_change = [each for each in verdict.results if each.check.kind == "test"], crew.brief.plan.changes_tests
    if all(each.state == "empty" for each in tests):
        lacking = next((each for each in verdict.missing if each.kind == "test"), None)
        cause = f"`{lacking.command}` is not installed" if lacking else "there is no test to run"
        doubts[NO_TESTS] = Shortfall(f"Nothing tests it: {cause}. Set `test` under [build] in segue.toml, and resume.")
    for each in tests:
        command, most = each.check.command, verdict.most_passed.get(each.check.command, 0)
        if each.state == "green" and (each.passed or 0) < most and not may_change:
            doubts[command] = Shortfall(f"`{command}` passed {most} tests before, and {each.passed or 'none'} now.")
        elif each.state == "empty" and any(task.check == command for task in crew.merged):
            doubts[command] = Shortfall(f"`{command}` was to show that a task is done, and runs no test.")
    for check in crew.job.baseline.redefined(may_change):
        doubts[check.file] = Shortfall(f"The work changed what `{check.command}` does, in {check.file}.")
    if verdict.review_error:
        doubts["reviewer"] = verdict.review_error
    return doubts


def _worded(name: str, error: Exception) -> str:
    """A sentence, and then perhaps some output."""
    return str(error) if isinstance(error, Shortfall) else f"`{name}` failed: {described(error)}"
