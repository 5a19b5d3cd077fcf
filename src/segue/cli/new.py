"""`segue new`."""

from __future__ import annotations

import itertools
import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from segue.cli import attempts, options
from segue.core import home
from segue.core.errors import UsageError


@click.command(params=[each for each in options.shared_options() if each.name not in ("report", "dry_run")])
@click.argument("task", required=False)
@click.option("-o", "--output", "file", type=click.Path(path_type=Path), help="[default: named after the task]")
@click.option("-y", "--yes", is_flag=True, help="Approve it unseen. With --skill, replace a copy that was edited.")
@click.option("--skill", is_flag=True, help="Instead, install the guide to writing flows for Claude Code and Codex.")
@click.option("--user", is_flag=True, help="With --skill: in your home folder, not in this project.")
def new(task: str | None, file: Path | None, yes: bool, skill: bool, user: bool, **given: Any) -> None:
    """Have an agent write a flow for TASK.

    The agent can only read. Its draft is checked without being executed, and shown for approval. Only then is it
    saved and dry-run.
    """
    if skill and not (task or file):
        return _install_skill(user, yes)
    if skill or user or not (task and task.strip()):
        raise UsageError('Give either a task, as in: segue new "Review each module", or: segue new --skill [--user]')
    from segue.authoring import writing

    launch, output = attempts.plan_launch(given | {"report": None})
    path = _checked(file) if file else _named_after(task)
    launch.arguments = {"task": task, "path": path, "approved": yes}
    sys.exit(attempts.execute(writing.new, launch, output))


def _install_skill(for_user: bool, force: bool) -> None:
    from segue.authoring import skill

    files = skill.places(None if for_user else home.project_root(Path.cwd()))
    skill.install(files, force)
    for agent, file in zip(("Claude Code", "Codex"), files, strict=True):
        click.echo(f"Installed for {agent}: {file}", err=True)


def _checked(file: Path) -> Path:
    if os.path.lexists(file):
        raise UsageError(f"{file} exists, and `segue new` never writes over a file. Choose another with -o.")
    if file.suffix != ".py":
        raise UsageError(f"A flow is a Python file, so give -o a name that ends in .py, not {file}.")
    if not (file.parent.is_dir() and os.access(file.parent, os.W_OK)):
        raise UsageError(f"-o cannot write {file}. Check that its folder exists and is writable.")
    return file


def _named_after(task: str) -> Path:
    """It starts with `flow`, so that it can neither hide a module nor pass for a test."""
    stem = "_".join(["flow", *re.findall(r"[a-z0-9]+", task.lower())[:3]])[:50]
    names = (Path(f"{stem}_{number}.py" if number > 1 else f"{stem}.py") for number in itertools.count(1))
    return _checked(next(name for name in names if not os.path.lexists(name)))
