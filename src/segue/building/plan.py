"""A plan: its shape, what makes it valid, and its file."""

from __future__ import annotations

import graphlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from segue import UsageError, cwd
from segue.building.survey import Survey
from segue.extend import matcher, project, recorded, this_run
from segue.notes import Paths
from segue.patterns import Document, Place, suggestion

MAX_TASKS = 100
MAX_PATTERNS = 2000
LONGEST_PATTERN = 1000
_SAFE_OPTIONS = ("-q", "-v", "-x", "-k", "-run", "--", "./...")


@dataclass
class Task:
    id: str
    title: str
    instructions: str
    scope: list[str]
    acceptance: str
    check: str = ""
    needs: list[str] = field(default_factory=list)
    weight: float = 1
    changes_tests: list[str] = field(default_factory=list)

    REPAIR: ClassVar[str] = "repair:"
    """Starts the id of one that no plan can have."""

    @property
    def is_repair(self) -> bool:
        return self.id.startswith(self.REPAIR)


@dataclass
class Plan:
    specification: str
    tasks: list[Task]
    shared: list[str] = field(default_factory=list)

    @property
    def changes_tests(self) -> list[str]:
        return [pattern for task in self.tasks for pattern in task.changes_tests]


@dataclass
class Brief:
    """A plan with where it came from. This is what its file holds."""

    goal: str
    plan: Plan
    decisions: list[str] = field(default_factory=list)
    """A person's answers."""
    assumptions: list[str] = field(default_factory=list)
    """Recommendations that nobody confirmed."""

    @property
    def specification(self) -> str:
        lists = {"Decided": self.decisions, "Assumed": self.assumptions}
        sections = ("\n- ".join([f"{heading}:", *items]) for heading, items in lists.items() if items)
        return "\n\n".join([self.plan.specification.strip(), *sections])

    @property
    def text(self) -> str:
        """For a person who is to confirm it."""
        lines = [self.specification, ""]
        for number, task in enumerate(self.plan.tasks, 1):
            facts = {"After": task.needs, "Files": task.scope, "Changes the tests": task.changes_tests}
            lines += [f"{number}. {task.title} [{task.id}]", f"   Done when: {task.acceptance} {task.check}".rstrip()]
            lines += [f"   {name}: {', '.join(values)}" for name, values in facts.items() if values]
        return "\n".join(lines)

    def as_yaml(self) -> str:
        import yaml

        class Blocks(yaml.SafeDumper):
            def represent_str(self, data: str) -> yaml.ScalarNode:
                # Bare, these would be read as another kind of space, or end a line.
                style = '"' if re.search("[\xa0\x85\u2028\u2029]", data) else "|" if "\n" in data else None
                return self.represent_scalar("tag:yaml.org,2002:str", data, style)

        Blocks.add_representer(str, Blocks.represent_str)
        return yaml.dump(asdict(self), Dumper=Blocks, sort_keys=False, allow_unicode=True, width=110)


def load(path: Path) -> Brief:
    """A person's own file may have any command as a `check`."""
    document = Document(path, lambda place, _: place[-1:] != ("weight",))
    brief = document.as_a(Brief)
    if not brief.goal.strip():
        raise UsageError(f"{document.where(('goal',))}: The goal is empty.")
    if found := list(itertools.islice(problems(brief.plan, None), 20)):
        raise UsageError("\n".join(f"{document.where(('plan', *place))}: {problem:.500}" for place, problem in found))
    return brief


def saved(path: Path) -> Brief:
    """As the file is now. If that has gone, as it was when the run began."""
    first = recorded("read the plan", lambda: asdict(load(path)), str(path))
    if path.exists():
        return load(path)
    tasks = [Task(**each) for each in first["plan"]["tasks"]]
    return replace(Brief(**first), plan=replace(Plan(**first["plan"]), tasks=tasks))


def save(brief: Brief, path: Path | None) -> Path:
    """With no `path`, in the project's private folder."""
    run = this_run()
    assert run
    file, text = path or project()[1] / "plans" / f"{run.id}.yaml", brief.as_yaml()

    def write() -> None:
        if not run.dry_run:
            file.parent.mkdir(exist_ok=True)
            file.write_text(text, "utf-8")

    recorded("save the plan", write, str(file), text)
    return file


