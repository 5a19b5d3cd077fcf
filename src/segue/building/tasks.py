"""The work: each task in a worktree of its own, merged through the project's checks."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from segue import Failure, GateFailed, MergeFailed, SegueError, Spawned, Worktree, agent, gate, notes, worktree
from segue.building import checks, prompts
from segue.building.detecting import KINDS
from segue.building.job import Job
from segue.building.learning import draw_rule, knowledge_tools
from segue.building.plan import Brief, Task
from segue.extend import Lane, MergeRequest, give_up, settle, span
from segue.patterns import described, paragraphs, tagged

_LONGEST_SUMMARY = 4000
_LOCKS = {
    "package.json": ("package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"),
    "pyproject.toml": ("uv.lock", "poetry.lock"),
    "Cargo.toml": ("Cargo.lock",),
    "go.mod": ("go.sum",),
}
_FILE_COMMANDS = [
    each.replace("PATH", "[A-Za-z0-9_]*")  # A relative path that is no option, and does not climb.
    for each in ("rm PATH", "rm -r PATH", "git rm PATH", "mv PATH PATH", "git mv PATH PATH", "mkdir -p PATH")
]


class NothingChanged(SegueError):
    """A task's agent said that it was done, and no file differs."""

    code = "nothing_changed"


@dataclass
class TaskOutcome:
    id: str
    title: str
    status: Literal["merged", "failed", "skipped", "disputed"] = "skipped"
    """A repair is `disputed` if its agent found nothing to change."""
    summary: str = ""
    """The agent's own account, or why it failed."""
    troubles: list[str] = field(default_factory=list)
    """Each time that its work was sent back: `lint`, `types`, `test`, `conflict` or `protected`."""
    checked: bool = False
    """Whether there was any check for it to pass."""


class Crew:
    """Does tasks, and keeps count of how they went."""

    def __init__(self, job: Job, brief: Brief) -> None:
        self.job, self.brief = job, brief
        self.outcomes: dict[str, TaskOutcome] = {}
        self.errors: dict[str, Exception] = {}
        self.tools = knowledge_tools() or None

    @property
    def merged(self) -> list[Task]:
        return [task for task in self.brief.plan.tasks if self.outcomes[task.id].status == "merged"]

    @property
    def troubles(self) -> Counter[str]:
        return Counter(trouble for each in self.outcomes.values() for trouble in each.troubles)

    def do(self, heading: str, tasks: list[Task], reserve: float = 0) -> None:
        """Start each task once its needs have merged. `tasks` are in an order that allows that."""
        lane, branches = Lane(self.job.settings.limit, reserve), dict[str, Spawned[TaskOutcome]]()
        guidance = {each.id: self.job.guidance(paragraphs(each.title, each.instructions), each.scope) for each in tasks}
        self.outcomes |= {each.id: TaskOutcome(each.id, each.title) for each in tasks}

        def task(own: Task) -> TaskOutcome:
            needed = [branches[id].result() if id in branches else self.outcomes[id] for id in own.needs]
            with worktree(protect=self.job.baseline.protected(own.changes_tests)) as tree:
                return _Hand(self, own, tree).work(needed, guidance[own.id])

        needs = {each.id: [id for id in each.needs if id in guidance] for each in tasks}
        board = [{"id": each.id, "kind": "task", "title": each.title, "needs": needs[each.id]} for each in tasks]
        with span("graph", heading, total=len(tasks), nodes=board):
            for each in tasks:
                after = [branches[id] for id in needs[each.id]]
                branches[each.id] = lane.spawn(
                    task, each, key=each.id, after=after, weight=each.weight, kind="node", name=each.id
                )
            ended = settle(list(branches.values()))
        for each, result in zip(tasks, ended, strict=True):
            self._note(each, result, guidance[each.id])

    def _note(self, task: Task, result: TaskOutcome | Failure, guidance: list[notes.Note]) -> None:
        if not isinstance(result, Failure):
            self.outcomes[task.id] = result
        elif all(self.outcomes[id].status == "merged" for id in task.needs):
            self.outcomes[task.id].status, self.outcomes[task.id].summary = "failed", described(result.error)
            self.errors[task.id] = result.error
        lost = isinstance(self.errors.get(task.id), GateFailed | MergeFailed)
        if guidance and (lost or self.outcomes[task.id].checked):  # Only a gate makes a win or a loss.
            notes.count(guidance, won=not lost, key=task.id)


