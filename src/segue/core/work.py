"""What a kind of step must say about itself, and what it is lent while it runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from segue.core.recording import NO_USAGE, Mode, Record
from segue.core.span import Span
from segue.core.usage import Usage
from segue.core.values import Codec, dumps

if TYPE_CHECKING:
    from segue.core.branch import Branch
    from segue.core.files import Site

T = TypeVar("T")


class Work:
    """A step about to happen. Subclasses are functions, commands, turns, questions and sleeps."""

    kind = "step"
    """The kind of its span: `step`, `command` or `agent`."""
    name: str
    inputs: str
    """A JSON object with everything that can change the result (rule 2)."""
    mode: Mode = "write"
    once: str | None = None
    fresh = False
    follows = 0
    """An execution that it depends on besides the writing steps before it: the previous turn."""
    harmless = False
    """Whether a dry run really runs it."""
    sees_files = False
    """Whether its result may depend on the files around it."""
    waits_for_person = False
    site: Site | None = None
    """Where it works, if that is not where its branch does."""
    doubt = ""
    """Why its record could not be reused, though its inputs are the same."""
    source = ""
    """The text behind an input called `code`."""
    codec = Codec("The result")

    def set_mode(self, readonly: bool, fresh: bool, once: str | None) -> None:
        self.mode = "once" if once is not None else "read" if readonly or fresh else "write"
        self.fresh, self.once = fresh, once

    def run(self, live: Live) -> Any:
        raise NotImplementedError

    def placeholder(self) -> Any:
        """Its result in a dry run."""
        raise NotImplementedError

    def goes_on_elsewhere(self, live: Live) -> bool:
        """Whether its interrupted execution outlived the run, and `run` will take that up."""
        return False

    def assume(self, live: Live) -> Any:
        """Its result when it was interrupted, and a person says that it happened."""
        return self.placeholder()

    def shown(self) -> str:
        """The inputs as they are stored, to explain a later change."""
        return self.inputs

    def starting(self, previous: Record | None) -> dict[str, Any] | None:
        """Fields for its `*_started` event."""
        return None

    def ended(
        self, step_id: int, checkpoint: dict[str, Any] | None, value: Any, usage: Usage, reused: bool
    ) -> dict[str, Any] | None:
        """Hears of its end, live or replayed, and returns fields for its `*_done` event. A failure's value is None."""
        return None


class Reading(Work):
    """A small reading step of Segue's own."""

    mode = "read"
    harmless = True

    def __init__(self, name: str, read: Callable[[Live], Any], *inputs: object, sees_files: bool = False) -> None:
        self.name, self._read, self.sees_files = name, read, sees_files
        self.inputs = dumps({"step": f"segue: {name}", "arguments": inputs})

    def run(self, live: Live) -> Any:
        return self._read(live)


class Minor(Reading):
    """One that only keeps a pattern replayable. The views leave it out."""

    def starting(self, previous: Record | None) -> dict[str, Any]:
        return {"minor": True}

    def ended(self, *_: object) -> dict[str, Any]:
        return {"minor": True}


class Effort:
    """Something that a branch does which blocks, and may have to end early."""

    __slots__ = ()
    branch: Branch
    abandoned: bool
    ending: BaseException | None
    """Why it must end, such as a budget. This is raised in place of whatever ending it causes."""

    @property
    def halted(self) -> bool:
        return self.abandoned or self.branch.halt is not None or self.ending is not None

    def blocking(self, function: Callable[[], T]) -> T:
        """Run code that blocks. It must watch `halted`. This is the one way to a turn's or a command's process."""
        self.branch.attempt.flush()
        return self.branch.attempt.style.blocking(function, lambda: setattr(self, "abandoned", True))


class Aside(Effort):
    """An effort that is no step, such as running a replayed merge's gate again."""

    def __init__(self, branch: Branch) -> None:
        self.branch, self.abandoned, self.ending = branch, False, None


class Live(Span, Effort):
    """A step while it runs."""

    __slots__ = ("abandoned", "ending", "key", "previous", "saved", "usage", "view", "work")

    def __init__(self, branch: Branch, work: Work, key: str, previous: Record | None) -> None:
        inputs = branch.secrets.hide_in_json(work.shown())
        super().__init__(branch, work.kind, work.name, work.starting(previous), key, branch.id, work.mode, inputs)
        self.work, self.key, self.usage, self.abandoned = work, key, NO_USAGE, False
        self.ending = None
        self.view: tuple[Path, Path] | None = None
        """A copy of the files as they were at its place in the flow, and the directory that it stands in for."""
        self.previous = previous if previous and not previous.finished else None
        """An execution with the same inputs that was interrupted, or whose failure escaped."""
        self.saved: dict[str, Any] | None = None
        """The latest checkpoint. At first, that of `previous`."""
        if self.previous and self.previous.checkpoint is not None:
            self.checkpoint(self.previous.checkpoint, sync=False)

    def checkpoint(self, state: dict[str, Any], sync: bool = True) -> None:
        """Save what a later attempt needs to take this step up again."""
        self.saved = state
        self.emit("checkpoint", None, key=self.key, body=self.branch.secrets.hide_in_json(dumps(state)))
        if sync:
            self.branch.attempt.flush()

    def spent(self, total: Usage) -> None:
        """Journal the usage so far, so that a killed step's cost is kept."""
        self.usage = total
        self.branch.attempt.tally.spending(self.id, total)
        self.emit(
            "agent_progress",
            {"kind": "usage", "usage": asdict(total)},
            key=self.key,
            body=dumps(astuple(total)),
        )
        self.branch.attempt.flush()
