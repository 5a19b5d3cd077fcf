"""Carries files, and messages too large for Temporal, through a git remote. It writes only under one run's refs."""

from __future__ import annotations

import threading
from collections import defaultdict

from segue.workspace.git import GitError, Repository

LONGEST_INLINE = 200_000
"""Temporal refuses a payload over 2 MB, and a history over 50."""
_SECONDS = 900
_BY_REFERENCE = "@"


class Unreachable(GitError):
    """The remote cannot be read or written."""


class Shuttle:
    def __init__(self, repo: Repository, url: str, prefix: str) -> None:
        assert prefix.startswith("refs/segue/")
        self._repo, self._url, self.prefix = repo, url, prefix
        self._there: dict[tuple[str, str | None], str] = {}
        self._locks: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)

    def send(self, tree: str, head: str | None) -> str:
        """Returns a commit of `tree` on top of `head`, which the remote now has. Siblings share one push."""
        with self._locks[tree, head]:
            if (tree, head) not in self._there:
                commit = self._repo.scaffold(tree, head)
                self._git("push", "--no-signed", "--no-follow-tags", "--", self._url, f"{commit}:{self.prefix}{commit}")
                self._there[tree, head] = commit
        return self._there[tree, head]

    def fetch(self, commit: str) -> tuple[str, str | None]:
        """The `tree` and `head` that were sent."""
        with self._locks[commit]:
            # Git has the commit before it has all that the commit needs, so its being here proves nothing.
            if not (known := next((key for key, each in list(self._there.items()) if each == commit), None)):
                self._git("fetch", "--no-tags", "--no-write-fetch-head", "--", self._url, self.prefix + commit)
                tree, *head = self._repo.git("show", "-s", "--no-show-signature", "--format=%T %P", commit).split()
                self._there[known := (tree, next(iter(head), None))] = commit
        return known

    def pack(self, text: str) -> str:
        """JSON as it is, or a reference to it."""
        if len(text) <= LONGEST_INLINE:
            return text
        blob = self._repo.git("hash-object", "-w", "--stdin", input=text)
        return _BY_REFERENCE + self.send(self._repo.git("mktree", input=f"100644 blob {blob}\tmessage\n"), None)

    def unpack(self, text: str) -> str:
        if not text.startswith(_BY_REFERENCE):
            return text
        return self._repo.git("cat-file", "blob", f"{self.fetch(text[1:])[0]}:message")

    def refs(self, seconds: float = 30) -> list[str]:
        listed = self._git("ls-remote", "--", self._url, f"{self.prefix}*", seconds=seconds)
        return [ref for line in listed.splitlines() if (ref := line.partition("\t")[2]).startswith(self.prefix)]

    def clear(self) -> None:
        refs = self.refs()
        for start in range(0, len(refs), 500):
            self._git("push", "--no-signed", "--delete", "--", self._url, *refs[start : start + 500])

    def _git(self, command: str, *arguments: str, seconds: float = _SECONDS) -> str:
        try:
            return self._repo.run(command, "--quiet", *arguments, timeout=seconds).stdout.decode(errors="replace")
        except GitError as error:
            hint = "This clone is shallow: run `git fetch --unshallow`. " if "shallow update" in str(error) else ""
            raise Unreachable(f"The git remote {self._url} cannot be used. {hint}{error}") from None