def problems(plan: Plan, survey: Survey | None) -> Iterator[tuple[Place, str]]:
    if not plan.specification.strip():
        yield ("specification",), "The specification is empty."
    if not 1 <= len(plan.tasks) <= MAX_TASKS:
        yield ("tasks",), f"A plan has from 1 to {MAX_TASKS} tasks, not {len(plan.tasks)}."
        return
    patterns = [*plan.shared, *plan.changes_tests, *(each for task in plan.tasks for each in task.scope)]
    if len(patterns) > MAX_PATTERNS or any(len(each) > LONGEST_PATTERN for each in patterns):
        most = f"{MAX_PATTERNS:,} patterns of up to {LONGEST_PATTERN:,} characters"
        yield ("tasks",), f"A plan has up to {most}. Name folders in place of their files."
        return
    yield from ((("shared",), each) for each in _outside(plan.shared))
    ids = [task.id for task in plan.tasks]
    for number, task in enumerate(plan.tasks):
        found = _of_task(task, ids[:number], ids, survey)
        yield from ((("tasks", number, key), f"In the task `{task.id}`: {problem}") for key, problem in found)
    try:
        graphlib.TopologicalSorter({task.id: task.needs for task in plan.tasks}).prepare()
    except graphlib.CycleError as error:
        yield ("tasks", ids.index(error.args[1][0])), f"These tasks wait for each other: {' → '.join(error.args[1])}"


def ordered(plan: Plan) -> list[Task]:
    """Each task after its needs, which now take in every earlier task whose scope meets its own."""
    by_id, root = {task.id: task for task in plan.tasks}, cwd()
    # A step, because whether a pattern is a folder's depends on the files.
    needs = recorded("order the tasks", lambda: needs_in_order(plan, root), asdict(plan))
    return [replace(by_id[id], needs=each) for id, each in needs.items()]


def needs_in_order(plan: Plan, root: Path) -> dict[str, list[str]]:
    by_id, shared = {task.id: task for task in plan.tasks}, set(plan.shared)
    paths = {id: Paths({*task.scope, *task.changes_tests} - shared, root) for id, task in by_id.items()}
    done: dict[str, list[str]] = {}
    behind: dict[str, set[str]] = {}
    for id in graphlib.TopologicalSorter({id: task.needs for id, task in by_id.items()}).static_order():
        needs = list(dict.fromkeys(by_id[id].needs))
        before = behind[id] = set(needs).union(*(behind[each] for each in needs))
        for other in reversed(done):
            if other not in before and (paths[id].meet(paths[other]) or paths[other].meet(paths[id])):
                needs.append(other)
                before |= {other, *behind[other]}
        done[id] = needs
    return done


def _of_task(task: Task, earlier: list[str], ids: list[str], survey: Survey | None) -> Iterator[tuple[str, str]]:
    if not re.fullmatch(r"\w[\w.-]{0,59}", task.id) or task.id in earlier:
        yield "id", "An id is one short word, and each task has its own."
    for key in ("title", "instructions", "acceptance"):
        if not getattr(task, key).strip():
            yield key, f"`{key}` is empty."
    for name in task.needs:
        if name not in ids:
            yield "needs", f"It needs `{name}`, which is no task. {suggestion(name, ids)}"
    if not task.scope:
        yield "scope", "`scope` is empty, so it could change nothing."
    for key in ("scope", "changes_tests"):
        yield from ((key, each) for each in _outside(getattr(task, key)))
    if survey and (wide := [each for each in task.changes_tests if "*" in each or _names_a_folder(each, survey)]):
        yield "changes_tests", f"Name each file in `changes_tests`. {wide[0]!r} would leave many tests unprotected."
    if not 0 < task.weight <= 1000:
        yield "weight", f"`weight` is a number above 0 and up to 1,000, not {task.weight}."
    if survey and task.check and not _is_known(task.check, survey):
        known = [each.command for each in survey.checks] + [f"{each} PATH" for each in survey.runners]
        yield "check", f"{task.check!r} cannot be its `check`. Leave that empty, or use one of: {'; '.join(known)}"


def _names_a_folder(pattern: str, survey: Survey) -> bool:
    return "__snapshots__" not in pattern and any(f"/{pattern.strip('/')}/" in f"/{name}" for name in survey.tests)


def _outside(patterns: Sequence[str]) -> Iterator[str]:
    for each in patterns:
        if each.strip() in ("", ".", "./") or each.startswith("~") or ".." in each.split("/"):
            yield f"{each!r} is no pattern for files inside the project. For all of them, write **."
    try:
        matcher(patterns)
    except UsageError as error:
        yield str(error)


def _is_known(command: str, survey: Survey) -> bool:
    """Segue runs a check itself, outside any agent's policy. So a model may choose tests, and not commands."""
    if command in (*(each.command for each in survey.checks), *survey.runners):
        return True
    rests = (command.removeprefix(f"{each} ") for each in survey.runners if command.startswith(f"{each} "))
    return any(all(map(_names_tests, rest.split(" "))) for rest in rests)


def _names_tests(word: str) -> bool:
    if word in _SAFE_OPTIONS or re.fullmatch(r"\w+(::\w+)*", word):  # Or a test's own name.
        return True
    is_inside = re.fullmatch(r"[\w.][\w./:-]*", word) and ".." not in word.split("/")
    return bool(is_inside and re.search(r"test|spec|/", word))
