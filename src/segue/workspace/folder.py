"""A directory's files as a git tree, through an index of Segue's own."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from segue.core import home
from segue.workspace.git import GITLINK, GitError, Repository, index_info, split

MAX_UNTRACKED_BYTES = 2_000_000_000
_LITTER = "__pycache__/\n*.pyc\n.DS_Store\n"
"""Never work, and a test run leaves it even where nobody has thought to ignore it."""
_GIT_ADD = ("add", "--all", "--ignore-errors")


class Folder:
    """`private` is where its index and its list of ignored files are kept. The caller keeps calls apart."""

    def __init__(self, repo: Repository, path: Path, gitdir: Path, private: Path) -> None:
        self.repo, self.path, self.gitdir = repo, path, gitdir
        self.index, self._excludes = private / "segue-index", private / "segue-excludes"
        self._tree: str | None = None
        self.index.with_suffix(".lock").unlink(missing_ok=True)  # A killed git's. The run's lock rules out a live one.

    @classmethod
    def of_checkout(cls, repo: Repository, private: Path) -> Folder:
        private.mkdir(parents=True, exist_ok=True)
        folder = cls(repo, repo.root, repo.gitdir, private)
        state = home.state_folder().resolve()
        folder.ignore([state.relative_to(repo.root).as_posix()] if state.is_relative_to(repo.root) else [])
        folder.index.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):  # A copy knows what is tracked, and spares hashing it.
            shutil.copy2(repo.gitdir / "index", folder.index)
        folder._look_closely()
        return folder

    def git(self, *arguments: str, **options: Any) -> str:
        return self.repo.git(
            *self._settings, *arguments, cwd=self.path, env=self._env | options.pop("env", {}), **options
        )

    def ignore(self, paths: Iterable[str]) -> None:
        """Leave these out of snapshots, beside what the user's own settings do."""
        config = Path(self.repo.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
        users = self.repo.root / os.path.expanduser(self.repo.config.get("core.excludesfile", config))
        ours = "".join("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path.rstrip("/")) + "\n" for path in paths)
        self._excludes.write_bytes((users.read_bytes() if users.is_file() else b"") + os.fsencode(f"\n{_LITTER}{ours}"))

    def snapshot(self) -> str:
        """Its tracked and untracked files, less ignored ones."""
        for tries_left in (2, 1, 0):
            try:  # Exit code 1 is for what cannot be added, such as a repository with no commit.
                changed = self.git(*_GIT_ADD, "--verbose", ok=(0, 1))
                break
            except GitError:  # A file that vanishes meanwhile is fatal to git.
                if not tries_left:
                    raise
        if changed or not self._tree:
            self._tree = self.git("write-tree")
        return self._tree

    def script_to_snapshot(self, ref: str) -> tuple[str, dict[str, str]]:
        """A shell script and its environment, which take a snapshot into a ref."""
        git, index = shlex.join([*self.repo.command, *self._settings]), shlex.quote(str(self.index))
        script = f'cd "$GIT_WORK_TREE" && rm -f "$GIT_INDEX_FILE.lock" && cp -p {index} "$GIT_INDEX_FILE" || exit; '
        script += (
            f'{git} {" ".join(_GIT_ADD)}; [ $? -le 1 ] && {git} update-ref {shlex.quote(ref)} "$({git} write-tree)"'
        )
        return script, self.repo.environ | self._env | {"GIT_INDEX_FILE": f"{self.index}-last"}

    def reset(self, tree: str, keep_ignored: bool) -> None:
        """Make it hold this tree. Only for a directory in which nobody's work can be."""
        if keep_ignored:
            self._drop_bytecode(self.repo.changes(self.snapshot(), tree))
        elif self.index.exists():
            self.git("clean", "-ffdxq")
        self.git("-c", "checkout.workers=0", "-c", "core.sparseCheckout=false", "read-tree", "--reset", "-u", tree)
        self._tree = tree

    def in_the_way(self, old: str, new: str) -> list[str]:
        """Ignored files that the change would overwrite, which no snapshot could bring back."""
        changes = self.repo.changes(old, new)

        def blocks(path: str) -> bool:
            there = self.path / path
            if there.is_dir() and not there.is_symlink():
                inside = (each for each in there.rglob("*") if each.is_symlink() or not each.is_dir())
                return any(each.relative_to(self.path).as_posix() not in changes for each in inside)
            above = (each for each in Path(path).parents[:-1] if each.as_posix() not in changes)
            return os.path.lexists(there) or any(
                (self.path / each).is_file() or (self.path / each).is_symlink() for each in above
            )

        return [path for path, (before, _) in changes.items() if before is None and blocks(path)]

    def switch(self, old: str, new: str) -> None:
        """Change the files that differ between two trees. Each changes at once, so a crash leaves none torn."""
        changes = {path: pair for path, pair in self.repo.changes(old, new).items() if GITLINK not in _modes(pair)}
        entries = {path: entry for path, (_, entry) in changes.items()}
        if not entries:
            return
        with tempfile.TemporaryDirectory(prefix="segue-landing-", dir=self.gitdir) as staging:
            staged, env = Path(staging, "files"), {"GIT_INDEX_FILE": os.path.join(staging, "index")}
            self.git("update-index", "-z", "--index-info", input=index_info(entries, new), env=env)
            self.git("checkout-index", "--all", f"--prefix={staged.as_posix()}/", env=env)
            for path in sorted(entries, key=lambda path: entries[path] is not None):
                if entries[path]:
                    self._replace(staged / path, self.path / path, same_mode=len(_modes(changes[path])) == 1)
                else:
                    self._remove(self.path / path)
        self._drop_bytecode(entries)
        self.git("update-index", "-z", "--replace", "--index-info", input=index_info(entries, new))
        self._tree = None

    @property
    def _settings(self) -> tuple[str, ...]:
        return "-c", f"core.excludesFile={self._excludes}"

    @property
    def _env(self) -> dict[str, str]:
        return {"GIT_DIR": str(self.gitdir), "GIT_WORK_TREE": str(self.path), "GIT_INDEX_FILE": str(self.index)}

    def _replace(self, staged: Path, target: Path, same_mode: bool) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir() and not target.is_symlink():
            shutil.rmtree(target)  # Only empty folders are left in it: see `in_the_way`.
        elif same_mode and target.is_file() and not (target.is_symlink() or staged.is_symlink()):
            staged.chmod(stat.S_IMODE(target.stat().st_mode))  # A private file stays private.
        try:
            staged.replace(target)
        except OSError:  # The repository is on another disk than its files.
            target.unlink(missing_ok=True)
            shutil.move(staged, target)

    def _remove(self, target: Path) -> None:
        target.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for folder in target.parents:
                if folder == self.path or folder == Path.cwd():
                    break
                folder.rmdir()

    def _drop_bytecode(self, paths: Iterable[str]) -> None:
        """Python trusts its cache of a file that keeps its size and changes within a second. A gate must not."""
        for path in (self.path / path for path in paths if path.endswith(".py")):
            for cached in path.with_name("__pycache__").glob("*.pyc"):
                if cached.name.startswith(path.stem + "."):
                    cached.unlink(missing_ok=True)

    def _look_closely(self) -> None:
        """See edits to files that the user has told git not to look at, and refuse to copy a data set."""
        listed = [
            (line[0], line[2:])
            for line in split(self.git("ls-files", "-z", "-v", "--cached", "--others", "--exclude-standard"))
        ]
        assumed = [path for tag, path in listed if tag.islower()]
        skipped = [path for tag, path in listed if tag in "Ss" and os.path.lexists(self.path / path)]
        for flag, paths in (("--no-assume-unchanged", assumed), ("--no-skip-worktree", skipped)):
            if paths:
                self.git("update-index", "-z", flag, "--stdin", input="\0".join([*paths, ""]))
        sizes = sorted(((_size(self.path / path), path) for tag, path in listed if tag == "?"), reverse=True)
        if sum(size for size, _ in sizes) > MAX_UNTRACKED_BYTES:
            raise GitError(
                f"{self.path} has over {MAX_UNTRACKED_BYTES // 10**9} GB of untracked files, which a snapshot would "
                f"copy into git. Name them in .gitignore or .git/info/exclude. The largest is {sizes[0][1]}"
            )


def _modes(pair: Iterable[tuple[str, str] | None]) -> set[str]:
    return {entry[0] for entry in pair if entry}


def _size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except OSError:
        return 0
