"""`pipeline`: each item goes through the stages at its own pace."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from segue import Failure, SegueError, UsageError, parallel
from segue.extend import Lane, annotate, checked_items, span
from segue.patterns.common import described, failures_among


@dataclass(frozen=True)
class Stage:
    """A function of the stage before's result. `limit` is how many items may be in it at once."""

    function: Callable[[Any], Any]
    _: KW_ONLY
    label: str = ""
    limit: int | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(f"A stage is a function of one value, not {self.function!r}. Items go first, as one list.")
        if hasattr(self.function, "fork"):
            raise UsageError("Items cannot share one conversation. Give each its own: lambda text: dev.fork()(text)")


class StageFailed(SegueError):
    """Takes an item out of the line, with what it had by then."""

    code = "stage_failed"

    def __init__(self, stage: str, results: dict[str, Any], error: Exception) -> None:
        super().__init__(f"{stage}: {described(error)}")
        self.stage, self.results, self.exceptions = stage, results, [error]


@dataclass(frozen=True)
class Passage:
    """One item's way through the line. It is truthy if that was to the end."""

    item: Any
    results: dict[str, Any]
    """By label, for each stage that it passed."""
    failed_at: str | None = None
    error: Exception | None = None

    def __bool__(self) -> bool:
        return self.error is None

    @property
    def value(self) -> Any:
        """What the last stage gave."""
        if self.error:
            raise self.error
        return next(reversed(self.results.values()))


@dataclass(frozen=True)
class PipelineResult:
    """Iterates over the items in input order. It is truthy when none failed."""

    items: list[Passage]
    ok: int
    failed: int

    def __bool__(self) -> bool:
        return not self.failed

    def __iter__(self) -> Iterator[Passage]:
        return iter(self.items)

    @property
    def values(self) -> list[Any]:
        """What the last stage gave, for each item that got through."""
        return [each.value for each in self.items if each]


def pipeline(
    items: Iterable[Any],
    *stages: Stage | Callable[[Any], Any],
    limit: int = 8,
    key: Callable[[Any], object] | None = None,
) -> PipelineResult:
    """Give each item to the first stage, its result to the second, and so on. No item waits for another's stage.

    `limit` items are in the line at once. One that fails leaves it, and the run ends `partial`. `key` is as for
    `parallel`.
    """
    line = _labelled([each if isinstance(each, Stage) else Stage(each) for each in stages])
    lanes = {label: Lane(stage.limit) for label, stage in line.items()}

    def each_item(item: Any) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for label, stage in line.items():
            branch = lanes[label].spawn(stage.function, item, key="stage", kind="stage", name=label, keepable=False)
            try:
                item = results[label] = branch.result()
            except Exception as error:
                raise StageFailed(label, results, error) from error
        return results

    listed = checked_items(items)
    with span("pipeline", " → ".join(line), stages=list(line)):
        outcomes = parallel(each_item, listed, limit=limit, errors="collect", key=key)
        failures_among(outcomes)
        passages = [_passage(item, outcome) for item, outcome in zip(listed, outcomes, strict=True)]
        ok = sum(map(bool, passages))
        annotate(ok=ok, failed=len(passages) - ok)
    return PipelineResult(passages, ok, len(passages) - ok)


def _passage(item: Any, outcome: dict[str, Any] | Failure) -> Passage:
    if not isinstance(outcome, Failure):
        return Passage(item, outcome)
    failed = outcome.error
    assert isinstance(failed, StageFailed)
    return Passage(item, failed.results, failed.stage, failed.exceptions[0])


def _labelled(stages: list[Stage]) -> dict[str, Stage]:
    if not stages:
        raise UsageError("A pipeline needs a stage, as in pipeline(files, review, fix).")
    line: dict[str, Stage] = {}
    for number, stage in enumerate(stages, 1):
        if stage.label in line:
            raise UsageError(f"Two stages have the label {stage.label!r}. Give each its own.")
        name = getattr(stage.function, "__name__", "")
        line[stage.label or (name if name.isidentifier() and name not in line else f"stage {number}")] = stage
    return line
