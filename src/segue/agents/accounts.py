"""What turns have cost, read back from the journal."""

from __future__ import annotations

import json
from typing import NamedTuple

from segue.core.branch import anywhere
from segue.core.recording import Node, Recording
from segue.core.usage import Usage


class Spent(NamedTuple):
    agent: str | None
    model: str | None
    usage: Usage


def spending() -> list[Spent]:
    """Each turn so far in this branch and those below it, over all attempts. Show it, and do not decide by it."""
    branch = anywhere("spending")
    attempt = branch.attempt
    attempt.flush()
    recording = Recording.load(attempt.journal, attempt.run, False)

    def is_below(node: Node | None) -> bool:
        return node is not None and (node.id == branch.id or is_below(node.parent))

    return [
        Spent(
            (record.checkpoint or {}).get("agent"),
            json.loads(record.body)["model"] if record.form.startswith("json") and record.body != "null" else None,
            record.usage,
        )
        for record in recording.by_id.values()
        if record.kind == "agent" and is_below(record.node)
    ]
