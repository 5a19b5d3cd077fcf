"""Which cases moved between two evals, and what else differed."""

from __future__ import annotations

import math
from fractions import Fraction

from segue.evals.results import CaseResult, Comparison, Move, Result, Score
from segue.evals.store import summary


def compare(before: str | Result, after: str | Result) -> Comparison:
    """Each is a label or a result. A case has regressed if a smaller share of its samples pass."""
    old, new = (summary(each) if isinstance(each, str) else each for each in (before, after))
    cases = [_case(name, old["cases"].get(name), new["cases"].get(name)) for name in old["cases"] | new["cases"]]
    regressed = [each["name"] for each in cases if each["change"] == "regressed"]
    return {"before": old["label"], "after": new["label"], "regressed": regressed, "cases": cases}


def _case(name: str, old: CaseResult | None, new: CaseResult | None) -> Move:
    move = Move(
        name=name, change="new" if new else "not run", before=_score(old), after=_score(new), chance=None, inputs={}
    )
    if old and new:
        rise = Fraction(new["passed"], new["total"]) - Fraction(old["passed"], old["total"])
        pairs = {key: [old["inputs"].get(key), new["inputs"].get(key)] for key in old["inputs"] | new["inputs"]}
        move["change"] = "improved" if rise > 0 else "regressed" if rise else "same"
        move["chance"] = _chance(old, new) if rise > 0 else _chance(new, old) if rise else None
        move["inputs"] = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    return move


def _score(case: CaseResult | None) -> Score | None:
    return Score(passed=case["passed"], total=case["total"], usd=case["usd"], counts=case["counts"]) if case else None


def _chance(worse: Score, better: Score) -> float:
    """How often luck alone would put so few of the passes on one side: Fisher's exact test, one-sided."""
    passes, total = worse["passed"] + better["passed"], worse["total"] + better["total"]
    ways = (math.comb(passes, k) * math.comb(total - passes, worse["total"] - k) for k in range(worse["passed"] + 1))
    return round(sum(ways) / math.comb(total, worse["total"]), 4)
