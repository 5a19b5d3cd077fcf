"""How to get one of Segue's optional extras."""

from __future__ import annotations

import json
import os
import sys
from typing import Any


def how_to_install(extra: str) -> str:
    """From where Segue came from: its bare name would find another package, or none."""
    import importlib.metadata
    import importlib.util

    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    # The environments that uv makes have no pip.
    install = f"{python} -m pip install" if importlib.util.find_spec("pip") else f"uv pip install --python {python}"
    origin = json.loads(importlib.metadata.distribution("segue").read_text("direct_url.json") or "{}")
    if requirement := _requirement(origin, extra):
        return f"Run: {install} {requirement}"
    return f'In a clone of Segue, run: {install} ".[{extra}]"'


def _requirement(origin: dict[str, Any], extra: str) -> str | None:
    """`origin` is what the installer recorded, by PEP 610."""
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    url = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        return f'"segue[{extra}] @ {vcs["vcs"]}+{url}@{vcs["commit_id"]}"'
    if not url.startswith("file:"):
        return f'"segue[{extra}] @ {url}"' if url else None
    path = url2pathname(urlsplit(url).path)
    flag = "-e " if origin.get("dir_info", {}).get("editable") else ""
    return f'{flag}"{path}[{extra}]"' if os.path.exists(path) else None
