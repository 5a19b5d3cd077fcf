"""Bubblewrap's command line."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from segue.agents.policy import CONTROL_NAMES
from segue.core.home import state_folder


def find_bubblewrap(environ: Mapping[str, str], directory: Path) -> str | None:
    """Never one that the agent could have written, as in a `.venv/bin` that is on PATH."""
    for folder in filter(os.path.isabs, os.get_exec_path(environ)):
        if (found := shutil.which("bwrap", path=folder)) and not any(
            Path(path).resolve().is_relative_to(directory.resolve()) for path in (folder, found)
        ):
            return os.path.realpath(found)
    return None


def confine(bubblewrap: str, directory: Path, *, writable: bool) -> list[str]:
    """The words to put before a command. A later mount covers an earlier one."""
    root = str(directory.resolve())
    # Its own processes only, so Segue's environment cannot be read from /proc. As root, capabilities undo mounts.
    words = [bubblewrap, "--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session"]
    words += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    # A read-only socket still answers, and those in /run (Docker, D-Bus) would run anything. NixOS has programs there.
    words += ["--tmpfs", "/run", "--ro-bind-try", "/run/current-system", "/run/current-system"]
    words += ["--dir", "/run/tmp", "--setenv", "TMPDIR", "/run/tmp"]
    words += ["--bind" if writable else "--ro-bind", root, root]
    for path in (os.path.join(root, name) for name in CONTROL_NAMES):
        words += ["--ro-bind-try", path, path]
    if (journals := (state_folder() / "projects").resolve()).is_dir():
        words += ["--tmpfs", str(journals)]
    return [*words, "--chdir", root, "--"]
