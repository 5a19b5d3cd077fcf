"""`segue demo`: the `fix_tests` example, on a copy of a small project that has failing tests."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from segue.cli import attempts, loader, options
from segue.control.finding import find_run
from segue.core.errors import SegueError, UsageError

_SCRIPTED = (
    "The agent is scripted: it plays back prepared edits, so it needs no key and costs nothing.\n"
    "The files, git, the tests and the journal are real. For a real agent: segue demo --agent claude"
)


@click.command(params=options.shared_options())
def demo(**given: Any) -> None:
    """Watch a flow repair a small project's failing tests, in a temporary copy. It needs no agent and no key."""
    if given["agent"] == "mock":
        raise UsageError(
            "The mock agent edits no files, so it cannot repair the tests. Plain `segue demo` is free too."
        )
    launch, output = attempts.plan_launch(given | {"agent": given["agent"] or "demo"})
    project = make_project(Path(tempfile.mkdtemp(prefix="segue-demo-")).resolve())
    click.echo(f"Running examples/fix_tests.py on a sample project in {project}", err=True)
    click.echo(_SCRIPTED + "\n" if not given["agent"] else "", err=True)
    os.chdir(project)
    # The sample's tests are unittest's, so that the demo needs nothing installed.
    launch.arguments = {"runner": shlex.join([Path(sys.executable).as_posix(), "-B", "-m", "unittest"])}
    code = attempts.execute(loader.load_flow(project / "fix_tests.py", None), launch, output)
    if not (given["dry_run"] or given["as_json"]):
        with find_run(None) as (_, run):
            advice = "To go on:"
            if run.status == "completed":
                click.echo(f"\nSee what changed:  git -C {shlex.quote(str(project))} diff", err=True)
                advice = f"Then edit a prompt in {project / 'fix_tests.py'}. Only what the edit touches runs again:"
            retry = " --retry-failed" if run.status == "partial" else ""
            click.echo(f"\n{advice}\n  segue resume {run.id}{retry}", err=True)
    sys.exit(code)


def make_project(folder: Path) -> Path:
    """Fill a folder with the sample project and the flow, as a git repository with one commit."""
    examples = loader.examples_folder()
    shutil.copytree(
        examples / "sample_project", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copy(examples / "fix_tests.py", folder)
    (folder / ".gitignore").write_text("__pycache__/\n.pytest_cache/\n")
    # Apart from the user's own git settings, which may sign commits or run hooks.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    commit = [
        "-c",
        "user.name=Segue",
        "-c",
        "user.email=segue@localhost",
        "commit",
        "-qm",
        "Add the sample project",
    ]
    try:
        for arguments in (["init", "-qb", "main"], ["add", "-A"], commit):
            subprocess.run(["git", *arguments], cwd=folder, env=env, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SegueError(f"The demo needs git, and could not run it: {error}") from None
    return folder
