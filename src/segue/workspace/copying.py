"""Copies of a run: beside it, or in a file for another clone. docs/journal.md describes the file."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import time
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from segue.core import home
from segue.core.errors import UsageError
from segue.core.inputs import Aliases
from segue.core.journal import Journal, RunRow
from segue.core.recording import checksum
from segue.workspace.git import GitError, Repository
from segue.workspace.ledger import PROJECT
from segue.workspace.store import Store, ref_prefix
from segue.workspace.stored import StoredRun, checkout_folder

_FORMAT = 1
_ID = re.compile(r"[0-9a-f]{40,64}")
_REF = re.compile(r"[\w-]+")


def fork(journal: Journal, run: RunRow, id: str, step: int) -> RunRow:
    """The caller holds the run's lock."""
    assert journal.folder
    stored, header = StoredRun(journal, run), _header(journal, run)
    header["setup"], rows = run.setup | {"forked_at": step}, _rows(journal, stored)
    for store in stored.stores():
        _set_refs(store.repo, ref_prefix(journal.folder, _unused(journal, id)), _refs_of(store))
    return _add(journal, id, header, rows, header["project"])


def export(journal: Journal, run: RunRow, file: Path) -> None:
    """The caller holds the run's lock."""
    stored, header, pack = StoredRun(journal, run), _header(journal, run), b""
    if others := [past.id for past in stored.ledger.sites.values() if past.id == past.checkout != PROJECT]:
        raise UsageError(f"Run {run.id} also works in {others[0]}, and an export carries one repository only.")
    rows = _rows(journal, stored)
    if home.is_checkout(Path(header["project"])):
        store = stored.store(PROJECT)
        with checkout_folder(store.repo) as folder:
            head = store.repo.resolve("HEAD^{tree}") or store.repo.git("mktree")
            files = folder.snapshot()
        exports = [path for path in store.repo.changes(head, files) if path.endswith(".segue")]
        header["git"] = {"head": head, "files": store.repo.restore(files, head, exports), "refs": _refs_of(store)}
        header["git"]["commit"] = store.repo.resolve("HEAD")
        header["git"]["branches"] = {
            name: commits[-1]
            for name, commits in stored.ledger.branches.items()
            if store.repo.resolve(f"refs/heads/{name}")
        }
        pack = _pack(
            store.repo,
            {head, header["git"]["files"], *header["git"]["refs"].values(), *header["git"]["branches"].values()},
        )
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("run.json", json.dumps(header))
        with archive.open("events.jsonl", "w", force_zip64=True) as events:
            for row in rows:
                events.write(json.dumps(row).encode() + b"\n")
        archive.writestr("objects.pack", pack, zipfile.ZIP_STORED)


def bring_in(journal: Journal, file: Path, id: str | None) -> tuple[RunRow, list[str]]:
    """Import a run into the project around the working directory. Also returns the files that this changed."""
    assert journal.folder
    root = home.project_root(Path.cwd())
    try:
        with zipfile.ZipFile(file) as archive:
            header = json.loads(archive.read("run.json"))
            if header["format"] > _FORMAT:
                raise UsageError(f"{file} was written by a newer Segue. Upgrade Segue to import it.")
            if archive.testzip():
                raise ValueError("a checksum is wrong")
            id = _unused(journal, id or header["id"])
            prefix, changed = ref_prefix(journal.folder, id), list[str]()
            if "git" in header:
                changed = _bring_files(
                    Repository(root), prefix, header["git"], archive.read("objects.pack"), id == header["id"]
                )
            header["setup"]["outputs"] = [*header["setup"].get("outputs", ()), str(file.resolve())]
            with archive.open("events.jsonl") as events:
                return _add(journal, id, header, map(json.loads, events), str(root)), changed
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError) as error:
        raise UsageError(f"{file} is not a whole export of a run ({error}). Make one with `segue export`.") from None


def _header(journal: Journal, run: RunRow) -> dict[str, Any]:
    assert journal.folder
    facts = {name: getattr(run, name) for name in ("id", "flow", "status", "attempts", "setup", "usage")}
    return facts | {
        "format": _FORMAT,
        "last_seq": journal.last_seq(run),
        "project": str(home.project_root(Path(run.setup["cwd"]))),
        "worktrees": str(home.worktree_folder(journal.folder, run.id)),
        "questions": journal.sql("SELECT id, question, answer FROM questions WHERE run = ?", run.number),
    }


def _rows(journal: Journal, stored: StoredRun) -> Iterable[list[Any]]:
    notes = enumerate(stored.edits_since(), journal.last_seq(stored.run) + 1)
    more = [[seq, time.time(), "files", 1, 0, "", "", "files", "", "", json.dumps(note)] for seq, note in notes]
    return itertools.chain(journal.rows(stored.run), more)


def _unused(journal: Journal, id: str) -> str:
    if journal.find(home.check_run_id(id)):
        raise UsageError(f"This project has a run {id} already. Give the copy another name with --id.")
    return id


