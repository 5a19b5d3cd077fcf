"""One try at one case, in a fresh worktree."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from segue import AgentError, BuildResult, PermissionDenied, TimedOut, Usage, Worktree, cwd, sh, step, worktree
from segue.building.checks import TIMEOUT
from segue.building.flow import carry_out
from segue.building.job import Job
from segue.building.planning import make_plan
from segue.building.start import recipe
from segue.evals.suite import Case, Expectation
from segue.extend import annotate, as_json, call, spending
from segue.patterns import described


@dataclass
class Sample:
    failures: list[str] = field(default_factory=list)
    """Empty if it passed."""
    status: str | None = None
    """The build's own verdict, which need not agree."""
    tasks: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    inputs: dict[str, str] = field(default_factory=dict)


def take(case: Case, flow: Callable[..., Any] | None) -> Sample:
    with worktree(base=case.commit, **recipe()) as tree:
        commit = sh(["git", "rev-parse", "HEAD"], readonly=True).stdout.strip()
        built, error = _work(case, flow, tree)
        failures = [described(error).partition("\n")[0]] if error else [*_unmet(case.expect)]
        if not failures:  # Only a failure's work is worth a branch.
            sh(f"git reset -q --hard {commit} && git clean -qfd", name="discard the work")
    spent = spending()
    inputs = {
        "agents": ", ".join(sorted({each.agent for each in spent if each.agent})),
        "models": ", ".join(sorted({each.model for each in spent if each.model})),
        "commit": commit[:12],
        "case": _hash(str(as_json(asdict(case) | {"commit": ""})).encode()),
    }
    if file := getattr(flow, "file", None):
        inputs["flow"] = _hash(Path(file).read_bytes())
    sample = Sample(failures, usage=sum((each.usage for each in spent), Usage()), inputs=inputs)
    if built is not None:
        sample.status, sample.counts = built.status, built.counts
        sample.tasks = {each.id: each.status for each in built.tasks}
        sample.inputs |= {f"prompt {name}": version for name, version in built.prompts.items()} | built.notes
    annotate(passed=not failures, outcome=failures[0] if failures else "passed")
    return sample


def _work(case: Case, flow: Callable[..., Any] | None, tree: Worktree) -> tuple[BuildResult | None, Exception | None]:
    """An outage says nothing of the case, so it fails the eval, and a resume tries again."""
    try:
        if flow:
            call(flow, **case.args)
            return None, None
        job = Job.begin(case.goal or "", tree)
        built, errors = carry_out(job, make_plan(job, auto=True))
    except Exception as error:
        if _is_outage(error):
            raise
        return None, error
    if outage := next(filter(_is_outage, errors.values()), None):
        raise outage
    # The expectations may hold only because a failed task's tests never landed.
    return built, next((errors[task.id] for task in built.tasks if task.status == "failed"), None)


def _is_outage(error: BaseException) -> bool:
    own = isinstance(error, AgentError) and not isinstance(error, PermissionDenied)
    return own or any(map(_is_outage, getattr(error, "exceptions", ())))


def _unmet(expectations: list[Expectation]) -> Iterator[str]:
    for each in expectations:
        try:
            holds = sh(each.run, readonly=True, check=False, timeout=TIMEOUT) if each.run else expect(**vars(each))
        except TimedOut:
            holds = False
        if not holds:
            yield f"Not so: {each}"


@step(readonly=True)
def expect(exists: str | None, absent: str | None, file: str | None, contains: str | None, run: None) -> bool:
    if file and contains:
        return (cwd() / file).is_file() and contains in (cwd() / file).read_text("utf-8", "replace")
    return (cwd() / (exists or absent or "")).exists() == bool(exists)


def _hash(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=4).hexdigest()
