"""The ways a turn can fail."""

from __future__ import annotations

from segue.core.errors import SegueError, UsageError


class AgentError(SegueError):
    """The agent could not finish a turn."""

    code = "agent_failed"


class AgentMissing(AgentError):
    """The agent's program is not installed, or is too old."""

    code = "agent_missing"


class Unsupported(UsageError):
    """The agent cannot honour an option. Nothing was spent."""

    code = "unsupported"


class AgentCrashed(AgentError):
    """The agent's process ended in the middle of its work."""

    code = "agent_crashed"


class NotLoggedIn(AgentError):
    """The agent has no login, or its provider refused the key."""

    code = "not_logged_in"


class LimitReached(AgentError):
    """The provider's rate or usage limit ended the turn."""

    code = "limit_reached"

    def __init__(self, message: str, resets_at: float | None = None) -> None:
        super().__init__(message)
        self.resets_at = resets_at
        """Unix time, where the agent states it."""


class ConversationLost(AgentError):
    """The agent has no record of the conversation, or of the place in it."""

    code = "conversation_lost"


class PermissionDenied(AgentError):
    """A turn gave no usable answer after one of its tools was refused."""

    code = "permission_denied"


class Stuck(SegueError):
    """Under `focus`, a turn went on going nowhere after it was nudged."""

    code = "stuck"


class TooManyToolCalls(SegueError):
    """A turn passed its `max_tool_calls`."""

    code = "too_many_tool_calls"


class OutOfScope(SegueError):
    """A turn changed files outside its `scope`."""

    code = "out_of_scope"


class InvalidAnswer(SegueError):
    """A typed turn still had no valid answer after its corrections."""

    code = "invalid_answer"

    def __init__(self, message: str, answer: str = "") -> None:
        super().__init__(message)
        self.answer = answer
