"""Makes a project out of an exported run alone, with no clone to import it into."""

from __future__ import annotations

import contextlib
import json
import zipfile
from pathlib import Path

from segue.core.errors import UsageError
from segue.core.journal import Journal, RunRow
from segue.workspace import copying
from segue.workspace.git import Repository
from segue.workspace.ledger import PROJECT
from segue.workspace.stored import StoredRun


def unpack(export: Path, journal: Journal, project: Path) -> RunRow:
    """`project` gets the files as they were when the run was exported."""
    try:
        with zipfile.ZipFile(export) as archive:
            facts, pack = json.loads(archive.read("run.json")).get("git"), archive.read("objects.pack")
    except (OSError, zipfile.BadZipFile, KeyError, ValueError) as error:
        raise UsageError(f"{export} cannot be read as a run ({error}). Make one with `segue export`.") from None
    project.mkdir()
    repo = _repository(project, facts["head"], pack) if facts else None
    with contextlib.chdir(project):
        run, _ = copying.bring_in(journal, export, None)
    if repo:  # An export leaves out the user's own commits. Replay only asks that they exist.
        ids = "".join(f"{id}\n" for id in set(StoredRun(journal, run).ledger.objects(PROJECT)))
        for line in repo.git("cat-file", "--batch-check", input=ids).splitlines():
            if line.endswith(" missing"):
                repo.git("update-ref", f"refs/replace/{line.split()[0]}", "HEAD")
    return run


def _repository(project: Path, tree: str, pack: bytes) -> Repository:
    repo = Repository.create(project, len(tree))
    repo.run("index-pack", "--stdin", input=pack)
    objects = repo.git("cat-file", "--batch-all-objects", "--batch-check=%(objecttype) %(objectname)").splitlines()
    commits = [line.removeprefix("commit ") for line in objects if line.startswith("commit ")]
    if commits:  # Their parents may not have come along.
        (repo.gitdir / "shallow").write_text("".join(f"{id}\n" for id in commits), newline="\n")
    repo.git(
        "update-ref", "HEAD", repo.commit(repo.git("rev-parse", "--verify", "--end-of-options", tree), None, "Start")
    )
    repo.git("read-tree", "-u", "--reset", "HEAD")
    return repo
