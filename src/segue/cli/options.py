"""The options that the commands which run a flow have in common."""

from __future__ import annotations

import contextlib
import math
from pathlib import Path
from typing import Any

import click

_FILE = click.Path(dir_okay=False, path_type=Path)
LIMITS = {
    "max_usd": (float, "Stop when the run has spent this many dollars, over all its attempts."),
    "max_tokens": (int, "Stop when it has used this many tokens."),
    "max_seconds": (float, "Stop when it has worked this long."),
    "max_turns": (int, "Stop after this many turns. [default: 1000]"),
}


class Limit(click.ParamType[float]):
    """A finite number above 0, or `none`. Click's own ranges let `nan` through."""

    name = "N"

    def __init__(self, kind: type[float]) -> None:
        self._kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if value == "none":
            return math.inf
        with contextlib.suppress(ValueError):
            if 0 < (number := self._kind(value)) < math.inf:
                return number
        wanted = "a whole number above 0, such as 200" if self._kind is int else "a number above 0, such as 2.5"
        return self.fail(f"{value!r} is not {wanted}.", param, ctx)


def shared_options() -> list[click.Parameter]:
    option = click.Option
    return [
        option(
            ["--agent"],
            metavar="NAME",
            help="For agents that name none: claude, codex, opencode, gemini, api, mock (placeholders) or a profile.",
        ),
        option(["--model"], metavar="NAME", help="For agents that name none."),
        option(["--command"], metavar="PROGRAM", help="Start this in place of the agent's program."),
        option(
            ["--command-arg", "command_args"],
            metavar="ARG",
            multiple=True,
            help="An argument for --command. Repeat for more.",
        ),
        *(
            option([f"--{name.replace('_', '-')}"], type=Limit(kind), help=text)
            for name, (kind, text) in LIMITS.items()
        ),
        option(["--temporal"], metavar="ADDRESS", help="Run worktrees' turns and commands on this server's workers."),
        option(["--git-remote"], metavar="URL", help="For --temporal: the remote that files travel through."),
        option(
            ["--worker-timeout"],
            metavar="SECONDS",
            type=click.FloatRange(2, 86400),
            help="For --temporal: how long a worker may be silent.  [default: 20]",
        ),
        option(["--dry-run"], is_flag=True, help="Call no agent, run no command, and record nothing."),
        option(["--json", "as_json"], is_flag=True, help="Print only events on stdout, one JSON object a line."),
        option(["--raw"], is_flag=True, help="Also journal the agents' protocol frames."),
        option(["--log"], type=_FILE, help="Also append progress to this file."),
        option(["--log-format"], type=click.Choice(["pretty", "jsonl"]), default="pretty", help="For --log."),
        option(
            ["-o", "--output", "report"],
            type=_FILE,
            help="Write the last report, or the result: JSON to a .json file, otherwise Markdown.",
        ),
        option(["--ui"], is_flag=True, help="Also show it in the dashboard, and wait there for answers."),
        option(["-v", "--verbose"], is_flag=True, help="Plain lines, with nothing clipped."),
        option(["-q", "--quiet"], is_flag=True, help="No progress, only the closing summary."),
    ]


def resume_options() -> list[click.Parameter]:
    option = click.Option
    return [
        option(
            ["-y", "--yes"],
            is_flag=True,
            help="Go on even if finished work is dropped. With --repair, approve the diff.",
        ),
        option(
            ["--rewind"],
            is_flag=True,
            help="Undo what dropped steps changed in your checkout, after saving its present state.",
        ),
        option(["--keep-files"], is_flag=True, help="Drop the steps, and leave their changes."),
        option(
            ["--keep-done"],
            is_flag=True,
            help="Finished branches keep their results; only the others take the edit.",
        ),
        option(["--retry-failed"], is_flag=True, help="Also retry the items that `collect` kept as failures."),
        option(
            ["--from", "from_step"],
            metavar="STEP",
            help="Run this step again, by its id or name in `segue show`.",
        ),
    ]
