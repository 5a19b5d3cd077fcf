"""Which cases moved between two evals, and what else differed."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from segue.evals.store import Result, summary

Comparison = dict[str, Any]


def compare(before: str | Result, after: str | Result) -> Comparison:
    """Each is a label or a result. A case has regressed if a smaller share of its samples pass."""
    old, new = (summary(each) if isinstance(each, str) else each for each in (before, after))
    cases = [_case(name, old["cases"].get(name), new["cases"].get(name)) for name in old["cases"] | new["cases"]]
    regressed = [each["name"] for each in cases if each["change"] == "regressed"]
    return {"before": old["label"], "after": new["label"], "regressed": regressed, "cases": cases}


def _case(name: str, old: Result | None, new: Result | None) -> dict[str, Any]:
    sides = {
        side: each and {key: each[key] for key in ("passed", "total", "usd", "counts")}
        for side, each in (("before", old), ("after", new))
    }
    if not (old and new):
        return {"name": name, "change": "new" if new else "not run", **sides, "chance": None, "inputs": {}}
    rise = Fraction(new["passed"], new["total"]) - Fraction(old["passed"], old["total"])
    pairs = {key: [old["inputs"].get(key), new["inputs"].get(key)] for key in old["inputs"] | new["inputs"]}
    return {
        "name": name,
        "change": "improved" if rise > 0 else "regressed" if rise else "same",
        **sides,
        "chance": _chance(*sorted((old, new), key=lambda each: each["passed"] / each["total"])) if rise else None,
        "inputs": {key: pair for key, pair in pairs.items() if pair[0] != pair[1]},
    }


def _chance(worse: Result, better: Result) -> float:
    """How often luck alone would put so few of the passes on one side: Fisher's exact test, one-sided."""
    passes, total = worse["passed"] + better["passed"], worse["total"] + better["total"]
    ways = (math.comb(passes, k) * math.comb(total - passes, worse["total"] - k) for k in range(worse["passed"] + 1))
    return round(sum(ways) / math.comb(total, worse["total"]), 4)
