"""Says why a step that runs live displaces recorded ones."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from segue.core.recording import Record, Recording
from segue.core.span import label

if TYPE_CHECKING:
    from segue.core.branch import Branch
    from segue.core.work import Work

_DIFF_LINES = 60


class Change(NamedTuple):
    name: str
    why: str
    diff: str = ""


def explain(recording: Recording, branch: Branch, work: Work, key: str, dropped: list[Record]) -> Change:
    name, (place, inputs, _) = label(branch.secrets.hide(work.name)), key.split(".")
    if work.doubt or any(record.key == key for record in dropped):
        return Change(name, work.doubt or "it was chosen to run again")
    if any(inputs in record.key for record in dropped):
        return Change(name, "the steps before it changed")
    alike = [record for record in dropped if record.node is branch.node and record.kind == work.kind]
    alike.sort(key=lambda record: (record.name != name, not record.key.startswith(place + "."), record.id))
    if alike and (alike[0].name == name or alike[0].key.startswith(place + ".")):
        old = input_lines(alike[0].inputs, recording.sources.get)
        new = input_lines(branch.secrets.hide_in_json(work.shown()), lambda _: branch.secrets.hide(work.source))
        changed, diff = compare(old, new)
        if changed:
            clipped = diff if len(diff) <= _DIFF_LINES else [*diff[:_DIFF_LINES], "..."]
            return Change(alike[0].name, f"its {' and '.join(changed)} changed", "\n".join(clipped))
    if branch.is_new:
        return Change(name, f"it is in a new branch, {label(branch.secrets.hide(branch.name))}")
    return Change(name, "it is new here, and the recorded steps would come after it")


def compare(old: dict[str, list[str]], new: dict[str, list[str]]) -> tuple[list[str], list[str]]:
    """Of two steps' `input_lines`: the names of those that differ, and their diff."""
    changed = [name for name in old | new if old.get(name) != new.get(name)]
    return changed, [line for name in changed for line in _diff(name, old.get(name, []), new.get(name, []))]


def input_lines(inputs: str, source_of: Callable[[str], str | None]) -> dict[str, list[str]]:
    try:
        named = json.loads(inputs)
    except ValueError:  # Damaged. They only serve to explain, so the run can go on.
        return {"inputs": [inputs]}
    lines = {}
    for name, value in named.items():
        if name == "code":
            value = source_of(value) or value
        text = value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)
        lines[name] = text.split("\n")
    return lines


def _diff(name: str, old: list[str], new: list[str]) -> list[str]:
    import difflib

    # The matching is quadratic at worst, so a long text is compared from its first difference only.
    differences = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    start = max(0, next(differences, min(len(old), len(new))) - 2)
    old, new = old[start : start + 500], new[start : start + 500]
    lines = difflib.unified_diff(old, new, f"{name}, recorded", f"{name}, now", lineterm="", n=2)
    return [line if len(line) <= 400 else line[:400] + "..." for line in lines]
