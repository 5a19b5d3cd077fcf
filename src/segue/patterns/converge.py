"""`converge`: look for findings and vote on them, until a round adds none."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from segue import Failure, parallel, phase
from segue.extend import annotate, call, checked_items, identify, span
from segue.patterns.common import (
    Agents,
    conversations,
    failures_among,
    paragraphs,
    tagged,
    unless_all_failed,
    whole_number,
)
from segue.patterns.verify import MAX_VOTERS, Verdict, Verification, verify, votes_needed

Severity = Literal["critical", "high", "medium", "low"]

_LOOK = """\
Examine this: {item}

Look for {seek}. Read the thing itself, and change nothing. Sceptics will try to refute each finding, so report only \
what you can back with evidence that they can check. Give each a short title, and its place, such as a file and line. \
An empty list is a good answer."""

_KNOWN = "These have been judged already. Do not report them again, in any words:\n"


@dataclass(frozen=True)
class Finding:
    title: str
    severity: Severity
    place: str
    evidence: str

    def __str__(self) -> str:
        return f"{self.title} ({self.severity}, at {self.place})"


@dataclass(frozen=True)
class Round:
    raised: int
    new: int
    """Those that were not raised before, and so were voted on."""
    survived: int
    errors: int
    """Producers that failed, and votes that failures left open."""


@dataclass(frozen=True)
class Convergence:
    converged: bool
    """A round added nothing, and no failure can be the reason."""
    rounds: int
    """Those that had something to vote on."""
    findings: list[Finding]
    """The gravest first."""
    rejected: list[Finding]
    undecided: list[Finding]
    """Those that the voters who failed could have upheld."""
    history: list[Round]

    @property
    def markdown(self) -> str:
        rounds = f"{self.rounds} round{'s' * (self.rounds != 1)}"
        state = f"Converged after {rounds}." if self.converged else f"Not converged after {rounds}: there may be more."
        state += f" Upheld: {len(self.findings)}. Rejected: {len(self.rejected)}."
        if self.undecided:
            state += f" Undecided, as voters failed: {len(self.undecided)}."
        if unseen := sum(each.errors for each in self.history) - len(self.undecided):
            state += f" Producers that failed: {unseen}."
        return paragraphs(
            state,
            *(f"## {each}\n\n{each.evidence}" for each in self.findings),
            *(f"## Undecided: {each}\n\n{each.evidence}" for each in self.undecided),
        )


def converge(
    items: Iterable[Any],
    *,
    agent: Agents = None,
    threshold: float = 0.7,
    max_rounds: int = 3,
    voters: int = 3,
    seek: str = "real defects",
    limit: int = 8,
) -> Convergence:
    """In each round a producer examines each item, and sceptics vote on each new finding, as in `verify`.

    An item is examined again for as long as its findings survive. `seek` says what to look for.
    """
    whole_number("max_rounds", max_rounds)
    votes_needed(threshold, whole_number("voters", voters, most=MAX_VOTERS))
    subjects, court = [_Subject(item) for item in checked_items(items)], _Court()
    conversation = conversations(agent)
    found: Sequence[Any] = []

    def producer(subject: _Subject) -> list[Finding]:
        judged = "\n".join(map(str, court.judged(subject.raised)))
        prompt = paragraphs(_LOOK.format(item=subject.item, seek=seek), judged and _KNOWN + tagged("judged", judged))
        findings = call(conversation(0).data, prompt, list[Finding], readonly=True)
        return [_placed(each, subject.item) for each in findings]

    def vote(finding: Finding) -> Verification:
        item = next(each.item for each, own in zip(subjects, found, strict=True) if own and finding in own)
        context = f"It is offered as one of: {seek}\nIt is about: {item}\nIts author's evidence:\n{finding.evidence}"
        return verify(str(finding), agent=agent, voters=voters, threshold=threshold, context=context)

    with span("converge", seek, max_rounds=max_rounds):
        while subjects and len(court.history) < max_rounds:
            with phase(f"Round {len(court.history) + 1}"):
                found = parallel(producer, subjects, limit=limit, errors="collect", key=lambda each: each.item)
                failures_among(found)
                if not court.history:  # Later, there are findings that must not be thrown away.
                    unless_all_failed(found, "producer")
                new = court.unheard(found)
                outcomes = parallel(vote, new, limit=limit, errors="collect", key=_identity)
                failures_among(outcomes)
                subjects = court.close_round(subjects, found, new, outcomes)
        result = court.result(exhausted=not subjects)
        outcome = f"{len(result.findings)} upheld{'' if result.converged else ', not converged'}"
        annotate(passed=result.converged, outcome=outcome)
    return result


@dataclass
class _Subject:
    item: Any
    raised: list[Finding] = field(default_factory=list)


class _Court:
    """The verdicts so far. A finding is voted on once, however often it is raised."""

    def __init__(self) -> None:
        self.history: list[Round] = []
        self._verdicts: dict[str, tuple[Finding, Verdict]] = {}

    def judged(self, findings: Iterable[Finding]) -> list[Finding]:
        return [self._verdicts[each][0] for each in dict.fromkeys(map(_identity, findings)) if each in self._verdicts]

    def unheard(self, found: Sequence[list[Finding] | Failure]) -> list[Finding]:
        new: dict[str, Finding] = {}
        for finding in (each for own in found if not isinstance(own, Failure) for each in own):
            new.setdefault(_identity(finding), finding)
        return [finding for identity, finding in new.items() if identity not in self._verdicts]

    def close_round(
        self,
        subjects: list[_Subject],
        found: Sequence[list[Finding] | Failure],
        new: list[Finding],
        outcomes: Sequence[Verification | Failure],
    ) -> list[_Subject]:
        """Returns those worth another look: a finding of theirs survived, or their producer failed."""
        fruitful, again, raised, errors = set(), [], 0, 0
        for finding, outcome in zip(new, outcomes, strict=True):
            verdict: Verdict = "undecided" if isinstance(outcome, Failure) else outcome.verdict
            self._verdicts[_identity(finding)] = finding, verdict
            errors += verdict == "undecided"
            if outcome:
                fruitful.add(_identity(finding))
        for subject, own in zip(subjects, found, strict=True):
            if isinstance(own, Failure):
                errors += 1
            else:
                subject.raised += own
                raised += len(own)
            if isinstance(own, Failure) or not fruitful.isdisjoint(map(_identity, own)):
                again.append(subject)
        self.history.append(Round(raised, len(new), sum(map(bool, outcomes)), errors))
        annotate(outcome=f"{len(new)} new, {self.history[-1].survived} upheld")
        return again

    def result(self, exhausted: bool) -> Convergence:
        def given(wanted: Verdict) -> list[Finding]:
            findings = (finding for finding, verdict in self._verdicts.values() if verdict == wanted)
            return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))

        rounds, undecided = sum(bool(each.new) for each in self.history), given("undecided")
        converged = exhausted and not undecided
        return Convergence(converged, rounds, given("upheld"), given("refuted"), undecided, self.history)


def _placed(finding: Finding, item: Any) -> Finding:
    """ "Line 1" is another place in each item. One that names a file is the same whoever found it."""
    if re.search(r"\w\.[A-Za-z]", finding.place):
        return finding
    name = " ".join(str(item).split())
    return replace(
        finding, place=f"{name if len(name) <= 60 else f'{name[:50]}… {identify(name)[:6]}'}: {finding.place}"
    )


def _identity(finding: Finding) -> str:
    """Two producers rarely agree on case, spacing or a closing full stop."""
    title, place = (re.sub(r"\s+", " ", text.casefold()).strip(" .。") for text in (finding.title, finding.place))
    return f"{title} at {place}"
