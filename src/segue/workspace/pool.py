"""The directories behind worktrees. They are recycled, so disk use follows how many are open at once."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
from pathlib import Path

from segue.core.lock import RunLock
from segue.workspace import patterns
from segue.workspace.folder import Folder, ignored
from segue.workspace.git import GITLINK, Repository, split

SPARE = "spare-"
"""A directory is prepared and emptied under this name. One that bears a worktree's name is always whole."""
_COPIED = "segue-copied"
_IN_PROGRESS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "BISECT_LOG", "rebase-merge", "rebase-apply", "sequencer", "modules")


class Pool:
    def __init__(self, repo: Repository, home: Path) -> None:
        self.repo, self.home = repo, home
        self._spares: list[Folder] = []

    def take(self, tree: str, head: str, path: Path | None = None) -> Folder:
        """A linked worktree that holds `tree` and nothing else, detached at `head`."""
        try:
            folder = self._spares.pop()
        except IndexError:
            folder = self._make(head)
        folder.ignore(())
        folder.reset(tree)
        shutil.copy2(folder.index, folder.gitdir / "index")  # With its file times, so that `git status` is quick.
        set_head(folder, head, index_has=tree)
        for name, commit in submodules(folder).items():
            if (source := self.repo.root / name / ".git").exists() and not (folder.path / name / ".git").exists():
                self.repo.git(
                    "clone", "-q", "--shared", "--no-checkout", "--", str(source.parent), str(folder.path / name)
                )
                self.repo.git("checkout", "-q", "--detach", commit, cwd=folder.path / name, ok=(0, 1, 128))
        return _moved(folder, path) if path else folder

    def attach(self, path: Path) -> Folder | None:
        """The worktree that an earlier attempt left at this path."""
        if not path.exists():
            return None
        gitdir = gitdir_of(path)
        if gitdir and (gitdir / "segue-index").exists():
            (gitdir / "gitdir").write_bytes(os.fsencode(path / ".git") + b"\n")
            return reopen(self.repo, path, gitdir)
        path.rename(
            path.with_name(f"{path.name}.lost-{os.urandom(3).hex()}")
        )  # Git has forgotten it. A person may not have.
        return None

    def give_back(self, folder: Folder) -> None:
        spare = _moved(folder, self._spare_path())
        for name in ("segue-ready", "segue-head", _COPIED):
            (spare.gitdir / name).unlink(missing_ok=True)
        odd = any((spare.gitdir / name).exists() for name in _IN_PROGRESS) or gitdir_of(spare.path) != spare.gitdir
        if odd or submodules(spare):
            remove(spare.path, spare.gitdir)
        else:
            self._spares.append(spare)

    def _make(self, head: str) -> Folder:
        path = self._spare_path()
        with RunLock(self.repo.common / "segue.lock").taken():  # Git trips over another that is half made.
            self.repo.git("worktree", "add", "-q", "--detach", "--no-checkout", str(path), head)
        gitdir = gitdir_of(path)
        assert gitdir
        for inherited in ("info/sparse-checkout", "config.worktree"):  # A snapshot holds every file.
            (gitdir / inherited).unlink(missing_ok=True)
        return Folder(self.repo, path, gitdir, gitdir)

    def _spare_path(self) -> Path:
        return self.home / f"{SPARE}{os.urandom(4).hex()}"


def reopen(repo: Repository, path: Path, gitdir: Path) -> Folder:
    folder = Folder(repo, path, gitdir, gitdir)
    folder.private, folder.tracked = set(_copied(folder)), head_of(folder)
    return folder


def _copied(folder: Folder) -> dict[str, int]:
    """The ignored files that it was given, with the time that each bore."""
    file = folder.gitdir / _COPIED
    times: dict[str, int] = json.loads(file.read_bytes()) if file.exists() else {}
    return times


def set_head(folder: Folder, commit: str, index_has: str | None = None) -> None:
    """Move a worktree's own HEAD and index, and leave its files."""
    env = {"GIT_INDEX_FILE": str(folder.gitdir / "index")}
    (folder.gitdir / "index.lock").unlink(missing_ok=True)
    if (folder.gitdir / "HEAD").read_text().strip() != commit:  # Also to leave a branch that a step checked out.
        (folder.gitdir / "HEAD.lock").unlink(missing_ok=True)
        folder.git("update-ref", "--no-deref", "HEAD", commit)
    if not index_has or index_has != folder.repo.tree_of(commit):
        folder.git("read-tree", "--reset", commit, env=env)
    (folder.gitdir / "segue-head").write_text(commit)
    folder.tracked = commit


