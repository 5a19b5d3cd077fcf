"""Installs the guide as an Agent Skill, where Claude Code and Codex look for those."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from segue import SegueError
from segue.authoring import guide

_HEAD = """\
---
name: segue
description: Write, edit, test or debug a Segue flow (a durable Python workflow over coding agents) or a Segue graph.
---

"""


def places(project: Path | None) -> list[Path]:
    """Claude Code's and then Codex's: in a project, or else the user's own."""
    claude = project / ".claude" if project else Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    return [folder / "skills" / "segue" / "SKILL.md" for folder in (claude, (project or Path.home()) / ".agents")]


def install(files: list[Path], force: bool = False) -> None:
    """An earlier version is replaced. One that a person has edited is replaced only by `force`."""
    try:
        if edited := [str(file) for file in files if not force and file.exists() and _is_edited(file)]:
            raise SegueError(
                f"Nothing was installed, to keep the edits in {' and '.join(edited)}. --yes replaces them."
            )
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(_sealed(_HEAD + guide()), "utf-8")
    except OSError as error:
        raise SegueError(f"{error.filename} cannot be written: {error.strerror}. Check its folder.") from None


def _sealed(text: str) -> str:
    return f"{text}\n<!-- segue new --skill: {hashlib.sha256(text.encode()).hexdigest()[:16]} -->\n"


def _is_edited(file: Path) -> bool:
    text = file.read_text("utf-8", "replace")
    return text != _sealed(text.rpartition("\n<!-- segue new --skill: ")[0])
