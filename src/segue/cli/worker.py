"""`segue worker`."""

from __future__ import annotations

import os
import re
import signal
import socket
import time
from pathlib import Path

import click

from segue.core import home
from segue.core.errors import RunBusy, UsageError
from segue.core.lock import RunLock


@click.command()
@click.option("--temporal", "address", metavar="ADDRESS", required=True, help="The server, such as localhost:7233.")
@click.option("--slots", type=click.IntRange(1, 1000), default=2, show_default=True, help="Steps at once.")
@click.option("--name", metavar="NAME", help="What runs call it.  [default: the host's]")
@click.option(
    "--files",
    type=click.Path(exists=True, file_okay=False, path_type=Path, resolve_path=True),
    help="Where it finds the ignored files that worktrees `copy`, such as .env.",
)
def worker(address: str, slots: int, name: str | None, files: Path | None) -> None:
    """Take turns and commands from runs that have --temporal, with this machine's agents and logins.

    Whoever can start a workflow in that Temporal namespace can run any command here, as you. Ctrl-C or SIGTERM lets
    it finish its steps, and a second one ends it at once.
    """
    import asyncio

    from segue.cluster.steps import Workshop
    from segue.cluster.worker import Worker

    name = name or home.slug(socket.gethostname()) or "worker"
    if not re.fullmatch(r"\w[\w.-]{0,59}", name):
        raise UsageError(f"{name!r} cannot be a worker's name. Use letters, digits, '.', '-' and '_'.")
    (folder := home.state_folder().resolve() / "workers" / name).mkdir(0o700, parents=True, exist_ok=True)

    async def serve() -> None:
        ending, loop = asyncio.Event(), asyncio.get_running_loop()

        def asked_to_end(*_: object) -> None:
            if ending.is_set():
                os._exit(130)  # The guard ends its programs, and runs move its steps to other workers.
            _say("It takes no more steps, and ends when these are done. Signal again to end it now.")
            loop.call_soon_threadsafe(ending.set)

        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, asked_to_end)
        await Worker(name, slots, Workshop(folder, slots, files, _say), _say).serve(address, ending)

    try:
        with RunLock(folder / "lock").owning(name):
            asyncio.run(serve())
    except RunBusy:
        raise UsageError(f"A worker called {name} is running here already. Give this one a --name.") from None


def _say(text: str) -> None:
    click.echo(f"{time.strftime('%H:%M:%S')} {text}", err=True)
