"""Starts and resumes runs in processes of their own, which outlive the caller."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from segue.control.steering import ends_within, within
from segue.core import home
from segue.core.errors import StartFailed, UsageError
from segue.core.journal import Journal, RunRow
from segue.core.lock import is_alive

_SHARED = {"agent", "model", "max_usd", "max_tokens", "max_seconds", "max_turns"}
_RESUMING = _SHARED | {"yes", "rewind", "keep_files", "keep_done", "retry_failed", "from_step"}
_FLAGS = {"run": _SHARED | {"id"}, "build": _SHARED | {"id", "auto", "apply"}, "resume": _RESUMING}
_SEGUE = (sys.executable, "-P", "-m", "segue")
# A go-between that exits at once, so that the run is no descendant of a caller whose process tree gets killed.
_ORPHANING = "import subprocess as s, sys; print(s.Popen(sys.argv[1:], stdout=s.DEVNULL).pid)"
_LOADING_SECONDS = 60
_LONGEST_COMPLAINT = 4000


@dataclass(frozen=True)
class Goal:
    """What `segue build` is to make, as against the FILE[:FLOW] of `segue run`."""

    text: str


def start(
    target: str | Goal,
    arguments: Mapping[str, Any] | None = None,
    flags: Mapping[str, Any] | None = None,
    cwd: Path | None = None,
) -> str:
    """Start a flow, a graph or a goal, and return the run's id once it is in the journal.

    `flags` are the command's, named as in `{"max_usd": 5, "auto": True}`. Raises `StartFailed` with what the
    command said, if it ends before the run begins.
    """
    flags, cwd = dict(flags or {}), (cwd or Path.cwd()).resolve()
    verb, operand = ("build", target.text) if isinstance(target, Goal) else ("run", target)
    if not operand.strip():
        raise UsageError("There is nothing to start. Give a goal, or the file of a flow or a graph.")
    if arguments and verb == "build":
        raise UsageError("A goal takes no arguments. Say it all in the goal.")
    name = verb if verb == "build" else Path(operand).stem
    id = flags["id"] = home.check_run_id(flags.get("id") or home.new_run_id(name))
    words = _words(verb, flags) + ([f"--args={json.dumps(arguments)}"] if arguments else [])
    _check_folder(cwd)
    with Journal(home.project_folder(home.project_root(cwd))) as journal:
        if journal.find(id):
            raise UsageError(f"There is already a run {id!r}. Resume it, or choose another id.")
        _launch([verb, "--quiet", *words, "--", operand], cwd, journal, id)
    return id


def resume(journal: Journal, run: RunRow, **flags: Any) -> None:
    """Begin the run's next attempt, and return once that is in the journal. Flags and errors are as for `start`."""
    if journal.run(run.id).status != "running":
        ends_within(journal, run, 5)  # Its last owner may still be tidying up.
    _launch(["resume", "--quiet", *_words("resume", flags), "--", run.id], _folder_of(run), journal, run.id)


def preview(journal: Journal, run: RunRow, **flags: Any) -> dict[str, Any]:
    """The `plan` of docs/events.md for a resume with these flags. It changes nothing."""
    argv = [*_SEGUE, "resume", "--dry-run", "--json", "--quiet", *_words("resume", flags), "--", run.id]
    try:
        ended = subprocess.run(
            argv, cwd=_folder_of(run), stdin=subprocess.DEVNULL, capture_output=True, timeout=5 * _LOADING_SECONDS
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise StartFailed(f"The preview failed ({error}). Try it with: segue resume {run.id} --dry-run") from None
    with contextlib.suppress(ValueError, LookupError):
        if plan := json.loads(ended.stdout.splitlines()[-1])["plan"]:
            return dict(plan)
    raise StartFailed(_complaint(ended.stderr))


def _words(verb: str, flags: Mapping[str, Any]) -> list[str]:
    """Each value is joined to its flag, so that none can be read as a flag itself."""
    if unknown := sorted(flags.keys() - _FLAGS[verb]):
        raise UsageError(f"`{unknown[0]}` is not a flag of a {verb}. It takes: {', '.join(sorted(_FLAGS[verb]))}.")
    return [
        "--" + name.removesuffix("_step").replace("_", "-") + ("" if value is True else f"={value}")
        for name, value in flags.items()
        if value is not None and value is not False
    ]


def _launch(words: list[str], cwd: Path, journal: Journal, id: str) -> None:
    def attempts() -> int:
        return run.attempts if (run := journal.find(id)) else 0

    before = attempts()
    # The file has no name, so what a flow prints is not kept past its process.
    with tempfile.TemporaryFile() as stderr:
        pid = _detach([*_SEGUE, *words], cwd, stderr.fileno())
        if not within(_LOADING_SECONDS, lambda: attempts() > before or not is_alive(pid)):
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
            raise StartFailed(
                f"The flow's file was still loading after {_LOADING_SECONDS} seconds, so it was stopped. "
                "Move slow work from the top of the file into the flow."
            )
        if attempts() == before:
            stderr.seek(0)
            raise StartFailed(_complaint(stderr.read()))


def _detach(argv: list[str], cwd: Path, stderr: int) -> int:
    apart: dict[str, Any] = {"start_new_session": True}
    if sys.platform == "win32":
        apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    between = [sys.executable, "-I", "-S", "-c", _ORPHANING, *argv]
    try:
        return int(subprocess.check_output(between, cwd=cwd, stdin=subprocess.DEVNULL, stderr=stderr, **apart))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        why = getattr(error, "strerror", None) or error
        raise StartFailed(f"Segue could not be started ({why}). Put very long or binary input in a file.") from None


def _folder_of(run: RunRow) -> Path:
    return _check_folder(Path(run.setup.get("cwd", ".")))


def _check_folder(folder: Path) -> Path:
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder} to run in. Restore it, or start a run somewhere else.")
    return folder


def _complaint(stderr: bytes) -> str:
    said = stderr.decode(errors="replace").strip()[-_LONGEST_COMPLAINT:].removeprefix("Error: ")
    return said or "Segue ended before the run began, and said nothing. Start it from a terminal to see why."
