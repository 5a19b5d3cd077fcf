"""The git program's plumbing, on trees as plain values. Nothing here touches a HEAD, an index or a stash."""

from __future__ import annotations

import errno
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from segue.core.errors import SegueError

OLDEST = (2, 38)
"""The first with `merge-tree --write-tree`."""
GITLINK = "160000"

Entry = tuple[str, str] | None
"""A path's mode and object id, or None where it does not exist."""

_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",  # Its daemon would keep the run's lock.
    "core.safecrlf": "false",
    "core.splitIndex": "false",
    "core.ignoreStat": "false",
    "core.quotePath": "false",
    "core.fsync": "loose-object",  # The journal must never name an object that a power cut took.
    "core.fsyncMethod": "batch",
    "gc.auto": "0",
    "merge.directoryRenames": "false",
    "submodule.recurse": "false",
}
_LOCATION = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX|NAMESPACE|\w+_PATHSPECS)")
_NO_SPACE = re.compile(rb"No space left on device|Dis[kc] quota exceeded|Out of diskspace")
_LAST_BYTES = 100_000
_ROLES = ("AUTHOR", "COMMITTER")
_OURS = {
    f"GIT_{role}_{part}": value for role in _ROLES for part, value in (("NAME", "Segue"), ("EMAIL", "segue@localhost"))
}
_FIXED = _OURS | {f"GIT_{role}_DATE": "@0 +0000" for role in _ROLES}


class GitError(SegueError):
    """Git is missing or too old, or could not do what was asked."""

    code = "git"


class DiskFull(GitError):
    errno = errno.ENOSPC


def _placeless() -> dict[str, str]:
    """In a git hook, GIT_DIR would point every command at the hook's repository."""
    return {name: value for name, value in os.environ.items() if not _LOCATION.fullmatch(name)}


