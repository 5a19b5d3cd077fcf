"""Results by label, as JSON files in the project's private folder."""

from __future__ import annotations

import json
import re
from pathlib import Path

from segue import UsageError
from segue.evals.results import FORMAT, Heading, Result, is_result
from segue.extend import project


def labels() -> list[Heading]:
    """What there is, the newest first, without the cases."""
    results = sorted((_read(path) for path in _folder().glob("*.json")), key=lambda each: -each["created"])
    return [
        Heading(label=it["label"], run=it["run"], created=it["created"], passed=it["passed"], total=it["total"])
        for it in results
    ]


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
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError):
        data = None
    if isinstance(data, dict) and type(version := data.get("format")) is int and version > FORMAT:
        raise UsageError(f"{path} was written by a newer Segue (format {version}). Upgrade to read it.")
    if not is_result(data):
        raise UsageError(f"{path} is not the result of an eval. `segue eval -o FILE.json` writes one.")
    return data
