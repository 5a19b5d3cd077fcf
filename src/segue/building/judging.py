"""Whether a build passed, from what was recorded of it."""

from __future__ import annotations

import re

from segue import Usage, sh
from segue.building import prompts
from segue.building.checks import Baseline
from segue.building.outcome import BuildResult, CheckOutcome, Shortfall, Status
from segue.building.plan import Brief
from segue.building.tasks import Crew
from segue.building.verifying import Verdict
from segue.extend import spending
from segue.patterns.common import described


def conclude(
    brief: Brief, base: str, baseline: Baseline, crew: Crew, verdict: Verdict | None
) -> tuple[BuildResult, dict[str, Exception]]:
    """Also gives each reason why it did not pass, by name. `verdict` is None if no task was merged."""
    files = _changes(base) if verdict else {}
    faults: dict[str, Exception] = dict(crew.errors)
    if skipped := [task.id for task in crew.outcomes if task.status == "skipped"]:
        faults["skipped"] = Shortfall(f"These tasks need one that failed: {', '.join(skipped)}")
    doubts: dict[str, Exception] = {}
    if verdict:
        faults |= _faults(verdict, baseline)
        doubts = _doubts(brief, verdict, baseline)
    status: Status = "incomplete" if faults else "unverified" if doubts else "passed"
    verdict, spent, troubles = verdict or Verdict(), spending(), crew.troubles
    troubles["review"] = len(verdict.findings) + len(verdict.repaired)
    result = BuildResult(
        goal=brief.goal,
        status=status,
        shortfalls=[_worded(name, error) for name, error in (faults | doubts).items()],
        remarks=[f"`{each.command}` was not run, as its program is not installed." for each in verdict.missing],
        base=base,
        specification=brief.plan.specification,
        decisions=brief.decisions,
        assumptions=brief.assumptions,
        tasks=crew.outcomes,
        files=files,
        checks=[CheckOutcome(r.check.kind, r.check.command, baseline.was(r.check), r.state) for r in verdict.results],
        findings=verdict.findings,
        repaired=verdict.repaired,
        counts={kind: troubles[kind] for kind in ("lint", "types", "test", "conflict", "review")},
        usage=sum((each.usage for each in spent), Usage()),
        agents=sorted({each.agent for each in spent if each.agent}),
        models=sorted({each.model for each in spent if each.model}),
        prompts=prompts.VERSIONS,
        notes={id: version for task in crew.outcomes for id, version in task.notes.items()},
    )
    return result, faults | doubts


def _faults(verdict: Verdict, baseline: Baseline) -> dict[str, Exception]:
    """What is known to be wrong."""
    faults: dict[str, Exception] = {}
    for each in verdict.results:
        if each.state == "red":
            before = ", as it did before the work" if baseline.was(each.check) == "red" else ""
            faults[each.check.command] = Shortfall(f"`{each.check.command}` fails{before}.\n{each.output[-1500:]}")
        elif each.state == "empty" and baseline.was(each.check) == "green":
            faults[each.check.command] = Shortfall(f"`{each.check.command}` no longer finds any test.")
    if verdict.serious:
        faults["review"] = Shortfall(f"The review found: {'; '.join(map(str, verdict.serious))}")
    return faults


def _doubts(brief: Brief, verdict: Verdict, baseline: Baseline) -> dict[str, Exception]:
    """What is not known to be right."""
    doubts: dict[str, Exception] = {}
    green = {each.check.kind for each in verdict.results if each.state == "green"}
    if lacking := next((each for each in verdict.missing if each.kind == "test" and "test" not in green), None):
        doubts["checks"] = Shortfall(f"The tests cannot be run: `{lacking.command}` is not installed.")
    elif not (green or any(each.state == "red" for each in verdict.results)):
        doubts["checks"] = Shortfall("There is no check to run. Add tests, or set `test` under [build] in segue.toml.")
    for each in baseline.redefined(pattern for task in brief.plan.tasks for pattern in task.changes_tests):
        doubts[each.file] = Shortfall(f"The work changed what `{each.command}` does, in {each.file}.")
    if verdict.review_error:
        doubts["reviewer"] = verdict.review_error
    return doubts


def _worded(name: str, error: Exception) -> str:
    return str(error).partition("\n")[0] if isinstance(error, Shortfall) else f"`{name}` failed: {described(error)}"


def _changes(base: str) -> dict[str, str]:
    listing = sh(
        ["git", "diff", "--numstat", "--no-renames", "-z", base, "HEAD"], readonly=True, name="git diff --stat"
    )
    rows = re.findall(r"([\d-]+)\t([\d-]+)\t([^\0]*)\0", listing.stdout)
    return {name: "binary" if added == "-" else f"+{added} -{removed}" for added, removed, name in rows}
