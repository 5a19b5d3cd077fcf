"""From a goal to a verified branch: clarify, plan, work, verify, deliver."""

from __future__ import annotations

import shlex
from pathlib import Path

from segue import MergeFailed, UsageError, Worktree, ask, cwd, flow, log, phase, report, sh, worktree
from segue.building import checks, learning, start
from segue.building.checks import Baseline
from segue.building.judging import conclude
from segue.building.outcome import BuildFailed, BuildResult, Shortfall
from segue.building.plan import Brief, load, ordered, save
from segue.building.planning import make_plan
from segue.building.settings import Settings
from segue.building.tasks import Crew
from segue.building.verifying import verify_work
from segue.extend import fall_short, settings_for, spending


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
    settings, folder = Settings(**settings_for("build")), cwd()
    given = load(folder / plan) if plan else None
    if bool(goal.strip()) == bool(given):
        raise UsageError('Give a goal, such as "add a --verbose flag", or else a saved plan, which has its own.')
    goal = given.goal if given else goal.strip()
    remarks = start.prepare(base, plan, save_plan)

    with worktree(branch=branch or start.branch_for(goal), base=base, **start.recipe(settings)) as tree:
        with phase("Plan"):
            baseline = Baseline(settings)
            brief = given or make_plan(goal, context, baseline, settings, auto)
        if save_plan:
            return _shelve(brief, folder / save_plan)
        if confirm and not ask(f"Go ahead with this plan?\n{brief.text}", bool):
            return _shelve(brief, None)
        result, errors = carry_out(tree, brief, baseline, settings)

    result.branch, result.remarks = tree.branch if result.files else None, remarks + result.remarks
    report(result)
    if not any(task.status == "merged" for task in result.tasks):
        raise BuildFailed("No task was merged:\n  " + "\n  ".join(result.shortfalls), list(errors.values()))
    for name, error in errors.items():
        fall_short(name, error)
    if result.files and (result.status != "incomplete" if apply else not auto and _approved(tree, result)):
        result.applied = _apply(tree, result)
    return result


def develop(goal: str, tree: Worktree) -> tuple[BuildResult, dict[str, Exception]]:
    """The same work, unasked, in a worktree that the caller has entered. Gives the result, and why it did not pass."""
    settings = Settings(**settings_for("build"))
    with phase("Plan"):
        baseline = Baseline(settings)
        brief = make_plan(goal, "", baseline, settings, auto=True)
    return carry_out(tree, brief, baseline, settings)


def carry_out(
    tree: Worktree, brief: Brief, baseline: Baseline, settings: Settings
) -> tuple[BuildResult, dict[str, Exception]]:
    base = sh(["git", "rev-parse", "HEAD"], readonly=True).stdout.strip()
    learning.keep_specification(brief.goal, brief.specification)
    crew = Crew(brief, baseline, settings)
    tasks = crew.carry_out("Work", ordered(brief.plan), settings.reserve)
    merged = any(task.status == "merged" for task in tasks)
    verdict = verify_work(tree, base, brief, baseline, crew, settings) if merged else None
    result, errors = conclude(brief, base, baseline, crew, verdict)
    if result:
        learning.note_success(brief.goal, "\n".join(f"{each.title}: {each.summary}" for each in tasks), settings)
    return result, errors


def _shelve(brief: Brief, path: Path | None) -> BuildResult:
    """With no `path` the plan was declined, and is kept all the same: it was paid for."""
    hint = f"Edit it if you like, and then: segue build --plan {shlex.quote(str(save(brief, path)))}"
    result = BuildResult(brief.goal, "planned" if path else "declined", remarks=[hint], assumptions=brief.assumptions)
    result.usage = sum((each.usage for each in spending()), result.usage)
    report(result)
    if not path:
        fall_short("plan", Shortfall(f"You declined it. {hint}"))
    return result


def _approved(tree: Worktree, result: BuildResult) -> bool:
    question = f"Apply this to your checkout?\nThe result: {result.status}. Either way it stays on {result.branch}."
    return ask(question, bool, patch=tree.diff())


def _apply(tree: Worktree, result: BuildResult) -> bool:
    """As uncommitted edits, once the checks have passed on the checkout's own files too."""
    try:
        tree.merge(gate=checks.as_one(each.command for each in result.checks if each.after == "green"))
    except MergeFailed as error:
        fall_short(
            "apply", Shortfall(f"Your checkout is untouched. To merge by hand: git merge {tree.branch}\n{error}")
        )
        return False
    log("The work is in your checkout, as uncommitted edits.")
    return True
