"""Work that went on when its run was killed, and that no resume has attached to."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, astuple

from segue.agents.options import config_of
from segue.agents.prices import Prices
from segue.cluster import wire
from segue.cluster.channel import Channel, Link
from segue.cluster.places import TOPIC
from segue.core.attempt import Attempt
from segue.core.recording import Record, Recording
from segue.core.usage import Usage
from segue.core.values import dumps


def among(recording: Recording, name: str) -> list[Record]:
    """A fork has the checkpoints of the run that it copies, and must leave that run's work alone."""
    unheard = (each for each in recording.by_id.values() if each.form == "open" and each.id not in recording.heirs)
    return [each for each in unheard if any(id.startswith(f"segue-{name}-") for id in _workflows(each))]


def stop(link: Link, records: Iterable[Record]) -> None:
    """They end by themselves then, with their files and their cost there for a resume to collect."""
    for record in records:
        Channel(link, _workflows(record)[-1]).send(wire.REPLY, json.dumps({"stop": True}))


def settle(link: Link, attempt: Attempt, records: list[Record]) -> None:
    """Stop them, and put what they spent meanwhile in the journal."""
    stop(link, records)
    for record in records:
        id, saved = _workflows(record)[-1], record.checkpoint or {}
        said = (note.text for note in Channel(link, id).so_far() if note.kind in (wire.REPORT, "done"))
        calls = (call for text in said if text.startswith("{") for call in json.loads(text).get("calls", ()))
        spent = [call[1:] for call in calls if call[0] == "spent"]
        if spent:
            total = Prices(config_of(attempt).prices).of(Usage(*spent[-1][0]), Usage(), spent[-1][1])
            more = total.beyond(Usage(*saved.get("counted", {}).get(id, ())))
            usage = record.usage + more
            data = dumps({"kind": "usage", "usage": asdict(usage)})
            attempt.log.add("agent_progress", record.id, 0, "", data, record.key, "", "", dumps(astuple(usage)))
            attempt.tally.spending(record.id, more)
        attempt.log.add("checkpoint", record.id, 0, "", "", record.key, "", "", dumps(saved | {"workflows": []}))


def release(link: Link, recording: Recording, name: str) -> None:
    """Tell each worker that had a worktree of the run to recycle them all."""
    places = (entries for topic, entries in recording.memory.items() if topic.startswith(TOPIC))
    for worker in {json.loads(entry) for entries in places for entry in entries} - {None}:
        link.start(f"segue-{name}-{os.urandom(4).hex()}", {"worker": worker, "closed": [f"{name}-"], "timeout": 60})


def _workflows(record: Record) -> list[str]:
    ids: list[str] = (record.checkpoint or {}).get("workflows", [])
    return ids
