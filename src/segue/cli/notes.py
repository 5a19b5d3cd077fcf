"""`segue notes`."""

from __future__ import annotations

import json
import shutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import segue
from segue.core.errors import UsageError
from segue.terminal import text

if TYPE_CHECKING:
    from segue.notes import Entry, Kind, Status

_KINDS = click.Choice(["lesson", "rule", "skill", "knowledge"])
_COLOURS = {"draft": "yellow", "active": "green", "retired": "bright_black"}
_kind = click.option("--kind", type=_KINDS, help="Only notes of this kind.")
_json = click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
_ids = click.argument("ids", metavar="ID...", nargs=-1, required=True)


@click.group(invoke_without_command=True)
@_kind
@click.option("--status", type=click.Choice(list(_COLOURS)), help="Only notes with this status.")
@_json
@click.pass_context
def notes(context: click.Context, kind: Kind | None, status: Status | None, as_json: bool) -> None:
    """List what this project has learnt: lessons, rules, skills and knowledge.

    What awaits you comes first. An ID may be any part of a note's id that no other has.
    """
    if context.invoked_subcommand:
        return
    entries = segue.notes.listing(kind, status)
    first = 'No notes here yet. Write one with: segue notes add rule "Store times in UTC"'
    _list(entries, as_json, "No such notes." if kind or status else first)
    if not as_json and (waiting := sum(entry.awaits_person for entry in entries)):
        click.echo(
            f"\nAwaiting you: {waiting}. Read each with `segue notes show ID`, then activate or retire it.", err=True
        )
    if _report_problems():
        sys.exit(1)


@notes.command()
@click.argument("id")
@click.option("--json", "as_json", is_flag=True, help="As one JSON object.")
def show(id: str, as_json: bool) -> None:
    """Show a note in full, and how it has fared."""
    [entry] = find_notes([id])
    if as_json:
        click.echo(json.dumps(entry.to_json()))
        return
    note = entry.note
    facts = {
        "Note": f"{note.id} ({note.kind})",
        "Status": _status(entry),
        "Scope": note.scope,
        "Tags": ", ".join(note.tags),
        "Paths": ", ".join(note.paths),
        "Won": _wins(entry),
        "Confirmed": time.strftime("%Y-%m-%d", time.localtime(entry.confirmed)),
        "File": _place(entry),
    }
    for name, value in facts.items():
        if value:
            click.echo(click.style(name.ljust(11), dim=True) + text.clean(value))
    click.secho(f"\n{text.clean(note.title)}", bold=True)
    if note.body:
        click.echo(f"\n{text.clean(note.body)}")


@notes.command()
@click.argument("words", nargs=-1, required=True)
@_kind
@click.option("-n", "--limit", default=20, type=click.IntRange(1), help="How many, the best first.")
@_json
def search(words: tuple[str, ...], kind: Kind | None, limit: int, as_json: bool) -> None:
    """Find notes by their words."""
    found = segue.notes.search(" ".join(words), kind, limit=limit)
    _list(found, as_json, 'No note has these words. Common ones, such as "the" and "error", are not searched.')
    _report_problems()


@notes.command()
@click.argument("kind", type=_KINDS, metavar="KIND")
@click.argument("title")
@click.argument("body", default="")
@click.option("--tag", "tags", multiple=True, help="A topic. A rule goes to tasks that mention one. Repeatable.")
@click.option("--path", "paths", multiple=True, help="A rule goes to tasks on such files, as 'src/**'. Repeatable.")
@click.option("--scope", default="", help="Where a lesson is recalled.  [default: everywhere]")
@click.option("--name", default="", help="Of its file, or a skill's folder.  [default: from the title]")
def add(kind: Kind, title: str, body: str, **options: Any) -> None:
    """Write a lesson, rule, skill or knowledge note.

    It goes in .segue/notes/, and is active at once. A BODY of - is read from stdin. A skill's TITLE is its description.
    """
    entry = segue.notes.add(kind, title, sys.stdin.read() if body == "-" else body, **options)
    click.echo(f"Added {entry.note.id}, in {_place(entry)}")


@notes.command()
@_ids
def activate(ids: tuple[str, ...]) -> None:
    """Accept a draft, or bring a retired note back.

    A draft moves into .segue/notes/. A rule that was proposed for retirement counts as confirmed.
    """
    for found in find_notes(ids):
        entry = segue.notes.activate(found.note.id)
        click.echo(f"{entry.note.id} is active, in {_place(entry)}")


@notes.command()
@_ids
def retire(ids: tuple[str, ...]) -> None:
    """Stop giving a note to agents, or turn a draft down. No file changes."""
    for entry in find_notes(ids):
        click.echo(f"{segue.notes.retire(entry.note.id).note.id} is retired.")


@notes.command()
@_ids
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def delete(ids: tuple[str, ...], yes: bool) -> None:
    """Remove a note's file and its counts."""
    for entry in find_notes(ids):
        if not (yes or sys.stdin.isatty()):
            raise UsageError(f"This would delete {_place(entry)}. To go on, add --yes.")
        if yes or click.confirm(f"Delete {_place(entry)}?", err=True):
            segue.notes.delete(entry.note.id)
            click.echo(f"Deleted {entry.note.id}")


def find_notes(parts: Iterable[str]) -> list[Entry]:
    entries = {entry.note.id: entry for entry in segue.notes.listing()}
    found = {}
    for part in parts:
        ids = [part] if part in entries else [id for id in entries if part and part in id]
        if len(ids) > 1:
            more = ", …" if len(ids) > 5 else ""
            raise UsageError(f"{len(ids)} notes have {part!r} in their id: {', '.join(ids[:5])}{more}. Say which.")
        entry = entries[ids[0]] if ids else segue.notes.get(part)  # It says why there is none.
        found[entry.note.id] = entry
    return list(found.values())


def _list(entries: list[Entry], as_json: bool, if_none: str) -> None:
    if as_json:
        click.echo("".join(json.dumps(entry.to_json()) + "\n" for entry in entries), nl=False)
        return
    if not entries:
        click.echo(if_none, err=True)
        return
    width = max(40, shutil.get_terminal_size((160, 24)).columns - 9)
    for entry in entries:
        status = "retire?" if entry.retirement_proposed else entry.note.status
        about = entry.reason or (f"won {_wins(entry)}" if entry.uses else "")
        colour = "yellow" if entry.awaits_person else _COLOURS[status]
        heading = f"{click.style(status.ljust(7), fg=colour)}  {entry.note.id}"
        click.echo(f"{heading}  {click.style(about, dim=True)}" if about else heading)
        click.echo(" " * 9 + text.one_line(entry.note.title, width))


def _report_problems() -> bool:
    problems = segue.notes.problems()
    for problem in problems:
        click.echo(f"{click.style('Left out', fg='red')} {text.clean(problem)}", err=True)
    return bool(problems)


def _status(entry: Entry) -> str:
    proposal = ", but proposed for retirement" if entry.retirement_proposed else ""
    return f"{entry.note.status}{proposal}" + (entry.reason and f" ({entry.reason})")


def _wins(entry: Entry) -> str:
    return f"{entry.wins} of {text.count(entry.uses, 'use')}" if entry.uses else ""


def _place(entry: Entry) -> str:
    here = Path.cwd()
    return text.clean(str(entry.file.relative_to(here) if entry.file.is_relative_to(here) else entry.file))
