"""A turn as a step: one prompt, with the corrections that it takes to get a usable answer."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from segue.agents import answers
from segue.agents.dialogue import Dialogue, Target
from segue.agents.driver import Answer, Request
from segue.agents.errors import AgentError, AgentMissing, InvalidAnswer, PermissionDenied
from segue.agents.policy import Policy
from segue.agents.watch import Watch
from segue.core.branch import Moment
from segue.core.recording import Record
from segue.core.schemas import Shape, example
from segue.core.usage import Usage
from segue.core.values import Codec, Text, dumps, loads
from segue.core.work import Live, Work
from segue.workspace.directory import Directory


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
    shape: Shape | None
    validate: answers.Validator | None
    retries: int
    timeout: float
    policy: Policy
    dialogue: Dialogue
    moment: Moment
    choose_target: Callable[[Path], tuple[Target, str | None]]
    """The agent and the model. Called only for a live turn, so that replay needs no agent installed."""

    directory: Directory

    kind = "agent"
    sees_files = True

    def __post_init__(self) -> None:
        self.mode = "read" if self.policy.access == "read" else "write"
        self.follows = self.dialogue.last.step_id if self.dialogue.last else 0
        self.site, self.codec = self.directory.site, _Codec(self.shape)
        self.usage = Usage()
        self._whole = f"{self.prompt}\n\n{answers.instruction(self.shape)}" if self.shape else self.prompt

    def starting(self, previous: Record | None) -> dict[str, Any]:
        begun = previous.checkpoint if previous and not previous.finished else None
        fields = {"prompt": self.prompt, "continued": bool(begun and not begun.get("start_over"))}
        try:
            target, model = self.choose_target(self.directory.path)
        except AgentMissing:  # `run` reports it, as the step's failure.
            return {"agent": None, "model": None} | fields
        return {"agent": target.name, "model": model} | fields

    def run(self, live: Live) -> Outcome:
        path = self.directory.during(live)
        target, model = self.choose_target(path)
        watch, began = Watch(live, replace(self.policy, directory=path), self.timeout), time.monotonic()
        request = Request(self._whole, model, self.mode == "read", self.shape.schema if self.shape else None)

        def send(prompt: str) -> Answer:
            message = replace(request, prompt=prompt)
            return live.blocking(lambda: self.dialogue.send(target, live, watch, message, self._whole))

        outcome = self._typed(live, watch, send, self.shape) if self.shape else self._plain(watch, send)
        outcome.seconds = round(time.monotonic() - began, 3)
        return outcome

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
        return {"answer": value and value.text, "model": value and value.model, "usage": asdict(usage)}

    def _plain(self, watch: Watch, send: Callable[[str], Answer]) -> Outcome:
        answer = send(self._whole)
        return Outcome(_last_text(answer, watch), answer.model)

    def _typed(self, live: Live, watch: Watch, send: Callable[[str], Answer], shape: Shape) -> Outcome:
        style, validate, prompt = live.branch.attempt.style, self.validate, self._whole
        for corrections in range(self.retries + 1):
            answer = send(prompt)
            text = _last_text(answer, watch)
            try:
                data = answers.extract(answer.messages, shape)
                value = answers.accept(data, shape, validate and (lambda value: style.call(validate, (value,), {})))
            except answers.Rejected as rejection:
                errors = rejection.errors
            else:  # Built anew, so that it equals the replayed value even if the validator changed it.
                return Outcome(text, answer.model, data=data, value=shape.build(data) if validate else value)
            if watch.denied or corrections == self.retries:
                break
            live.emit("correction", {"attempt": corrections + 1, "errors": errors, "answer": text})
            prompt = answers.correction(shape, errors)
        live.checkpoint((live.saved or {}) | {"start_over": True}, sync=False)  # Nothing here is worth continuing.
        if watch.denied:
            raise _denied(watch.denied)
        tries = f"{self.retries + 1} {'tries' if self.retries else 'try'}"
        raise InvalidAnswer(f"No valid answer to {live.name!r} after {tries}: {'; '.join(errors)}", text)


def _last_text(answer: Answer, watch: Watch) -> str:
    text = next((message for message in reversed(answer.messages) if message.strip()), "")
    if not text and watch.denied:
        raise _denied(watch.denied)
    if not (text or watch.used_tools):
        raise AgentError("The agent ended its turn with no answer and no action. Resume to try again.")
    return text


def _denied(request: str) -> PermissionDenied:
    return PermissionDenied(
        f"The agent gave no usable answer after this was refused: {request}\n"
        "If it should be permitted, name it in the agent's `allow`, or widen its `access`."
    )