def head_of(folder: Folder) -> str | None:
    text = (folder.gitdir / "HEAD").read_text().strip()
    return folder.repo.resolve("HEAD", cwd=folder.path) if text.startswith("ref:") else text


def submodules(folder: Folder) -> dict[str, str]:
    if not (folder.path / ".gitmodules").exists():
        return {}
    entries = (
        line.split("\t", 1) for line in split(folder.git("ls-files", "-z", "--stage")) if line.startswith(GITLINK)
    )
    return {path: facts.split()[1] for facts, path in entries}


def nested_edits(repo: Repository, folder: Folder | None, old: str, new: str) -> list[str]:
    """Repositories inside a worktree that have changed. No snapshot holds their files."""
    edited = [path for path, (_, entry) in repo.changes(old, new).items() if entry and entry[0] == GITLINK]
    for name in submodules(folder) if folder else ():
        if (
            folder
            and (folder.path / name / ".git").exists()
            and repo.git("status", "--porcelain", cwd=folder.path / name)
        ):
            edited.append(name)
    return edited + (folder.left_out if folder else [])


def copy_ignored(folder: Folder, wanted: list[str]) -> None:
    """Bring ignored files from the checkout. They stay out of every snapshot, whatever .gitignore comes to say."""
    root = folder.repo.root
    with contextlib.suppress(FileNotFoundError):
        wanted = [*(root / ".worktreeinclude").read_text("utf-8-sig", "replace").splitlines(), *wanted]
    if not wanted:
        return
    matches, entries = patterns.matcher(wanted), ignored(folder.repo, root)
    chosen = [each for each in entries if matches(each)]
    others = tuple(each for each in entries if each.endswith("/") and each not in chosen)
    for pattern in (each.strip().strip("/") for each in wanted):  # Such as one file in an ignored folder.
        if pattern.startswith(others):
            chosen += filter(matches, (path.relative_to(root).as_posix() for path in root.glob(pattern)))
    times = _copied(folder)
    folder.ignore({*chosen, *times})
    for name in chosen:
        source, target = root / name, folder.path / name
        # Again, as the user may have mended the original. But not over a copy that somebody has edited.
        if not os.path.lexists(target) or (target.is_file() and target.stat().st_mtime_ns == times.get(name)):
            target.parent.mkdir(parents=True, exist_ok=True)
            # A link is followed: writing through a copy of it would reach the original.
            shutil.copytree(source, target, symlinks=True) if source.is_dir() else shutil.copy2(source, target)
            times[name] = target.stat().st_mtime_ns
    (draft := folder.gitdir / f"{_COPIED}.new").write_text(json.dumps(times))
    draft.replace(folder.gitdir / _COPIED)


def link_ignored(folder: Folder, source: Path) -> None:
    for name in ignored(folder.repo, source):
        target = folder.path / name
        if not os.path.lexists(target) and "__pycache__" not in name:
            target.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):  # Windows wants a privilege for this.
                target.symlink_to(source / name, name.endswith("/"))


def gitdir_of(path: Path) -> Path | None:
    """Where git keeps a linked worktree's HEAD and index."""
    try:
        gitdir = (path / os.fsdecode((path / ".git").read_bytes().removeprefix(b"gitdir:").strip())).resolve()
    except OSError:
        return None
    return gitdir if gitdir.parent.name == "worktrees" and gitdir.name.startswith(SPARE) else None


def remove(path: Path, gitdir: Path | None = None) -> None:
    """Delete one of Segue's directories, and git's entry for it."""
    for each in filter(None, (path, gitdir or gitdir_of(path))):
        shutil.rmtree(each, ignore_errors=True)
        if each.exists():  # Some tools leave read-only folders.
            for folder, _, files in os.walk(each):
                for name in (folder, *(os.path.join(folder, file) for file in files)):
                    if not os.path.islink(name):
                        os.chmod(name, stat.S_IRWXU)
            shutil.rmtree(each, ignore_errors=True)


def _moved(folder: Folder, path: Path) -> Folder:
    """A rename keeps every file's times, so git need not look at them again."""
    folder.path = folder.path.rename(path)
    (folder.gitdir / "gitdir").write_bytes(os.fsencode(path / ".git") + b"\n")
    return folder
