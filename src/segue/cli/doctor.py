"""`segue doctor`: what works on this machine, and what to do about the rest."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from segue import traces
from segue.agents import config, cooldowns, registry
from segue.agents.config import Config
from segue.agents.driver import Health, Settings
from segue.cli.config import is_installed
from segue.core.errors import JournalError, SegueError, UsageError
from segue.core.extras import how_to_install
from segue.core.journal import Journal
from segue.core.usage import Usage
from segue.terminal.text import clean, duration, moment, one_line


@click.command()
@click.option("--agent", "name", metavar="NAME", help="Check only this one.")
@click.option("--model", metavar="NAME", help="For --smoke.")
@click.option(
    "--smoke", is_flag=True, help="Also run six small flows on the agent. About 17 short turns, at your cost."
)
def doctor(name: str | None, model: str | None, smoke: bool) -> None:
    """Check the journal, the settings and the agents. Without --smoke, this spends nothing."""
    sound, settings = _check_journal(), _check_settings()
    chosen = name or (settings.agent if settings else None)
    names = [name] if name else dict.fromkeys([*filter(None, [chosen]), *registry.REAL, "api"])
    if name and name not in (settings or Config()).profiles:
        registry.check_name(name, (settings or Config()).profiles)
    usable = _check_agents(names, chosen, settings or Config())
    _show_cooldowns()
    _check_traces()
    chosen = chosen or next(filter(is_installed, registry.REAL), None)
    if not usable:
        verdict = f"{name} is not usable" if name else "No agent is usable"
        click.echo(f"\n{verdict}. Meanwhile `segue demo` and `--agent mock` need no agent.")
    elif not chosen:
        click.echo(f"\nFlows that name no agent need --agent {usable[0]}, or a default from `segue config --edit`.")
    elif not name:
        fault = "" if chosen in usable else ", which is not usable"
        click.echo(
            f"\nFlows that name no agent use {chosen}{fault}. Choose another with --agent or `segue config --edit`."
        )
    ready = [each for each in usable if chosen in (None, each)]
    sys.exit(0 if sound and settings and ready and (not smoke or _smoke(ready[0], model)) else 1)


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


def _check_traces() -> None:
    """A run says nothing of this, since the variables may be meant for other programs."""
    if not traces.wanted():
        return
    try:
        importlib.import_module("opentelemetry.exporter.otlp.proto.http.trace_exporter")
    except ImportError:
        _line(False, "traces", "The OTEL_* variables ask for them, which needs an extra.", how_to_install("otel"))


def _check_settings() -> Config | None:
    try:
        settings = config.load(Path.cwd())
        files = [str(file) for file in (config.user_file(), config.project_file(Path.cwd())) if file and file.is_file()]
    except UsageError as error:
        _line(False, "settings", str(error))
        return None
    faults = list(_unknown_agents(settings))
    return (
        settings if _line(not faults, "settings", *files or ["None yet. `segue config` makes some."], *faults) else None
    )


def _unknown_agents(settings: Config) -> Iterator[str]:
    """A mistyped name would otherwise show only when a run comes to need it."""
    named = [("agent", settings.agent)] if settings.agent and settings.agent not in settings.profiles else []
    for name, profile in settings.profiles.items():
        named.append((f"agents.{name}.agent", profile.get("agent", name)))
        others = (each for each in profile.get("fallback", ()) if each not in settings.profiles)
        named += [(f"agents.{name}.fallback", each) for each in others]
    for key, name in named:
        try:
            registry.check_name(name)
        except UsageError as error:
            yield f"{key}: {error}"


def _check_agents(names: Iterable[str], chosen: str | None, settings: Config) -> list[str]:
    """Returns the usable ones. When there is one, those that were never set up share a line."""
    healths = {name: _health(name, settings) for name in names}
    usable = [name for name, health in healths.items() if health.usable]
    absent = []
    for name, health in healths.items():
        if usable and not health.usable and name != chosen and (name == "api" or not is_installed(name)):
            absent.append(name)
            continue
        found = " at ".join(each for each in (health.version, health.path) if each)
        _line(health.usable, name, found, health.pays and f"Paid for by: {health.pays}", health.advice)
    if absent:
        click.secho(f"- Not set up: {', '.join(absent)}. To see how: segue doctor --agent {absent[0]}", dim=True)
    return usable


def _health(name: str, settings: Config) -> Health:
    try:
        profile = settings.profile(name)
        command, env = tuple(profile.get("command", ())) or None, tuple(profile.get("env", {}).items())
        model = profile.get("model", settings.model if name == settings.agent else None)
        if profile["agent"] == "api" and model:  # Which key it needs depends on the model.
            from segue.agents.drivers.api.providers import endpoint_for

            endpoint_for(model, {**os.environ, **dict(env)}, web_search=False)
        with contextlib.ExitStack() as stack:
            return registry.driver(profile["agent"]).health(
                Settings(Path.cwd(), command=command, env=env), registry.LoneHost(stack)
            )
    except (SegueError, ImportError) as error:
        return Health(False, advice=str(error))


def _show_cooldowns() -> None:
    for each in cooldowns.active():
        wait = f"Cooling down for {duration(each.until - time.time())}, until {moment(each.until)}"
        click.echo(f"{click.style('!', fg='yellow')} {one_line(each.agent):8} {wait}: {one_line(each.reason)}")


def _smoke(name: str, model: str | None) -> bool:
    from segue.cli.smoke import FLOWS
    from segue.core.styles import Threads
    from segue.flows import Launch, check_defaults

    click.echo(f"\nSix flows on {name}:")
    passed, usage = 0, Usage()
    with tempfile.TemporaryDirectory(prefix="segue-smoke-") as folder, contextlib.chdir(folder):
        for title, flow in FLOWS.items():
            run = flow.launch(
                Launch({}, defaults=check_defaults(name, model, None), folder=Path(folder, "journal"), announced=False),
                Threads(),
            )
            passed += _line(run.status == "completed", title, f"- {one_line(run.error, 400)}" if run.error else None)
            usage += run.usage
    click.echo(f"\n{passed} of {len(FLOWS)} passed, for {usage}.")
    return passed == len(FLOWS)
