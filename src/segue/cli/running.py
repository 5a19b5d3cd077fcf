"""`segue run` and `segue resume`."""

from __future__ import annotations

import contextlib
import inspect
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from segue.cli import flags, loader
from segue.cli.attempts import execute, plan_launch
from segue.cli.options import resume_options, shared_options
from segue.cli.output import Output, stdout_to_stderr
from segue.control.finding import find_run
from segue.core.errors import UsageError
from segue.flows import BaseFlow, Launch

if TYPE_CHECKING:
    from segue.cli.repairing import Repair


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
