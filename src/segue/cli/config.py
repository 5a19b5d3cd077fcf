"""`segue config`: the settings in force, and a wizard for the main ones."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from segue.agents import registry
from segue.agents.config import PROJECT_FILE, in_force, load, project_file, read, user_file
from segue.agents.config_editing import update
from segue.agents.config_keys import dotted, looks_like_key, shown
from segue.cli.options import Limit
from segue.core.home import project_root
from segue.terminal.text import clean, one_line

_UNSET = "none"


@click.command()
@click.option("--edit", is_flag=True, help="Choose the default agent, its model and a dollar limit.")
def config(edit: bool) -> None:
    """Show the settings in force, and the file that each came from.

    At a terminal with no settings yet, it asks for the main ones. It never asks for a key.
    """
    folder = Path.cwd()
    load(folder)  # A fault in a file shows before any question.
    if edit or (not in_force(folder) and sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        _wizard(folder)
    _show(folder)


def is_installed(name: str) -> bool:
    try:
        return registry.driver(name).installed()
    except ImportError:
        return False


def _show(folder: Path) -> None:
    found = in_force(folder)
    tables = {key[:-1] for key in found}
    lines = [
        (one_line(f"{dotted(key)} = {'{}' if value == {} else shown(key, value)}", 400), file)
        for key, (value, file) in found.items()
        if key not in tables
    ]
    for owner, file in _files(folder).items():
        click.echo(f"{click.style(f'{owner.capitalize()} settings', bold=True)}  {clean(str(file))}")
        own = [line for line, source in lines if source == file]
        for line in own or [click.style("none in force", dim=True)]:
            click.echo(f"  {line}")
    if not lines:
        click.echo("\nTo make some: segue config --edit")


def _files(folder: Path) -> dict[str, Path]:
    return {"user": user_file(), "project": project_file(folder) or project_root(folder) / PROJECT_FILE}


def _wizard(folder: Path) -> None:
    files = _files(folder)
    click.echo(f"Enter keeps what is in brackets, and `{_UNSET}` unsets it. Keys stay in your environment.\n")
    owner = click.prompt("Settings for all your projects, or this one", "user", type=click.Choice(list(files), False))
    old = read(files[owner]) or {}
    installed = list(filter(is_installed, (*registry.REAL, "api")))
    names = list(dict.fromkeys([*installed, *load(folder).profiles, old.get("agent", _UNSET), _UNSET]))
    if names == [_UNSET]:
        click.echo("No agent is installed yet. `segue doctor` says how to get one.")
        agent = _UNSET
    else:
        # A project's file is shared, so Enter alone does not tie it to what this machine has.
        usual = next((each for each in installed if each in registry.REAL and owner == "user"), _UNSET)
        agent = click.prompt("Default agent", old.get("agent", usual), type=click.Choice(names))
    # A model suits one agent only.
    model = old.get("model", _UNSET) if agent == old.get("agent", agent) else _UNSET
    hint = "such as anthropic:MODEL" if agent == "api" else f"{_UNSET} for the agent's own"
    answers = {
        "agent": agent,
        "model": click.prompt(f"Model ({hint})", model, value_proc=lambda answer: _model(answer, agent)),
        "max_usd": click.prompt("Dollar limit for each run", str(old.get("max_usd", _UNSET)), value_proc=_dollars),
    }
    new = {name: None if value == _UNSET else value for name, value in answers.items()}
    changes = {name: value for name, value in new.items() if value != old.get(name)}
    if changes:
        update(files[owner], changes)
    click.echo(f"\nSaved {clean(str(files[owner]))}\n" if changes else "\nNothing was changed.\n")


def _model(answer: str, agent: str) -> str:
    if looks_like_key(answer):
        raise click.UsageError("That looks like a key. Give a model's name; keys stay in your environment.")
    from segue.agents.drivers.api.providers import PROVIDERS

    model = answer.strip() or _UNSET
    if agent == "api" and model != _UNSET and model.partition(":")[0] not in PROVIDERS:
        raise click.UsageError(f"Write it as PROVIDER:MODEL. The providers are: {', '.join(PROVIDERS)}.")
    return model


def _dollars(answer: str) -> Any:
    if answer.strip() == _UNSET:
        return _UNSET
    dollars = Limit(float).convert(answer.strip().removeprefix("$"), None, None)
    return int(dollars) if dollars.is_integer() else dollars
