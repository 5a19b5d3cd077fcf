"""The `segue` command."""

from __future__ import annotations

import gc
import importlib
import keyword
import sys

import click

from segue.core.errors import SegueError, UsageError

_COMMANDS = {
    "run": "running",
    "resume": "running",
    "build": "build",
    "chat": "chat",
    "eval": "evals",
    "stop": "steering",
    "answer": "steering",
    "tell": "steering",
    "attach": "steering",
    "ls": "reading",
    "show": "reading",
    "logs": "reading",
    "diff": "changes",
    "fork": "transfer",
    "export": "transfer",
    "import": "transfer",
    "clean": "cleaning",
    "new": "new",
    "notes": "notes",
    "ui": "ui",
    "mcp": "mcp",
    "worker": "worker",
    "config": "config",
    "doctor": "doctor",
    "demo": "demo",
}


class _Commands(click.Group):
    """Imports only the command that was asked for, and turns Segue's errors into one message each."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if not (module := _COMMANDS.get(cmd_name)):
            return None
        function = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = getattr(importlib.import_module(f"segue.cli.{module}"), function)
        if ctx.resilient_parsing:  # A shell is completing.
            from segue.cli.completion import offer_values

            offer_values(command)
        return command

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except SegueError as error:
            from segue.terminal.text import clean

            click.echo(f"Error: {clean(str(error))}", err=True)
            sys.exit(2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="segue", prog_name="segue")
def main() -> None:
    """Durable workflows over coding agents. New here? Try `segue demo`."""
    gc.freeze()  # The command is imported by now. Collecting among its objects would be a tenth of a short run.
