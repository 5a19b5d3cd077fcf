"""What a run keeps beside its steps: their code, and the transcripts of agents that keep none."""

from __future__ import annotations

import contextlib
from typing import Any

from segue.core.inputs import digest
from segue.core.recording import Recording
from segue.core.secrets import SecretGone
from segue.core.span import Span
from segue.core.values import dumps, loads


class Memory:
    def __init__(self, recording: Recording | None) -> None:
        self._topics = recording.memory if recording else {}
        self._recorded_sources = recording.sources if recording else {}
        self._sources: set[str] = set()

    def keep_source(self, span: Span, text: str) -> None:
        """A step's code, once, to show what changed in it later."""
        if text not in self._sources:
            self._sources.add(text)
            if (key := digest(text)) not in self._recorded_sources:
                span.emit("source", None, key=key, body=dumps(span.branch.secrets.hide(text)))

    def remember(self, span: Span, topic: str, entry: Any) -> None:
        body = span.branch.secrets.hide_in_json(dumps(entry))
        span.emit("memory", None, key=topic, body=body)
        self._topics.setdefault(topic, []).append(body)
        span.branch.attempt.flush()

    def recall(self, span: Span, topic: str) -> list[Any]:
        def restored(body: str) -> str:
            with contextlib.suppress(SecretGone):
                body = span.branch.secrets.restore_in_json(body)
            return body

        return [loads(restored(body)) for body in self._topics.get(topic, ())]
