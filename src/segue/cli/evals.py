"""`segue eval`."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import Any

import click

from segue.cli import attempts, options
from segue.core.errors import UsageError
from segue.terminal.text import clean

_OWN = ("label", "file", "baseline", "repeat", "limit", "only", "note", "replace")


@click.group(invoke_without_command=True, subcommand_metavar="[diff A B | ls | show LABEL]")
@click.option("--label", metavar="NAME", help="What to store the result as.")
@click.option("--suite", "file", type=click.Path(dir_okay=False, path_type=Path), help="[default: segue-evals.yaml]")
@click.option("--baseline", metavar="NAME", help="A label, or a .json file from -o.  [default: the suite's]")
@click.option("--repeat", type=click.IntRange(1, 1000), help="Samples of each case.  [default: 1]")
@click.option("--limit", type=click.IntRange(1, 1000), help="Samples at once.  [default: 4]")
@click.option("--case", "only", metavar="NAME", multiple=True, help="Run only this case. Repeat for more.")
@click.option("--try", "note", metavar="NOTE", help="Run the suite with and without this note, and compare those.")
@click.option("--replace", is_flag=True, help="Write over the result that has this label.")
@click.option("--id", metavar="ID", help="Name the run. If it exists, resume it.")
@click.pass_context
def eval(context: click.Context, /, **given: Any) -> None:
    """Run a suite of cases, each in a fresh worktree, and compare with a baseline. It exits 1 on a regression."""
    if context.invoked_subcommand:
        return
    if not given["label"]:
        raise UsageError("Name this eval, as in: segue eval --label before-the-change")
    from segue.cli.notes import find_notes
    from segue.evals import suite
    from segue.evals.flow import begin, evaluate

    given["note"] = given["note"] and find_notes([given["note"]])[0].note.id
    if not attempts.is_resuming(given["id"]):  # So that a mistake leaves no run, and its exit code is no regression's.
        asked = (given[name] for name in ("baseline", "only", "note", "replace"))
        begin(Path.cwd(), given["label"], str(given["file"] or suite.FILE), *asked)
    launch, output = attempts.plan_launch(given)
    launch.arguments = {name: list(value) if name == "only" else value for name in _OWN if (value := given[name])}
    sys.exit(attempts.execute(evaluate, launch, output))


eval.params += [*options.shared_options(), *options.resume_options()]


@eval.command()
@click.argument("before", metavar="A")
@click.argument("after", metavar="B")
@click.option("--json", "as_json", is_flag=True, help="As one JSON object.")
def diff(before: str, after: str, as_json: bool) -> None:
    """Show which cases moved from A to B, and which inputs differed. It exits 1 on a regression."""
    from segue.evals import compare, store, wording

    comparison = compare(store.find(before), store.find(after))
    click.echo(json.dumps(comparison) if as_json else clean(wording.of_comparison(comparison)))
    sys.exit(bool(comparison["regressed"]))


@eval.command()
@click.argument("label", required=False)
@click.option("--json", "as_json", is_flag=True, help="As one JSON object, with every sample.")
def show(label: str | None, as_json: bool) -> None:
    """Show a result, or the newest."""
    from segue.evals import summary, wording

    result = summary(label)
    click.echo(json.dumps(result) if as_json else clean(wording.of_result(result)))


@eval.command()
def ls() -> None:
    """List the results, the newest first."""
    from segue.evals import labels

    if not (results := labels()):
        click.echo("No evals here yet. Make one with: segue eval --label NAME", err=True)
    for each in results:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(each["created"]))
        click.echo(f"{when}  {each['passed']:>4}/{each['total']:<4}  {each['label']}")
