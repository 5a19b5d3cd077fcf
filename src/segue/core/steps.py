"""The path of every step: find its record and reuse it, or run it and record it."""

from __future__ import annotations

import errno
import sys
from typing import Any

from segue.core import failures
from segue.core.branch import Branch, current
from segue.core.errors import TimedOut, Unwind, UsageError
from segue.core.history import mark
from segue.core.inputs import digest
from segue.core.questions import ask_within
from segue.core.recording import Record, checksum
from segue.core.secrets import SecretGone
from segue.core.span import Span
from segue.core.values import dumps
from segue.core.work import Live, Minor, Work

_MASKED = "+secret"
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def perform(work: Work, branch: Branch | None = None) -> Any:
    branch = branch or current(work.name)
    branch.check()
    if site := work.site or branch.site:
        work.site = site
    if work.once is None:
        key = branch.key(work.inputs + site.name if site else work.inputs, work.follows)
    else:
        key = _once_key(branch, work.once)
    record = None
    if replay := branch.attempt.replay:
        record = replay.find(branch, work, key)
        if record and record.finished and replay.may_reuse(branch, record, work):
            try:
                outcome = _read(branch, work, record)
            except (LookupError, ValueError) as error:
                _cannot_read(work, record, error)
                replay.consent.outside |= isinstance(error, SecretGone)
            else:
                return _reuse(branch, work, record, outcome)
        replay.make_way(branch, work, key, record)
    return _run(branch, work, key, record)


def is_on_record(work: Work, branch: Branch) -> bool:
    """Whether `perform` would reuse it. Only for a step whose inputs no other step of the branch has."""
    if not (replay := branch.attempt.replay):
        return False
    work.site = branch.site
    record = replay.find(branch, work, f"{branch.stem(work.inputs + (branch.site.name if branch.site else ''))}.0")
    return bool(record and record.finished and replay.may_reuse(branch, record, work))


def give_up(error: Exception) -> None:
    """Raise the error, as a step. If it escapes the flow, then on resume this returns: time for a fresh round."""

    def fail_first(live: Live) -> None:
        if not (live.previous and live.previous.form == "retry"):
            raise error

    try:
        perform(Minor("giving up", fail_first))
    except type(error) as raised:  # If that is the recorded one, its words may be out of date.
        failures.blame(error, failures.blamed(raised) or 0)
        raise error from None


def check_options(readonly: bool, fresh: bool, once: object) -> None:
    if once is not None and (readonly or fresh):
        raise UsageError("`once` is for a step that changes the world, so it cannot be `readonly` or `fresh`.")
    if once is not None and not (callable(once) or (isinstance(once, str) and once)):
        raise UsageError(f'`once` takes a key that names the action, such as once="push-main", not {once!r}.')


def _once_key(branch: Branch, name: str) -> str:
    token = object()
    if branch.attempt.once_keys.setdefault(name, token) is not token:
        raise UsageError(
            f"The key once={name!r} was already used in this run. Give each action its own, "
            'such as once=f"comment-{number}".'
        )
    return f"once.{digest(name)}.0"


def _read(branch: Branch, work: Work, record: Record) -> Any:
    form, body = record.form, record.body
    if form.endswith(_MASKED):
        form, body = form.removesuffix(_MASKED), branch.secrets.restore_in_json(body)
    return failures.rebuild_error(body) if form == "error" else work.codec.decode(form, body)


def _cannot_read(work: Work, record: Record, error: Exception) -> None:
    """That is as good as a change of inputs. But what must happen only once cannot just run again."""
    problem = str(error).splitlines()[0] if str(error) else type(error).__name__
    work.doubt = (
        problem if isinstance(error, SecretGone) else f"its recorded result no longer fits the flow ({problem})"
    )
    if work.once is not None:
        raise UsageError(
            f"{record.name} (once={work.once!r}) has happened, but {work.doubt}. Put that back as it was or, "
            f"to let it happen a second time, resume with: --from {record.id}"
        ) from None


def _reuse(branch: Branch, work: Work, record: Record, outcome: Any) -> Any:
    record.node.steps.pop(record.id, None)
    failed = record.form.startswith("error")
    fields = work.ended(record.id, record.checkpoint, None if failed else outcome, record.usage, True)
    if failed or fields:
        reused = {"reused": True, "step_id": record.id}
        Span(branch, work.kind, work.name, reused).end(outcome if failed else None, reused | (fields or {}))
    else:  # A resume may pass 100,000 of these, so the JSON is written by hand.
        log, parent, data = branch.attempt.log, branch.span, f'{{"reused":true,"step_id":{record.id}'
        span = log.add(work.kind + "_started", 0, parent.id, record.name, data + "}")
        log.add(work.kind + "_done", span, parent.id, record.name, data + ',"status":"completed","elapsed_ms":0}')
        parent.ok += 1
    branch.attempt.tally.reused(record.usage)
    _advance(branch, work, record.id, record.key, record.body)
    if failed:
        failures.blame(outcome, record.id)
        raise outcome
    return outcome


