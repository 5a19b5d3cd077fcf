"""`segue chat`: one goal after another. It keeps nothing itself, as the journal knows every earlier build."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import click

from segue.cli import attempts, options
from segue.control import runs
from segue.core.journal import Journal, RunRow
from segue.terminal.text import one_line

REMEMBERED = 10
_UNFINISHED = ("interrupted", "stopped", "waiting")
_LEAVING = ("exit", "quit", "/exit", "/quit")


class Earlier(NamedTuple):
    id: str
    goal: str
    status: str
    result: dict[str, Any]


class _Chat(click.Command):
    """Checks the flags, and keeps them as they were typed, to hand to each build."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["flags"] = list(args)
        return super().parse_args(ctx, args)


@click.command(cls=_Chat)
@click.option("--auto", is_flag=True, help="As for `segue build`.")
@click.option("--confirm", is_flag=True, help="As for `segue build`.")
@click.option("--apply", is_flag=True, help="As for `segue build`.")
@click.pass_context
def chat(context: click.Context, /, **given: Any) -> None:
    """Give one goal after another to `segue build`, which is told of the earlier ones. Limits are for each goal."""
    attempts.plan_launch(given)
    flags = context.meta["flags"]
    with contextlib.suppress(ImportError):  # For the arrow keys. Windows has its own.
        import readline  # noqa: F401
    with _dashboard(given["ui"]):
        click.echo("Say what to build or fix. Ctrl-C stops a build, and Ctrl-D leaves.", err=True)
        for goal in _goals(flags):
            earlier = _earlier()
            _segue("build", *flags, *_building_on(earlier), f"--context={_told(earlier)}", "--", goal)


chat.params += options.shared_options()


def _earlier() -> list[Earlier]:
    """The project's latest builds, the oldest first."""
    with Journal.here(create=False) as journal:
        builds = islice((run for run in journal.runs() if run.flow == "build"), REMEMBERED)
        return [
            Earlier(run.id, _goal(journal, run), journal.status(run), runs.ending(journal, run).get("result") or {})
            for run in sorted(builds, key=lambda run: run.created)
        ]


def _goal(journal: Journal, run: RunRow) -> str:
    arguments = journal.event(run, 1).get("args", {})
    return str(arguments.get("goal") or f"the plan in {arguments.get('plan')}")


def _goals(flags: list[str]) -> Iterator[str]:
    """First it offers to resume the latest build that is unfinished. A goal may be typed in answer to that."""
    earlier = _earlier()
    unfinished = [
        each for each in earlier if each.status in _UNFINISHED or (each.status, each) == ("failed", earlier[-1])
    ]
    for each in unfinished[-1:]:
        answer = _read(f"“{one_line(each.goal, 70)}” is {each.status}. Resume it? [Y/n] ")
        if answer is None or answer.lower() in _LEAVING:
            return
        if answer.lower() in ("", "y", "yes"):
            _segue("resume", each.id, *(flag for flag in flags if flag not in ("--auto", "--confirm", "--apply")))
        elif answer.lower() not in ("n", "no"):
            yield answer
    while (goal := _read("\nGoal> ")) is not None and goal.lower() not in _LEAVING:
        if goal:
            yield goal


def _told(earlier: list[Earlier]) -> str:
    def fate(each: Earlier) -> str:
        where = "applied" if each.result.get("applied") else "not applied, so perhaps not in the files"
        tasks = "; ".join(task["title"] for task in each.result.get("tasks", ()) if task["status"] == "merged")
        return f"{each.result.get('status', each.status)}, {where}. {tasks}"

    return "\n".join(f"- {one_line(each.goal, 500)}: {one_line(fate(each), 500)}" for each in earlier)


def _building_on(earlier: list[Earlier]) -> list[str]:
    """Work that was applied and is not yet committed is not in HEAD, and the next goal must see it."""

    def git(*words: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["git", "--no-optional-locks", *words], capture_output=True)

    last = next((each.result for each in reversed(earlier) if each.result.get("applied")), None)
    if not last or git("rev-parse", "--verify", last["branch"]).returncode:
        return []
    # Exit code 1 is "no ancestor". Before the first commit there is no HEAD, which gives another.
    moved_on = git("merge-base", "--is-ancestor", "HEAD", last["branch"]).returncode == 1
    still_there = git("status", "--porcelain", "--", *(f":/{name}" for name in islice(last["files"], 100))).stdout
    return [f"--base={last['branch']}"] if still_there and not moved_on else []


def _read(prompt: str) -> str | None:
    try:
        return input(prompt).strip()
    except (EOFError, KeyboardInterrupt):
        click.echo(err=True)
        return None


def _segue(*words: str) -> None:
    """In a process of its own, which owns the terminal meanwhile. Ctrl-C is for it."""
    usual = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        subprocess.run([sys.executable, "-P", "-m", "segue", *words])
    finally:
        signal.signal(signal.SIGINT, usual)


@contextlib.contextmanager
def _dashboard(wanted: bool) -> Iterator[None]:
    from segue.cli.ui import in_background
    from segue.web import address

    with Journal.here() as journal, contextlib.ExitStack() as stack:
        if where := stack.enter_context(in_background(Path.cwd())) if wanted else address.serving(journal):
            click.echo(f"Dashboard: {where.url()}", err=True)
        yield
