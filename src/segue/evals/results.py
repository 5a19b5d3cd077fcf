"""What an eval gives, as JSON data. docs/evals.md describes it."""

from __future__ import annotations

import functools
import types
from typing import Any, Literal, TypedDict, TypeGuard, Union, get_args, get_origin, get_type_hints, is_typeddict

FORMAT = 1


class Score(TypedDict):
    passed: int
    total: int
    usd: float | None
    counts: dict[str, int]


class SampleResult(TypedDict):
    """The part of a `Sample` that is read again."""

    failures: list[str]


class CaseResult(Score):
    inputs: dict[str, str]
    samples: list[SampleResult]


class Heading(TypedDict):
    label: str
    run: str
    created: float
    passed: int
    total: int


class Move(TypedDict):
    name: str
    change: Literal["improved", "regressed", "same", "new", "not run"]
    before: Score | None
    after: Score | None
    chance: float | None
    """How often luck alone would cause it."""
    inputs: dict[str, list[str | None]]
    """Those that differ, before and after."""


class Comparison(TypedDict):
    before: str
    after: str
    regressed: list[str]
    cases: list[Move]


class Result(Heading):
    format: int
    cases: dict[str, CaseResult]
    comparison: Comparison | None


def is_result(data: Any) -> TypeGuard[Result]:
    """A file from elsewhere must fail here, and not after the turns are paid for. Its comparison is never read."""
    if not (isinstance(data, dict) and _fits(data | {"comparison": None}, Result)):
        return False
    return all(0 <= each["passed"] <= each["total"] == len(each["samples"]) > 0 for each in data["cases"].values())


_fields = functools.cache(get_type_hints)


def _fits(value: Any, kind: Any) -> bool:
    origin, inner = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        return isinstance(value, dict) and all(_fits(value.get(key, ...), each) for key, each in _fields(kind).items())
    if origin in (types.UnionType, Union):
        return any(_fits(value, each) for each in inner)
    if origin:
        items = value.values() if isinstance(value, dict) else value
        return type(value) is origin and all(_fits(each, inner[-1]) for each in items)
    return type(value) is kind or (kind is float and type(value) is int)
