"""Keeps the agent's own conversation in step with the journal (rule 7).

Replay only tells a `Dialogue` which turns it has had. The first live turn then finds the agent's conversation
that holds exactly those: by continuing one, by forking one, or at worst by retelling them to a new one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from segue.agents.driver import Answer, Conversation, Driver, Position, Request, Settings
from segue.agents.errors import AgentCrashed, AgentError, ConversationLost
from segue.agents.registry import RunHost
from segue.core.branch import Moment
from segue.core.work import Live

if TYPE_CHECKING:
    from segue.agents.watch import Watch

RECOVERIES = 2
"""How often a turn is continued after its agent's process dies."""

CONTINUE = (
    "Your work on the request below was interrupted, and this is the same request again. Part of it may be "
    "done already: check before you repeat anything, then finish it.\n\n"
)
_RETELL = "We have talked before, but you no longer have all of it. This is the missing part. Do not act on it again."


class Exchange(NamedTuple):
    """A turn that the conversation has had."""

    step_id: int
    prompt: str
    reply: str
    checkpoint: dict[str, Any]
    moment: Moment
    before: Exchange | None


class Target(NamedTuple):
    """The agent that live turns go to."""

    name: str
    driver: Driver
    settings: Settings
    model: str | None
    account: str | None
    """Names its cool-down. A test's stand-in has none, so that its limits are never waited for."""
    concurrency: int | None


class _Way(NamedTuple):
    """One way to reach the present point of the conversation."""

    how: str | None
    start: Position | None
    preface: str


class Dialogue:
    def __init__(self, last: Exchange | None = None) -> None:
        self.last = last
        self.conversation_id: str | None = None
        self.holder: str | None = None
        """The agent that had its last live turn."""
        self._open: Conversation | None = None
        self._host: RunHost | None = None
        self._place: tuple[Driver, Settings] | None = None
        self._head: Position | None = None
        """A conversation that holds our turns and no others, because this attempt put them there."""

    @property
    def pid(self) -> int | None:
        return self._open.pid if self._open else None

    def had(
        self, step_id: int, prompt: str, reply: str, checkpoint: dict[str, Any], moment: Moment, reused: bool
    ) -> None:
        self.last = Exchange(step_id, prompt, reply, checkpoint, moment, self.last)
        self.conversation_id = checkpoint.get("conversation")
        if reused:  # A reading turn after a live one cannot be reused, but a dry run and a rerun can mix them.
            self.abandon()

    def send(self, target: Target, live: Live, watch: Watch, request: Request, whole: str) -> Answer:
        """Send a message of the turn whose prompt is `whole`, and see it through a crash of the agent."""
        for _ in range(RECOVERIES):
            try:
                return self._send(target, live, watch, request, whole)
            except AgentCrashed as crash:
                if watch.interrupted or not (live.saved or {}).get("conversation"):
                    raise
                watch.notice(f"The agent's process died, so the turn goes on in a new one. {crash}")
        return self._send(target, live, watch, request, whole)

    def close(self) -> None:
        """End its process. A later turn takes the conversation up again."""
        conversation, self._open = self._open, None
        if conversation:
            conversation.close()

    def abandon(self) -> None:
        """The agent's conversation holds something that ours does not."""
        self.close()
        self._head = None

    def _send(self, target: Target, live: Live, watch: Watch, request: Request, whole: str) -> Answer:
        if live.previous and self._open and not (self._host and self._host.span is live):
            self.abandon()  # This turn was begun in another conversation.
        if target.name != self.holder:
            self.abandon()
        self.holder = target.name
        if (target.driver, target.settings) != self._place:  # It has moved to another directory, or machine.
            self.close()
        self._place = target.driver, target.settings
        if self._open and self._host:
            if self._host.span is not live:
                self._host.span = live
                _begin(live, agent=target.name)
            return self._turn(self._open, live, watch, request)
        if (live.saved or {}).get("conversation"):
            watch.bounds.sweep()
        self._host = RunHost(live)
        live.branch.on_close.append(self.close)
        for way in list(self._ways(target.name, live)):
            _begin(live, agent=target.name, retold=_RETELL in way.preface)
            try:
                self._open = target.driver.open(target.settings, self._host, way.start)
                if way.how:
                    live.emit("conversation", {"how": way.how})
                return self._turn(self._open, live, watch, replace(request, prompt=way.preface + whole))
            except ConversationLost:
                self.abandon()
        raise AgentError(f"{target.name} could not start a conversation. Check it with `segue doctor`.")

    def _turn(self, conversation: Conversation, live: Live, watch: Watch, request: Request) -> Answer:
        try:
            answer = watch.send(conversation, request)
        except AgentCrashed:
            self.close()
            raise
        finally:
            if id := (live.saved or {}).get("conversation"):
                self.conversation_id, self._head = id, Position(id)
            if watch.interrupted:  # An interrupt that came too late for this turn would end the next.
                self.close()
        return answer

    def _ways(self, agent: str, live: Live) -> Iterator[_Way]:
        """The best first."""
        begun = live.saved or {}
        again = CONTINUE if begun.get("conversation") and not begun.get("start_over") else ""
        everything = _retell(self.last, None)
        # A run that was copied must not go on in a conversation that the original still has.
        copied = live.previous and live.previous.id <= live.branch.attempt.setup.get("copied_at", 0) and not self._head
        if again and begun.get("agent") == agent and not copied:
            # After a failure, a `finally` may have added turns, so go on from the failure and not from the head.
            failed = live.previous and live.previous.form == "retry" and not self._head
            start = Position(begun["conversation"], begun["turn"] if failed else None)
            yield _Way("continued", start, (everything if begun.get("retold") else "") + again)
        elif self._head:
            yield _Way(None, self._head, "")
        known = self.last
        while known and not (known.checkpoint.get("agent") == agent and known.checkpoint.get("turn")):
            known = known.before
        if known:
            start = Position(known.checkpoint["conversation"], known.checkpoint["turn"])
            yield _Way("forked", start, _retell(self.last, known) + again)
        yield _Way("rebuilt" if self.last or again else None, None, everything + again)


def _begin(live: Live, **fields: Any) -> None:
    """Forget where the turn was, and keep the rest of its checkpoint."""
    place = ("agent", "conversation", "turn", "retold", "start_over")
    live.saved = {name: value for name, value in (live.saved or {}).items() if name not in place} | fields


def _retell(last: Exchange | None, since: Exchange | None) -> str:
    parts = []
    while last and last is not since:
        parts.append(f"<user>\n{last.prompt}\n</user>\n<you>\n{last.reply}\n</you>")
        last = last.before
    return "\n".join([_RETELL, *reversed(parts), "That is all of it. Now:\n\n"]) if parts else ""
