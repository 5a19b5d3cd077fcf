"""A turn as a step: one prompt, with the corrections that it takes to get a usable answer."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from segue.agents import answers
from segue.agents.dialogue import Dialogue, Target
from segue.agents.driver import Answer, Attachment, Request
from segue.agents.errors import AgentError, InvalidAnswer, OutOfScope, PermissionDenied
from segue.agents.influence import guarding_influence
from segue.agents.options import Options, config_of
from segue.agents.policy import Policy
from segue.agents.relay import Relay
from segue.agents.tools import Toolbox
from segue.agents.watch import Watch
from segue.core.branch import Moment
from segue.core.errors import SegueError
from segue.core.recording import Record
from segue.core.schemas import Shape, example
from segue.core.usage import Usage
from segue.core.values import Codec, Text, dumps, loads
from segue.core.work import Live, Work
from segue.workspace.directory import Directory
from segue.workspace.executor import executor_for

Send = Callable[[str | None], Answer]
"""Sends a further message, or with None the turn's own."""


class Reply(Text):
    """An agent's answer: a string that also knows what it took."""

    usage: Usage
    model: str | None
    seconds: float

    @classmethod
    def of(cls, text: str, usage: Usage, model: str | None, seconds: float) -> Self:
        reply = cls(text)
        reply.usage, reply.model, reply.seconds = usage, model, seconds
        return reply


@dataclass
class Outcome:
    text: str
    model: str | None = None
    seconds: float = 0.0
    data: Any = None
    """A typed answer as JSON, which is what is recorded."""
    value: Any = None


class _Codec(Codec):
    def __init__(self, shape: Shape | None) -> None:
        self._shape = shape

    def encode(self, value: Any) -> tuple[str, str]:
        return "json", dumps({name: getattr(value, name) for name in ("text", "model", "seconds", "data")})

    def decode(self, form: str, text: str) -> Outcome:
        outcome = Outcome(**loads(text))
        outcome.value = self._shape.build(outcome.data) if self._shape else None
        return outcome


