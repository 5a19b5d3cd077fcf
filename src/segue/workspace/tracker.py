"""Keeps the files in step with the journal: the workspace's side of `segue.core.files`."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse
from pathlib import Path
from typing import Any

from segue.core import home
from segue.core.attempt import Attempt
from segue.core.branch import Branch, current
from segue.core.recording import Node, Record, Recording
from segue.core.work import Live, Work
from segue.workspace import keeping, pool, trees
from segue.workspace.drift import Drifts
from segue.workspace.executor import executor_for
from segue.workspace.folder import Folder
from segue.workspace.git import GitError, Repository
from segue.workspace.ledger import PROJECT, Change, Ledger
from segue.workspace.rewind import Rewind, start_afresh
from segue.workspace.site import Site
from segue.workspace.store import Store, ref_prefix

_NOTES = ".segue/notes/"
_making = threading.Lock()


def track(attempt: Attempt) -> Tracker:
    """The attempt's tracker. A flow that runs only functions never needs one."""
    with _making:
        tracker, new = (attempt.files, False) if isinstance(attempt.files, Tracker) else (Tracker(attempt), True)
        attempt.files = tracker
    if new and tracker.ledger.sites:
        attempt.style.blocking(tracker.catch_up, None)
    return tracker


def without_snapshots() -> None:
    """Go on as outside git, so that no edit in the checkout puts a step out of date. Call it before any step."""
    track(current("without_snapshots").attempt).in_git = False


