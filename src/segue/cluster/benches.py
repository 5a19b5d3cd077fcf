"""A worker's directories: one for each worktree that it has. The run has the files too, so none of this is precious."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from segue.cluster.shuttle import Shuttle
from segue.core.errors import WorkerFailed
from segue.workspace import patterns, pool
from segue.workspace.folder import Folder
from segue.workspace.git import Repository

_IDLE_SECONDS = 7 * 86400
Stop = Callable[[], None]
_configuring = threading.Lock()


class Bench:
    def __init__(self, directories: pool.Pool, path: Path) -> None:
        self.pool, self.path, self.used = directories, path, time.monotonic()
        self.folder: Folder | None = None
        self.ready_for: object = None
        """The recipe that it has been prepared by."""
        self.users: set[Stop] = set()
        self._shared_tree = ""
        self.lock = threading.Condition()

    @contextlib.contextmanager
    def taken(self, tree: str, reading: bool, stop: Stop) -> Iterator[None]:
        """The run sends steps that cannot share in turn. So any other that is here, it has given up on."""
        with self.lock:
            while self.users and not (reading and tree == self._shared_tree):
                for each in self.users:
                    each()
                self.lock.wait(0.1)
            self.users.add(stop)
            self._shared_tree = tree if reading else ""
        try:
            yield
        finally:
            with self.lock:
                self.users.remove(stop)
                self.used = time.monotonic()
                self.lock.notify_all()

    def hold(self, tree: str, head: str) -> None:
        """Make it hold these files, and keep the ignored ones that earlier steps made."""
        if not self.folder:
            self.folder = self.pool.take(tree, head, self.path)
        elif len(self.users) == 1:
            self.folder.switch(self.folder.snapshot(), tree)
            if pool.head_of(self.folder) != head:
                pool.set_head(self.folder, head)

    def leave_out_new_files(self, tree: str) -> None:
        """What `setup` and `copy` have made is no part of the work."""
        assert self.folder
        changes = self.folder.repo.changes(tree, self.folder.snapshot())
        self.folder.forget([path for path, (old, _) in changes.items() if old is None])
        self.folder.switch(self.folder.snapshot(), tree)

    def resemble(self, excludes: str, remotes: dict[str, str]) -> None:
        """Give its repository what the run's has besides files. All benches for one remote share that."""
        repo = self.pool.repo
        with _configuring:
            (draft := repo.common / "info/exclude.new").parent.mkdir(exist_ok=True)
            draft.write_text(excludes, "utf-8")
            draft.replace(draft.with_suffix(""))
            for key, url in remotes.items():
                if re.fullmatch(r"remote\.[\w.-]+\.url", key) and repo.config.get(key) != url:
                    repo.git("config", "--", key, url)
                    repo.config[key] = url

    def copy_in(self, wanted: list[str], source: Path | None) -> None:
        """Ignored files are often secrets, so they come from the worker's own folder."""
        for pattern in (each for each in wanted if not each.startswith("!")):
            found = [each for each in _matching(source, [pattern]) if patterns.matcher(wanted)(each)] if source else []
            if not (source and found):
                raise WorkerFailed(
                    f"The worktree copies {pattern}, and ignored files never travel. "
                    "Put it in a folder on each worker, and start that with --files FOLDER."
                )
            for name in found:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                if name.endswith("/"):
                    shutil.copytree(source / name, self.path / name, symlinks=True, dirs_exist_ok=True)
                else:
                    shutil.copy2(source / name, self.path / name)


class Files:
    """A bench's files during one step, and the state that the run last had them in."""

    def __init__(self, bench: Bench, shuttle: Shuttle, patiently: Callable[[Callable[[], Any]], Any]) -> None:
        self._bench, self._shuttle, self._patiently = bench, shuttle, patiently
        self.known: tuple[str, Any] = "", None

    def fetch(self, commit: str) -> None:
        self.known = self._patiently(lambda: self._shuttle.fetch(commit))

    def receive(self, commit: str) -> None:
        self.fetch(commit)
        with self._bench.lock:
            self._bench.hold(*self.known)

    def send(self) -> list[str] | None:
        """What they were and the commit of what they are, unless nothing has changed."""
        folder = self._bench.folder
        assert folder
        with self._bench.lock:
            now = folder.snapshot(), pool.head_of(folder)
        return None if now == self.known else [self.known[0], self._patiently(lambda: self._shuttle.send(*now))]


class Benches:
    def __init__(self, home: Path) -> None:
        self._home, self._lock = home, threading.RLock()
        self._benches: dict[str, Bench] = {}
        self._pools: dict[str, pool.Pool] = {}
        self.shuttle = functools.lru_cache(16)(
            lambda url, prefix, size: Shuttle(self._pool(url, size).repo, url, prefix)
        )
        for each in (home / "worktrees").glob("*"):  # Those of an earlier process, in whatever state it left them.
            pool.remove(each)

    def get(self, url: str, name: str, id_size: int) -> Bench:
        with self._lock:
            if name not in self._benches:
                self._benches[name] = Bench(self._pool(url, id_size), self._home / "worktrees" / name)
            self._benches[name].used = time.monotonic()
            return self._benches[name]

    def release(self, names: list[str]) -> None:
        """Recycle those whose names start so, and any whose run has long been silent."""
        with self._lock:
            for name, bench in list(self._benches.items()):
                if not bench.users and (name.startswith(tuple(names)) or time.monotonic() - bench.used > _IDLE_SECONDS):
                    del self._benches[name]
                    if bench.folder:
                        bench.pool.give_back(bench.folder)

    def _pool(self, url: str, id_size: int) -> pool.Pool:
        with self._lock:
            if url not in self._pools:
                root = self._home / "repositories" / hashlib.blake2b(url.encode(), digest_size=8).hexdigest()
                (self._home / "worktrees").mkdir(exist_ok=True)
                self._pools[url] = pool.Pool(Repository.create(root, id_size), self._home / "worktrees")
            return self._pools[url]


def _matching(source: Path, wanted: list[str]) -> Iterator[str]:
    """A folder that matches is given whole, with a slash."""
    matches = patterns.matcher(wanted)
    for folder, folders, files in os.walk(source):
        above = "" if Path(folder) == source else Path(folder).relative_to(source).as_posix() + "/"
        yield from filter(matches, [*(f"{above}{each}/" for each in folders), *(above + each for each in files)])
        folders[:] = [each for each in folders if each != ".git" and not matches(f"{above}{each}/")]
