"""`--repair`: when to call an agent on a flow that failed, and what that may spend."""

from __future__ import annotations

import contextlib
import math
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import click

import segue
from segue.agents.config import load as load_config
from segue.authoring.checking import is_graph
from segue.building.outcome import Shortfall
from segue.building.tasks import NothingChanged
from segue.cli.output import Output
from segue.core.allowances import MEASURES, Budget
from segue.core.attempt import Attempt
from segue.core.errors import UsageError
from segue.core.failures import describe_error
from segue.core.journal import Journal, RunRow
from segue.core.options import Options
from segue.core.recording import Recording
from segue.core.runs import Owner
from segue.evals.flow import Regression
from segue.flows import BaseFlow, Launch
from segue.terminal.summary import format_error
from segue.terminal.text import clean

Execute = Callable[[BaseFlow, Launch, Output], int]
_OUTSIDE = (
    segue.AgentError,
    segue.BudgetExceeded,
    segue.GitError,
    segue.JournalError,
    segue.TimedOut,
    segue.WorkerFailed,
)
_VERDICTS = (
    segue.BuildFailed,
    segue.GateFailed,
    segue.MergeFailed,
    segue.OutOfScope,
    segue.Stuck,
    segue.TooManyToolCalls,
    NothingChanged,
    Regression,
    Shortfall,
)
"""These judge an agent's work. To edit the flow until they pass would be to weaken them."""


class Repair:
    """One repair at most, as a run of its own. Make it before the flow is loaded, so that it has the text that ran."""

    def __init__(self, path: Path, name: str | None, load: Callable[[Output], BaseFlow], execute: Execute) -> None:
        self._path, self._name, self._load, self._execute = path, name, load, execute
        self._original = path.read_bytes()
        self._lowered: dict[str, float] | None = None
        """The run's limits, less what the repair spent."""

    def load(self, error: UsageError, launch: Launch, output: Output) -> BaseFlow:
        """Repair a file that cannot be loaded, and load it."""
        if not (is_graph(self._path) or "could not be loaded" in str(error)):  # As when :FLOW is mistyped.
            raise error
        click.echo(f"Error: {clean(str(error))}", err=True)
        return self._repaired(str(error), launch, output)

    def execute(self, flow: BaseFlow, launch: Launch, output: Output) -> int:
        code, attempt = self._attempt(flow, self._after_repair(launch), output)
        assert attempt.outcome
        if self._lowered is not None or attempt.outcome["status"] != "failed" or not (error := attempt.root.error):
            return code
        if verdict := _verdict_in(error):  # Even beside a mistake: the agent would be shown both, and mend both.
            reason = f"{type(verdict).__name__} is a verdict on the work, and not a mistake in the flow"
            click.echo(f"Not repaired, as {reason}.", err=True)
            return code
        if not (faults := list(_own_faults(error))):
            click.echo("Not repaired, as this failure is not a mistake in the flow.", err=True)
            return code
        launch = replace(launch, id=attempt.run.id, options=replace(launch.options, from_step=None))
        traces = dict.fromkeys(format_error(describe_error(each)) for each in [error, *faults[:5]])
        self._name = flow.name
        flow = self._repaired(attempt.root.secrets.hide("\n\n".join(traces)), launch, output)
        return self._execute(flow, self._after_repair(launch), output)

    def _repaired(self, error: str, launch: Launch, output: Output) -> BaseFlow:
        """Exits unless the file is repaired."""
        from segue.authoring.mending import repair

        original = self._text()
        with Journal(launch.folder) if launch.folder else Journal.here() as journal:
            run = journal.find(launch.id) if launch.id else None
            budget = _budget(journal, launch)
            left = {measure: limit - budget.spent[measure] for measure, limit in budget.limits.items()}
            _exit_if_spent(left, "Not repaired")
            arguments = {
                "path": Path(str(self._path).removeprefix(os.getcwd() + os.sep)),
                "name": self._name,
                "original": original,
                "error": error,
                "then": f"segue resume {run.id}" if run else shlex.join(["segue", *sys.argv[1:]]),
                "approved": launch.options.yes,
            }
            options = Options(**_flags(left))  # type: ignore[arg-type]
            defaults = (
                launch.defaults if "agent" in launch.defaults or not run else run.setup["defaults"] | launch.defaults
            )
            code, attempt = self._attempt(
                repair, Launch(arguments, None, options, defaults, launch.folder), replace(output, report=None)
            )
            spent = attempt.budgets.run.spent
            self._lowered = {measure: limit - spent[measure] for measure, limit in budget.limits.items()}
            if run:  # So that a later resume keeps to them too.
                _set_limits(journal, run, self._lowered)
            if code:  # The run has the rest back, so a resume of the repair must not spend that too.
                measures = {"turns" if measure == "seconds" else measure for measure in left}
                _set_limits(journal, attempt.run, {measure: spent[measure] for measure in measures})
        if code:
            sys.exit(code)
        _exit_if_spent(self._lowered, "Repaired, but not run")
        for name, module in list(sys.modules.items()):  # One in a package would not be imported again.
            if getattr(module, "__dict__", {}).get("__file__") == str(self._path):
                del sys.modules[name]
        return self._load(output)

    def _text(self) -> str:
        if "site-packages" in self._path.parts or self._path.is_relative_to(Path(segue.__file__).parent):
            raise UsageError(f"{self._path} is part of an installed package. Copy it to your project to repair it.")
        if not self._path.is_file() or self._path.read_bytes() != self._original:
            raise segue.SegueError(f"Not repaired, as {self._path.name} was edited meanwhile. Run it as it is now.")
        try:
            return self._original.decode()
        except UnicodeDecodeError:
            raise UsageError(f"{self._path.name} cannot be repaired, as it is not UTF-8. Save it as that.") from None

    def _after_repair(self, launch: Launch) -> Launch:
        """Consent to drop finished work was given before the agent's edit existed, so it does not cover that."""
        if self._lowered is None:
            return launch
        options = replace(launch.options, yes=False, keep_done=False, rewind=False, keep_files=False)
        return replace(launch, options=replace(options, **_flags(self._lowered)))  # type: ignore[arg-type]

    def _attempt(self, flow: BaseFlow, launch: Launch, output: Output) -> tuple[int, Attempt]:
        attempts: list[Attempt] = []

        @contextlib.contextmanager
        def kept(attempt: Attempt) -> Iterator[None]:
            attempts.append(attempt)
            yield
            Owner.refusal = None  # This process has another run to start.

        return self._execute(flow, replace(launch, attachments=[kept]), output), attempts[0]


