"""Runs a suite, stores the result under a label, and compares it with a baseline."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from segue import SegueError, Usage, UsageError, cwd, flow, notes, parallel, report
from segue.evals import store, suite, wording
from segue.evals.comparing import compare
from segue.evals.sampling import Sample, take
from segue.extend import now, recorded, this_run
from segue.patterns.common import suggestion, whole_number


class Regression(SegueError):
    """A case passes less often than in the baseline."""

    code = "regression"


class Evaluation(dict[str, Any]):
    """A result, with its `comparison`."""

    @property
    def markdown(self) -> str:
        parts = [wording.of_result(self), self["comparison"] and wording.of_comparison(self["comparison"])]
        return "\n\n".join(filter(None, parts))


class _Try(NamedTuple):
    label: str
    case: str
    number: int


@flow
def evaluate(
    label: str,
    file: Path = suite.FILE,
    *,
    baseline: str | None = None,
    repeat: int = 1,
    limit: int = 4,
    only: list[str] | None = None,
    note: str | None = None,
    replace: bool = False,
) -> Evaluation:
    """With a `note`, the suite runs with and without it, and the latter is the baseline."""
    loaded, flows = suite.load(cwd() / file)
    cases = _chosen(loaded, only)
    # Even with no note it is a trial, so that no sample learns from another.
    arms = {f"{label}-without": {"drop": [note]}, label: {"add": [note]}} if note else {label: {}}
    against = _begin(list(arms), None if note else baseline or loaded.baseline, replace, insist=bool(baseline))

    def sample(each: _Try) -> Sample:
        with notes.trial(**arms[each.label]):
            return take(cases[each.case], flows.get(each.case))

    with notes.trial(add=[note] if note else []):  # A mistyped id stops here, and not in each branch.
        numbers = range(1, whole_number("repeat", repeat) + 1)
    tries = [_Try(arm, name, number) for arm in arms for name in cases for number in numbers]
    samples = dict(zip(tries, parallel(sample, tries, limit=limit, key=lambda each: _name(each, label)), strict=True))

    for arm in arms:
        result = _result(arm, {name: [samples[_Try(arm, name, n)] for n in numbers] for name in cases})
        result["comparison"], against = against and compare(against, result), result
        regressed = result["comparison"] and result["comparison"]["regressed"]
        if not (regressed and result["comparison"]["before"] == arm):  # A regression never replaces its baseline.
            _save(result)
    report(result)
    if regressed:
        raise Regression(f"Against {result['comparison']['before']}, these pass less often: {', '.join(regressed)}")
    return result


def _chosen(loaded: suite.Suite, only: list[str] | None) -> dict[str, suite.Case]:
    cases = {case.name: case for case in loaded.cases}
    for name in only or ():
        if name not in cases:
            raise UsageError(f"The suite has no case {name!r}. {suggestion(name, cases)}")
    return {name: case for name, case in cases.items() if not only or name in only}


def _begin(labels: list[str], baseline: str | None, replace: bool, insist: bool) -> store.Result | None:
    """Before anything is spent. The baseline is read once, as this very run may replace it."""

    def look() -> store.Result | None:
        for label in labels:
            if store.file_of(label).exists() and not replace and store.summary(label)["run"] != _run_id():
                raise UsageError(f"There is an eval called {label!r} already. Choose another label, or pass --replace.")
        is_being_made = baseline in labels and not (insist or store.file_of(baseline or "").exists())
        return store.find(baseline) if baseline and not is_being_made else None

    return recorded("find the baseline", look, labels, baseline)


def _name(each: _Try, label: str) -> str:
    return each.case + f" #{each.number}" * (each.number > 1) + " (without)" * (each.label != label)


def _result(label: str, samples: dict[str, list[Sample]]) -> Evaluation:
    cases = {name: _case(own) for name, own in samples.items()}
    totals = {key: sum(each[key] for each in cases.values()) for key in ("passed", "total")}
    return Evaluation(format=store.FORMAT, label=label, run=_run_id(), created=now(), **totals, cases=cases)


def _case(samples: list[Sample]) -> dict[str, Any]:
    inputs: dict[str, set[str]] = {}
    for key, value in (pair for each in samples for pair in each.inputs.items()):
        inputs.setdefault(key, set()).add(value)
    return {
        "passed": sum(not each.failures for each in samples),
        "total": len(samples),
        "usd": sum((each.usage for each in samples), Usage()).usd,
        "counts": dict(sum((Counter(each.counts) for each in samples), Counter())),
        "inputs": {key: " or ".join(sorted(values)) for key, values in inputs.items()},
        "samples": [asdict(each) for each in samples],
    }


def _save(result: Evaluation) -> None:
    if not ((run := this_run()) and run.dry_run):
        recorded("store the result", lambda: store.save(result), result)


def _run_id() -> str:
    return run.id if (run := this_run()) else ""
