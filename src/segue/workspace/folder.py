"""A directory's files as a git tree, through an index of Segue's own."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import shlex
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from segue.core import home
from segue.workspace.git import GITLINK, GitError, Repository, index_info, split

MAX_UNTRACKED_BYTES = 2_000_000_000
_LITTER = "__pycache__/\n*.pyc\n.DS_Store\n"
_TOOLS = ("__pycache__", "_cache", ".pyc", ".DS_Store", ".idea", ".vscode", ".hypothesis")
"""Never work, and a test run leaves it even where nobody has thought to ignore it."""
_GIT_ADD = ("add", "--all", "--ignore-errors")


class Folder:
    """`own` is where its index and its list of ignored files are kept. The caller keeps calls apart."""

    def __init__(self, repo: Repository, path: Path, gitdir: Path, own: Path) -> None:
        self.repo, self.path, self.gitdir = repo, path, gitdir
        self.index, self._excludes = own / "segue-index", own / "segue-excludes"
        self.private: set[str] = set()
        """Ignored files of the user's. They stay out of snapshots, whatever a step makes of .gitignore."""
        self.tracked: str | None = None
        """For a worktree, the commit whose files stay in even if they are ignored. Others that come to be leave."""
        self.left_out: list[str] = []
        """What the last snapshot could not take, such as a repository with no commit."""
        self._tree: str | None = None
        self._exposed: set[str] = set()
        self.index.with_suffix(".lock").unlink(missing_ok=True)  # A killed git's. The run's lock rules out a live one.

    @classmethod
    def of_checkout(cls, repo: Repository, own: Path, private: Iterable[str] = (), known: str | None = None) -> Folder:
        """`private` and `known` are what an earlier attempt had."""
        own.mkdir(parents=True, exist_ok=True)
        folder, state = cls(repo, repo.root, repo.gitdir, own), home.state_folder().resolve()
        folder.ignore([state.relative_to(repo.root).as_posix()] if state.is_relative_to(repo.root) else [])
        folder.index.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):  # A copy knows what is tracked, and spares hashing it.
            shutil.copy2(repo.gitdir / "index", folder.index)
        folder._look_closely({*private, *(each for each in ignored(repo, repo.root) if not _is_litter(each))})
        if known:
            folder.take_in(known)
        return folder

    def git(self, *arguments: str, **options: Any) -> str:
        return self.repo.git(
            *self._settings, *arguments, cwd=self.path, env=self._env | options.pop("env", {}), **options
        )

    def ignore(self, paths: Iterable[str]) -> None:
        """Leave these out of snapshots, beside what the user's own settings do."""
        self.private, self._exposed = set(paths), set()
        ours = "".join(f"{_anchored(path)}\n" for path in self.private)
        self._excludes.write_bytes(self.own_excludes() + os.fsencode(f"\n{_LITTER}{ours}"))

    def own_excludes(self) -> bytes:
        """What the user ignores, apart from .gitignore."""
        config = Path(self.repo.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
        users = self.repo.root / os.path.expanduser(self.repo.config.get("core.excludesfile", config))
        return b"\n".join(each.read_bytes() for each in (users, self.repo.common / "info/exclude") if each.is_file())

    def forget(self, paths: list[str]) -> None:
        """Leave these out of snapshots too, though an earlier one had them."""
        self.ignore({*self.private, *paths})
        self._drop(paths)
        self._tree = None

    def snapshot(self) -> str:
        """Its tracked and untracked files, less ignored ones."""
        arguments = (*self._settings, *_GIT_ADD, "--verbose", "--", ".", *self._exposed)
        for tries_left in (2, 1, 0):
            try:  # Exit code 1 is for what cannot be added.
                done = self.repo.run(*arguments, cwd=self.path, env=self._env, ok=(0, 1))
                break
            except GitError:  # A file that vanishes meanwhile is fatal to git.
                if not tries_left:
                    raise
        others = ("ls-files", "-z", "--others", "--exclude-standard", "--", ".", *self._exposed)
        self.left_out = split(self.git(*others)) if done.returncode else []
        if (added := os.fsdecode(done.stdout)) or not self._tree:
            self._drop(self._unwanted(added))
            self._tree = self.git("write-tree")
        return self._tree

    def take_in(self, tree: str) -> None:
        """Go on following the files of a tree that are still there, though they are ignored."""
        missing = (path for path, (_, now) in self.repo.changes(tree, self.snapshot()).items() if now is None)
        paths = [path for path in missing if os.path.isfile(self.path / path)]
        if paths := [path for path in paths if not (self.tracked and self._is_private(path))]:
            self._make_public(paths)
            self.git("update-index", "--add", "-z", "--stdin", input="\0".join([*paths, ""]))
            self._tree = None

    def without_private(self, tree: str, before: str) -> str:
        """For a snapshot that the guard took, which knows nothing of private files."""
        added = (path for path, (old, _) in self.repo.changes(before, tree).items() if old is None)
        return self.repo.edit(tree, dict.fromkeys(filter(self._is_private, added)))

    def script_to_snapshot(self, ref: str) -> tuple[str, dict[str, str]]:
        """A shell script and its environment, which take a snapshot into a ref."""
        git, index = shlex.join([*self.repo.command, *self._settings]), shlex.quote(str(self.index))
        script = f'cd "$GIT_WORK_TREE" && rm -f "$GIT_INDEX_FILE.lock" && cp -p {index} "$GIT_INDEX_FILE" || exit; '
        script += (
            f'{git} {" ".join(_GIT_ADD)}; [ $? -le 1 ] && {git} update-ref {shlex.quote(ref)} "$({git} write-tree)"'
        )
        return script, self.repo.environ | self._env | {"GIT_INDEX_FILE": f"{self.index}-last"}

    def reset(self, tree: str, keep: Collection[str] | None = None) -> None:
        """Make it hold this tree, and the ignored files in `keep`. Only for a directory with nobody's work in it."""
        if keep is not None:
            self._drop_bytecode(self.repo.changes(self.snapshot(), tree))
            self.git("clean", "-ffdxq", *(f"--exclude={_anchored(path)}" for path in keep))
        elif self.index.exists():
            self.git("clean", "-ffdxq")
        if tree != self._tree:
            # From a known tree, git looks only at the files that differ.
            how = ("-m", self._tree) if self._tree and keep is None else ("--reset",)
            command = ("-c", "checkout.workers=0", "-c", "core.sparseCheckout=false", "read-tree", "-u")
            try:
                self.git(*command, *how, tree)
            except GitError:
                self.git(*command, "--reset", tree)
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

    def switch(self, old: str, new: str) -> list[str]:
        """Change the files that differ between two trees. Each changes at once, so a crash leaves none torn.

        Returns those that a person saved in the meantime, which stay as they are.
        """
        changes = {path: pair for path, pair in self.repo.changes(old, new).items() if GITLINK not in _modes(pair)}
        entries = {path: entry for path, (_, entry) in changes.items()}
        if not entries:
            return []
        stamps, saved = {path: _stamp(self.path / path) for path in entries}, []
        with tempfile.TemporaryDirectory(prefix="segue-landing-", dir=self.gitdir) as staging:
            staged, env = Path(staging, "files"), {"GIT_INDEX_FILE": os.path.join(staging, "index")}
            self.git("update-index", "-z", "--index-info", input=index_info(entries, new), env=env)
            self.git("checkout-index", "--all", f"--prefix={staged.as_posix()}/", env=env)
            for path in sorted(entries, key=lambda path: entries[path] is not None):
                if _stamp(self.path / path) != stamps[path]:
                    saved.append(path)
                elif entries[path]:
                    self._replace(staged / path, self.path / path, same_mode=len(_modes(changes[path])) == 1)
                else:
                    self._remove(self.path / path)
        self._drop_bytecode(entries)
        self.git("update-index", "-z", "--replace", "--index-info", input=index_info(entries, new))
        self._tree = None
        self._make_public(entries)
        return saved

    @property
    def _settings(self) -> tuple[str, ...]:
        return "-c", f"core.excludesFile={self._excludes}"

    @property
    def _env(self) -> dict[str, str]:
        return {"GIT_DIR": str(self.gitdir), "GIT_WORK_TREE": str(self.path), "GIT_INDEX_FILE": str(self.index)}

    def _make_public(self, paths: Collection[str]) -> None:
        self.private, self._exposed = (
            {each for each in self.private if not any(_is_under(p, each) for p in paths)},
            set(),
        )

    def _is_private(self, path: str) -> bool:
        return any(_is_under(path, each) for each in self.private)

    def _unwanted(self, added: str) -> list[str]:
        """Of what is in the index, given what `git add` has just said."""
        unwanted = []
        if exposed := [each for each in self.private if f"'{each}" + ("" if each.endswith("/") else "'") in added]:
            self._exposed.update(f":(exclude,literal){each}" for each in exposed)  # Not to hash them each time.
            unwanted += split(self.git("ls-files", "-z", "--", *(f":(literal){each}" for each in exposed)))
        if self.tracked and ".gitignore'" in added:
            tracked = set(split(self.git("ls-tree", "-r", "-z", "--name-only", self.tracked)))
            unwanted += set(split(self.git("ls-files", "-z", "--cached", "--ignored", "--exclude-standard"))) - tracked
        return unwanted

    def _drop(self, paths: list[str]) -> None:
        if paths:
            self.git("update-index", "--force-remove", "-z", "--stdin", input="\0".join([*paths, ""]))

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

    def _look_closely(self, private: set[str]) -> None:
        """See edits to files that the user has told git not to look at, and refuse to copy a data set."""
        listed = [
            (line[0], line[2:])
            for line in split(self.git("ls-files", "-z", "-v", "--cached", "--others", "--exclude-standard"))
        ]
        tracked = {each for tag, path in listed if tag != "?" for each in (path, posixpath.dirname(path) + "/")}
        self.private |= private - tracked
        assumed = [path for tag, path in listed if tag.islower()]
        skipped = [path for tag, path in listed if tag in "Ss" and os.path.lexists(self.path / path)]
        for flag, paths in (("--no-assume-unchanged", assumed), ("--no-skip-worktree", skipped)):
            if paths:
                self.git("update-index", "-z", flag, "--stdin", input="\0".join([*paths, ""]))
        sizes = sorted(
            ((_size(self.path / path), path) for tag, path in listed if tag == "?" and not self._is_private(path)),
            reverse=True,
        )
        if sum(size for size, _ in sizes) > MAX_UNTRACKED_BYTES:
            raise GitError(
                f"{self.path} has over {MAX_UNTRACKED_BYTES // 10**9} GB of untracked files, which a snapshot would "
                f"copy into git. Name them in .gitignore or .git/info/exclude. The largest is {sizes[0][1]}"
            )


def ignored(repo: Repository, root: Path) -> list[str]:
    """The ignored files in a checkout or worktree. A folder that is ignored whole ends in a slash."""
    listed = split(repo.git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", cwd=root))
    folders = {each for each in listed if each.endswith("/")}
    return [each for each in listed if not any(f"{above.as_posix()}/" in folders for above in Path(each).parents)]


def ignored_but_for_tools(repo: Repository, root: Path) -> list[str]:
    """Without caches and editors' settings."""
    return [each for each in ignored(repo, root) if not each.rstrip("/").endswith(_TOOLS)]


def _is_litter(path: str) -> bool:
    return path.endswith(("__pycache__/", ".pyc", ".DS_Store"))


def _is_under(path: str, entry: str) -> bool:
    return path == entry or (entry.endswith("/") and path.startswith(entry))


def _anchored(path: str) -> str:
    """A pattern for just this path."""
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path.rstrip("/"))


def _stamp(path: Path) -> tuple[int, int] | None:
    """What changes when a file is saved. None for a folder, or for nothing."""
    try:
        facts = path.lstat()
    except OSError:
        return None
    return None if stat.S_ISDIR(facts.st_mode) else (facts.st_mtime_ns, facts.st_size)


def _modes(pair: Iterable[tuple[str, str] | None]) -> set[str]:
    return {entry[0] for entry in pair if entry}


def _size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except OSError:
        return 0
