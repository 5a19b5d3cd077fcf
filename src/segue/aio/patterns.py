"""The async forms of the patterns. They are loaded when one is first used."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import segue
from segue.aio import Flow
from segue.aio.bridge import Soon, awaitable, bridged

build: Flow[..., segue.BuildResult] = Flow(segue.build.function)
converge = awaitable(segue.converge)
gate = awaitable(segue.gate)
loop = awaitable(segue.loop)
pipeline = awaitable(segue.pipeline)
verify = awaitable(segue.verify)
notes = SimpleNamespace(
    **{name: getattr(segue.notes, name) for name in segue.notes.__all__}
    | {name: awaitable(getattr(segue.notes, name)) for name in segue.notes.STEPS}
)


class Graph(segue.Graph):
    """As `segue.Graph`. Its functions may be async."""

    def run(self, input: Any = "", **options: Any) -> Soon[segue.GraphResult]:  # type: ignore[override]
        return bridged("run", lambda: segue.Graph.run(self, input, **options))


class Conversation(segue.as_agent):
    """As `segue.as_agent`, with calls that are awaited."""

    def __call__(self, text: str) -> Soon[str]:  # type: ignore[override]
        return bridged("as_agent", lambda: segue.as_agent.__call__(self, text))


as_agent = Conversation