@dataclass
class Turn(Work):
    name: str
    prompt: str
    files: tuple[Attachment, ...]
    shape: Shape | None
    validate: answers.Validator | None
    readonly: bool
    options: Options
    tools: Toolbox
    dialogue: Dialogue
    moment: Moment
    directory: Directory
    targets: Callable[[Path], list[Target]]
    """Its agent and then its fallbacks. Called only for a live turn, so that replay needs no agent installed."""

    kind = "agent"
    sees_files = True

    def __post_init__(self) -> None:
        self.mode = "read" if self.readonly else "write"
        self.follows = self.dialogue.last.step_id if self.dialogue.last else 0
        self.site, self.codec = self.directory.site, _Codec(self.shape)
        self.usage = Usage()
        self._whole = f"{self.prompt}\n\n{answers.instruction(self.shape)}" if self.shape else self.prompt

    def starting(self, previous: Record | None) -> dict[str, Any]:
        begun = (previous.checkpoint if previous and not previous.finished else None) or {}
        fields = {"prompt": self.prompt, "continued": bool(begun.get("conversation") and not begun.get("start_over"))}
        try:
            target = self.targets(self.directory.path)[0]
        except SegueError:  # `run` reports it, as the step's failure.
            return {"agent": None, "model": None} | fields
        return {"agent": target.name, "model": target.model} | fields

    def run(self, live: Live) -> Outcome:
        attempt, path, options = live.branch.attempt, self.directory.during(live), self.options
        targets = [self._redirected(live, each) for each in self.targets(path)]
        given = [f"mcp__{server.name}__*" for server in self.tools.servers] + ["WebSearch"] * self.tools.web_search
        policy = Policy("read" if self.readonly else options.access, path, [*options.allow, *given])
        with attempt.budgets.turn(live) as meter:
            watch = attempt.style.blocking(
                lambda: Watch(live, policy, options, self.tools, meter, config_of(attempt)), None
            )
            with closing(watch), guarding_influence(live, path):
                return self._converse(live, watch, Relay(live, watch, self.dialogue, targets))

    def _redirected(self, live: Live, target: Target) -> Target:
        if (executor := executor_for(live)) and target.account:  # A test's stand-in stays here.
            driver = executor.driver(target.name.partition(":")[0])
            return target._replace(driver=driver, concurrency=target.concurrency or sys.maxsize)
        env = self.directory.environment(live, dict(target.settings.env))
        return target._replace(settings=replace(target.settings, env=tuple(sorted(env.items()))))

    def _converse(self, live: Live, watch: Watch, relay: Relay) -> Outcome:
        began = time.monotonic()
        whole = self._whole + (live.blocking(watch.person.earlier_answers) if self.tools.asks else "")
        request = Request(whole, None, self.readonly, self.shape.schema if self.shape else None, self.files)

        def send(prompt: str | None) -> Answer:
            message = replace(request, prompt=prompt, files=()) if prompt else request
            return live.blocking(lambda: relay.send(message, whole))

        outcome = self._typed(live, watch, send, self.shape) if self.shape else self._plain(watch, send)
        if self.options.scope is not None:
            self._keep_to_scope(live, watch, send)
        outcome.seconds = round(time.monotonic() - began, 3)
        return outcome

    def _keep_to_scope(self, live: Live, watch: Watch, send: Send) -> None:
        # In the checkout, the edits may be the user's own, and no agent is told to undo those.
        for tries_left in range(self.options.retries if self.site else 0, -1, -1):
            if not (strays := live.blocking(watch.bounds.changed_outside)):
                return
            problem = f"These changed, outside the scope {self.options.scope}: {', '.join(strays[:50])}"
            if not tries_left:
                raise OutOfScope(f"{problem}\nPut them back, or widen `scope`, and resume.")
            live.emit(
                "correction", {"attempt": self.options.retries - tries_left + 1, "errors": [problem], "answer": ""}
            )
            send(f"{problem}\nPut each back exactly as it was, and delete those that are new.")

    def placeholder(self) -> Outcome:
        if not self.shape:
            return Outcome("(placeholder answer)")
        data = example(self.shape.schema)
        try:
            return Outcome(dumps(data), data=data, value=self.shape.build(data))
        except ValueError as error:
            raise InvalidAnswer(f"No placeholder fits this type; give its fields `examples`. {error}") from None

    def ended(
        self, step_id: int, checkpoint: dict[str, Any] | None, value: Any, usage: Usage, reused: bool
    ) -> dict[str, Any]:
        self.usage = usage
        if step_id:
            self.dialogue.had(
                step_id, self._whole, value.text if value else "(no answer)", checkpoint or {}, self.moment, reused
            )
        else:
            self.dialogue.abandon()
        if reused:
            return {"usage": asdict(Usage()), "saved": asdict(usage)}
        said = {"answer": value and value.text, "model": value and value.model}
        return said | {"usage": asdict(usage), "conversation": (checkpoint or {}).get("conversation")}

    def _plain(self, watch: Watch, send: Send) -> Outcome:
        answer = send(None)
        return Outcome(_last_text(answer, watch), answer.model)

    def _typed(self, live: Live, watch: Watch, send: Send, shape: Shape) -> Outcome:
        style, validate, retries, prompt = live.branch.attempt.style, self.validate, self.options.retries, None
        for corrections in range(retries + 1):
            answer = send(prompt)
            text = _last_text(answer, watch)
            try:
                data = answers.extract(answer.messages, shape)
                value = answers.accept(data, shape, validate and (lambda value: style.call(validate, (value,), {})))
            except answers.Rejected as rejection:
                errors = rejection.errors
            else:  # Built anew, so that it equals the replayed value even if the validator changed it.
                return Outcome(text, answer.model, data=data, value=shape.build(data) if validate else value)
            if watch.denied or corrections == retries:
                break
            live.emit("correction", {"attempt": corrections + 1, "errors": errors, "answer": text})
            prompt = answers.correction(shape, errors)
        live.checkpoint((live.saved or {}) | {"start_over": True}, sync=False)  # Nothing here is worth continuing.
        if watch.denied:
            raise _denied(watch.denied)
        tries = f"{retries + 1} {'tries' if retries else 'try'}"
        raise InvalidAnswer(f"No valid answer to {live.name!r} after {tries}: {'; '.join(errors)}", text)


def _last_text(answer: Answer, watch: Watch) -> str:
    text = next((message for message in reversed(answer.messages) if message.strip()), "")
    if not text and watch.denied:
        raise _denied(watch.denied)
    if not (text or watch.calls):
        raise AgentError("The agent ended its turn with no answer and no action. Resume to try again.")
    return text


def _denied(request: str) -> PermissionDenied:
    return PermissionDenied(
        f"The agent gave no usable answer after this was refused: {request}\n"
        "If it should be permitted, name it in the agent's `allow`, or widen its `access`."
    )
