"""What the protocol leaves to each agent. The base class assumes nothing beyond the protocol."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import ClassVar, Literal

from segue.agents.driver import Settings, ToolCall
from segue.agents.drivers.acp.tools import Tool
from segue.agents.drivers.acp.usage import Meter
from segue.agents.drivers.acp.wire import Retry
from segue.agents.drivers.environment import environment
from segue.agents.drivers.pipe import Json
from segue.agents.drivers.program import Program
from segue.agents.errors import Unsupported


class Dialect:
    """One for each process. Of `settings`, it may rely only on what all conversations of that process share."""

    program: ClassVar = Program(
        name="acp",
        title="The ACP agent",
        oldest="0.0.0",
        install="the agent's own installer",
        update="the agent's own installer",
        login="the agent's own login command",
    )
    takes_instructions: ClassVar = False
    """Whether `launch` passes them on. If not, they go before a session's first prompt."""
    advice_by: ClassVar[Literal["refusal", "prompt"]] = "refusal"
    """`prompt` where a second prompt joins the running one. Otherwise advice takes the place of a call."""
    reports_each_request: ClassVar = False
    """Whether a model request's usage comes before its calls, and so tells them from those of the one before."""
    stops_at_refusal: ClassVar = False
    """Whether a refusal ends the prompt. The protocol carries no reason, so that takes a new prompt either way."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.env = environment(settings)

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Raise `Unsupported` for what cannot be honoured."""
        if not settings.command:
            raise Unsupported('The acp agent needs the command that starts it: agent("acp", command=["program", ...])')
        if not settings.own_tools or settings.web_search:
            raise Unsupported("ACP has no way to turn an agent's own tools on or off. Set that in the agent itself.")

    @classmethod
    def fixed(cls, settings: Settings) -> Hashable:
        """The settings that `launch` builds into the process, beside its command and environment."""
        return None

    def launch(self, scratch: Path) -> list[str]:
        """Add to `env`, and return the arguments. Files in `scratch` last as long as the process."""
        return []

    def started(self, deliver: Callable[[Json], None]) -> None:
        """The agent has said hello. `deliver` passes a frame of the dialect's own to the session that it names."""

    def opened(self, session: str, cwd: Path) -> None:
        """A session was begun, loaded or forked."""

    def mode(self, reading: bool) -> str | None:
        """The session mode that a turn needs."""
        return None

    def meter(self, session: str, cwd: Path, cost: float | None) -> Meter:
        """For one turn. `cost` is the session's so far, if that is known."""
        return Meter(cost)

    def can_judge(self, tool: Tool) -> bool:
        """Whether all is known of a call that the agent asks about."""
        return True

    def needs_approval(self, tool: Tool) -> bool:
        """False for a call that the agent asks about only because it was set up to wait there."""
        return True

    def allowed(self, tool: Tool) -> None:
        """The agent is about to be told that the call may run."""

    def held_back(self, tool: Tool) -> bool:
        """Whether a call that the agent did not ask about, and gives as completed, was kept from running."""
        return False

    def describe(self, tool: Tool, cwd: Path) -> ToolCall:
        return tool.call(cwd)

    def retry(self, frame: Json) -> Retry | None:
        """What the frame says of a model call that the agent will try again."""
        return None

    def payer(self, model: str | None) -> str:
        return "whatever the agent is logged in to"
