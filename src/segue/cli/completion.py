"""What a shell offers for a parameter's value. Click does the rest, and this is loaded only while it completes."""

from __future__ import annotations

import contextlib
import importlib.metadata
from collections.abc import Callable, Iterator
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from segue.agents import config
from segue.core.errors import SegueError
from segue.core.journal import Journal

_LATEST_RUNS = 200


def offer_values(command: click.Command) -> None:
    """Parameters are known by their names, so a new command that takes a `run_id` completes it too."""
    for parameter in command.params:
        if parameter.name in ("run_id", "run_ids") or "--id" in parameter.opts:
            parameter.type = _Offering(_runs)
        elif "--agent" in parameter.opts:
            parameter.type = _Offering(_agents)
        elif parameter.name in ("target", "rest"):
            parameter.type = click.Path()


class _Offering(click.types.StringParamType):
    def __init__(self, values: Callable[[], Iterator[CompletionItem]]) -> None:
        self._values = values

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        with contextlib.suppress(SegueError, OSError):  # The command will say what is wrong. A Tab must not.
            return [each for each in self._values() if each.value.startswith(incomplete)]
        return []


def _runs() -> Iterator[CompletionItem]:
    with Journal.here(create=False) as journal:
        for run in journal.runs(_LATEST_RUNS):
            yield CompletionItem(run.id, help=journal.status(run))


def _agents() -> Iterator[CompletionItem]:
    drivers = importlib.metadata.entry_points(group="segue.drivers").names - {"demo"}
    return map(CompletionItem, sorted({*drivers, *config.load(Path.cwd()).profiles}))
