"""`segue clean`."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import click

from segue.cluster.joining import leave
from segue.control.finding import find_run
from segue.core import home
from segue.core.errors import RunBusy
from segue.core.journal import Journal, RunRow
from segue.terminal.text import count
from segue.workspace import pool
from segue.workspace.git import GitError, Repository
from segue.workspace.store import ref_prefix
from segue.workspace.stored import StoredRun

_DAY = 86400


class Item(NamedTuple):
    line: str
    remove: Callable[[], object] | None = None
    """None for what stays."""


@click.command()
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@click.option(
    "--older-than",
    "days",
    metavar="DAYS",
    default=30.0,
    type=click.FloatRange(0),
    show_default=True,
    help="Only runs untouched for this long.",
)
@click.option("--unfinished", is_flag=True, help="Also runs that did not complete, and could be resumed.")
@click.option("--unmerged", is_flag=True, help="Also their unmerged work: worktrees, and branches under segue/.")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def clean(run_ids: tuple[str, ...], days: float, unfinished: bool, unmerged: bool, dry_run: bool, yes: bool) -> None:
    """Remove the named runs, or this project's old completed ones and stale temporary files.

    A run goes with its snapshots and worktrees. It shows them and asks first, and spares unmerged work.
    """
    with contextlib.ExitStack() as held:
        items, journals = list[Item](), list[Journal]()
        for id in dict.fromkeys(run_ids):
            journal, run = held.enter_context(find_run(id))
            items += _of_run(journal, run, unmerged)
            journals.append(journal)
        if not run_ids:
            journals.append(held.enter_context(Journal.here(create=False)))
            items += _of_project(journals[0], days, unfinished, unmerged)
        for item in items:
            click.echo(item.line)
        if not (removals := [item.remove for item in items if item.remove]):
            click.echo("Nothing to remove.", err=True)
        elif not dry_run:
            if not (yes or (sys.stdin.isatty() and click.confirm("Remove these for good?", err=True))):
                click.echo("Nothing was removed. To remove them, add --yes.", err=True)
                sys.exit(4)
            for remove in removals:
                remove()
            for journal in {each.folder: each for each in journals}.values():
                journal.shrink()
            click.echo("Removed.", err=True)


def _of_project(journal: Journal, days: float, unfinished: bool, unmerged: bool) -> Iterator[Item]:
    if not journal.folder:
        return
    for run in journal.runs():
        status, old = journal.status(run), run.updated <= time.time() - days * _DAY
        with contextlib.suppress(RunBusy):
            if old and (status == "completed" or (unfinished and status != "running")):
                yield from _of_run(journal, run, unmerged)
            elif status != "running" and (spares := _spares(journal.folder, run.id)):
                line = f"{run.id}  stays; {count(len(spares), 'temporary folder')} to remove"
                yield Item(line, functools.partial(_remove_spares, journal, run))
    with contextlib.suppress(GitError):
        repo, everyones = Repository(Path.cwd()), ref_prefix(journal.folder, "").removesuffix("/")
        refs = repo.git("for-each-ref", "--format=%(refname)", everyones).splitlines()
        known = {run.id for run in journal.runs()}
        if orphans := [ref for ref in refs if ref.removeprefix(everyones).partition("/")[0] not in known]:
            yield Item(f"{count(len(orphans), 'ref')} of runs that are gone", lambda: _delete_refs(repo, orphans))
        for staging in repo.gitdir.glob("segue-landing-*"):
            if staging.stat().st_mtime < time.time() - _DAY:
                yield Item(f"temporary folder {staging}", functools.partial(pool.remove, staging))


def _of_run(journal: Journal, run: RunRow, unmerged: bool) -> Iterator[Item]:
    status, stored = journal.status(run), StoredRun(journal, run)
    with journal.lock(run).owning(run.id):
        unsaved = stored.unsaved()
    branches = list(stored.kept_branches())
    if (work := [*map(str, unsaved), *(name for _, name, merged in branches if not merged)]) and not unmerged:
        yield Item(f"{run.id}  stays, as it has unmerged work in {', '.join(work[:3])}. To remove that too: --unmerged")
        return

    def remove() -> None:
        lock = journal.lock(run)
        with lock.owning(run.id):
            if journal.run(run.id).attempts != run.attempts or stored.unsaved() != unsaved:
                raise RunBusy(f"Run {run.id} has been resumed or worked in meanwhile, so it stays.")
            for warning in leave(journal, run):
                click.echo(f"Warning: {warning}", err=True)
            for store, name, _ in branches:
                store.delete_branch(name)
            for path in [*stored.home.glob("*"), stored.home]:
                pool.remove(path)
            journal.remove(run)  # Before its refs: refs without a run are swept up, and the reverse is damage.
            for store in stored.stores():
                _delete_refs(store.repo, store.refs())
            lock.discard()

    day = time.strftime("%Y-%m-%d", time.localtime(run.updated))
    yield Item(
        f"{run.id}  to remove: {status}, last active {day}{', with its snapshots' if stored.ledger.sites else ''}",
        remove,
    )
    yield from (Item(f"  its refs at {url}") for url in run.setup.get("remotes", ()))
    for path in sorted(stored.home.glob("*")):
        if not path.name.startswith(pool.SPARE):
            yield Item(f"  worktree {path}{', with UNMERGED work' if path in unsaved else ''}")
    for _, name, merged in branches:
        fate = ", whose work is in the checkout" if merged else ", with UNMERGED work"
        yield Item(f"  branch {name}{fate}")


def _spares(project: Path, run_id: str) -> list[Path]:
    return list(home.worktree_folder(project, run_id).glob(pool.SPARE + "*"))


def _remove_spares(journal: Journal, run: RunRow) -> None:
    assert journal.folder
    with contextlib.suppress(RunBusy), journal.lock(run).owning(run.id):
        for spare in _spares(journal.folder, run.id):
            pool.remove(spare)


def _delete_refs(repo: Repository, refs: list[str]) -> None:
    repo.git("update-ref", "--stdin", input="".join(f"delete {ref}\n" for ref in refs))