class Tracker:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.ledger = Ledger(attempt.run.id, attempt.replay.recording if attempt.replay else None)
        self.sites: dict[str, Site] = {}
        self.checked_patterns: set[tuple[str, str]] = set()
        self.queues: dict[str, Any] = {}
        project = attempt.folder or Path("none")
        self.home, self.ref_prefix = home.worktree_folder(project, attempt.run.id), ref_prefix(project, attempt.run.id)
        self.in_git = home.is_checkout(home.project_root(attempt.cwd))
        self._stores: dict[str, Store] = {}
        self._drifts: dict[str, Drifts] = {}
        self._unreplayed: list[Change] = []
        self._views: dict[int, Folder] = {}
        self._began: dict[int, str | None] = {}
        """For each running step that is tracked, its site's HEAD."""
        self._has_green = False
        self._lock, self._noting = threading.RLock(), threading.Lock()

    def note(self, kind: str, /, **fields: Any) -> int:
        note = {"is": kind} | fields
        with self._noting:
            seq = self.attempt.span.emit("files", None, key="files", body=json.dumps(note))
            self.ledger.take(seq, note)
        return seq

    def checkout(self, path: Path | None = None) -> Site:
        """The site of the checkout around a path, or the project's. Raises `GitError` if there is none."""
        with self._lock:
            id, repo = PROJECT, None
            if path and str(path) not in self.sites:
                repo = Repository(path, self.attempt.lock)
                id = PROJECT if repo.root == home.project_root(self.attempt.cwd).resolve() else str(repo.root)
            elif path:
                id = str(path)
            if id not in self.sites:
                self._open_checkout(id, repo or Repository(self.attempt.cwd, self.attempt.lock))
            return self.sites[id]

    def add_worktree(self, id: int, checkout: Site, **facts: Any) -> None:
        self.note("site", site=str(id), checkout=checkout.past.id, **facts)
        self.sites[str(id)] = Site(self, checkout.store, self.ledger.sites[str(id)])

    def catch_up(self) -> None:
        for id, past in self.ledger.sites.items():
            if not past.is_worktree:
                self._open_checkout(id, Repository(self.attempt.cwd if id == PROJECT else Path(id), self.attempt.lock))
                continue
            site = self.sites[id] = Site(self, self._stores[past.checkout], past)
            site.folder = site.store.pool.attach(site.path)
        for id, site in self.sites.items():
            if site.folder or site.past.watch or site.past.moving:
                self._drifts_of(site).catch_up()
            self._drifts[id] = self._drifts_of(site)
            site.watch()
        self._unreplayed = [change for past in self.ledger.sites.values() for change in past.changes if change.counts]
        self.attempt.flush()

    def own_files(self, site: Site) -> Callable[[str], bool]:
        """Picks out the flow's file, what is written about the run, and notes. Their changes are nobody's work."""
        files = _within(site, filter(None, [self.attempt.setup.get("file"), *self.attempt.setup.get("outputs", ())]))
        return lambda path: path in files or (path.startswith(_NOTES) and site.past.id == PROJECT)

    def tracks(self, live: Live) -> bool:
        return live.id in self._began

    def folder_of(self, live: Live) -> Folder:
        """Where a running step's files are: its own view of them, or its site's."""
        site = self._site_of(live.work)
        folder = self._views.get(live.id) or (site and site.folder)
        assert folder
        return folder

    def glance(self, live: Live) -> str | None:
        """The files around a running step, as a tree. Those on a worker cannot be seen until it ends."""
        site = self._site_of(live.work)
        return site.present() if site and self.tracks(live) and not executor_for(live) else None

    def changed_by(self, live: Live) -> tuple[list[Path], set[int]]:
        """What has changed around a running step since it first began, and which steps have written beside it."""
        site, own = self._site_of(live.work), [each for each in self.ledger.by_step[live.id] if not each.dropped]
        assert site
        with site.lock:
            present = site.present()
            others = [each for each in site.past.changes if each.step != live.id and any(map(each.overlaps, own))]
            landed = [each for each in others if each.kind == "merge"]
            began = trees.undo(site.repo, present, own)[0]
            paths = site.repo.changes(began, present).keys() - trees.paths_of(site.repo, landed)
            return [site.path / path for path in filterfalse(self.own_files(site), sorted(paths))], {
                each.step for each in others if each.kind == "write" and each.before != each.after
            }

    # The seam

    def doubts(self, branch: Branch, record: Record, work: Work | None) -> str | None:
        if record.mode == "read" and work and work.sees_files:
            self._has_green, site = True, self._site_of(work)
            if site and site.past.drifts and site.past.id in self._drifts:
                return self._drifts[site.past.id].of_reading(record)
        for change in self.ledger.by_step.get(record.id, ()) if record.mode == "write" else ():
            self._has_green |= bool(change.gate)
            if (self.ledger.sites[change.site].drifts or change.suspect) and (doubt := self._doubt(branch, change)):
                return doubt
        return None

    def ready_for(self, branch: Branch, work: Work) -> bool:
        site = self.sites.get(PROJECT)
        return not work.sees_files or not (work.site or (site and self.ahead_of(branch, site)))

    def before(self, live: Live) -> None:
        work = live.work
        if live.previous:
            self.ledger.pass_on(live.previous.id, live.id)
        site = self._site_of(work)
        if work.waits_for_person and site and site.folder:
            live.blocking(lambda: self._before_asking(site))
        elif work.sees_files:
            self._has_green |= work.mode == "read"
            ahead = self.ahead_of(live.branch, site) if site and work.mode == "read" else []
            # In the checkout, a function is not worth two snapshots.
            if ahead or work.site or (self.in_git and work.kind != "step"):
                live.blocking(lambda: self._begin(live, site, ahead))

    def after(self, live: Live) -> None:
        site = self._site_of(live.work)
        if site and (live.id in self._began or live.view):
            self.attempt.style.blocking(lambda: self._end(live, site), None)
        elif site and site.folder and live.work.waits_for_person:
            drifted = self.attempt.style.blocking(lambda: self._after_asking(site), None)
            if drifted and self._has_green and not live.halted:
                self.attempt.restart = "files changed while a question was open"
                live.branch.suspend()

    def happened(self, step_id: int, branch: Branch) -> None:
        for change in self.ledger.by_step.get(step_id, ()):
            change.stretch = branch.history.stretch

    def contained(self, doomed: Sequence[Record]) -> bool:
        ids = {record.id for record in doomed}
        changes = [change for id in ids for change in self.ledger.by_step.get(id, ()) if change.counts]
        for site in {self.sites[change.site] for change in changes}:
            past, first = site.past, min(change.start for change in changes if change.site == site.past.id)
            if past.is_worktree and (past.dead or int(past.id) in ids):
                continue
            others = (
                each for each in past.changes if each.step not in ids and not each.dropped and each.kind != "read"
            )
            if not past.is_worktree or past.drifts or site.running or any(each.end > first for each in others):
                return False
        return True

    def rewind(self, branch: Branch, doomed: Sequence[Record]) -> Rewind:
        @functools.cache
        def current() -> dict[int, Record]:
            """Read anew, to take in this attempt's steps."""
            self.attempt.flush()
            recording = (
                self.attempt.replay.recording
                if self.attempt.dry_run and self.attempt.replay
                else Recording.load(self.attempt.journal, self.attempt.run, False)
            )
            return {record.id: record for record in recording.by_key.values()}

        return self.attempt.style.blocking(lambda: Rewind(self, doomed, current), None)

    def close(self, finished: bool) -> dict[str, Any]:
        with contextlib.ExitStack() as stack:
            stack.callback(self._tidy)
            for site in self.sites.values():
                stack.callback(keeping.at_end, site, finished)
        worktrees = [site for site in self.sites.values() if site.opened]
        return keeping.summary(worktrees) if worktrees else {}

    # Private

    def _site_of(self, work: Work) -> Site | None:
        return work.site if isinstance(work.site, Site) else self.sites.get(PROJECT)

    def _doubt(self, branch: Branch, change: Change) -> str | None:
        from segue.workspace.queue import gate_again

        judge, replay = self._drifts[change.site], self.attempt.replay
        if doubt := self.attempt.style.blocking(lambda: judge.of_change(change), None):
            return doubt
        if change.gate and replay and not replay.consent.holding and judge.needs_gate(change):
            passed = gate_again(branch, self.sites[change.site], change)
            return None if passed else "its gate fails on the files as they are now"
        return None

    def _open_checkout(self, id: str, repo: Repository) -> None:
        def on_branch(name: str, commit: str) -> None:
            self.note("branch", run=self.attempt.run.id, name=name, commit=commit)
            self.attempt.flush()

        repo.check_writable()
        redirected = [path for stream in (1, 2) if os.path.isfile(path := os.path.realpath(f"/dev/fd/{stream}"))]
        outputs = {*self.attempt.setup.get("outputs", ()), *self.attempt.options.outputs, *redirected}
        self.attempt.save(
            outputs=sorted(path for path in outputs if Path(path).resolve().is_relative_to(repo.root) or id != PROJECT)
        )
        self.home.parent.mkdir(0o700, parents=True, exist_ok=True)
        store = Store(repo, None if self.attempt.dry_run else self.ref_prefix, self.home, self.ledger, on_branch)
        own = self.home / f"{pool.SPARE}index-{len(self._stores)}"
        if past := self.ledger.sites.get(id):
            _check_objects(repo, self.ledger, id)
            store.anchored_already(self.ledger.objects(id))
            folder = Folder.of_checkout(repo, own, past.private, past.known)
        else:
            folder = Folder.of_checkout(repo, own)
            base, head = store.anchor(folder.snapshot()), repo.resolve("HEAD")
            self.note("site", site=id, checkout=id, base=base, head=head, private=sorted(folder.private))
        self._stores[id], self.sites[id] = store, Site(self, store, self.ledger.sites[id], folder)

    def _drifts_of(self, site: Site) -> Drifts:
        if site.past.is_worktree:
            return Drifts(site, lambda path: False, ())
        return Drifts(site, self.own_files(site), _within(site, self.attempt.setup.get("sources", ())))

    def ahead_of(self, branch: Branch, site: Site) -> list[Change]:
        """The changes of unreplayed steps that come after this point in the flow."""
        self._unreplayed = [change for change in self._unreplayed if change.stretch is None and not change.dropped]
        if not (self._unreplayed and self.attempt.replay):
            return []
        above, records = {each.node for each in (branch, *branch.ancestors())}, self.attempt.replay.recording.by_id

        def is_ahead(record: Record | None) -> bool:
            node: Node | None = record.node if record and record.id in record.node.steps else None
            while node and node not in above:  # Up through branches that have not been opened yet.
                node = node.parent if node.parent and node.id in node.parent.children else None
            return node is not None

        return [each for each in self._unreplayed if each.site == site.past.id and is_ahead(records.get(each.step))]

    def _begin(self, live: Live, site: Site | None, ahead: list[Change]) -> None:
        if not (site := site or self._project()):
            return
        if executor_for(live):  # `setup` is for the machine that does the work.
            site.materialise()
        else:
            site.prepare(live)
        with site.lock:
            if ahead:
                tree, head = (
                    trees.undo(site.repo, site.present(), ahead)[0],
                    site.past.tip if site.past.is_worktree else site.repo.resolve("HEAD"),
                )
                view = self._views[live.id] = site.store.pool.take(tree, head or site.repo.commit(tree, None, "Files"))
                pool.link_ignored(view, site.path)
                live.view = view.path, site.path
                return
            earlier = [change for change in self.ledger.by_step.get(live.id, ()) if change.counts]
            continued = live.work.kind == "agent" and not (live.saved or {}).get("start_over")
            if earlier and site.past.is_worktree and not continued:
                start_afresh(site, earlier)
            if site.past.is_worktree or live.work.mode != "read":
                site.note(
                    "began", step=live.id, kind="read" if live.work.mode == "read" else "write", tree=site.lately()
                )
            self._began[live.id] = pool.head_of(site.folder) if site.folder and site.past.is_worktree else None
            site.running += 1
            site.touch()
        self.attempt.flush()

    def _end(self, live: Live, site: Site) -> None:
        if view := self._views.pop(live.id, None):
            view.snapshot()  # The pool must know what it holds.
            site.store.pool.give_back(view)
            return
        with site.lock:
            site.running -= 1
            was = self._began.pop(live.id)
            # A flow's own `git commit` stands. An agent's is folded into the next commit of Segue's.
            now = pool.head_of(site.folder) if was and site.folder and live.work.kind != "agent" else was
            if now and now != was and site.folder:
                site.folder.tracked = now
                site.folder.take_in(site.repo.tree_of(now))  # As after `git add -f`.
            site.note(
                "ended", step=live.id, tree=site.present(), head=site.store.anchor(now) if now and now != was else None
            )

    def _project(self) -> Site | None:
        try:
            repo = Repository(self.attempt.cwd, self.attempt.lock)
            repo.check_writable()
        except GitError as error:  # No use of git was asked for, so the flow can do without.
            if self.in_git:
                self.in_git = False
                message = f"Running without snapshots, so a resume cannot see or undo edits. {error}"
                self.attempt.span.emit("log", {"level": "warning", "message": message})
            return None
        with self._lock:
            if PROJECT not in self.sites:
                self._open_checkout(PROJECT, repo)
        return self.sites[PROJECT]

    def _before_asking(self, site: Site) -> None:
        with site.lock:
            site.note("seen", tree=site.present(), asking=not site.running)

    def _after_asking(self, site: Site) -> bool:
        with site.lock:
            known, present = site.past.known, site.present()
            drifted = site.past.asking and self._drifts_of(site).observe(known, present)
            site.note("seen", tree=present)
            return drifted

    def _tidy(self) -> None:
        for store in self._stores.values():
            store.tidy()
        if self._stores:
            from concurrent import futures

            with futures.ThreadPoolExecutor(8) as threads:  # On some disks each file is a wait.
                removals = [threads.submit(pool.remove, spare) for spare in self.home.glob(pool.SPARE + "*")]
                if futures.wait(removals, timeout=1).not_done:
                    self.attempt.span.emit("log", {"level": "info", "message": "Deleting the worktrees' folders"})
                    self.attempt.flush()
            with contextlib.suppress(OSError):
                self.home.rmdir()


def _within(site: Site, files: Iterable[str]) -> set[str]:
    paths = (Path(os.path.realpath(file)) for file in files)
    return {path.relative_to(site.path).as_posix() for path in paths if path.is_relative_to(site.path)}


def _check_objects(repo: Repository, ledger: Ledger, checkout: str) -> None:
    if " missing" in repo.git(
        "cat-file", "--batch-check", input="".join(f"{id}\n" for id in set(ledger.objects(checkout)))
    ):
        raise GitError(
            f"This run's snapshots are no longer in {repo.root}: it was cloned anew, or refs/segue/ was deleted. "
            "Bring them with `segue export` from the old clone and `segue import` here, or start a new run."
        )
