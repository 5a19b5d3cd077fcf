"""How to get one of Segue's optional extras."""

from __future__ import annotations

import importlib.metadata
import json
import sys
from urllib.parse import urlsplit


def how_to_install(extra: str) -> str:
    """By the path that Segue came from: its name would find another package, or none."""
    from urllib.request import url2pathname

    origin = json.loads(importlib.metadata.distribution("segue").read_text("direct_url.json") or "{}")
    pip = f"{sys.executable} -m pip install"
    if "dir_info" not in origin:
        return f'In a clone of Segue, run: {pip} ".[{extra}]"'
    flag = "-e " if origin["dir_info"].get("editable") else ""
    return f'Run: {pip} {flag}"{url2pathname(urlsplit(origin["url"]).path)}[{extra}]"'
