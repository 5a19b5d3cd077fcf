"""The flow behind `segue new`."""

from __future__ import annotations

import sys
from pathlib import Path

from segue import SegueError, flow, log, sh, step
from segue.authoring.drafting import Author, get_approval

_REQUEST = """\
Write a flow
It will be saved as {path}. Call it `main`, annotate it, and give each of its parameters a default.
Look at this project first, so that its paths and commands are real. Do not do the task: the flow will.

<task>
{task}
</task>"""


@flow
def new(task: str, path: Path, approved: bool = False) -> Path:
    """Have an agent write a flow, and try it once it is approved."""
    source, checked = Author(_REQUEST.format(path=path, task=task), path, "main").draft()
    get_approval(f"Save this as {path}, and dry-run it?", source, checked, approved)
    save(path, source)
    # Fresh, so that a resume tries the file as the person has mended it.
    trial = sh([sys.executable, "-P", "-m", "segue", "run", "--dry-run", "--", path], fresh=True, check=False)
    if not trial:
        raise SegueError(
            f"{path} is saved, but its dry run failed. Edit and resume, or: segue run {path} --repair\n{trial.tail()}"
        )
    log(f"Its dry run:\n{trial.stderr.partition('Nothing was stored')[0].strip()}\n\nTo run it: segue run {path}")
    return path


@step
def save(path: Path, source: str) -> None:
    try:
        with path.open("xb") as file:
            file.write(source.encode())
    except FileExistsError:
        if path.read_bytes() != source.encode():  # Otherwise a crash came between saving it and saying so.
            raise SegueError(f"{path} has appeared meanwhile, and is untouched. Move it away, and resume.") from None
