"""Runs a suite, stores the result under a label, and compares it with a baseline."""

from __future__ import annotations

import functools
import subprocess
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, cast

from segue import SegueError, Usage, UsageError, cwd, flow, notes, parallel, report
from segue.evals import store, suite, wording
from segue.evals.comparing import compare
from segue.evals.results import FORMAT, CaseResult, Comparison, Result, SampleResult
from segue.evals.sampling import Sample, take
from segue.extend import annotate, is_dry_run, now, recorded, this_run
from segue.patterns import suggestion, whole_number

MAX_REPEATS = 1000


class Regression(SegueError):
    """A case passes less often than in the baseline."""

    code = "regression"


class Evaluation(dict[str, Any]):
    """A `Result` that the views can show."""

    @property
    def markdown(self) -> str:
        parts = [
            wording.of_result(cast(Result, self)),
            self["comparison"] and wording.of_comparison(self["comparison"]),
        ]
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
    if (run := this_run()) and run.is_retry:
        raise UsageError("More tries for its failures alone would flatter the result. Run a new eval instead.")
    folder = cwd()
    loaded, flows = suite.load(folder / file)
    cases, numbers = _chosen(loaded, only), range(1, whole_number("repeat", repeat, most=MAX_REPEATS) + 1)
    # Read once, as this very run may write over them.
    asked = label, str(file), baseline, only, note, replace
    against, replaced, tried = recorded("find the baseline", lambda: begin(folder, *asked), asked)
    arms = _arms(label, note)

    def sample(each: _Try) -> Sample:
        with notes.trial(**arms[each.label]):
            taken = take(cases[each.case], flows.get(each.case))
        taken.inputs |= tried if each.label == label else {}
        return taken

    tries = [_Try(arm, name, number) for arm in arms for name in cases for number in numbers]
    samples = dict(zip(tries, parallel(sample, tries, limit=limit, key=lambda each: _name(each, label)), strict=True))

    comparisons: list[Comparison] = []
    for arm in arms:
        result = _result(arm, {name: [samples[_Try(arm, name, n)] for n in numbers] for name in cases})
        if is_dry_run():  # Its placeholders say nothing of the cases.
            continue
        result["comparison"] = compare(against, result) if against else None
        over = compare(replaced[arm], result) if arm in replaced else None
        if not (over and over["regressed"]):  # A regression never replaces what it regressed from.
            recorded("store the result", functools.partial(store.save, result), result)
        comparisons += filter(None, [result["comparison"], over])
        against = result
    report(shown := Evaluation(result))
    annotate(outcome=f"{result['passed']} of {result['total']} samples passed")
    for each in comparisons:
        if each["regressed"]:
            raise Regression(
                f"Against {each['before']}, these pass less often: {', '.join(each['regressed'])}\n"
                "That verdict is final. After a change, run a new eval."
            )
    return shown


def begin(
    folder: Path, label: str, file: str, baseline: str | None, only: list[str] | None, note: str | None, replace: bool
) -> list[Any]:
    """Refuse a mistake before anything is spent. Gives the baseline, the results to replace, and the note's version."""
    loaded = suite.load(folder / file)[0]
    if note and baseline:
        raise UsageError("--try compares the suite with a note and without it, so it takes no --baseline.")
    if only and replace:
        raise UsageError("--replace with --case would drop the label's other cases. Use a new label.")
    for case in _chosen(loaded, only).values():
        verify = ["git", "rev-parse", "--verify", "--end-of-options", f"{case.commit}^{{commit}}"]
        if subprocess.run(verify, cwd=folder, capture_output=True).returncode:
            raise UsageError(f"The case {case.name!r} starts from {case.commit!r}, which is no commit here.")
    labels = _arms(label, note)
    present = {each: store.summary(each) for each in labels if store.file_of(each).exists()}
    replaced = {name: each for name, each in present.items() if each["run"] != _run_id()}
    if replaced and not replace:
        raise UsageError(f"There is an eval called {min(replaced)!r} already. Choose another label, or pass --replace.")
    baseline = None if note else baseline or loaded.baseline
    is_being_made = baseline in labels and baseline not in replaced
    against = store.find(baseline) if baseline and not is_being_made else None
    return [against, replaced, {note: notes.get(note).note.version} if note else {}]


def _chosen(loaded: suite.Suite, only: list[str] | None) -> dict[str, suite.Case]:
    cases = {case.name: case for case in loaded.cases}
    for name in only or ():
        if name not in cases:
            raise UsageError(f"The suite has no case {name!r}. {suggestion(name, cases)}")
    return {name: case for name, case in cases.items() if not only or name in only}


def _arms(label: str, note: str | None) -> dict[str, dict[str, list[str]]]:
    """Each label, with the notes for its trial. Even with none it is one, so that no sample learns from another."""
    return {f"{label}-without": {"drop": [note]}, label: {"add": [note]}} if note else {label: {}}


def _name(each: _Try, label: str) -> str:
    return each.case + f" #{each.number}" * (each.number > 1) + " (without)" * (each.label != label)


def _result(label: str, samples: dict[str, list[Sample]]) -> Result:
    cases = {name: _case(own) for name, own in samples.items()}
    passed, total = sum(each["passed"] for each in cases.values()), sum(each["total"] for each in cases.values())
    return Result(
        format=FORMAT,
        label=label,
        run=_run_id(),
        created=now(),
        passed=passed,
        total=total,
        comparison=None,
        cases=cases,
    )


def _case(samples: list[Sample]) -> CaseResult:
    inputs: dict[str, set[str]] = {}
    for key, value in (pair for each in samples for pair in each.inputs.items()):
        inputs.setdefault(key, set()).add(value)
    return {
        "passed": sum(not each.failures for each in samples),
        "total": len(samples),
        "usd": sum((each.usage for each in samples), Usage()).usd,
        "counts": dict(sum((Counter(each.counts) for each in samples), Counter())),
        "inputs": {key: " or ".join(sorted(values)) for key, values in inputs.items()},
        "samples": [cast(SampleResult, asdict(each)) for each in samples],
    }


def _run_id() -> str:
    return run.id if (run := this_run()) else ""
