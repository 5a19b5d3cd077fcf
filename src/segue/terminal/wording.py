"""What each event says, in the words that all the views share."""

from __future__ import annotations

import re

from segue.terminal.questions import LISTED, names, plan_lines, question_lines
from segue.terminal.text import (
    Event,
    Line,
    as_text,
    cost,
    count,
    dotted,
    duration,
    mark,
    moment,
    one_line,
    out_of,
    quote,
)
from segue.terminal.tree import Span, activity

_PROGRAM = re.compile(r"""^'(?:/|[A-Za-z]:)[^']*[/\\]([^'/\\]+)'|^(?:[A-Za-z]:)?/[^\s;&|<>]*/(?=\S)""")
"""An absolute path that starts a command: all of a quoted one, or the folders of a bare one."""
UNTIMED = ("reused", "skipped")
"""Statuses under which no work was done, so that a time would mislead."""
_LOG_STYLES = {"warning": "yellow", "error": "red", "debug": "dim"}
_PROGRESS = {"tool": "tool", "edit": "tool", "denied": "refused", "notice": "notice"}
_FATES = {"queued": "to tell", "delivered": "told", "missed": "never told"}
_CONVERSATIONS = {
    "continued": "the conversation goes on from where it was interrupted",
    "forked": "the conversation is forked at its last reused turn",
    "rebuilt": "the conversation is rebuilt from the journal's transcript",
}
_WORKERS = {
    "queued": "It is queued: {reason}",
    "attached": "{worker} has gone on with it meanwhile",
    "lost": "{worker} is lost, so another takes over",
}
_SIGNALS = {
    "scope": "It keeps writing outside its scope",
    "repeat": "It keeps repeating a call, with the same result",
    "idle": "It keeps spending, with no progress",
}


def facts(span: Span) -> str:
    """What is worth knowing of a span, besides its name, time and usage."""
    start, end, status = span.start, span.end or {}, span.status
    if span.kind == "run":
        attempt = start.get("attempt", 1)
        run = "dry run" if start.get("dry_run") else f"run {one_line(start.get('run_id', ''))}"
        return dotted(run, f"attempt {attempt}" if attempt > 1 else None)
    agent, model = start.get("agent"), end.get("model") or start.get("model")
    if span.fallback:
        agent, model = span.fallback, end.get("model")
    reuse = "kept from an earlier version" if end.get("kept") else "reused"
    return dotted(
        agent and one_line(model if model and model.startswith(agent) else f"{agent} {model or ''}"),
        span.fallback and f"in place of {one_line(start['agent'])}" if start.get("agent") != agent else None,
        span.worker and f"on {one_line(span.worker)}",
        f"focus {span.focus:.0%}" if span.focus <= 0.5 and not end else None,
        "continued" if start.get("continued") else None,
        f"until {moment(start['until'])}" if start.get("until") and not end else None,
        f"exit {end['code']}" if end.get("code") else None,
        end.get("refused") and f"not landed: {one_line(end['refused'])}",
        end.get("outcome") and one_line(end["outcome"]),
        count(span.corrections, "correction") if span.corrections else None,
        reuse if status == "reused" or end.get("reused") else None,
        status if status not in ("running", "completed", "reused", "failed") else None,
    )


def progress(span: Span) -> tuple[int, int] | None:
    """How many children are done, of how many, for a group that said how many to expect."""
    return (span.units, max(span.total, span.units)) if span.total else None


def failures(span: Span) -> str:
    return f"{span.children_failed:,} failed" if span.children_failed and progress(span) else ""


def headline(span: Span, name: str = "") -> Line:
    """A span as it now stands, in one line."""
    end, steps = span.end or {}, progress(span)
    saved = cost(end.get("saved"))
    details = dotted(
        steps and (f"{steps[0]:,}/{steps[1]:,}" if end else f"{steps[1]:,} to do"),
        failures(span),
        facts(span),
        duration(span.seconds(0)) if end and span.status not in UNTIMED else None,
        str(span.usage) if span.tokens or span.usd else None,
        saved and f"saved {saved}",
    )
    return [symbol(span), (name or title(span), "bold"), (f"  {details}", "dim")]


def symbol(span: Span) -> tuple[str, str]:
    return mark("partial" if is_flawed(span) else span.status)


def is_flawed(span: Span) -> bool:
    """A failure under `check=False` or `errors="collect"` still completes, but a tick would mislead."""
    end = span.end or {}
    flaw = end.get("code") or end.get("refused") or end.get("passed") is False or failures(span)
    return bool(flaw) and span.status == "completed"


def title(span: Span, *, full: bool = False) -> str:
    """Unless `full`, a program goes by its base name, which leaves room for its arguments."""
    if span.kind in ("pipeline", "loop", "verify", "converge", "graph"):
        return f"{span.kind} {span.name}"
    if span.kind not in ("command", "gate", "merge"):
        return span.name
    name = span.name if full else _PROGRAM.sub(r"\1", span.name)
    if span.kind == "command":
        return f"$ {name}"
    return name if name.partition(" ")[0] == span.kind else f"{span.kind} {name}"


