"""From a goal to a verified branch: clarify, plan, work, verify, deliver."""

from __future__ import annotations

import shlex
from pathlib import Path

from segue import MergeFailed, UsageError, ask, cwd, flow, log, phase, report, worktree
from segue.building import checks, learning, start
from segue.building.job import Job
from segue.building.judging import NO_TESTS, NOT_REVIEWED, Reasons, account, conclude
from segue.building.outcome import BuildFailed, BuildResult, Shortfall
from segue.building.plan import Brief, ordered, save, saved
from segue.building.planning import make_plan
from segue.building.tasks import Crew
from segue.building.verifying import Verdict, verify_work
from segue.extend import annotate, fall_short


@flow
def build(
    goal: str = "",
    *,
    auto: bool = False,
    confirm: bool = False,
    apply: bool = False,
    plan: Path | None = None,
    save_plan: Path | None = None,
    branch: str | None = None,
    base: str | None = None,
    context: str = "",
) -> BuildResult:
    """Turn a goal into a branch whose checks pass, or say what is missing. docs/build.md has the options.

    Unless it passes, the run ends `partial`. If no task is merged, `BuildFailed` is raised.
    """
    folder = cwd()
    given = saved(folder / plan) if plan else None
    if bool(goal.strip()) == bool(given):
        raise UsageError('Give a goal, such as "add a --verbose flag", or else a saved plan, which has its own.')
    goal = given.goal if given else goal.strip()
    remarks = start.prepare(base, branch, plan, save_plan)

    with worktree(branch=branch or start.branch_for(goal), base=base, **start.recipe()) as tree:
        with phase("Plan"):
            job = Job.begin(goal, tree)
            brief = given or make_plan(job, auto, context)
        if save_plan:
            return _shelve(job, brief, folder / save_plan)
        if confirm and not ask(f"Go ahead with this plan?\n{brief.text}", bool, patch=""):
            return _shelve(job, brief, None)
        result, reasons = carry_out(job, brief)

    result.branch, result.remarks = tree.branch if result.files else None, remarks + result.remarks
    report(result)
    if not any(task.status == "merged" for task in result.tasks):
        raise BuildFailed("No task was merged:\n  " + "\n  ".join(result.shortfalls), list(reasons.values()))
    for name, error in reasons.items():
        fall_short(name, error)
    if apply and reasons.keys() <= {NO_TESTS}:
        _apply(job, result)
    elif apply:
        log("It was not applied, as it did not pass.", "warning")
    elif not auto and result.files and _is_approved(job, result):
        _apply(job, result)
    where = "applied as uncommitted edits" if result.applied else "not applied"
    annotate(outcome=f"{result.status}; {where}, and on the branch {result.branch}" if result.branch else result.status)
    return result


def carry_out(job: Job, brief: Brief) -> tuple[BuildResult, Reasons]:
    learning.keep_specification(job.goal, brief.specification)
    crew = Crew(job, brief)
    crew.do("Work", ordered(brief.plan), job.settings.reserve)
    result, reasons = conclude(crew, verify_work(crew) if crew.merged else Verdict())
    if result:
        learning.note_success(job, "\n".join(f"{each.title}: {each.summary}" for each in result.tasks))
    return account(job, result), reasons


def _shelve(job: Job, brief: Brief, path: Path | None) -> BuildResult:
    """With no `path` the plan was declined, and is kept all the same: it was paid for."""
    hint = f"Edit it if you like, and then: segue build --plan {shlex.quote(str(save(brief, path)))}"
    result = BuildResult(job.goal, "planned" if path else "declined", remarks=[hint], assumptions=brief.assumptions)
    report(account(job, result))
    if not path:
        fall_short("plan", Shortfall(f"You declined it. {hint}"))
    return result


def _is_approved(job: Job, result: BuildResult) -> bool:
    question = f"Apply this to your checkout?\nThe result: {result.status}. Either way it stays on {result.branch}."
    missing = (f"- {each.splitlines()[0]}" for each in result.shortfalls)
    unreviewed = [f"- {NOT_REVIEWED}"] if NOT_REVIEWED in result.remarks else []
    return ask("\n".join([question, *missing, *unreviewed]), bool, patch=job.tree.diff())


def _apply(job: Job, result: BuildResult) -> None:
    """As uncommitted edits, once the checks have passed on the checkout's own files too."""
    try:
        job.tree.merge(gate=checks.as_one(each.command for each in result.checks if each.after == "green"))
    except MergeFailed as error:
        cause = str(error).splitlines()[0].partition(": ")[2]
        problem = (
            f"It was not applied, as {cause}\nCommit or stash your own changes, and then: git merge {result.branch}"
        )
        result.shortfalls.append(problem)
        report(result)
        fall_short("apply", Shortfall(problem))
    else:
        result.applied = True
        log("The work is in your checkout, as uncommitted edits.")
