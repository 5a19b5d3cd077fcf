"""`segue build`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from segue.cli import attempts, options
from segue.core.errors import UsageError

_FILE = click.Path(dir_okay=False, path_type=Path)
_OWN = ("auto", "confirm", "apply", "plan", "save_plan", "branch", "base", "context")


@click.command()
@click.argument("words", metavar="[GOAL]", nargs=-1)
@click.option("--auto", is_flag=True, help="Ask nothing: take the recommendations, and leave the work on its branch.")
@click.option("--confirm", is_flag=True, help="Show the plan, and wait for a yes before any work.")
@click.option("--apply", is_flag=True, help="Put the work in your checkout unasked, if it passes or has no tests.")
@click.option("--plan", type=_FILE, help="Carry out this saved plan, in place of a goal.")
@click.option("--save-plan", type=_FILE, help="Only plan, and write the plan to this file for you to edit.")
@click.option("--branch", metavar="NAME", help="The new branch for the work.")
@click.option("--base", metavar="COMMIT", help="Start from this, in place of HEAD.")
@click.option("--context", metavar="TEXT", help="What the planner should know of earlier goals.")
@click.option("--id", metavar="ID", help="Name the run. If it exists, resume it.")
def build(words: tuple[str, ...], **given: Any) -> None:
    """Turn a goal into a branch whose checks pass.

    It clarifies, plans, works in worktrees, runs your project's checks and has the result reviewed. Your checkout
    changes only if you approve the diff, or pass --apply.

    Exit codes: 0 passed, 3 incomplete or unverified, 1 failed, 4 waiting or stopped.
    """
    from segue.building import plan, start
    from segue.building.flow import build as flow

    goal = " ".join(words).strip()
    resuming = attempts.is_resuming(given["id"])
    if goal and given["plan"]:
        raise UsageError("A saved plan has its own goal. Give the one or the other.")
    if not (goal or given["plan"] or resuming):
        raise UsageError('Say what to build, as in: segue build "add a --verbose flag, with a test"')
    if not resuming:  # So that a mistake leaves no run behind.
        start.check(Path.cwd(), given["base"], given["branch"], given["plan"], given["save_plan"])
        if given["plan"]:
            plan.load(given["plan"].absolute())
    launch, output = attempts.plan_launch(given)
    launch.arguments = {
        name: value for name, value in {"goal": goal, **given}.items() if value and name in (*_OWN, "goal")
    }
    sys.exit(attempts.execute(flow, launch, output))


build.params += [*options.shared_options(), *options.resume_options()]
