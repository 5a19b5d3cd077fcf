"""Where a build starts from."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from segue import UsageError, cwd, log
from segue.building.checks import literally
from segue.building.detecting import node_parts, package_manager
from segue.building.parts import inside
from segue.building.settings import Settings
from segue.building.survey import MANIFESTS
from segue.extend import identify, is_dry_run, recorded, this_run

_NOT_WORK = {".DS_Store", ".segue", "segue.toml"}


def check(folder: Path, base: str | None, branch: str | None, plan: Path | None, save_plan: Path | None) -> list[str]:
    """Refuse a start from which the work could not see the user's files, or the project's checks.

    Returns the files that are not committed.
    """
    git, ours = functools.partial(_git, folder), _NOT_WORK | {each.name for each in (plan, save_plan) if each}
    if save_plan and ((folder / save_plan).exists() or not (folder / save_plan).parent.is_dir()):
        raise UsageError(f"The plan needs a new file in a folder that exists, and {save_plan} is not one.")
    if base and git("rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}") is None:
        raise UsageError(f"{base!r} is no commit here. Fetch it first, or check its name.")
    if branch and (
        git("check-ref-format", "--branch", branch) is None or git("rev-parse", "--verify", f"refs/heads/{branch}")
    ):
        raise UsageError(f"{branch!r} cannot be a new branch: it exists, or git allows no such name. Choose another.")
    present = sorted({*os.listdir(folder)} - ours)
    if (root := git("rev-parse", "--show-toplevel")) is None:
        if present:
            raise UsageError(
                f"{folder} has files ({present[0]}), and is no git repository. A build works on a branch: "
                "run `git init`, and commit what it should see."
            )
        return []
    if present and not folder.samefile(root.strip()) and {*MANIFESTS, "segue.toml"}.isdisjoint(os.listdir(folder)):
        raise UsageError(
            f"{folder.name} is a part of a project, whose checks could not be run from here. Go up to its top."
        )
    status = git("status", "--porcelain", "-z", "--no-renames", ".") or ""
    changed = [each[3:] for each in status.split("\0") if each and ours.isdisjoint(Path(each[3:]).parts)]
    if changed and not base and git("rev-parse", "--verify", "HEAD") is None:
        raise UsageError(
            f"Nothing is committed here yet, so a build would not see your files ({changed[0]}). "
            "Commit them, or start from a branch with --base."
        )
    return changed


def prepare(base: str | None, branch: str | None, plan: Path | None, save_plan: Path | None) -> list[str]:
    """Start a repository if the folder is empty. Returns remarks for the report."""
    folder = cwd()

    def begin() -> list[str]:
        changed = check(folder, base, branch, plan, save_plan)
        if _git(folder, "rev-parse", "--git-dir") is None and not is_dry_run():
            _git(folder, "init")
        return changed[:6]

    if not (changed := recorded("prepare", begin)) or base:
        return []
    names = ", ".join(changed[:5]) + (" and more" if len(changed) > 5 else "")
    log(remark := f"The work starts from HEAD, and does not see your uncommitted changes: {names}", "warning")
    return [remark]


def recipe() -> dict[str, Any]:
    """What a worktree needs for the checks to run, also after a task has added a dependency."""
    settings, folder = Settings.read(), cwd()
    copy, setups = list(settings.copy), []
    if settings.setup is not None:
        return {"copy": copy, "setup": settings.setup or None}
    if (folder / "uv.lock").exists() and shutil.which("uv"):
        setups.append("uv sync --quiet")
    manager, is_empty = package_manager(folder), {*os.listdir(folder)} <= {*_NOT_WORK, ".git"}
    if ((folder / "package.json").exists() or is_empty) and shutil.which(manager):
        copy += ["/node_modules"] if (folder / "node_modules").is_dir() else []
        setups.append(_install(manager))
    for part, manager in node_parts(
        folder, (_git(folder, "ls-files", "-z", "*package.json") or "").split("\0")
    ).items():
        if shutil.which(manager):
            copy += [literally(f"{part}/node_modules")] if (folder / part / "node_modules").is_dir() else []
            # If it fails, that part's checks are red from the start, and the others can still judge.
            setups.append(f"({inside(part, _install(manager))} || cd .)")
    return {"copy": copy, "setup": " && ".join(setups) or None}


def _install(manager: str) -> str:
    install = "npm install --no-audit --no-fund --prefer-offline" if manager == "npm" else f"{manager} install"
    return install if sys.platform == "win32" else f"if grep -qsi dependencies package.json; then {install}; fi"


def branch_for(goal: str) -> str:
    run = this_run()
    assert run
    words = "-".join(re.findall(r"[a-z0-9]+", goal.lower())[:5])[:40]
    return "-".join(filter(None, ["build", words, identify([run.id, goal])[:6]]))


def _git(folder: Path, *words: str) -> str | None:
    """None if it fails. Without optional locks, `status` leaves the index as it is."""
    done = subprocess.run(["git", "--no-optional-locks", *words], cwd=folder, capture_output=True)
    return None if done.returncode else os.fsdecode(done.stdout)