class _Hand:
    """One agent at one task."""

    def __init__(self, crew: Crew, task: Task, tree: Worktree) -> None:
        self._job, self._brief, self._task, self._tree = crew.job, crew.brief, task, tree
        self._outcome, survey = crew.outcomes[task.id], crew.job.baseline.survey
        self._scope = [*task.scope, *task.changes_tests, *crew.brief.plan.shared]
        commands = [task.check, *(each.command for each in survey.checks)]
        self._commands = [*filter(None, commands), *(f"{each} *" for each in survey.runners + survey.installers)]
        self._commands = list(dict.fromkeys([*self._commands, *crew.job.settings.allow]))
        allow, worker = self._commands + _FILE_COMMANDS, crew.job.settings.worker
        self._dev = agent(worker, scope=_widened(self._scope), allow=allow, tools=crew.tools, focus=True)

    def work(self, needed: list[TaskOutcome], guidance: list[notes.Note]) -> TaskOutcome:
        outcome = self._outcome
        outcome.summary = self._dev(self._prompt(needed, guidance))[-_LONGEST_SUMMARY:]
        if self._task.is_repair and not self._tree.diff():
            outcome.status = "disputed"
            return outcome
        self._insist_on_a_change()
        self._land()
        if not {*KINDS}.isdisjoint(outcome.troubles):
            draw_rule(self._dev)
        outcome.status = "merged"
        return outcome

    def _land(self) -> None:
        task, baseline, attempts = self._task, self._job.baseline, self._job.settings.attempts
        if task.check:
            # One that was red already may be beyond this task, so it is not worth every attempt.
            was_red = task.check in baseline.results and baseline.results[task.check].state == "red"
            gate(task.check, fix=self._mend, attempts=min(attempts, 1) if was_red else attempts, timeout=checks.TIMEOUT)
        binding = checks.as_one(each.command for each in baseline.binding(baseline.now().checks))
        self._tree.merge(gate=binding, fix=self._mend, message=task.title, attempts=attempts, timeout=checks.TIMEOUT)
        self._outcome.checked = bool(task.check or binding)

    def _mend(self, request: str) -> None:
        self._outcome.troubles += self._what_is_wrong(request) if isinstance(request, MergeRequest) else ["test"]
        self._dev(request)
        self._insist_on_a_change()  # Undoing the work is the easiest way to a green check.

    def _what_is_wrong(self, request: MergeRequest) -> list[str]:
        """A merge runs the checks as one command. The worktree now holds what it saw, so they can be told apart."""
        if request.reason != "red":
            return [request.reason]
        binding = self._job.baseline.binding(self._job.baseline.now().checks)
        if len(binding) == 1:
            return [binding[0].kind]
        return [each.check.kind for each in checks.run(binding) if each.state == "red"]

    def _insist_on_a_change(self) -> None:
        while not self._tree.diff():
            excuse = self._dev(prompts.NOTHING_CHANGED)
            if not self._tree.diff():
                give_up(NothingChanged(f"The task changed no file. Its agent says: {excuse[-1000:]}"))

    def _prompt(self, needed: list[TaskOutcome], guidance: list[notes.Note]) -> str:
        task, baseline = self._task, self._job.baseline
        reports = [f"Merged already: {each.title}\n{tagged('report', each.summary)}" for each in needed]
        is_alone = len(self._brief.plan.tasks) == 1 or task.is_repair
        required = [task.check, *(each.command for each in baseline.binding(baseline.survey.checks))]
        return prompts.TASK.format(
            title=task.title,
            instructions=task.instructions,
            acceptance=task.acceptance,
            background=paragraphs(
                prompts.ALONE if is_alone else prompts.ONE_OF_SEVERAL,
                tagged("goal", self._brief.goal),
                tagged("specification", self._brief.specification),
                *reports,
                notes.section(guidance),
            ),
            scope=", ".join(self._scope),
            exceptions=f", except {', '.join(task.changes_tests)}" if task.changes_tests else "",
            commands="; ".join(self._commands) or "none",
            checks="\n".join(f"- {each}" for each in dict.fromkeys(required) if each) or "- the tests that you add",
        )


def _widened(scope: list[str]) -> list[str]:
    """With what a planner means and forgets to say: a manifest's lock file, and brackets that are part of a name."""
    paths = map(PurePosixPath, scope)
    locks = [str(path.with_name(lock)) for path in paths for lock in _LOCKS.get(path.name, ())]
    return [*scope, *locks, *(each.replace("[", "[[]") for each in scope if "[" in each), ".gitignore"]
