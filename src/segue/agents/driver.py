"""What Segue asks of an agent. Typed answers, clocks, policy and replay all sit above this seam."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from segue.core.usage import Usage

if TYPE_CHECKING:
    from segue.workspace.process import Process

Access = Literal["read", "edit", "full"]


@dataclass(frozen=True)
class Settings:
    """What holds for a whole conversation."""

    cwd: Path
    access: Access = "edit"
    instructions: str | None = None
    command: tuple[str, ...] | None = None
    """Replaces the agent's program. The driver adds its own arguments after it."""
    env: tuple[tuple[str, str], ...] = ()
    """Laid over Segue's own environment."""


@dataclass(frozen=True)
class Position:
    """A place in a conversation, in the agent's own ids."""

    conversation: str
    turn: str | None = None
    """The end of one turn. None means the conversation's head, wherever that is."""


@dataclass(frozen=True)
class Request:
    """One message to the agent."""

    prompt: str
    model: str | None = None
    """For this turn alone. None is the agent's own default, also after a turn that named one."""
    readonly: bool = False
    """The turn may change nothing, whatever the conversation's access."""
    schema: Mapping[str, Any] | None = None
    """What a typed turn expects. The prompt already says so; only stand-ins need read this."""


@dataclass(frozen=True)
class Answer:
    """A turn that really ended: never a limit notice, an error or another turn's result."""

    messages: Sequence[str]
    """Each message of the agent itself (not its sub-agents), in order. May be empty."""
    model: str | None = None


@dataclass(frozen=True)
class ToolCall:
    """Something that the agent does, or wants to do."""

    kind: Literal["read", "edit", "command", "other"]
    """`read` changes nothing (a search, a to-do list, a sub-agent whose calls are judged too)."""
    name: str
    detail: str = ""
    """For a command, the shell line as the model wrote it. Otherwise a line for people."""
    paths: tuple[Path, ...] = ()
    """For an edit, every absolute path that it touches. For a command, the folder that it starts in, if known."""
    confined: bool = False
    """An OS sandbox holds it to the turn's access, even once it is approved."""


class Observer(Protocol):
    """Hears a turn as it runs. Call it from the thread that called `turn`."""

    def moved(self, position: Position) -> None:
        """Before the prompt is sent, the conversation; and at any end of the turn, the place reached."""

    def text(self, delta: str) -> None: ...

    def tool_started(self, id: str, call: ToolCall) -> None: ...

    def tool_ended(self, id: str) -> None: ...

    def spent(self, total: Usage, model: str | None) -> None:
        """All that this turn has used so far, sub-agents included. `usd` is None unless the agent says."""

    def notice(self, message: str) -> None:
        """Something to show, such as a retry."""

    def frame(self, direction: Literal["in", "out"], frame: Mapping[str, Any]) -> None:
        """Every protocol frame of the turn. Frames coming in are the turn's sign of life."""

    def veto(self, call: ToolCall) -> str | None:
        """Why the call is forbidden even if the user's own agent settings allow it, or None. Quick."""

    def approve(self, call: ToolCall) -> str | None:
        """Decide a call that the agent asks about: None allows it, a reason refuses. May wait for a person."""


class Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)


class Host(Protocol):
    """What the run lends to its drivers."""

    def start(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> Process:
        """Start a process that cannot outlive the run. `env` is its whole environment."""

    def shared(self, key: Hashable, make: Callable[[], C]) -> C:
        """One object for each key in this attempt, closed when the attempt ends."""


class Conversation(Protocol):
    """One live conversation. It takes one turn at a time, and is not used again after `AgentCrashed`."""

    @property
    def pid(self) -> int | None: ...

    def turn(self, request: Request, observer: Observer) -> Answer:
        """Block until the turn ends. Raises `AgentError`, also when it was interrupted."""

    def interrupt(self) -> None:
        """From any thread, without blocking: end the running turn and its commands within seconds.

        An interrupt that comes just before `turn` ends that turn. One that finds no turn is kept for the next.
        """

    def close(self) -> None:
        """From any thread, any number of times. A running turn raises."""


@dataclass(frozen=True)
class Health:
    """What `segue doctor` says of an agent. Finding it out costs no tokens."""

    usable: bool
    version: str | None = None
    path: str | None = None
    pays: str | None = None
    """Which login or key variable the agent would bill. Never the key itself."""
    advice: str | None = None
    """What to do, when it is not usable."""


class Driver(Protocol):
    """One kind of agent, registered under the entry point group `segue.drivers`."""

    def installed(self) -> bool:
        """Whether its program can be found, without running it."""

    def health(self, settings: Settings, host: Host) -> Health: ...

    def open(self, settings: Settings, host: Host, start: Position | None) -> Conversation:
        """Begin a conversation; go on with one (`start.turn` is None); or fork one after `start.turn`.

        Raises `AgentMissing`. Either this or the first `turn` raises `ConversationLost`, with nothing spent.
        """
