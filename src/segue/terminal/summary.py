"""The closing summary: how the attempt ended, what it cost, and what to type next."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress

from segue.terminal.questions import LISTED, more, names, plan_lines, question_lines
from segue.terminal.text import (
    Event,
    Line,
    cost,
    count,
    dotted,
    duration,
    excerpt,
    indent,
    mark,
    one_line,
    plain,
    usage_of,
)


def summary(done: Event, *, shown: bool = False, told: Event | None = None) -> list[Line]:
    """From a `run_done` event. Under `segue show` (`shown`), the status may be `running` or `interrupted`.

    `told` is a plan that the reader has just seen. It is repeated only if more is at stake now.
    """
    lines = [_headline(done), *indent(_totals(done))]
    for section in [*_explanations(done, told), *_worktrees(done), _next(done, shown)]:
        lines += [[], *indent(section)]
    return lines


def format_error(error: Event) -> str:
    """An event's `error` as plain text: the user's own frames, then the message."""
    return plain(error_lines(error)).rstrip("\n")


def error_lines(error: Event, limit: int | None = 60) -> list[Line]:
    trace = error.get("trace") or []
    lines: list[Line] = []
    if limit and len(trace) > LISTED:
        lines.append([(f"… {count(len(trace) - LISTED, 'earlier frame')}", "dim")])
        trace = trace[-LISTED:]
    for frame in trace:
        place = f"{one_line(_nearby(frame['file']), 400)}:{frame['line']}"
        lines.append([(place, "cyan"), (f" in {one_line(frame['function'])}", "dim")])
        if frame.get("text"):
            lines.append([(f"    {one_line(frame['text'])}", "")])
    first, *rest = excerpt(error.get("message") or "", limit)
    lines.append([(one_line(error["type"]), "bold red"), (f": {first}" if first else "", "")])
    return lines + [[(line, "")] for line in rest]


def _nearby(path: str) -> str:
    with suppress(OSError):  # The flow may have removed the directory.
        path = path.removeprefix(os.getcwd() + os.sep)
    return path


def _is_preview(done: Event) -> bool:
    return bool(done.get("dry_run") and done.get("plan"))


def _stopped_by_block(done: Event) -> bool:
    """Whether a `budget` block in the flow stopped the run. Its error gives the place and the figures."""
    return bool(done["status"] == "stopped" and done.get("error") and not done.get("limit"))


def _higher_limit(done: Event) -> str:
    """Twice the limit, or twice what was spent if that is more."""
    measure, usage = done["limit"].removeprefix("--max-"), usage_of(done.get("usage"))
    higher = 2 * max(done["limits"][measure], {"usd": usage.usd, "tokens": usage.tokens}.get(measure) or 0)
    if measure == "usd":
        return f"{math.ceil(round(higher * 100, 6)) / 100:.2f}".removesuffix(".00")
    return str(math.ceil(higher))


def _headline(done: Event) -> Line:
    status, run = done["status"], f"run {one_line(done['run_id'])}"
    if _is_preview(done):
        return [mark("running"), ("Preview of a resume", "bold"), (f"  {run} · nothing was changed", "")]
    symbol = mark(status)
    title, run = (f"Dry run {status}", "") if done.get("dry_run") else (status.capitalize(), run)
    facts = dotted(run, duration(done.get("elapsed_ms", 0) / 1000))
    return [symbol, (title, f"bold {symbol[1]}"), (f"  {facts}", "")]


def _totals(done: Event) -> list[Line]:
    ran, reused, saved = done.get("ran", 0), done.get("reused", 0), cost(done.get("saved"))
    steps = f"{reused:,} would be reused" if _is_preview(done) else f"{ran:,} ran, {reused:,} reused"
    spent = cost(done.get("usage"))
    totals = {
        "Result": one_line(done.get("outcome") or "", 400),
        "Reason": "" if _stopped_by_block(done) else one_line(done.get("reason") or "", 400),
        "Steps": steps,
        "Usage": f"none now; earlier attempts used {spent}" if spent and done.get("dry_run") else spent,
        "Saved": saved and f"{saved} by reuse",
    }
    return [[(f"{label:<8}", "dim"), (value, "")] for label, value in totals.items() if value]


def _open_questions(done: Event) -> list[Event]:
    """Consent is left out, as it is given with a flag."""
    return [q for q in done.get("questions") or () if not (q.get("plan") and done.get("plan"))]


def _failures(failures: list[Event]) -> list[Line]:
    """Each error once, under the items that met it."""
    alike: dict[str, list[Event]] = {}
    for failure in failures:
        error = {**failure["error"], "trace": (failure["error"].get("trace") or [])[-1:]}
        alike.setdefault(format_error(error), []).append({**failure, "error": error})
    groups = list(alike.values())
    lines: list[Line] = [[(f"{count(len(failures), 'item')} failed:", "bold")]]
    for group in groups[:LISTED]:
        lines.append([mark("failed"), (names([failure["name"] for failure in group], 5), "")])
        lines += indent(error_lines(group[0]["error"], 4), 4)
    return lines + more(groups)


def _worktrees(done: Event) -> Iterator[list[Line]]:
    if kept := done.get("kept"):
        lines: list[Line] = [[(f"Not merged: the work of {count(len(kept), 'worktree')}", "bold")]]
        for each in kept[:LISTED]:
            place = one_line(dotted(each.get("branch"), each.get("path")), 2000)
            lines += indent([[(one_line(each["name"]), ""), (f"  {place}", "cyan")]])
        yield lines + indent(more(kept))
    if branches := done.get("branches"):
        yield [[("Git branches made: ", "bold"), (names(branches, LISTED), "cyan")]]


def _explanations(done: Event, told: Event | None) -> list[list[Line]]:
    sections = [error_lines(done["error"])] if done.get("error") else []
    if failures := done.get("failures"):
        sections.append(_failures(failures))
    plan = done.get("plan")
    if plan and not (told and all(told.get(key) == plan.get(key) for key in ("dropped", "patch", "conflicts"))):
        sections.append(plan_lines(plan))
    questions = _open_questions(done)
    for question in questions[:LISTED]:
        first, *rest = question_lines(question | {"patch": None})  # That has just been shown.
        label = f"  question {one_line(question['question_id'])}" if len(questions) > 1 else ""
        sections.append([[*first, (label, "dim")], *rest])
    return [*sections, more(questions)] if more(questions) else sections


def _next(done: Event, shown: bool) -> list[Line]:
    if done.get("dry_run") and not done.get("plan"):
        failed = done["status"] == "failed"
        advice = (
            "Fix the cause, then try again" if failed else "To run it for real, repeat the command without --dry-run"
        )
        return [[(f"Nothing was stored. {advice}.", "")]]
    lines: list[Line] = []
    for purpose, verb, *flags in _commands(done, shown):
        # A command has its line to itself, so that it can be copied whole.
        command = one_line(shlex.join(["segue", verb, done["run_id"], *map(str, flags)]), 2000)
        lines += [[(f"{purpose}:", "dim")], [("  ", ""), (command, "bold cyan")]]
    return lines


def _commands(done: Event, shown: bool) -> list[tuple[str, ...]]:
    """Each is its purpose, then the words after `segue` less the run's id."""
    commands: list[tuple[str, ...]] = []
    if done.get("limit"):
        commands.append(("Raise the limit and go on", "resume", done["limit"], _higher_limit(done)))
    elif _stopped_by_block(done):
        commands.append(("Raise that budget in the flow, then go on", "resume"))
    if plan := done.get("plan"):
        flags = plan.get("flags") or ()
        if plan.get("patch") or plan.get("conflicts"):
            if not plan.get("conflicts"):
                commands.append(("Drop that work, undo its changes and go on", "resume", "--rewind", *flags))
            commands.append(("Drop that work, leave its changes and go on", "resume", "--keep-files", *flags))
        elif _is_preview(done) and not plan.get("dropped"):
            return [("Go on", "resume", *flags)]
        else:
            commands.append(("Drop that work and go on", "resume", "--yes", *flags))
        if plan.get("keepable"):
            commands.append(("Or keep the branches that finished", "resume", "--keep-done", *flags))
    questions = _open_questions(done)
    for question in questions[:LISTED]:
        which = ("--question", question["question_id"]) if len(questions) > 1 else ()
        purpose = f"Answer “{one_line(question['text'], 60)}”" if which else "Answer and go on"
        commands.append((purpose, "answer", "VALUE", *which, "--resume"))
    if commands:
        return commands
    match done["status"]:
        case "completed":
            return [("See one step in full, by its number", "show", "STEP") if shown else ("See every step", "show")]
        case "running":
            return [("Follow it", "logs", "-f")]
        case "partial" if {each["error"].get("code") for each in done.get("failures") or ()} == {"shortfall"}:
            return [("See every step", "show")]  # No step failed, so there is none to try again.
        case "partial":
            return [("Try the failed items again", "resume", "--retry-failed")]
        case "failed" if done.get("exit_code") and done.get("failures"):
            return [("Try the failed items again", "resume", "--retry-failed")]
        case "failed" if done.get("exit_code"):
            return [("See every step", "show")]
        case "failed":
            return [("Fix the cause, then go on from where it failed", "resume")]
    return [("Go on from where it left off", "resume")]
