"""What the live view leaves behind for good: turns, failures, logs, reports and prints."""

from __future__ import annotations

from collections import Counter

from segue.terminal.text import VERBATIM, Event, Line, clean, count, quote
from segue.terminal.tree import Span
from segue.terminal.wording import body, headline

TOOLS_LISTED = 8


class Scrollback:
    """A turn is held until it ends and then told in one piece, so that parallel turns do not interleave."""

    def __init__(self) -> None:
        self._lines: list[Line] = []
        self._turns: dict[Span, list[Line]] = {}
        self._tools: Counter[Span] = Counter()
        self._cooldowns: dict[str, float] = {}
        self._speaker: object = None

    def tell(self, event: Event, span: Span) -> None:
        if event.get("reused") or (event is span.start and span.kind != "agent"):
            return
        if event is span.end:
            if span in self._turns or span.own_error:
                self._tell_span(span, body(event, span))
        elif event["type"] == "cooldown":
            # Now, since the wait may be hours; and once, however many turns share it.
            if event["until"] and self._cooldowns.get(event["agent"]) != event["until"]:
                self._cooldowns[event["agent"]] = event["until"]
                self.add(body(event, span))
        elif event["type"] == "budget":  # It is no one branch's.
            if lines := body(event, span):
                self.add(lines, speaker="budget")
        elif span.kind == "agent" and not event["type"].startswith("question"):
            is_tool = event.get("kind") in ("tool", "edit")
            self._tools[span] += is_tool
            if not is_tool or self._tools[span] <= TOOLS_LISTED:
                self._turns.setdefault(span, []).extend(body(event, span))
        elif lines := body(event, span):
            speaker = span.branch, event.get("question_id", event["type"])
            # A plan is the whole run's, whichever branch came to ask.
            if span.branch and self._speaker != speaker and not event.get("plan"):
                lines = [[(f"{span.branch} ›", "dim")], *lines]
            self.add(lines, speaker=speaker)

    def printed(self, text: str) -> None:
        self.add([[(line, VERBATIM)] for line in clean(text).split("\n")], speaker=print)

    def add(self, lines: list[Line], *, speaker: object = None) -> None:
        """Add lines, after a blank one unless the last came from the same speaker."""
        if speaker is None or speaker != self._speaker:
            self._lines.append([])
        self._speaker = speaker
        self._lines += lines

    def end_turns(self) -> None:
        """Tell the turns that will never get a `done` event."""
        for span in list(self._turns):
            self._tell_span(span, [])

    def take(self) -> list[Line]:
        lines, self._lines = self._lines, []
        return lines

    def _tell_span(self, span: Span, outcome: list[Line]) -> None:
        symbol, *rest = headline(span)
        branch = span.parent.branch if span.parent else ""
        if branch in span.name.split():  # It would only be said twice.
            branch = ""
        lines = [[symbol, (branch and f"{branch} › ", ""), *rest], *self._turns.pop(span, ())]
        if (unlisted := self._tools.pop(span, 0) - TOOLS_LISTED) > 0:
            lines += quote("tool", f"… {count(unlisted, 'more call')}", None, "dim")
        self.add(lines + outcome)
