"""The tools that read what a project has learnt. Their docstrings are what a model reads."""

from __future__ import annotations

from typing import Any

from segue import evals, notes


def list_skills() -> dict[str, Any]:
    """This project's active skills: ways of working that succeeded before. Read a skill's `file` to follow it."""
    shown = ("id", "title", "file", "uses", "wins")
    entries = (entry.to_json() for entry in notes.listing("skill", "active"))
    return {"skills": [{name: entry[name] for name in shown} for entry in entries]}


def get_eval_summary(label: str | None = None) -> dict[str, Any]:
    """How each case of this project's eval suite fared: in the eval with this label, or else in the newest."""
    summary = evals.summary(label)
    return summary | {"cases": {name: _in_short(case) for name, case in summary["cases"].items()}}


def _in_short(case: evals.CaseResult) -> dict[str, Any]:
    """Whole samples would crowd the later cases out of the reply."""
    failures = dict.fromkeys(failure for sample in case["samples"] for failure in sample["failures"])
    score = {name: value for name, value in case.items() if name in ("passed", "total", "usd", "counts")}
    return score | {"failures": list(failures)}
