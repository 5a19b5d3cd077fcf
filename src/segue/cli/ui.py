"""`segue ui`, and the `--ui` of the commands that run flows."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from segue.control.steering import within
from segue.core import home, presence
from segue.core.errors import SegueError, UsageError
from segue.core.journal import Journal
from segue.web import address

if TYPE_CHECKING:
    from segue.core.attempt import Attempt

_WANTED = "_dashboard"
"""A name that commands watch, as if it were a run's, to keep a dashboard in the background from ending."""
_STARTING_SECONDS = 30


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help="0 for any that is free.  [default: the last one used]")
@click.option("--new-token", is_flag=True, help="Also shut out the pages that are still open.")
@click.option("--until-idle", is_flag=True, hidden=True)
def ui(port: int | None, new_token: bool, until_idle: bool) -> None:
    """Serve this project's dashboard on this machine, and print its address.

    Whoever has the address can answer, approve and start runs as you.
    """
    with Journal.here() as journal, address.claim(journal, port, new_token) as (where, listener):
        if listener is None and (new_token or port not in (None, 0, where.port)):
            raise UsageError(f"The dashboard is already up on port {where.port}. End process {where.pid} first.")
        click.echo(where.url())
        if listener is None:
            click.echo(f"The dashboard is already up, in process {where.pid}.", err=True)
            return
        click.echo("The dashboard is up. Ctrl-C ends it, and runs go on.", err=True)
        from segue.web.server import Server

        Server(journal, where, lambda: not until_idle or presence.is_watched(journal, _WANTED)).run([listener])


@contextlib.contextmanager
def shown(attempt: Attempt) -> Iterator[None]:
    """For `--ui`. The run waits for its answers, whether or not the page is open yet."""
    with in_background(attempt.cwd) as where, presence.watching(attempt.journal, attempt.run.id):
        click.echo(f"Dashboard: {where.url(attempt.run.id)}", err=True)
        yield


@contextlib.contextmanager
def in_background(cwd: Path) -> Iterator[address.Address]:
    """The project's dashboard, started if need be. It lasts for this block, and then while a page is open."""
    with Journal(home.project_folder(home.project_root(cwd))) as journal, presence.watching(journal, _WANTED):
        if not address.serving(journal):
            # In a process of its own, so that it takes no time from the run and can show how that ended.
            argv, nowhere = [sys.executable, "-P", "-m", "segue", "ui", "--until-idle"], subprocess.DEVNULL
            process = subprocess.Popen(
                argv, cwd=cwd, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True
            )
            within(_STARTING_SECONDS, lambda: address.serving(journal) or process.poll() is not None)
        if not (where := address.serving(journal)):
            raise SegueError("The dashboard did not start. Run `segue ui` to see why.")
        yield where
