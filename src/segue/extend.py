"""For those who write patterns and drivers. Segue's own patterns use nothing but this and the public API."""

from __future__ import annotations

import inspect
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from segue.agents.accounts import spending
from segue.agents.driver import (
    Answer,
    Attachment,
    Conversation,
    Driver,
    Function,
    Health,
    Host,
    McpServer,
    Observer,
    Position,
    Request,
    Settings,
    ToolCall,
)
from segue.agents.options import config_of
from segue.core import home, source
from segue.core.branch import active, anywhere, current
from segue.core.claims import Claim
from segue.core.extras import how_to_install
from segue.core.functions import IS_STEP, Recorded, decide
from segue.core.home import state_folder
from segue.core.inputs import identify
from segue.core.limiting import budget_used, raise_if_cut_short
from segue.core.narration import Group
from segue.core.parallel import checked_items, fall_short
from segue.core.schemas import Shape
from segue.core.secrets import Secrets
from segue.core.spawning import Lane, settle
from segue.core.steps import give_up, perform
from segue.core.styles import present_style
from segue.core.values import annotation
from segue.core.values import for_display as as_json
from segue.core.work import Minor
from segue.flows import BaseFlow
from segue.loading import find_flow, import_file
from segue.workspace.complaints import new_complaints
from segue.workspace.fingerprint import fingerprint
from segue.workspace.hints import left_behind
from segue.workspace.merging import MergeRequest
from segue.workspace.patterns import matcher
from segue.workspace.protection import protected_changes
from segue.workspace.tracker import without_snapshots

__all__ = [
    "Answer",
    "Attachment",
    "Claim",
    "Conversation",
    "Driver",
    "Function",
    "Health",
    "Host",
    "Lane",
    "McpServer",
    "MergeRequest",
    "Observer",
    "Position",
    "Request",
    "Settings",
    "Shape",
    "ToolCall",
    "annotate",
    "annotation",
    "as_json",
    "budget_used",
    "call",
    "checked_items",
    "decide",
    "durable",
    "fall_short",
    "find_flow",
    "fingerprint",
    "give_up",
    "hide",
    "how_to_install",
    "identify",
    "import_file",
    "is_async",
    "is_dry_run",
    "left_behind",
    "matcher",
    "new_complaints",
    "now",
    "project",
    "protected_changes",
    "raise_if_cut_short",
    "read_source",
    "recorded",
    "settings_for",
    "settle",
    "span",
    "spending",
    "state_folder",
    "this_run",
    "without_snapshots",
]
T = TypeVar("T")


class ThisRun(NamedTuple):
    id: str
    dry_run: bool
    is_async: bool
    is_retry: bool
    """Under `--retry-failed` or `--from`."""
    in_step: bool
    """Inside a `@step` or an agent's tool, where no other step can be taken."""


def this_run() -> ThisRun | None:
    branch = active.get()
    if branch is None or branch.done:
        return None
    attempt = branch.attempt
    is_retry = attempt.options.retry_failed or attempt.options.from_step is not None
    return ThisRun(attempt.run.id, attempt.dry_run, attempt.style.is_async, is_retry, branch.live is not None)


def is_dry_run() -> bool:
    return bool((run := this_run()) and run.dry_run)


def project() -> tuple[Path, Path]:
    """The root of the user's checkout, and this project's private folder in the state directory."""
    branch = active.get()
    root = home.project_root(branch.attempt.cwd if branch else Path.cwd())
    return root, home.project_folder(root)


def settings_for(table: Literal["build"]) -> dict[str, Any]:
    """A table of the user's settings."""
    branch = active.get()
    return dict(getattr(config_of(branch.attempt if branch else None), table))


def span(kind: str, name: str, **fields: Any) -> Group:
    """Bracket a `with` block by `<kind>_started` and `<kind>_done` events."""
    return Group(kind, name, **fields)


def annotate(**fields: Any) -> None:
    """Add to the `*_done` event of the innermost span."""
    anywhere("annotate").span.annotate(fields)


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the user's function, and await it if the flow is async. So one pattern serves both styles."""
    branch = active.get()
    return (branch.attempt.style if branch else present_style()).call(function, args, kwargs)


def durable(function: Callable[..., Any], readonly: bool = False) -> Callable[..., Any]:
    """A flow or a `@step` as it is, and any other function as a step. Either way, to be called with no `await`."""
    if isinstance(function, BaseFlow) or hasattr(function, IS_STEP):
        return lambda *args, **kwargs: call(function, *args, **kwargs)
    step = Recorded(function, readonly)
    return lambda *args, **kwargs: step.call(args, kwargs)


def is_async(function: Callable[..., Any]) -> bool:
    """Whether the user's function, step or flow needs an async run."""
    return (
        function.is_async if isinstance(function, BaseFlow) else inspect.iscoroutinefunction(inspect.unwrap(function))
    )


def recorded(name: str, function: Callable[[], T], *inputs: object) -> T:
    """A small reading step, which runs again only if its JSON `inputs` change. It runs in a dry run too."""
    value: T = perform(Minor(name, lambda live: live.blocking(function), *inputs), current(name))
    return value


def now() -> float:
    """The Unix time at which this point was first reached."""
    return recorded("now", time.time)


def hide(text: str) -> str:
    """With placeholders for the keys in the environment, and for the values that the run has passed in `env`."""
    branch = active.get()
    return (branch.secrets if branch else Secrets.of("", os.environ)).hide(text)


def read_source(path: Path) -> bytes:
    """Read a file that defines a flow. An edit to it then counts as an edit to the flow, and not as changed files."""
    source.include(str(path))
    return path.read_bytes()
