"""`segue run` and `segue resume`."""

from __future__ import annotations

import contextlib
import inspect
import math
import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from segue.cli import flags, loader
from segue.cli.output import Output, stdout_to_stderr
from segue.cluster.joining import joined
from segue.control.finding import find_run
from segue.core.attempt import Attempt
from segue.core.errors import UsageError
from segue.core.journal import Journal
from segue.core.options import Options
from segue.core.styles import Threads
from segue.flows import BaseFlow, Launch, check_defaults
from segue.terminal import session

if TYPE_CHECKING:
    from segue.cli.repairing import Repair

_FILE = click.Path(dir_okay=False, path_type=Path)
_WORKERS = {"temporal": "address", "git_remote": "remote", "worker_timeout": "worker_timeout"}
_LIMITS = {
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
            for name, (kind, text) in _LIMITS.items()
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


def _repair_option() -> click.Parameter:
    text = "If the flow fails by its own fault, have an agent repair its file, show the diff for approval, and go on."
    return click.Option(["--repair"], is_flag=True, help=text)


def _run_options() -> list[click.Parameter]:
    return [
        click.Option(["--id"], metavar="ID", help="Name the run. If it exists, resume it."),
        click.Option(["--args", "args_json"], metavar="JSON", help="The flow's arguments as one object."),
        click.Option(["--confirm"], is_flag=True, help="Show the flow, and wait before any of it is executed."),
        *shared_options(),
        *resume_options(),
        _repair_option(),
    ]


@click.command(params=_run_options(), context_settings={"allow_interspersed_args": False})
@click.argument("target", metavar="FILE[:FLOW]")
@click.argument("rest", metavar="[FLAGS]...", nargs=-1)
def run(target: str, rest: tuple[str, ...], **before: Any) -> None:
    """Run a flow.

    Its parameters are flags too: `segue run FILE --help` lists them. Where one has the name of an option below,
    it is the flow's after FILE, and Segue's before FILE.
    """
    path, name = loader.split_target(target)
    if before["confirm"] or "--confirm" in rest:
        _confirm(path)
    repair = _repair_of(path, name) if before["repair"] or "--repair" in rest else None
    try:
        flow = _load(path, name, before["as_json"] or "--json" in rest)
    except UsageError as error:
        if not repair:
            raise
        # The flow's own flags cannot be known yet.
        command = click.Command(target, params=_run_options())
        lenient: dict[str, Any] = {"ignore_unknown_options": True, "allow_extra_args": True}
        context = command.make_context(target, list(rest), help_option_names=["-h", "--help"], **lenient)
        flow = repair.load(error, *plan_launch(before | _typed(context)))
    own = flags.options_for(flow)
    taken = {flag for option in own for flag in option.opts}
    ours = [option for option in _run_options() if taken.isdisjoint(option.opts)]
    command = click.Command(target, params=[*own, *ours], help=inspect.getdoc(flow.function))
    context = command.make_context(
        target,
        list(rest),
        parent=click.Context(
            click.Command("run"),
            info_name="segue run",
            help_option_names=["-h", "--help"],
            max_content_width=110,
        ),
    )
    after = dict(context.params)
    arguments = flags.arguments_from(flow, own, after, after.get("args_json") or before["args_json"])
    given = before | {key: value for key, value in _typed(context).items() if key in after}
    launch, output = plan_launch(given)
    launch.arguments = arguments
    sys.exit((repair.execute if repair and given["repair"] else execute)(flow, launch, output))


class _Resume(click.Command):
    """A flag that it does not know is likely the flow's, and those belong to `segue run`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.NoSuchOption as error:
            words = [each.partition("=")[0] for each in args]
            if error.option_name not in words:
                raise
            at = words.index(error.option_name)
            super().parse_args(ctx, args[:at])
            with find_run(ctx.params["run_id"]) as (_, row):
                folder, file = row.setup.get("cwd", os.getcwd()), row.setup.get("file") or "FILE"
            target = file.removeprefix(folder + os.sep) + ("" if row.flow == "main" else f":{row.flow}")
            own = ["build"] if file.endswith(os.path.join("segue", "building", "flow.py")) else ["run", target]
            command = shlex.join(["segue", *own, "--id", row.id, *args[at:]])
            go = "" if folder == os.getcwd() else f"cd {shlex.quote(folder)} && "
            raise UsageError(f"{error.format_message()}\nTo change the flow's arguments: {go}{command}") from None


@click.command(cls=_Resume, params=[*resume_options(), _repair_option(), *shared_options()])
@click.argument("run_id", metavar="[RUN]", required=False)
def resume(run_id: str | None, **given: Any) -> None:
    """Go on with a run, or the latest one, as its flow now stands on disk.

    Finished steps that an edit left alone are reused. Before any finished work is dropped, it says what and
    why, and asks. --dry-run previews that.
    """
    resume_run(run_id, *plan_launch(given), repairing=given["repair"])


def resume_run(
    run_id: str | None, launch: Launch, output: Output, project: Path | None = None, repairing: bool = False
) -> NoReturn:
    with find_run(run_id, project) as (journal, row):
        launch.id, launch.folder = row.id, journal.folder
    file, folder = row.setup.get("file"), row.setup.get("cwd", ".")
    if not file:
        raise UsageError(f"Run {row.id} did not come from a @flow in a file, so there is nothing to load and resume.")
    if not (os.path.isfile(file) and os.path.isdir(folder)):
        gone = file if os.path.isdir(folder) else folder
        raise UsageError(
            f"Run {row.id} needs {gone}, which is gone. If the flow moved: segue run NEW_FILE --id {row.id}"
        )
    os.chdir(folder)
    repair = _repair_of(Path(file), row.flow) if repairing else None
    try:
        flow = _load(Path(file), row.flow, output.as_json)
    except UsageError as error:
        if not repair:
            raise
        flow = repair.load(error, launch, output)
    sys.exit((repair.execute if repair else execute)(flow, launch, output))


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
    names = ("yes", "rewind", "keep_files", "keep_done", "retry_failed", "from_step", "dry_run", "raw", *_LIMITS)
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


def _load(path: Path, name: str | None, as_json: bool) -> BaseFlow:
    with stdout_to_stderr() if as_json else contextlib.nullcontext():
        return loader.load_flow(path, name)


def _repair_of(path: Path, name: str | None) -> Repair:
    from segue.cli.repairing import Repair

    return Repair(path, name, lambda output: _load(path, name, output.as_json), execute)


def _typed(context: click.Context) -> dict[str, Any]:
    """The options that are on the command line, as against their defaults."""
    typed = click.core.ParameterSource.COMMANDLINE
    return {key: value for key, value in context.params.items() if context.get_parameter_source(key) is typed}


def _confirm(path: Path) -> None:
    from segue.terminal.text import clean

    click.echo(f"{path}\n\n{clean(path.read_text('utf-8', 'replace'))}\nRun this flow? [y/N] ", err=True, nl=False)
    if (sys.stdin.readline() if sys.stdin else "").strip().lower() not in ("y", "yes"):
        click.echo("\nNothing was executed.", err=True)
        sys.exit(4)
