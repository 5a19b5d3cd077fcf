"""Where a build starts from."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import Any

from segue import UsageError, cwd, log
from segue.building.settings import Settings
from segue.extend import recorded, this_run

_NOT_WORK = {".DS_Store", ".segue", "segue.toml"}


def prepare(base: str | None, plan: Path | None, save_plan: Path | None) -> list[str]:
    """Start a repository in an empty folder, or refuse one whose files the work could not see. Returns remarks."""
    folder, run = cwd(), this_run()
    ours = _NOT_WORK | {each.name for each in (plan, save_plan) if each}

    def git(*words: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["git", *words], cwd=folder, capture_output=True)

    def look() -> list[str]:
        if save_plan and ((folder / save_plan).exists() or not (folder / save_plan).parent.is_dir()):
            raise UsageError(f"The plan needs a new file in a folder that exists, and {save_plan} is not one.")
        if git("rev-parse", "--show-toplevel").returncode:
            if present := sorted({*os.listdir(folder)} - ours):
                raise UsageError(
                    f"{folder} has files ({present[0]}), and is no git repository. A build works on a branch: "
                    "run `git init`, commit what it should see, and resume."
                )
            if not (run and run.dry_run):
                git("init", "--quiet")
        # Without optional locks, `status` leaves the index as it is.
        status = os.fsdecode(git("--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", ".").stdout)
        changed = [each[3:] for each in status.split("\0") if each and ours.isdisjoint(Path(each[3:]).parts)]
        if changed and not base and git("rev-parse", "--verify", "HEAD").returncode:
            raise UsageError(
                f"Nothing is committed here yet, so a build would not see your files ({changed[0]}). "
                "Commit them and resume, or start from a branch with --base."
            )
        return changed[:6]

    changed = recorded("prepare", look)
    if not changed or base:
        return []
    names = ", ".join(changed[:5] + ["and more"] * (len(changed) > 5))
    log(remark := f"The work starts from HEAD, and does not see your uncommitted changes: {names}", "warning")
    return [remark]


def recipe(settings: Settings) -> dict[str, Any]:
    """What a worktree needs for the checks to run."""
    installed = not settings.setup and (cwd() / "node_modules").is_dir()
    return {"copy": [*settings.copy, *["/node_modules"] * installed], "setup": settings.setup}


def branch_for(goal: str) -> str:
    run = this_run()
    assert run
    words = "-".join(re.findall(r"[a-z0-9]+", goal.lower())[:5])[:40]
    return "-".join(filter(None, [run.id, words]))
