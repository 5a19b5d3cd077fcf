"""Where journals live, and what a run may be called."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

from segue.core.errors import UsageError

_RUN_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*")


def state_folder() -> Path:
    if moved := os.environ.get("SEGUE_HOME"):
        return Path(moved).expanduser().absolute()
    import platformdirs

    return platformdirs.user_state_path("segue", appauthor=False)


def project_root(folder: Path) -> Path:
    """The checkout that `folder` is in, or else the folder itself."""
    return next((each for each in (folder, *folder.parents) if is_checkout(each)), folder)


def is_checkout(folder: Path) -> bool:
    # An agent's sandbox may leave an empty `.git` folder behind.
    return os.path.isfile(folder / ".git") or os.path.isfile(folder / ".git" / "HEAD")


def project_folder(root: Path) -> Path:
    """The folder that holds one project's journal and locks."""
    tag = hashlib.blake2b(os.fsencode(root), digest_size=6).hexdigest()
    return state_folder() / "projects" / f"{slug(root.name) or 'project'}-{tag}"


def worktree_folder(project: Path, run_id: str) -> Path:
    """Where a run's worktrees live: not below the journal, which is no business of an agent's."""
    return project.parent.parent.resolve() / "worktrees" / project.name / run_id


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:40]


def new_run_id(flow: str) -> str:
    return f"{slug(flow) or 'run'}-{os.urandom(3).hex()}"


def check_run_id(id: str) -> str:
    if not (isinstance(id, str) and len(id) <= 100 and _RUN_ID.fullmatch(id)) or id.endswith(".lock"):
        raise UsageError(
            f"{id!r} cannot be a run id. Use up to 100 letters, digits, '-', '_' and single dots, "
            "such as nightly-2027.01"
        )
    return id
