"""Where an attempt's events, result and report go."""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import click

from segue.core.attempt import Attempt
from segue.core.errors import SegueError, UsageError
from segue.core.journal import Event
from segue.core.narration import as_report
from segue.terminal import session, text


@dataclass
class Output:
    as_json: bool = False
    verbose: bool = False
    quiet: bool = False
    log: Path | None = None
    log_format: str = "pretty"
    report: Path | None = None
    ui: bool = False

    def __post_init__(self) -> None:
        """Find out now, and not after the work, that a file cannot be written."""
        self.log, self.report = self.log and self.log.absolute(), self.report and self.report.absolute()
        for flag, path in self.files.items():
            if not (path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)):
                raise UsageError(f"{flag} cannot write {path}. Check that its folder exists and is writable.")

    @property
    def files(self) -> dict[str, Path]:
        return {flag: path for flag, path in (("--log", self.log), ("-o", self.report)) if path}

    def spare_source(self) -> None:
        """Refuse to write over the flow, or a module that it imported. Call it once the flow is loaded."""
        for flag, path in self.files.items():
            if path.is_file() and any(map(path.samefile, _loaded_files())):
                raise UsageError(f"{flag} would write to {path}, which is the flow's source. Choose another file.")

    @contextlib.contextmanager
    def attached(self, attempt: Attempt) -> Iterator[None]:
        events = log = None
        self._remember_report(attempt)
        with contextlib.ExitStack() as stack:
            if self.ui:
                from segue.cli import ui

                stack.enter_context(ui.shown(attempt))
            if self.as_json:
                # Whatever else is printed meanwhile, even by a child process, goes to stderr.
                events = stack.enter_context(_Tolerant(os.dup(stack.enter_context(stdout_to_stderr())), "w"))
                attempt.log.listen(JsonLines(events))
            if self.log:
                log = stack.enter_context(_Tolerant(self.log, "a"))
                attempt.log.listen(JsonLines(log) if self.log_format == "jsonl" else stack.enter_context(_lines(log)))
            stack.enter_context(session.shown(attempt, self.verbose, self.quiet))
            yield
        if log and log.error:
            click.echo(f"Warning: {_unwritten(self.log, log.error, attempt, 'logs')}", err=True)
        if attempt.outcome and not attempt.journal_error:
            try:
                self._print_result(attempt, attempt.outcome["result"])
            finally:
                self._write_report(attempt, attempt.outcome["status"])
        if events and events.error and not isinstance(events.error, BrokenPipeError):
            raise SegueError(_unwritten("stdout", events.error, attempt, "logs", "--json"))

    def _remember_report(self, attempt: Attempt) -> None:
        """`-o` holds until the run completes. After that, the file may hold a person's edits."""
        earlier = attempt.setup.pop("report", None)
        if earlier and not (self.report or attempt.dry_run) and attempt.run.status != "completed":
            self.report = Path(earlier)
            attempt.options.outputs.append(earlier)
        if self.report:
            attempt.setup["report"] = str(self.report)

    def _print_result(self, attempt: Attempt, result: object) -> None:
        if result is None or self.as_json:
            return
        if sys.stdout.isatty() and hasattr(attempt.root.value, "markdown"):  # It has a form for people.
            result = as_report(attempt.root.value)["markdown"]
            if attempt.report and sys.stderr.isatty() and not self.quiet:  # That has been shown.
                return
        shown = result if isinstance(result, str) else json.dumps(result, indent=2, ensure_ascii=False)
        try:
            text.write(sys.stdout, (text.clean(shown) if sys.stdout.isatty() else shown).removesuffix("\n") + "\n")
        except BrokenPipeError:
            raise  # The reader has seen enough, and click ends quietly.
        except OSError as error:
            with open(os.devnull, "w") as nowhere:  # Or Python would try again on its way out, and complain.
                os.dup2(nowhere.fileno(), sys.stdout.fileno())
            raise SegueError(_unwritten("stdout", error, attempt, "resume")) from None

    def _write_report(self, attempt: Attempt, status: str) -> None:
        if not self.report:
            return
        if attempt.dry_run:
            click.echo(f"{self.report} is not written under --dry-run.", err=True)
        elif report := attempt.report or (status in ("completed", "partial") and as_report(attempt.root.value)):
            as_json = self.report.suffix.lower() == ".json"
            content = json.dumps(report["value"], indent=2, ensure_ascii=False) if as_json else report["markdown"]
            try:
                self.report.write_text(content.removesuffix("\n") + "\n", "utf-8", "replace")
            except OSError as error:
                raise SegueError(_unwritten(self.report, error, attempt, "resume", "-o FILE")) from None


def _unwritten(where: object, error: OSError, attempt: Attempt, verb: str, flags: str = "") -> str:
    again = "" if attempt.dry_run else f" The run is recorded: segue {verb} {attempt.run.id} {flags}"
    return f"{where} cannot be written ({error.strerror or error}).{again}".rstrip()


def _loaded_files() -> Iterator[str]:
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")  # Past `__getattr__`, which a lazy module acts on.
        if isinstance(file, str) and os.path.isfile(file):
            yield file


class _Tolerant(io.TextIOWrapper):
    """A file that keeps its first error for later and takes no more, so that the run goes on without it."""

    error: OSError | None = None

    def __init__(self, file: Path | int, mode: str) -> None:
        super().__init__(io.BufferedWriter(io.FileIO(file, mode)), "utf-8", "replace")

    def write(self, text: str) -> int:
        if not self.error:
            try:
                super().write(text)
                super().flush()
            except OSError as error:
                self.error = error
        return len(text)

    def flush(self) -> None:
        """Each write has done it."""

    def close(self) -> None:
        with contextlib.suppress(OSError):
            super().close()


class JsonLines:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __call__(self, event: Event) -> None:
        self._stream.write(json.dumps(event) + "\n")
        self._stream.flush()


def _lines(stream: TextIO) -> contextlib.closing[Any]:
    from segue.terminal.lines import Lines

    return contextlib.closing(Lines(stream, verbose=True))


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[int]:
    sys.stdout.flush()
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        yield real
    finally:
        sys.stdout.flush()
        os.dup2(real, 1)
        os.close(real)
