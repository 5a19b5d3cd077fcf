"""Events as labelled texts, in the terminal's words."""

from __future__ import annotations

import json
from collections.abc import Iterator

from segue.core.journal import Event
from segue.terminal import wording
from segue.terminal.summary import format_error
from segue.terminal.text import BAR, as_text, clean, dotted
from segue.terminal.tree import Span
from segue.web.timeline import Json

_LONGEST = 200_000


def entry(event: Event, label: str, text: str, tone: str = "") -> Json:
    if len(text) > _LONGEST:
        text = f"{text[:_LONGEST]}\n… {len(text) - _LONGEST:,} more characters: segue logs {event['run_id']} --json"
    return {"seq": event["seq"], "ts": event["ts"], "label": label, "text": text, "tone": tone}


def entries(event: Event, span: Span) -> Iterator[Json]:
    """What an event that happened in `span` says, if anything."""
    match event["type"]:
        case "agent_progress" if event["kind"] == "text":
            yield entry(event, "text", clean(event["text"]))
        case "question":
            yield entry(event, "question", event["text"], "yellow")
        case "run_started":
            yield entry(event, "resumed" if event["attempt"] > 1 else "started", f"Attempt {event['attempt']}", "dim")
        case "run_done":
            text = dotted(f"The run is {event['status']}", event.get("reason"))
            yield entry(event, "ended", text, "red" if event["status"] == "failed" else "dim")
        case "process_started":
            pass
        case _:
            yield from _quoted(event, span)


def ending(done: Event, result: object) -> Iterator[Json]:
    """What a span came to."""
    texts = {"answer": done.get("answer"), "output": done.get("output"), "refused": done.get("refused")}
    for label, value in (texts | {"result": result}).items():
        if value not in (None, ""):
            yield entry(done, label, clean(laid_out(value)))
    if done.get("error"):
        yield entry(done, "error", format_error(done["error"]), "red")


def laid_out(value: object) -> str:
    return as_text(value) if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _quoted(event: Event, span: Span) -> Iterator[Json]:
    """The terminal has each text line by line behind a bar, with a label on the first."""
    quotes: list[tuple[str, str, list[str]]] = []
    for line in wording.body(event, span, verbose=True):
        if line[1:2] == [BAR]:
            (label, _), _, (text, tone) = line
            quotes += [(label.strip(), tone, [])] if label.strip() else []
            quotes[-1][2].append(text)
    return (entry(event, label, "\n".join(lines), tone) for label, tone, lines in quotes)
