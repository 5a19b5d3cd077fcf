"""Waits after a rate or usage limit. They are files in the state folder, so that all of a user's runs share them."""

from __future__ import annotations

import contextlib
import json
import os
import random
import time
from pathlib import Path
from typing import NamedTuple

from segue.core import home

FIRST_SECONDS = 30.0
LONGEST_SECONDS = 480.0
FURTHEST_RESET_SECONDS = 32 * 86400
"""No plan's limit lasts longer than a month. A later reset is a misreading, and would hold up every run."""
MOST_STRIKES = 50
"""With no stated reset, about six hours of waiting. A limit that lasts longer is unlikely to lift by itself."""


class Cooldown(NamedTuple):
    agent: str
    until: float
    reason: str
    strikes: int


def begin(account: str, agent: str, reason: str, resets_at: float | None) -> Cooldown:
    last, now = _read(_file(account)), time.time()
    if resets_at is not None and not resets_at <= now + FURTHEST_RESET_SECONDS:
        resets_at = None
    if last and last.until > max(now, resets_at or 0):  # Another turn has met the same limit.
        return last
    strikes = last.strikes + 1 if last and now - last.until < 2 * LONGEST_SECONDS else 1
    backoff = min(FIRST_SECONDS * 2 ** min(strikes - 1, 20), LONGEST_SECONDS)
    # Jitter, so that those who wait do not all come back in the same second.
    stated = resets_at is not None and resets_at > now
    until = (resets_at or 0) + random.random() if stated else now + backoff * random.uniform(0.85, 1)
    cooldown = Cooldown(agent, until, reason.partition("\n")[0][:300], strikes)
    file = _file(account)
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.urandom(4).hex()}")
    draft.write_text(json.dumps(cooldown))
    draft.replace(file)
    return cooldown


def current(account: str | None) -> Cooldown | None:
    cooldown = _read(_file(account)) if account else None
    return cooldown if cooldown and cooldown.until > time.time() else None


def end(account: str) -> None:
    """A turn has gone through, so the next limit starts from the shortest wait."""
    if not current(account):
        _file(account).unlink(missing_ok=True)


def active() -> list[Cooldown]:
    return [each for file in sorted(folder().glob("*.json")) if (each := current(file.stem))]


def folder() -> Path:
    return home.state_folder() / "cooldowns"


def _file(account: str) -> Path:
    return folder() / f"{account}.json"


def _read(file: Path) -> Cooldown | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Cooldown(*json.loads(file.read_bytes()))
    return None
