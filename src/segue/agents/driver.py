"""What Segue asks of an agent. Typed answers, clocks, policy and replay all sit above this seam."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar, runtime_checkable

from segue.core.usage import Usage

if TYPE_CHECKING:
    from segue.workspace.process import Process

Access = Literal["read", "edit", "full"]


@dataclass(frozen=True)
class Function:
    """A tool that runs in Segue's own process, through `Observer.call`."""

    name: str
    description: str
    parameters: Mapping[str, Any] = field(hash=False)
    """A JSON Schema for an object."""


@dataclass(frozen=True)
class McpServer:
    """An MCP server whose tools the agent gets: a program that speaks it on stdio, or a URL."""

    name: str
    command: tuple[str, ...] | None = None
    env: tuple[tuple[str, str], ...] = ()
    url: str | None = None
    headers: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Attachment:
    name: str
    media_type: str
    """An image's, or application/pdf. Text files are put in the prompt above this seam."""
    data: bytes = field(repr=False)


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
    functions: tuple[Function, ...] = ()
    servers: tuple[McpServer, ...] = ()
    """Their tools are calls of kind `other`, named mcp__SERVER__TOOL."""
    own_tools: bool = True
    """False leaves it no tools of its own: a plain model call."""
    web_search: bool = False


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
    files: tuple[Attachment, ...] = ()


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
    """Hears a turn as it runs. Call it from the thread that called `turn`.

    Any of these may raise, as at the end of a budget. The driver then stops the agent, and lets that pass.
    """

    def moved(self, position: Position) -> None:
        """Before the prompt is sent, the conversation; and at any end of the turn, the place reached."""

    def text(self, delta: str) -> None: ...

    def tool_started(self, id: str, call: ToolCall) -> None: ...

    def tool_ended(self, id: str, result: str = "") -> None:
        """`result` is what the model is told, or its first few thousand characters."""

    def call(self, name: str, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        """Run one of `Settings.functions`, which needs no approval. Returns its text, and whether that is an error."""

    def advice(self) -> str | None:
        """Ask after each tool call. If there is any, the model must get it within this turn."""

    def using(self, model: str | None) -> None:
        """Before the prompt is sent: the model that will serve the turn, if the agent tells."""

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

    def remember(self, conversation: str, entry: Any) -> None:
        """For an agent with no record of its own: put JSON data in the journal. It is on disk when this returns."""

    def recall(self, conversation: str) -> list[Any]:
        """All that was remembered of a conversation, in any attempt, in order."""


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

    states_cost: bool
    """Whether the agent says what a turn cost, so that Segue need not know its model's price."""

    def installed(self) -> bool:
        """Whether its program can be found, without running it."""

    def health(self, settings: Settings, host: Host) -> Health: ...

    def open(self, settings: Settings, host: Host, start: Position | None) -> Conversation:
        """Begin a conversation; go on with one (`start.turn` is None); or fork one after `start.turn`.

        Raises `AgentMissing`, or `Unsupported` for a setting that it cannot honour. So does `turn` for a request.
        Either this or the first `turn` raises `ConversationLost`, with nothing spent.
        """


@runtime_checkable
class HasTerminal(Protocol):
    """A driver whose agent has a terminal program, for `segue attach`."""

    can_move: bool
    """Whether a fork can work in another directory than its conversation did."""

    def terminal(self, settings: Settings, host: Host, at: Position) -> list[str]:
        """The argv that opens a fork of the conversation there. Nothing may be added to the conversation itself."""