def body(event: Event, span: Span, *, verbose: bool = False) -> list[Line]:
    """The texts that an event carries: a prompt, a tool call, an answer, a log message."""

    def said(label: str, text: str, limit: int, style: str = "", tail: bool = False) -> list[Line]:
        return quote(label, text, None if verbose else limit, style, tail=tail, hint=_where_in_full(span))

    match event["type"]:
        case "agent_started" if event.get("prompt"):
            return said("prompt", event["prompt"], 8)
        case "agent_progress" if label := _PROGRESS.get(event["kind"]):
            text = activity(event) if verbose else one_line(activity(event), 240)
            return quote(label, text, None, "dim" if label == "tool" else "yellow")
        case "correction":
            errors = said("correction", "\n".join(event["errors"]), 6, "yellow")
            return said("rejected", as_text(event.get("answer", "")), 4, "dim") + errors
        case "conversation":
            return said("notice", _CONVERSATIONS.get(event["how"]) or event["how"], 1, "dim")
        case "budget" if not _is_overtaken(event):
            used = out_of(event["measure"], event["spent"], event["limit"])
            state = "reached its limit" if event["mark"] >= 100 else f"passed {event['mark']}% of its limit"
            return said("budget", f"{event['name']} has {state}: {used}", 2, "yellow")
        case "cooldown" if event["until"]:
            wait = f"{duration(event['until'] - event['ts'])}, until {moment(event['until'])}"
            return said("cool-down", f"Waiting for {event['agent']} for {wait}: {event['reason']}", 4, "yellow")
        case "cooldown":
            return said("cool-down", f"The wait for {event['agent']} is over", 1, "dim")
        case "fallback":
            return said("fallback", f"{event['to']} takes over from {event['from']}: {event['reason']}", 4, "yellow")
        case "focus" if event["action"]:
            action = "the turn is ended" if event["action"] == "stop" else "it is nudged"
            return said("focus", f"{_SIGNALS.get(event['signal'], 'It has lost focus')}, so {action}", 2, "yellow")
        case "focus" if verbose:
            return said("focus", f"{event['score']:.0%}", 1, "dim")
        case "worker" if event["state"] != "working":
            text = _WORKERS[event["state"]].format_map(event)
            return said("worker", text, 2, "dim" if event["state"] == "attached" else "yellow")
        case "advice":
            return said("advice", event["text"], 6, "yellow")
        case "message":
            return said(_FATES[event["fate"]], event["text"], 6, "dim" if event["fate"] == "queued" else "yellow")
        case "retry":
            return said("retry", f"{span.name}: {error_text(event['error'])}", 4, "yellow")
        case "log" if verbose or event["level"] != "debug":
            label = "log" if event["level"] == "info" else one_line(event["level"], 10)
            return said(label, event["message"], 20, _LOG_STYLES.get(event["level"], ""))
        case "report":
            return said("report", event.get("markdown") or as_text(event.get("value")), 60)
        case "question":
            plan = [*plan_lines(event["plan"]), []] if event.get("plan") else []
            return plan + question_lines(event)
        case "question_closed":
            if "answer" in event:
                return said("answered", as_text(event["answer"]), 8)
            return said("question", "closed without an answer", 1, "dim")
        case "retired":
            steps = count(len(event["steps"]), "earlier step")
            return said("dropped", f"{steps}: {event['why']}", 4, "yellow")
        case "restart":
            return said("restart", f"The flow runs again from the top: {event['reason']}", 4, "yellow")
        case "rewound":
            paths = names(event["paths"], len(event["paths"]) if verbose else LISTED)
            return quote("rewound", f"{paths}\nThe state before is saved as {event['saved']}", None, "yellow")
        case "stopping":
            return said("stopping", event.get("reason") or "", 4, "yellow")
        case "process_started" if verbose:
            return said("process", f"{event['program']} (pid {event['pid']})", 1, "dim")
    if event is not span.end or not span.parent:
        return []
    lines = [] if event.get("answer") is None else said("answer", as_text(event["answer"]), 20)
    output, error = event.get("output") or "", span.own_error
    # A failed command's error may quote the output already.
    repeated = error and not verbose and output[-200:].strip() in (error.get("message") or "")
    if output and (verbose or event.get("code") or error) and not repeated:
        lines += said("output", output, 8, "dim", tail=True)
    return lines + said("error", error_text(error), 12, "red") if error else lines


def _is_overtaken(budget: Event) -> bool:
    """One request may pass several marks, and only the highest is worth a line."""
    return any(budget["mark"] < mark <= 100 * (budget["spent"] / budget["limit"]) for mark in (85, 95, 100))


def _where_in_full(span: Span) -> str:
    *_, root = span.upwards()
    if root.start.get("dry_run") or not root.start:
        return ""
    run = one_line(root.start["run_id"])
    return f": segue show {run} {span.step_id}" if span.step_id else f": segue logs {run} -v"


def error_text(error: Event) -> str:
    return f"{error['type']}: {error['message']}" if error.get("message") else str(error["type"])
