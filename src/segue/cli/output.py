"""Where an attempt's events, result and report go."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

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

    def __post_init__(self) -> None:
        """Find out now, and not after the work, that a file cannot be written."""
        self.log, self.report = self.log and self.log.absolute(), self.report and self.report.absolute()
        for flag, path in (("--log", self.log), ("-o", self.report)):
            if path and not (path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)):
                raise UsageError(f"{flag} cannot write {path}. Check that its folder exists and is writable.")

    @contextlib.contextmanager
    def attached(self, attempt: Attempt) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.as_json:
                attempt.log.listen(JsonLines(stack.enter_context(_stdout_for_events())))
            if self.log:
                file = stack.enter_context(self.log.open("a", encoding="utf-8", errors="replace"))
                attempt.log.listen(JsonLines(file) if self.log_format == "jsonl" else stack.enter_context(_lines(file)))
            stack.enter_context(session.shown(attempt, self.verbose, self.quiet))
            yield
        if attempt.outcome and not attempt.journal_error:
            self._deliver(attempt, attempt.outcome)

    def _deliver(self, attempt: Attempt, outcome: dict[str, Any]) -> None:
        result = outcome["result"]
        if result is not None and not self.as_json:
            shown = result if isinstance(result, str) else json.dumps(result, indent=2, ensure_ascii=False)
            shown = attempt.root.secrets.hide(shown)
            text.write(sys.stdout, (text.clean(shown) if sys.stdout.isatty() else shown).removesuffix("\n") + "\n")
        report = attempt.report or (
            as_report(attempt.root.value) if outcome["status"] in ("completed", "partial") else None
        )
        if self.report and report and not attempt.dry_run:
            as_json = self.report.suffix.lower() == ".json"
            content = json.dumps(report["value"], indent=2, ensure_ascii=False) if as_json else report["markdown"]
            try:
                self.report.write_text(attempt.root.secrets.hide(content).removesuffix("\n") + "\n", "utf-8", "replace")
            except OSError as error:
                again = f"segue resume {attempt.run.id} -o FILE"
                raise SegueError(f"{self.report} cannot be written ({error}). The run is recorded: {again}") from None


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
def _stdout_for_events() -> Iterator[TextIO]:
    """The real stdout. Whatever else is printed to it meanwhile, even by a child process, goes to stderr."""
    with (
        stdout_to_stderr() as real,
        contextlib.suppress(BrokenPipeError),
        open(real, "w", closefd=False) as stream,
    ):
        yield stream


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