def _add(journal: Journal, id: str, header: Mapping[str, Any], rows: Iterable[list[Any]], project: str) -> RunRow:
    """Recorded results hold paths. They must lead to the copy's files, never to the original's."""
    assert journal.folder
    places = {header["project"]: project, header["worktrees"]: str(home.worktree_folder(journal.folder, id))}
    moved = Aliases({old: json.dumps(new)[1:-1] for old, new in places.items()}).apply
    setup = json.loads(moved(json.dumps(header["setup"]))) | {"copied_at": header["last_seq"]}
    setup.pop("report", None)  # It would write over the original's.

    def carried(row: list[Any]) -> list[Any]:
        body, has_checksum = moved(row[10]), row[2].endswith("_done") and row[8]
        branch = checksum(body) if has_checksum and body != row[10] else row[8]
        return [*row[:6], moved(row[6]), row[7], branch, row[9], body]

    run = journal.add_run(_unused(journal, id), header["flow"])
    try:
        journal.fill(run, map(carried, rows), header["questions"])
        journal.update(run, status=header["status"], attempts=header["attempts"], setup=setup, usage=header["usage"])
    except BaseException:
        journal.remove(run)
        raise
    return journal.run(id)


def _refs_of(store: Store) -> dict[str, str]:
    pairs = (line.split() for line in store.refs("%(refname) %(objectname)"))
    return {ref.removeprefix(store.prefix or ""): id for ref, id in pairs}


def _set_refs(repo: Repository, prefix: str, refs: Mapping[str, str]) -> None:
    if not all(_REF.fullmatch(name) and _ID.fullmatch(id) for name, id in refs.items()):
        raise ValueError("it names a ref that Segue would not make")
    repo.git("update-ref", "--stdin", input="".join(f"update {prefix}{name} {id}\n" for name, id in refs.items()))


def _pack(repo: Repository, ids: set[str]) -> bytes:
    """Whole trees, so that a shallow clone will do. Of the history, only what has not been pushed."""
    kinds = repo.git("cat-file", "--batch-check=%(objecttype) %(objectname)", input="".join(f"{id}\n" for id in ids))
    commits = [line.split()[1] for line in kinds.splitlines() if line.startswith("commit")]
    whole = "".join(f"{id}^{{tree}}\n" for id in ids)
    listed = repo.git("rev-list", "--objects", "--no-object-names", "--stdin", input=whole).split()
    history = "".join(f"{id}\n" for id in commits)
    listed += repo.git(
        "rev-list", "--objects", "--no-object-names", "--stdin", "--not", "--remotes", input=history
    ).split()
    return repo.run(
        "pack-objects", "-q", "--stdout", input="".join(f"{id}\n" for id in {*listed, *commits}).encode()
    ).stdout


def _bring_files(
    repo: Repository, prefix: str, facts: Mapping[str, Any], pack: bytes, with_branches: bool
) -> list[str]:
    """The snapshots, and the edits that were uncommitted in the other checkout. All are checked before any is made."""
    if not (_ID.fullmatch(facts["head"]) and _ID.fullmatch(facts["files"])):
        raise ValueError("it names no snapshot")
    repo.run("index-pack", "--stdin", input=pack)
    try:
        repo.git("rev-list", "--quiet", "--stdin", input="".join(f"{id}\n" for id in facts["refs"].values()))
    except GitError:
        raise UsageError(
            "This clone lacks commits that the run builds on. Run `git fetch --unshallow`, or `git fetch`."
        ) from None
    head = repo.resolve("HEAD")
    theirs = facts.get("commit")
    if (
        theirs
        and repo.resolve("HEAD^{tree}") != facts["head"]
        and not (
            head
            and _ID.fullmatch(theirs)
            and repo.run("merge-base", "--is-ancestor", theirs, head, ok=(0, 1, 128)).returncode == 0
        )
    ):
        raise UsageError(
            f"The run was on the commit {theirs}, which this checkout lacks. Check that out, and import again."
        )
    with checkout_folder(repo) as folder:
        present = folder.snapshot()
        wanted, conflicts = repo.apply(present, facts["head"], facts["files"])
        if conflicts := conflicts or folder.in_the_way(present, wanted):
            raise UsageError(
                f"The run's uncommitted files conflict with this checkout's: {', '.join(conflicts[:20])}. "
                f"Nothing was imported. Use a clean checkout of {facts.get('commit') or 'an empty repository'}."
            )
        _set_refs(repo, prefix, facts["refs"])
        folder.switch(present, wanted)
    for name, commit in facts["branches"].items() if with_branches else ():
        with contextlib.suppress(GitError):  # One that exists is the user's, and stays.
            repo.git("update-ref", "--stdin", "-z", input=f"create refs/heads/{name}\0{commit}\0")
    return list(repo.changes(present, wanted))
