"""Results by label, as JSON files in the project's private folder."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from segue import UsageError
from segue.extend import project

FORMAT = 1
Result = dict[str, Any]
"""docs/evals.md describes it."""


def labels() -> list[dict[str, Any]]:
    """What there is, the newest first, without the cases."""
    results = sorted((_read(path) for path in _folder().glob("*.json")), key=lambda each: -each["created"])
    return [{name: each[name] for name in ("label", "run", "created", "passed", "total")} for each in results]


def summary(label: str | None = None) -> Result:
    """The result with this label, or else the newest."""
    known = [] if label and file_of(label).exists() else [each["label"] for each in labels()]
    if not (label or known) or (label and not file_of(label).exists()):
        hint = f"There are: {', '.join(known)}" if known else "Make one with: segue eval --label NAME"
        raise UsageError(f"There is no eval{f' called {label!r}' if label else ''} in this project. {hint}")
    return _read(file_of(label or known[0]))


def find(name: str) -> Result:
    """By its label, or the path of a file that `-o` wrote."""
    return _read(Path(name)) if name.endswith(".json") else summary(name)


def save(result: Result) -> None:
    path = file_of(result["label"])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".part").write_text(json.dumps(result), "utf-8")
    path.with_suffix(".part").replace(path)


def file_of(label: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]{0,79}", label) or label.endswith(".json"):
        raise UsageError(f"{label!r} cannot be a label. Use letters, digits, '.', '-' and '_', such as new-prompt.")
    return _folder() / f"{label}.json"


def _folder() -> Path:
    return project()[1] / "evals"


def _read(path: Path) -> Result:
    try:
        result: Result = json.loads(path.read_bytes())
        if (version := result["format"]) == FORMAT:
            _check_shape(result)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UsageError(f"{path} is not the result of an eval. `segue eval -o FILE.json` writes one.") from None
    if version != FORMAT:
        raise UsageError(f"{path} was written by a newer Segue (format {version}). Upgrade to read it.")
    return result


def _check_shape(result: Result) -> None:
    """A file from elsewhere must fail here, and not after the turns are paid for."""
    cases = list(result["cases"].values())
    is_whole = result.keys() >= {"label", "run", "created", "passed", "total"}
    if not is_whole or not all(each.keys() >= {"usd", "counts", "inputs", "samples"} for each in cases):
        raise LookupError
    if not all(0 <= each["passed"] <= each["total"] > 0 for each in cases):
        raise ValueError