def _verdict_in(error: BaseException) -> BaseException | None:
    """One at any depth: in a group, or behind an error that the flow raised in its place."""
    errors = [error]
    for each in errors:
        if isinstance(each, _VERDICTS):
            return each
        behind = (*getattr(each, "exceptions", ()), each.__cause__, each.__context__)
        errors += [one for one in behind if isinstance(one, BaseException) and one not in errors]
    return None


def _own_faults(error: BaseException) -> Iterator[BaseException]:
    """The errors behind this one that an edit of the flow might mend."""
    if causes := getattr(error, "exceptions", None) or (error.__cause__ and [error.__cause__]):
        for cause in causes:
            yield from _own_faults(cause)
    elif not isinstance(error, _OUTSIDE):
        yield error


def _budget(journal: Journal, launch: Launch) -> Budget:
    """The limits that the user has set on a run, and what it has spent, if it has begun."""
    run = journal.find(launch.id) if launch.id else None
    setup = run.setup if run else {}
    limits = {name.removeprefix("max_"): limit for name, limit in load_config(Path.cwd()).limits.items()}
    limits |= setup.get("limits", {})
    limits |= {each: limit for each in MEASURES if (limit := getattr(launch.options, f"max_{each}"))}
    budget = Budget("", "", {each: limit for each, limit in limits.items() if limit not in (None, math.inf)})
    if run:
        recording = Recording.load(journal, run, False)
        budget.add("seconds", setup.get("clocks", {}).get("run", 0))
        for record in (each for each in recording.by_id.values() if each.kind == "agent"):
            budget.recall(record, record.finished or record.id not in recording.heirs)
    return budget


def _set_limits(journal: Journal, run: RunRow, limits: dict[str, float]) -> None:
    with journal.lock(run).owning(run.id):
        setup = journal.run(run.id).setup
        positive = {measure: max(limit, 1e-9) for measure, limit in limits.items()}
        journal.update(run, setup=setup | {"limits": setup.get("limits", {}) | positive})


def _flags(limits: dict[str, float]) -> dict[str, float]:
    return {f"max_{measure}": limit for measure, limit in limits.items()}


def _exit_if_spent(left: dict[str, float], outcome: str) -> None:
    if spent := [measure for measure, amount in left.items() if amount <= 0]:
        click.echo(f"{outcome}, as nothing is left of --max-{spent[0]}. Raise it, and try again.", err=True)
        sys.exit(4)
