"""`tree.merge`: a try in the queue, and while that fails, a fix."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from segue.core.branch import Branch
from segue.core.errors import SegueError
from segue.core.narration import Group, log
from segue.core.steps import give_up, perform
from segue.core.values import Text, dumps
from segue.core.work import Live, Work
from segue.workspace import hints, protection
from segue.workspace.commands import Command, Completed, display
from segue.workspace.git import Entry, GitError
from segue.workspace.queue import Gate, Request, Verdict, queue_of
from segue.workspace.rewind import start_afresh
from segue.workspace.sh import sh
from segue.workspace.site import Site

Fix = Callable[[str], object] | Command | None

_MARKERS = re.compile(rb"^<{7,} ", re.MULTILINE)
_ALONE = "On your work, as it is in your directory,"
_MERGED = "Your work was merged with what has landed meanwhile, which is now in your directory too, and"
_PROMPTS = {
    "conflict": """\
Resolve the merge conflicts in: {paths}
Other work has landed meanwhile, and is now in your directory too. Between the markers, theirs comes first and yours
second. Edit each file so that it keeps the intent of both, and remove the markers. Where a side deleted
the file or it is binary, the markers say how to get each version: put one in its place, or delete it.
Do not use git to merge.""",
    "red": """\
Make this check pass on the merged result: {gate}
{where} the check exited with
code {code}.{before} Find the cause and fix it. Do not weaken, skip or delete the check.

<output>
{output}
</output>""",
    "protected": """\
Undo your changes to these protected files: {patch}

Your work cannot be accepted while they differ. Put them back exactly, and solve the task elsewhere.""",
}


class MergeFailed(SegueError):
    """A worktree's work did not land. The target is untouched, and the work is kept on a branch."""

    code = "merge_failed"


class MergeRequest(Text):
    """The prompt that `fix` is given."""

    reason: str
    """`conflict`, `red` or `protected`."""


def merge(branch: Branch, source: Site, target: Site, gate: Gate | None, fix: Fix, message: str, attempts: int) -> None:
    """The caller has put the branch in the source worktree."""
    with Group("merge", "into " + (target.past.label if target.past.is_worktree else "the checkout")):
        while True:
            tries = 0 if fix is None else attempts
            for fixes in range(tries + 1):
                outcome, detail = perform(_Try(source, target, gate, message, fixes, tries), branch)
                if outcome == "landed":
                    return
                if outcome not in _PROMPTS or fixes == tries:
                    break
                if outcome == "red" and detail["red before"] and gate and not fixes:
                    log(f"`{display(gate.command)}` fails without this work too.", "warning")
                if callable(fix):
                    request = MergeRequest(_prompt(outcome, detail, gate))
                    request.reason = outcome
                    branch.attempt.style.call(fix, (request,), {})
                elif fix:
                    sh(fix, check=False)
            give_up(MergeFailed(_explanation(source, outcome, detail, gate)))


