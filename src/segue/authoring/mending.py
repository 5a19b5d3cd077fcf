"""The flow behind `--repair`."""

from __future__ import annotations

import difflib
import os
import shutil
from pathlib import Path

import segue
from segue import SegueError, UsageError, flow, log, step
from segue.authoring.checking import is_graph
from segue.authoring.drafting import GIVING_UP, Author, get_approval
from segue.extend import state_folder

_REQUEST = """\
Repair {path}
It failed with the error below. Make the smallest change that removes the cause. Leave prompts, commands and
steps as they are wherever you can, so that finished work is reused. Do not weaken a check, or hide the error.
If the cause is not in this file, answer only with "{giving_up} " and the reason.

<error>
{error}
</error>

<file>
{source}</file>"""


@flow
def repair(path: Path, name: str | None, original: str, error: str, then: str, approved: bool = False) -> None:
    """Have an agent repair a copy of a flow, and put that in its place once it is approved.

    `original` is the text that failed, and `then` the command that goes on with it.
    """
    before = original.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n") + "\n"
    request = _REQUEST.format(path=path, error=error, source=before, giving_up=GIVING_UP)
    author = Author(request, path, name, before)
    while True:
        after, checked = author.draft()
        diff = difflib.unified_diff(before.splitlines(True), after.splitlines(True), str(path), f"{path}, repaired")
        get_approval(f"Change {path} like this, and go on?", "".join(diff), checked, approved)
        if not (is_graph(path) and (problems := load_graph(path, after))):
            break
        author.send_back(problems)
    backup = replace(path, original, after.replace("\n", "\r\n") if "\r\n" in original else after)
    log(f"{path} is repaired. The original is in {backup}\nNext: {then}")


@step(readonly=True)
def load_graph(path: Path, source: str) -> list[str]:
    """What is wrong with it. This imports the modules that it names, so it must have been approved."""
    copy = path.with_name(f".repaired-{os.urandom(6).hex()}{path.suffix}")  # Its paths start from its folder.
    try:
        copy.write_bytes(source.encode())
        segue.Graph.load(copy)
    except UsageError as error:
        return str(error).replace(copy.name, path.name).splitlines()
    finally:
        copy.unlink(missing_ok=True)
    return []


@step
def replace(path: Path, original: str, repaired: str) -> Path:
    """Returns the backup."""
    path = path.resolve()  # A link stays a link.
    backup = state_folder() / "backups" / os.urandom(6).hex() / path.name
    backup.parent.mkdir(0o700, parents=True)
    backup.write_bytes(original.encode())
    copy = path.with_name(f".repaired-{backup.parent.name}{path.suffix}")
    try:
        copy.write_bytes(repaired.encode())
        # It is the repaired text already if a crash came between replacing it and saying so.
        if not path.is_file() or path.read_bytes() not in (original.encode(), repaired.encode()):
            raise SegueError(f"{path.name} was edited meanwhile, and is untouched. Run it as it is now.")
        shutil.copymode(path, copy)
        copy.replace(path)
    finally:
        copy.unlink(missing_ok=True)
    return backup