def _run(branch: Branch, work: Work, key: str, previous: Record | None) -> Any:
    attempt = branch.attempt
    if work.source:
        attempt.memory.keep_source(branch.span, work.source)
    live = branch.live = Live(branch, work, key, previous)
    try:
        if attempt.dry_run and not work.harmless:
            value = work.placeholder()
            form, body = "json", "null"
        else:
            value = _with_files(live) if attempt.files or branch.needs or branch.budgets else _act(live)
            form, body = work.codec.encode(value)
            if live.view and (moved := _out_of_view(live, body)) != body:
                value, body = work.codec.decode(form, moved), moved
    except BaseException as raised:
        error = _fail(live, raised)
        if error is raised:
            raise
        raise error from None
    finally:
        branch.live = None
    _finish(live, value, None, form, body)
    return value


def _fail(live: Live, raised: BaseException) -> BaseException:
    """Record how a step ended badly, and return what the flow is to see."""
    branch = live.branch
    error = live.ending if live.ending and isinstance(raised, Exception | Unwind) else raised
    if isinstance(error, KeyboardInterrupt):
        branch.attempt.stop("interrupted")
    elif getattr(error, "errno", None) in _DISK_FULL:  # Every other item would fail too, each after its paid turn.
        branch.attempt.stop(f"a disk is full, so free some space first ({error})")
    elif isinstance(error, Unwind):
        branch.halt = branch.halt or error
    # A step that breaks because it is being stopped has not failed. Nor is it known what a late one did.
    unknown = live.work.once is not None and (isinstance(error, TimedOut) or live.ending)
    if live.abandoned or branch.halt or unknown or not isinstance(error, Exception):
        _interrupted(live, branch.halt or error)
        branch.check_cancel(error)
        branch.check()
    else:
        _finish(live, None, error, "error", failures.record_error(error))
        failures.blame(error, live.id)
    return error


def _with_files(live: Live) -> Any:
    if live.work.sees_files:
        live.branch.attempt.budgets.check_time(live)
    files = None if live.branch.attempt.dry_run else live.branch.attempt.files
    for need in live.branch.needs if live.work.sees_files else ():
        need(live)
    if not files:
        return _act(live)
    files.before(live)
    try:
        return _act(live)
    finally:
        files.after(live)


def _out_of_view(live: Live, body: str) -> str:
    """Paths in a result must lead to the real files, not to the copy that the step read."""
    assert live.view
    copy, real = (dumps(str(path))[1:-1] for path in live.view)
    return body.replace(copy, real)


def _act(live: Live) -> Any:
    if live.work.once is None or live.work.goes_on_elsewhere(live):
        return live.work.run(live)
    if live.previous and live.previous.form == "open":
        text = f"{live.name} (once={live.work.once!r}) was interrupted. Did it happen?"
        # A no does it a second time, so this is an approval, which only a person may give.
        if ask_within(live, "happened", text, {"type": "boolean"}, approval=True, patch=""):
            return live.work.assume(live)
    live.checkpoint({})  # Synced, so that a crash from here on is known; and any earlier answer is spent.
    return live.work.run(live)


def _interrupted(live: Live, error: BaseException) -> None:
    live.branch.attempt.tally.ended(live.id, finished=False)
    live.end(error, live.work.ended(0, live.saved, None, live.usage, False))


def _finish(live: Live, value: Any, error: BaseException | None, form: str, body: str) -> None:
    branch, work = live.branch, live.work
    hidden = branch.secrets.hide_in_json(body)
    if hidden is not body:
        form += _MASKED
    fields = work.ended(live.id, live.saved, value, live.usage, False)
    live.end(error, fields, live.key, checksum(hidden), form, hidden)
    branch.attempt.tally.ended(live.id, finished=True)
    _advance(branch, work, live.id, live.key, hidden)
    branch.attempt.sync(branch)


def _advance(branch: Branch, work: Work, step_id: int, key: str, body: str) -> None:
    if work.mode == "read":
        branch.results += int(digest(key + body), 16)
        if work.fresh:
            branch.fresh = (branch.fresh, step_id)
    else:
        branch.wrote(mark(str(step_id)))
        if files := branch.attempt.files:
            files.happened(step_id, branch)
    if (handling := sys.exception() or branch.handling) is not None:
        branch.attempt.handlers.ran(step_id, work.mode != "read" or work.kind == "agent", handling)
