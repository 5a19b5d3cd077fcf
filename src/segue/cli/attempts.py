"""From a command's options to an attempt in this process, and its exit code."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from typing import Any

from segue.cli import loader
from segue.cli.options import LIMITS
from segue.cli.output import Output
from segue.cluster.joining import joined
from segue.core.attempt import Attempt
from segue.core.errors import UsageError
from segue.core.journal import Journal
from segue.core.options import Options
from segue.core.styles import Threads
from segue.flows import BaseFlow, Launch, check_defaults
from segue.terminal import session

_WORKERS = {"temporal": "address", "git_remote": "remote", "worker_timeout": "worker_timeout"}


def is_resuming(id: str | None) -> bool:
    with Journal.here(create=False) as journal:
        return bool(id and journal.find(id))


def plan_launch(given: dict[str, Any]) -> tuple[Launch, Output]:
    if given["command_args"] and not given["command"]:
        raise UsageError("--command-arg needs --command, the program that it is for.")
    if given.get("rewind") and given.get("keep_files"):
        raise UsageError("--rewind undoes the dropped steps' changes, and --keep-files leaves them. Choose one.")
    if given.get("repair") and given["dry_run"]:
        raise UsageError("--repair calls an agent, and --dry-run calls none. Choose one.")
    if given.get("ui") and given["dry_run"]:
        raise UsageError("--dry-run records nothing, so there is nothing for --ui to show. Choose one.")
    program = given["command"]
    command = program and [os.path.abspath(program) if os.sep in program else program, *given["command_args"]]
    output = Output(**{field.name: given[field.name] for field in fields(Output) if field.name in given})
    names = ("yes", "rewind", "keep_files", "keep_done", "retry_failed", "from_step", "dry_run", "raw", *LIMITS)
    outputs = [str(path) for path in output.files.values()]
    options = Options(outputs=outputs, **{name: given[name] for name in names if name in given})
    launch = Launch({}, given.get("id"), options, check_defaults(given["agent"], given["model"], command))
    launch.workers = {key: given[flag] for flag, key in _WORKERS.items() if given.get(flag)}
    return launch, output


def execute(flow: BaseFlow, launch: Launch, output: Output) -> int:
    """Make one attempt as the owner of this process, and return the exit code."""
    output.spare_source()
    attempts: list[Attempt] = []

    @contextlib.contextmanager
    def alone(attempt: Attempt) -> Iterator[None]:
        attempts.append(attempt)
        loader.forbid_other_runs()
        with contextlib.chdir(attempt.cwd), session.owning_the_process(attempt):
            yield

    launch = replace(launch, attachments=[*launch.attachments, partial(joined, launch.workers), output.attached, alone])
    result = flow.launch(launch, Threads())
    assert attempts[0].outcome
    previewed = launch.options.dry_run and result.plan is not None and result.status == "waiting"
    return 0 if previewed else session.exit_code(attempts[0].outcome)
