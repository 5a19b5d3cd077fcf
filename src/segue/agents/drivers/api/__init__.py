"""The built-in agent: Segue's own loop of model requests and tools, with no agent program in between."""

from __future__ import annotations

import importlib.metadata
import importlib.util

from segue.agents.driver import Conversation, Health, Host, Position, Settings
from segue.agents.drivers.api.providers import PROVIDERS
from segue.agents.drivers.environment import environment
from segue.agents.errors import AgentError, AgentMissing, Unsupported
from segue.core.extras import how_to_install

__all__ = ["Api"]


class Api:
    states_cost = False

    def installed(self) -> bool:
        return all(map(importlib.util.find_spec, ("pydantic_ai", "anthropic", "openai")))

    def health(self, settings: Settings, host: Host) -> Health:
        if not self.installed():
            return Health(usable=False, advice=_how_to_install())
        version = f"{importlib.metadata.version('pydantic-ai-slim')} (pydantic-ai)"
        environ = environment(settings)
        if found := {name: None for each in PROVIDERS.values() if (name := each.set_up_by(environ))}:
            return Health(usable=True, version=version, pays=f"{' or '.join(found)}, by the model's provider")
        keys = dict.fromkeys(each.key for each in PROVIDERS.values() if not each.keyless)
        advice = f"It has no login of its own. Set one of {', '.join(keys)}, or OLLAMA_BASE_URL."
        return Health(usable=False, version=version, advice=advice)

    def open(self, settings: Settings, host: Host, start: Position | None) -> Conversation:
        if not self.installed():
            raise AgentMissing(_how_to_install())
        if settings.command:
            raise Unsupported("The api agent runs inside Segue, so it has no program to replace. Drop `command`.")
        if not settings.cwd.is_dir():
            raise AgentError(f"The agent's working directory {settings.cwd} does not exist.")
        from segue.agents.drivers.api.conversation import ApiConversation

        return ApiConversation(settings, host, start)


def _how_to_install() -> str:
    return f"The api agent needs an extra. {how_to_install('api')}"
