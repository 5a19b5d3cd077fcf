"""A piece of work between its `*_started` and `*_done` events."""

from __future__ import annotations

from time import perf_counter
from typing import TYPE_CHECKING, Any

from segue.core.errors import Unwind
from segue.core.failures import describe_error
from segue.core.values import dumps

if TYPE_CHECKING:
    from segue.core.branch import Branch

_LONGEST_NAME = 120


def label(text: str) -> str:
    """A span's name: one short line that can be stored."""
    if len(text) > _LONGEST_NAME or not text.isprintable():
        line = text.strip().partition("\n")[0].strip()
        text = line if len(line) <= _LONGEST_NAME else line[: _LONGEST_NAME - 1] + "…"
        text = text.encode(errors="replace").decode()
    return text or "(unnamed)"


def status_of(error: BaseException | None) -> str:
    if error is None:
        return "completed"
    if isinstance(error, Unwind):
        return error.status
    return "failed" if isinstance(error, Exception | SystemExit) else "stopped"


class Span:
    """Opens inside the branch's present span. `record` is the columns that replay reads."""

    __slots__ = ("began", "branch", "extra", "failed", "id", "kind", "name", "ok", "parent")

    def __init__(
        self, branch: Branch, kind: str, name: str, fields: dict[str, Any] | None = None, *record: str
    ) -> None:
        self.branch, self.kind, self.name = branch, kind, label(branch.secrets.hide(name))
        self.parent: Span | None = branch.span
        self.ok = self.failed = 0
        self.extra: dict[str, Any] | None = None
        self.began = perf_counter()
        data = branch.secrets.hide_in_json(dumps(fields)) if fields else ""
        parent_id = self.parent.id if self.parent else 0
        self.id: int = branch.attempt.log.add(kind + "_started", 0, parent_id, self.name, data, *record)

    def emit(self, type: str, fields: dict[str, Any] | None, key: str = "", form: str = "", body: str = "") -> int:
        """A single event in this span. Returns its `seq`."""
        data = self.branch.secrets.hide_in_json(dumps(fields)) if fields else ""
        return self.branch.attempt.log.add(type, self.id, 0, "", data, key, "", form, body)

    def annotate(self, fields: dict[str, Any]) -> None:
        """More for its `*_done` event."""
        self.extra = (self.extra or {}) | fields

    def end(self, error: BaseException | None, fields: dict[str, Any] | None = None, *record: str) -> None:
        elapsed = (perf_counter() - self.began) * 1000
        if error is None and fields is None and self.extra is None:  # The usual case, kept clear of the JSON encoder.
            status, data = "completed", f'{{"status":"completed","elapsed_ms":{elapsed:.1f}}}'
        else:
            fields = {"status": status_of(error), "elapsed_ms": round(elapsed, 1)} | (fields or {}) | (self.extra or {})
            status = str(fields["status"])
            if error and status == "failed":
                fields["error"] = describe_error(error)
            data = self.branch.secrets.hide_in_json(dumps(fields))
        if parent := self.parent:
            parent.ok += status == "completed"
            parent.failed += status == "failed"
        self.branch.attempt.log.add(self.kind + "_done", self.id, parent.id if parent else 0, self.name, data, *record)

    def end_group(self, error: BaseException | None, *record: str) -> None:
        self.end(error, {"ok": self.ok, "failed": self.failed}, *record)
