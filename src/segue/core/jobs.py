"""A function as the body of branches: how one is run, recorded, and kept under `--keep-done`."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

from segue.core.branch import Branch
from segue.core.errors import NotRecordable, UsageError
from segue.core.explain import Change
from segue.core.inputs import digest
from segue.core.recording import checksum
from segue.core.span import Span
from segue.core.values import Codec, annotation, dumps


class Job:
    def __init__(self, function: Callable[..., Any], caller: str, kind: str = "branch", keepable: bool = True) -> None:
        if not callable(function):
            raise UsageError(f"`{caller}` takes a function first, not {brief(function)}. Pass it without calling it.")
        self.function, named = function, _behind(function)
        self.name = getattr(named, "__name__", type(named).__name__)
        self.id, self._kind, self._keepable = digest(self.name), kind, keepable
        self._codec = Codec("A branch's result", lambda: annotation(named))

    def run(
        self,
        branch: Branch,
        args: Sequence[Any],
        after: Sequence[Branch] = (),
        on_end: Callable[[Branch], None] | None = None,
    ) -> None:
        record = (branch.id, branch.parent.id, "branch", branch.traits) if branch.is_new and branch.parent else ()
        span = branch.span = Span(branch, self._kind, branch.name, None, *record)
        branch.enter()
        value, error, kept, start = None, None, None, (0, 0)
        try:
            branch.check()
            if any(isinstance(other.error, Exception) for other in after):
                span.annotate({"status": "skipped"})
            for other in after:
                branch.join(other)
            start = branch.history.digest, branch.results
            kept = self._kept(branch) if branch.node and self._keepable else None
            value = kept[0] if kept else branch.attempt.style.call(self.function, args, {})
        except BaseException as raised:
            error = raised
        try:
            branch.leave(value, error)
            self._record(branch, span, start, bool(kept))
        finally:
            if on_end:
                on_end(branch)
            branch.release()

    def _record(self, branch: Branch, span: Span, start: tuple[int, int], kept: bool) -> None:
        if isinstance(branch.error, Exception):  # For `--retry-failed`.
            escape = dumps(branch.attempt.handlers.escape(branch.error))
            span.emit("escaped", None, key="escaped", form="branch", body=escape)
        elif not (branch.error or kept or branch.partial):
            try:  # For `--keep-done`, with what the branch added to its history.
                form, text = self._codec.encode(branch.value)
            except NotRecordable:
                form, text = "", ""
            if not branch.keepable or branch.secrets.hide_in_json(text) is not text:
                form, text = "", ""
            body = f"{branch.history.digest - start[0]} {branch.results - start[1]} {text}"
            return span.end(None, None, branch.id, checksum(body), form, body)
        return span.end(branch.error, {"kept": True} if kept else None)

    def _kept(self, branch: Branch) -> tuple[Any] | None:
        """Under `--keep-done`, the result that a finished branch had, whatever its code says now."""
        node, replay = branch.node, branch.attempt.replay
        if not (node and node.result and replay and replay.consent.grant.kept_through):
            return None
        when, form, body = node.result
        if when < node.changed or max(record.id for record in node.records()) > replay.consent.grant.kept_through:
            return None
        marks, results, text = body.split(" ", 2)
        files = branch.attempt.files
        doubts = (files.doubts(branch, record, None) for record in node.records()) if files else ()
        if doubt := next(filter(None, doubts), None):
            replay.consent.blame(Change(branch.name, f"it cannot be kept, as {doubt}"))
            return None
        try:
            value = self._codec.decode(form, text)
        except Exception:  # Not recorded, or its type has changed.
            # The user asked for it to be kept, so replaying it under the edit takes consent after all.
            replay.consent.protect(node.records())
            return None
        branch.wrote(int(marks))
        for record in node.records():
            branch.attempt.tally.reused(record.usage)
            record.node.steps.pop(record.id)
            if files:
                files.happened(record.id, branch)
        branch.node = None
        branch.results += int(results)
        return (value,)


def _behind(function: Any) -> Any:
    """The function that a partial, or a lambda such as `lambda test: fix(test, runner)`, stands for."""
    while isinstance(function, functools.partial):
        function = function.func
    if getattr(function, "__name__", "") == "<lambda>":
        for name in function.__code__.co_names:
            if isinstance(called := function.__globals__.get(name), types.FunctionType):
                return called
    return function


def brief(value: object, position: int = 0) -> str:
    if isinstance(value, str | int | float) or hasattr(value, "__fspath__"):
        return str(value)
    if type(value).__repr__ is object.__repr__ or callable(value):
        return getattr(value, "__name__", f"{type(value).__name__} {position + 1}")
    import reprlib

    short = reprlib.Repr()
    short.maxstring = short.maxother = 200  # Secrets are hidden in the name before it is cut.
    return short.repr(value)