class Repository:
    def __init__(self, folder: Path, lock: int | None = None) -> None:
        """The repository around a folder. Each git holds `lock`, so that none overlaps the run's next owner."""
        self._held = (lock,) if lock is not None and sys.platform != "win32" else ()
        self.environ = _placeless() | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LANGUAGE": "en"}
        self.command = ["git", *(word for pair in _SETTINGS.items() for word in ("-c", "=".join(pair)))]
        self.root = self.common = folder
        _check_version(self.environ.get("PATH"))
        places = self.git("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
        self.root, self.gitdir, self.common = map(Path, places.splitlines())
        self.changes = functools.lru_cache(1024)(self._changes)
        self.tree_of = functools.lru_cache(1024)(self._tree_of)
        self.scaffold = functools.lru_cache(1024)(self._scaffold_commit)

    @classmethod
    def create(cls, folder: Path, id_size: int) -> Repository:
        """An empty one, for objects whose ids have so many digits."""
        hashing = f"--object-format={'sha256' if id_size == 64 else 'sha1'}"
        command = ["git", "init", "--quiet", "--template=", "--initial-branch=segue-scratch", hashing, str(folder)]
        subprocess.run(command, env=_placeless(), check=True)
        return cls(folder)

    def run(
        self,
        *arguments: str,
        input: bytes | None = None,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        ok: Sequence[int] = (0,),
        timeout: float | None = None,
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            done = subprocess.run(
                [*self.command, *arguments],
                input=input or b"",
                capture_output=True,
                cwd=cwd or self.root,
                env=self.environ | dict(env or {}),
                pass_fds=() if timeout else self._held,  # What talks to a remote may leave an ssh behind.
                timeout=timeout,
                start_new_session=True,  # Ctrl-C must not cut a snapshot short.
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"`git {arguments[0]}` got no answer in {timeout:g} s.") from None
        except OSError as error:
            raise GitError(f"git could not be run in {cwd or self.root}: {error}") from None
        if done.returncode and self._is_out_of_space(done, cwd or self.root):
            raise DiskFull(f"git could not write in {cwd or self.root}: {os.strerror(errno.ENOSPC)}")
        if done.returncode not in ok:
            name = next(word for word in arguments if word.replace("-", "").isalpha() and word[0] != "-")
            raise GitError(f"`git {name}` failed in {cwd or self.root}: {os.fsdecode(done.stderr).strip()[-2000:]}")
        return done

    def git(
        self,
        *arguments: str,
        input: str | None = None,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        ok: Sequence[int] = (0,),
    ) -> str:
        done = self.run(*arguments, input=os.fsencode(input or ""), cwd=cwd, env=env, ok=ok)
        return os.fsdecode(done.stdout).removesuffix("\n")

    def check_writable(self) -> None:
        for folder in (self.common / "objects", self.common / "refs"):
            if folder.exists() and not os.access(folder, os.W_OK):
                raise GitError(f"{folder} is read-only, and snapshots are kept there. Work in a clone that is yours.")

    def _is_out_of_space(self, done: subprocess.CompletedProcess[bytes], folder: Path) -> bool:
        """Even `ok` codes are checked: `git add` takes a full disk for one more file that it cannot add."""
        if _NO_SPACE.search(done.stderr):
            return True
        # Git does not always pass the cause on.
        disks = (folder, self.common, Path(tempfile.gettempdir())) if done.stderr else ()
        return any(map(is_full, disks))

    @functools.cached_property
    def config(self) -> dict[str, str]:
        return dict(each.partition("\n")[::2] for each in split(self.git("config", "-z", "--list")))

    def resolve(self, name: str, cwd: Path | None = None) -> str | None:
        return self.git("rev-parse", "-q", "--verify", "--end-of-options", name, cwd=cwd, ok=(0, 1)) or None

    def _tree_of(self, commit: str) -> str:
        return self.git("rev-parse", f"{commit}^{{tree}}")

    # Trees

    def apply(self, tree: str, old: str, new: str) -> tuple[str, list[str]]:
        """`tree` with the change from `old` to `new`, and the paths where that conflicts. Those have markers."""
        if old == new or tree == new:
            return tree, []
        if tree == old:
            return new, []
        base = self.scaffold(old, None)
        sides = self.scaffold(tree, base), self.scaffold(new, base)
        merged, *conflicts = split(
            self.git("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", *sides, ok=(0, 1))
        )
        return merged, conflicts

    def carry(self, tree: str, old: str, new: str) -> tuple[str, list[str]]:
        """As `apply`, but a file that conflicts stays as it is in `tree`."""
        merged, conflicts = self.apply(tree, old, new)
        return self.restore(merged, tree, conflicts), conflicts

    def restore(self, tree: str, source: str, paths: Iterable[str]) -> str:
        """`tree` with these paths as they are in `source`."""
        differing = self.changes(tree, source) if (paths := list(paths)) else {}
        return self.edit(tree, {path: differing[path][1] for path in paths if path in differing})

    def edit(self, tree: str, entries: Mapping[str, Entry]) -> str:
        if not entries:
            return tree
        with tempfile.TemporaryDirectory(prefix="segue-") as folder:
            env = {"GIT_INDEX_FILE": os.path.join(folder, "index")}
            self.git("read-tree", tree, env=env)
            self.git("update-index", "-z", "--replace", "--index-info", input=index_info(entries, tree), env=env)
            return self.git("write-tree", env=env)

    def patch(self, old: str, new: str, *options: str) -> str:
        arguments = ("diff-tree", "-r", "-M", "--no-ext-diff", *(options or ["-p"]), old, new)
        return self.run(*arguments).stdout.decode(errors="surrogateescape")

    def _changes(self, old: str, new: str) -> dict[str, tuple[Entry, Entry]]:
        if old == new:
            return {}
        words = split(self.git("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new))
        changes = {}
        for line, path in zip(words[::2], words[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = line[1:].split()
            changes[path] = (old_mode, old_id) if int(old_mode) else None, (new_mode, new_id) if int(new_mode) else None
        return changes

    # Commits

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        """In the user's name if git knows it. No hook runs and nothing is signed, as either could prompt."""
        env = {
            variable: ours
            for variable, ours in _OURS.items()
            if not (variable in self.environ or self.config.get("user." + variable.rpartition("_")[2].lower()))
        }
        return self._commit(
            tree, parent, message.replace("\0", "").encode(errors="replace").decode().strip() + "\n", env
        )

    def _scaffold_commit(self, tree: str, parent: str | None) -> str:
        """The same for the same arguments. Git 2.38 merges only commits, and some hosts take nothing else."""
        return self._commit(tree, parent, "", _FIXED)

    def _commit(self, tree: str, parent: str | None, message: str, env: Mapping[str, str]) -> str:
        return self.git(
            "commit-tree", "--no-gpg-sign", tree, *(("-p", parent) if parent else ()), input=message, env=env
        )


def is_full(folder: Path) -> bool:
    """A read-only image has no free space either, but nothing was to be written there."""
    return os.access(folder, os.W_OK) and shutil.disk_usage(folder).free < _LAST_BYTES


def split(output: str) -> list[str]:
    return output.split("\0")[:-1]


def index_info(entries: Mapping[str, Entry], any_id: str) -> str:
    """Input for `update-index -z --index-info`. Removals come first, so that a file can become a folder."""
    gone = ("0", "0" * len(any_id))
    ordered = sorted(entries.items(), key=lambda pair: pair[1] is not None)
    return "".join(f"{' '.join(entry or gone)}\t{path}\0" for path, entry in ordered)


@functools.cache
def _check_version(path: str | None) -> None:
    try:
        said = subprocess.run(["git", "version"], capture_output=True, text=True).stdout
    except OSError:
        raise GitError("git is not installed, or is not on PATH.") from None
    if tuple(map(int, re.findall(r"\d+", said)[:2])) < OLDEST:
        raise GitError(f"Segue needs git {OLDEST[0]}.{OLDEST[1]} or later, and this is {said.strip()}. Upgrade it.")
