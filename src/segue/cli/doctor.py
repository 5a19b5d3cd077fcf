"""`segue doctor`: what works on this machine, and what to do about the rest."""

from __future__ import annotations

import contextlib
import sys
import tempfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from segue.agents import registry
from segue.agents.driver import C, Health, Settings
from segue.core.errors import JournalError
from segue.core.journal import Journal
from segue.core.usage import Usage
from segue.terminal.text import clean, one_line
from segue.workspace import process


@click.command()
@click.option("--agent", "name", metavar="NAME", help="Check only this one.")
@click.option("--model", metavar="NAME", help="For --smoke.")
@click.option(
    "--smoke", is_flag=True, help="Also run six small flows on the agent. About 17 short turns, at your cost."
)
def doctor(name: str | None, model: str | None, smoke: bool) -> None:
    """Check the journal and the agents. Without --smoke, this spends nothing."""
    sound = _check_journal()
    usable = [each for each in ([name] if name else registry.REAL) if _check_agent(each)]
    if not usable:
        click.echo("\nNo agent is usable. Meanwhile `segue demo` and `--agent mock` need none.")
    elif not name:
        first = next(each for each in registry.REAL if registry.driver(each).installed())
        click.echo(f"\nFlows that name no agent use {first}. Choose another with --agent.")
    sys.exit(0 if sound and usable and (not smoke or _smoke(usable[0], model)) else 1)


def _line(good: bool, subject: str, *details: str | None) -> bool:
    first, *rest = [clean(each) for each in details if each] or [""]
    click.echo(f"{click.style('✓' if good else '✗', fg='green' if good else 'red')} {subject:8} {first}".rstrip())
    for each in rest:
        click.echo(f"{'':11}{each}")
    return good


def _check_journal() -> bool:
    try:
        with Journal.here() as journal:
            journal.verify()
            return _line(True, "journal", str(journal.folder))
    except JournalError as error:
        return _line(False, "journal", str(error))


def _check_agent(name: str) -> bool:
    with contextlib.ExitStack() as stack:
        health: Health = registry.driver(name).health(Settings(Path.cwd()), _Host(stack))
    found = " at ".join(each for each in (health.version, health.path) if each)
    return _line(health.usable, name, found, health.pays and f"Paid for by: {health.pays}", health.advice)


def _smoke(name: str, model: str | None) -> bool:
    from segue.cli.smoke import FLOWS
    from segue.core.styles import Threads
    from segue.flows import Launch, check_defaults

    click.echo(f"\nSix flows on {name}:")
    passed, usage = 0, Usage()
    with tempfile.TemporaryDirectory(prefix="segue-smoke-") as folder, contextlib.chdir(folder):
        for title, flow in FLOWS.items():
            run = flow.launch(
                Launch({}, defaults=check_defaults(name, model, None), folder=Path(folder, "journal")),
                Threads(),
            )
            passed += _line(run.status == "completed", title, f"- {one_line(run.error, 400)}" if run.error else None)
            usage += run.usage
    click.echo(f"\n{passed} of {len(FLOWS)} passed, for {usage}.")
    return passed == len(FLOWS)


class _Host:
    """A driver's host outside any run."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._shared: dict[Hashable, Any] = {}

    def start(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> process.Process:
        return self._stack.enter_context(process.start(argv, cwd=cwd, env=env))

    def shared(self, key: Hashable, make: Callable[[], C]) -> C:
        if key not in self._shared:
            self._shared[key] = self._stack.enter_context(contextlib.closing(make()))
        made: C = self._shared[key]
        return made
