"""The work: each task in a worktree of its own, merged through the project's checks."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from segue import Agent, Failure, GateFailed, MergeFailed, SegueError, Spawned, Worktree, agent, gate, notes, worktree
from segue.building import checks, prompts
from segue.building.checks import Baseline
from segue.building.learning import draw_rule, knowledge_tools
from segue.building.plan import Brief, Task
from segue.building.settings import Settings
from segue.building.survey import KINDS
from segue.extend import Lane, MergeRequest, give_up, settle, span
from segue.patterns.common import described, paragraphs, tagged

_LONGEST_SUMMARY = 4000


class NothingChanged(SegueError):
    """A task's agent said that it was done, and no file differs."""

    code = "nothing_changed"


@dataclass
class TaskOutcome:
    id: str
    title: str
    status: Literal["merged", "failed", "skipped"] = "skipped"
    summary: str = ""
    """The agent's own account, or why it failed."""
    troubles: list[str] = field(default_factory=list)
    """Each time that its work was sent back: `lint`, `types`, `test`, `conflict` or `protected`."""
    checked: bool = False
    """Whether there was any check for it to pass."""
    notes: dict[str, str] = field(default_factory=dict)
    """The version of each rule and skill that it was given."""


class Crew:
    def __init__(self, brief: Brief, baseline: Baseline, settings: Settings) -> None:
        self._brief, self._baseline, self._settings = brief, baseline, settings
        self._tools = knowledge_tools() or None
        self.outcomes: list[TaskOutcome] = []
        self.errors: dict[str, Exception] = {}

    @property
    def troubles(self) -> Counter[str]:
        return Counter(trouble for each in self.outcomes for trouble in each.troubles)

    def carry_out(self, name: str, tasks: list[Task], reserve: float) -> list[TaskOutcome]:
        """Start each task once its needs have merged. `tasks` are in an order that allows that."""
        lane, branches = Lane(self._settings.limit, reserve), dict[str, Spawned[TaskOutcome]]()
        outcomes = {task.id: TaskOutcome(task.id, task.title) for task in tasks}
        guidance = {task.id: self._guidance(task) for task in tasks}

        def task(own: Task) -> TaskOutcome:
            needed = [branches[id].result() for id in own.needs]
            return self._do(own, needed, guidance[own.id], outcomes[own.id])

        board = [{"id": each.id, "kind": "task", "title": each.title, "needs": each.needs} for each in tasks]
        with span("graph", name, total=len(tasks), nodes=board):
            for each in tasks:
                after = [branches[id] for id in each.needs]
                branches[each.id] = lane.spawn(
                    task, each, key=each.id, after=after, weight=each.weight, kind="node", name=each.id
                )
            ended = settle(list(branches.values()))
        for each, result in zip(tasks, ended, strict=True):
            if not isinstance(result, Failure):
                outcomes[each.id] = result
            elif all(outcomes[id].status == "merged" for id in each.needs):
                outcomes[each.id].status, outcomes[each.id].summary = "failed", described(result.error)
                self.errors[each.id] = result.error
            lost = isinstance(self.errors.get(each.id), GateFailed | MergeFailed)
            if guidance[each.id] and (lost or outcomes[each.id].checked):  # Only a gate makes a win or a loss.
                notes.count(guidance[each.id], won=not lost, key=each.id)
        self.outcomes += outcomes.values()
        return list(outcomes.values())

    def _guidance(self, task: Task) -> list[notes.Note]:
        text = paragraphs(task.title, task.instructions)
        return notes.rules_for(text, task.scope) + notes.skills_for(paragraphs(self._brief.goal, task.title))

    def _do(
        self, task: Task, needed: list[TaskOutcome], guidance: list[notes.Note], outcome: TaskOutcome
    ) -> TaskOutcome:
        outcome.notes = {note.id: note.version for note in guidance}
        scope, survey = [*task.scope, *task.changes_tests, *self._brief.plan.shared], self._baseline.survey
        allow = [*(each.command for each in survey.checks), *(f"{each} *" for each in survey.runners), task.check]
        with worktree(protect=self._baseline.protected(task.changes_tests)) as tree:
            dev = agent(self._settings.worker, scope=scope, allow=[*filter(None, allow)], tools=self._tools, focus=True)
            outcome.summary = dev(self._prompt(task, scope, needed, guidance))[-_LONGEST_SUMMARY:]
            _insist_on_a_change(dev, tree)
            self._land(task, dev, tree, outcome)
            if not {*KINDS}.isdisjoint(outcome.troubles):
                draw_rule(dev)
        outcome.status = "merged"
        return outcome

    def _land(self, task: Task, dev: Agent, tree: Worktree, outcome: TaskOutcome) -> None:
        def mend(request: str) -> None:
            outcome.troubles += self._what_is_wrong(request) if isinstance(request, MergeRequest) else ["test"]
            dev(request)

        limits: dict[str, Any] = {"attempts": self._settings.attempts, "timeout": checks.TIMEOUT}
        if task.check:
            gate(task.check, fix=mend, **limits)
        binding = checks.as_one(each.command for each in self._baseline.binding(self._baseline.now().checks))
        tree.merge(gate=binding, fix=mend, message=task.title, **limits)
        outcome.checked = bool(task.check or binding)

    def _prompt(self, task: Task, scope: list[str], needed: list[TaskOutcome], guidance: list[notes.Note]) -> str:
        reports = [f"Merged already: {each.title}\n{tagged('report', each.summary)}" for each in needed]
        background = paragraphs(*reports, notes.section(guidance))
        commands = [task.check, *(each.command for each in self._baseline.binding(self._baseline.survey.checks))]
        return prompts.TASK.format(
            title=task.title,
            instructions=task.instructions,
            acceptance=task.acceptance,
            specification=tagged("specification", self._brief.specification),
            background=background and background + "\n\n",
            scope=", ".join(scope),
            exceptions=f", except {', '.join(task.changes_tests)}" if task.changes_tests else "",
            checks="\n".join(f"- {each}" for each in dict.fromkeys(commands) if each) or "- the tests that you add",
        )

    def _what_is_wrong(self, request: MergeRequest) -> list[str]:
        """A merge runs the checks as one command. The worktree now holds what it saw, so they can be told apart."""
        if request.reason != "red":
            return [request.reason]
        binding = self._baseline.binding(self._baseline.now().checks)
        if len(binding) == 1:
            return [binding[0].kind]
        return [each.check.kind for each in checks.run(binding) if each.state == "red"]


def _insist_on_a_change(dev: Agent, tree: Worktree) -> None:
    while not tree.diff():
        excuse = dev(prompts.NOTHING_CHANGED)
        if not tree.diff():
            give_up(NothingChanged(f"The task changed no file. Its agent says: {excuse[-1000:]}"))
