"""`segue mcp`."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path

import click

from segue.core.errors import UsageError
from segue.core.extras import how_to_install


@click.command()
@click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Serve this folder, and not the working directory.",
)
def mcp(project: Path | None) -> None:
    """Serve MCP on stdio, so that your own coding agent can start and follow runs.

    \b
    claude mcp add segue -- segue mcp
    codex mcp add segue -- segue mcp
    """
    if not importlib.util.find_spec("mcp"):
        raise UsageError(f"`segue mcp` needs an extra. {how_to_install('mcp')}")
    from segue.mcp.server import serve

    os.chdir(project or ".")
    serve()