class _Try(Work):
    """One pass through the queue. Its result is a verdict's outcome and detail."""

    def __init__(self, source: Site, target: Site, gate: Gate | None, message: str, fixes: int, most: int) -> None:
        self._source, self._target, self._gate, self._message = source, target, gate, message
        self.name, self._fixing = f"merge {source.past.label}", fixes < most
        self._may_fix_alone = not fixes and most > 1  # A fix that sees the merged files must be left.
        inputs = {"gate": gate and gate.command, "protect": source.protect}
        self.inputs = dumps(inputs | ({"message": message} if target.past.is_worktree else {}))

    def run(self, live: Live) -> Any:
        return list(live.blocking(lambda: self._merge(live))[:2])

    def placeholder(self) -> Any:
        return ["landed", None]

    def ended(self, step_id: int, checkpoint: object, value: Any, usage: object, reused: bool) -> dict[str, Any] | None:
        return {"refused": value[0]} if value and value[0] != "landed" else None

    def _merge(self, live: Live) -> Verdict:
        source, queue = self._source, queue_of(self._target)
        earlier = [change for change in source.tracker.ledger.by_step.get(live.id, ()) if not change.dropped]
        if any(change.kind == "merge" for change in earlier):  # The crash came between landing and saying so.
            return Verdict("landed")
        request = Request(live, source, self._gate, self._message, self._may_fix_alone)
        with queue.waiting(request):
            with source.lock:
                if own := [change for change in earlier if change.site == source.past.id]:
                    start_afresh(source, own)
                source.note("seen", tree=source.present())
                work = source.work(source.past.known)
            if refusal := self._refusal(work):
                return refusal
            request.work = work
            verdict = queue.decide(request)
        if verdict.outcome == "landed":
            return verdict
        if verdict.outcome == "already red" and self._gate and display(self._gate.command) in source.seen_red:
            verdict = verdict._replace(outcome="red")  # The flow knew. Turning it green is the task.
        if verdict.outcome == "red" and verdict.is_own:
            # A fix that has seen nobody else's files stands, whatever becomes of theirs. A second one gets them.
            return verdict._replace(detail=verdict.detail | {"own": True})
        if verdict.outcome == "conflict":
            verdict = self._marked(verdict, work)
        self._hand_back(live, verdict, work)
        return verdict

    def _refusal(self, work: str) -> Verdict | None:
        source = self._source
        if nested := source.nested_edits():
            return Verdict("nested", nested)
        if patch := protection.violations(source, work, source.protect):
            return Verdict("protected", patch)
        changed = source.repo.changes(source.past.merged, work)
        conflicted = {path for change in source.past.changes if not change.dropped for path in change.conflicts}
        entries = ((path, changed[path][1]) for path in sorted(conflicted & changed.keys()))
        marked = [
            path for path, new in entries if new and _MARKERS.search(source.repo.run("cat-file", "blob", new[1]).stdout)
        ]
        return Verdict("conflict", marked) if marked else None

    def _marked(self, verdict: Verdict, work: str) -> Verdict:
        """Put markers in every conflict, so that none is settled by doing nothing."""
        repo, base = self._source.repo, self._source.past.merged
        if not {*repo.changes(base, work), *repo.changes(base, verdict.target)}.issuperset(verdict.detail):
            return verdict._replace(outcome="tangled", detail=[path.partition("~")[0] for path in verdict.detail])
        stand_ins: dict[str, Entry] = {}
        for path in verdict.detail:
            if not _MARKERS.search(repo.run("cat-file", "blob", f"{verdict.merged}:{path}", ok=(0, 128)).stdout):
                sides = (
                    f"git show {tree[:12]}:{path}" if repo.resolve(f"{tree}:{path}") else "(deleted)"
                    for tree in (verdict.target, work)
                )
                text = "<<<<<<< theirs\n{}\n=======\n{}\n>>>>>>> yours\n".format(*sides)
                stand_ins[path] = "100644", repo.git("hash-object", "-w", "--stdin", input=text)
        return verdict._replace(merged=repo.edit(verdict.merged, stand_ins))

    def _hand_back(self, live: Live, verdict: Verdict, work: str) -> None:
        """Give the fixer the merged files, so that it sees what the gate saw."""
        source, step = self._source, {"step": live.id}
        failed = step | {
            "site": self._target.past.id,
            "kind": "failed",
            "before": verdict.target,
            "after": verdict.target,
        }
        with source.lock:
            present = source.present()
            if not (self._fixing and verdict.outcome in _PROMPTS):
                source.move(present, present, [failed])
                return
            # With what was never part of the work: what `setup` made, and what a person has saved since.
            files, clashes = source.repo.carry(verdict.merged, work, present)
            files = source.repo.restore(files, present, clashes)
            if source.folder and (blocked := source.folder.in_the_way(present, files)):
                raise GitError(
                    f"Ignored files in {source.path} are in the way of what has landed: {', '.join(blocked)}"
                )
            merged = source.store.anchor(verdict.target)
            # HEAD follows, so that the fixer's `git diff` shows its own work and not the others'.
            head = (
                None
                if source.branch
                else source.store.anchor(source.repo.commit(merged, source.past.tip, "What has landed meanwhile"))
            )
            own: dict[str, Any] = step | {"site": source.past.id, "kind": "write", "before": present, "after": files}
            own["conflicts"] = verdict.detail if verdict.outcome == "conflict" else []
            source.move(present, files, [failed, own | {"merged": merged, "head": head}])


def _prompt(outcome: str, detail: Any, gate: Gate | None) -> str:
    if outcome == "red" and gate:
        before = " It fails without your work too." if detail["red before"] else ""
        where = _ALONE if detail.get("own") else _MERGED
        return _PROMPTS["red"].format(
            gate=display(gate.command), where=where, code=detail["code"], output=detail["output"], before=before
        )
    return _PROMPTS[outcome].format(patch=detail, paths=", ".join(detail) if outcome == "conflict" else "")


def _explanation(source: Site, outcome: str, detail: Any, gate: Gate | None) -> str:
    start = f"The work of {source.past.label} did not land"
    if outcome == "protected":
        return f"{start}: it changes protected files: {detail.splitlines()[0]}"
    if outcome in ("red", "already red") and gate:
        check = f"`{display(gate.command)}`"
        output = Completed(1, detail["output"]).tail() + hints.left_behind()
        if detail["code"] == 127 and detail["red before"]:
            return f"{start}: its gate, {check}, cannot be run. Check its spelling.\n{detail['output'][-500:]}"
        if outcome == "red":
            return f"{start}: {check} exits with code {detail['code']} on the merged result.\n{output}"
        return (
            f"{start}: {check} was already red, and fails in just the same way with this work, so no fix was tried. "
            f"Make it pass and resume. If that is this work's task, call `gate` with it before merging.\n"
            f"{output}"
        )
    if outcome == "conflict":
        return (
            f"{start}: it conflicts with other changes to {', '.join(detail[:20])}\nGive the merge a `fix`. Or make "
            f"the conflicting lines the same in {source.path} and in {source.outer and source.outer.path}, and resume."
        )
    why = {
        "tangled": "one side has a file where the other has a folder:",
        "renamed": "files that it changes have been moved to protected places:",
        "blocked": "it would overwrite these ignored files:",
        "nested": f"a merge cannot carry changes inside another repository. They are still in {source.path}, under",
    }
    return f"{start}: {why[outcome]} {', '.join(detail[:20])}"
