"""Keeps what a tool returns small enough for a model's context, and says where it was cut."""

from __future__ import annotations

import json
from typing import Any

LONGEST_REPLY = 24_000
"""In characters."""


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()


def fitted(value: Any, size: int = LONGEST_REPLY) -> Any:
    """The value, with its long texts and collections cut no further than it takes."""
    fitting, most = value, size
    while len(as_json(fitting)) > size and most:
        most = most * 2 // 3
        # The outermost fields are the reply's own, so only their values are cut.
        fitting = {key: _cut(each, most) for key, each in value.items()} if type(value) is dict else _cut(value, most)
    return fitting


def _cut(value: Any, most: int) -> Any:
    """`most` is in characters for a text. An item of a collection counts as 20."""
    items = most // 20
    if isinstance(value, str) and len(value) > most:
        return f"{value[:most]}… [{len(value) - most:,} more characters]"
    if isinstance(value, list):
        rest = [f"… [{len(value) - items:,} more items]"] if len(value) > items else []
        return [_cut(each, most) for each in value[:items]] + rest
    if isinstance(value, dict):
        others = {"…": f"[{len(value) - items:,} more fields]"} if len(value) > items else {}
        return {_cut(key, most): _cut(value[key], most) for key in list(value)[:items]} | others
    return value
