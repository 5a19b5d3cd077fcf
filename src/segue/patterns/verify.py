"""`verify`: independent sceptics try to refute a claim."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from segue import Failure, UsageError, parallel
from segue.extend import annotate, call, span
from segue.patterns.common import (
    Agents,
    Labelled,
    conversations,
    described,
    paragraphs,
    tagged,
    unless_all_failed,
    whole_number,
)

LENSES = (
    "evidence: do the sources themselves say this?",
    "counterexamples: is there an input or a case for which it is false?",
    "assumptions: what must be true for it to follow, and is that so?",
)
MAX_VOTERS = 1000
Verdict = Literal["upheld", "refuted", "undecided"]

_VOTE = """\
Try to refute a claim, through this lens: {lens}

{claim}

You are one of several sceptics, who work apart. Do not take the claim's word, or its author's, for anything: read the \
files or sources that it is about. Change nothing. Give your reason first, with the evidence that you found and where. \
It holds only if you looked for a way to refute it and found none. If you cannot check it, it does not hold."""


@dataclass
class Ballot:
    reason: str
    holds: bool


@dataclass(frozen=True)
class Vote:
    lens: str
    holds: bool
    reason: str


@dataclass(frozen=True)
class Verification:
    """It is truthy when the claim is upheld."""

    claim: str
    verdict: Verdict
    """`undecided` if the voters that failed could have upheld it."""
    survived: int
    """How many voters could not refute it."""
    total: int
    threshold: int
    """How many it takes."""
    votes: list[Vote]
    errors: list[str]
    """Why each voter that gave no vote failed."""

    def __bool__(self) -> bool:
        return self.verdict == "upheld"

    @property
    def markdown(self) -> str:
        count = f"{self.survived} of {self.total} voters could not refute it, and it takes {self.threshold}."
        return paragraphs(
            f"{self.verdict.capitalize()}: {self.claim}",
            count,
            *(f"## {_name(v.lens)}: {'it holds' if v.holds else 'refuted'}\n\n{v.reason}" for v in self.votes),
            *(f"## {_name(error)}: no vote, as the voter failed" for error in self.errors),
        )


def verify(
    claim: str,
    *,
    agent: Agents = None,
    voters: int | None = None,
    lenses: Sequence[str] | None = None,
    threshold: float | None = None,
    context: str = "",
) -> Verification:
    """Have read-only sceptics, each in a conversation of its own, try to refute the claim.

    voters: One for each lens, or else three. More voters than lenses take them in turn.
    threshold: How many must fail to refute it: a count such as 2, or a share such as 0.75. By default, over half.

    A voter that fails counts for neither side, and the run ends `partial`. If all fail, `ParallelFailed` is raised.
    """
    if not isinstance(claim, str) or not claim.strip():
        raise UsageError(f"A claim is a string with some text in it, not {claim!r:.80}.")
    panel, conversation = _panel(voters, lenses), conversations(agent)
    needed = votes_needed(threshold, len(panel))
    stated = paragraphs(tagged("claim", claim), context and tagged("context", context))

    def sceptic(number: int) -> Vote:
        prompt = _VOTE.format(lens=panel[number], claim=stated)
        ballot = call(conversation(number).data, prompt, Ballot, readonly=True, name="Try to refute it")
        return Vote(panel[number], ballot.holds, ballot.reason)

    def seat(number: int) -> Labelled:
        return Labelled(_name(panel[number]), claim)

    with span("verify", claim):
        outcomes = parallel(sceptic, range(len(panel)), errors="collect", key=seat)
        errors = [f"{panel[each.item]}: {described(each.error)}" for each in unless_all_failed(outcomes, "voter")]
        votes = [each for each in outcomes if not isinstance(each, Failure)]
        survived = sum(vote.holds for vote in votes)
        could_hold = survived + len(errors) >= needed
        verdict: Verdict = "upheld" if survived >= needed else "undecided" if could_hold else "refuted"
        annotate(passed=survived >= needed, outcome=f"{verdict}: {survived} of {len(panel)} for it, {needed} needed")
    return Verification(claim, verdict, survived, len(panel), needed, votes, errors)


def _name(lens: str) -> str:
    return lens.partition(":")[0]


def votes_needed(threshold: float | None, total: int) -> int:
    if threshold is None:
        return total // 2 + 1
    if type(threshold) is int and 1 <= threshold <= total:
        return threshold
    if type(threshold) is float and 0 < threshold <= 1:
        return max(1, math.ceil(round(threshold * total, 9)))  # 0.7 of 10 is 7, whatever floats say.
    raise UsageError(
        f"threshold={threshold!r} means nothing with {total} voters, or cannot be met. "
        f"Give a count from 1 to {total}, or a share above 0 and up to 1.0."
    )


def _panel(voters: int | None, lenses: Sequence[str] | None) -> list[str]:
    """Each voter's lens."""
    if isinstance(lenses, str):
        raise UsageError(f"`lenses` is a list. Write lenses=[{lenses!r}].")
    listed = list(lenses or LENSES)
    total = len(listed) if voters is None else whole_number("voters", voters)
    if lenses and total < len(listed):
        raise UsageError(f"{total} voters cannot take {len(listed)} lenses. Leave `voters` out, for one to each.")
    if total > MAX_VOTERS:
        raise UsageError(f"A claim takes up to {MAX_VOTERS:,} voters, not {total:,}.")
    return [listed[number % len(listed)] for number in range(total)]
