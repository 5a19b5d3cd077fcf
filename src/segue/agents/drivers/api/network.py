"""One event loop and one set of connections for all of an attempt's conversations."""

from __future__ import annotations

import threading
from contextlib import ExitStack

import httpx2
from anyio.from_thread import start_blocking_portal
from pydantic_ai.models import Model

from segue.agents.drivers.api.providers import Endpoint


class Network:
    """The loop has its own thread, so a turn may block its thread, and that thread may have a loop already."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self.portal = self._stack.enter_context(start_blocking_portal(name="segue-api"))
        # No cap and no read timeout: turns at once, and silence, are limited above the drivers.
        client = httpx2.AsyncClient(timeout=httpx2.Timeout(None, connect=10), limits=httpx2.Limits())
        self.http = self._stack.enter_context(self.portal.wrap_async_context_manager(client))
        self._models: dict[Endpoint, Model] = {}
        self._lock = threading.Lock()

    def model(self, endpoint: Endpoint) -> Model:
        with self._lock:
            if endpoint not in self._models:
                make = _anthropic if endpoint.provider == "anthropic" else _openai
                self._models[endpoint] = make(endpoint, self.http)
            return self._models[endpoint]

    def close(self) -> None:
        self._stack.close()


# Each client takes about a second to import, so only the one in use is.


def _anthropic(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    provider = AnthropicProvider(api_key=endpoint.key, base_url=endpoint.url, http_client=http)
    return AnthropicModel(endpoint.model, provider=provider)


def _openai(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.deepseek import DeepSeekProvider
    from pydantic_ai.providers.ollama import OllamaProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    kinds: dict[str, type[DeepSeekProvider | OllamaProvider]] = {"deepseek": DeepSeekProvider, "ollama": OllamaProvider}
    kind = kinds.get(endpoint.provider, OpenAIProvider)
    provider = kind(api_key=endpoint.key, base_url=endpoint.url, http_client=http)
    if endpoint.provider == "openai":  # The journal holds the conversation, so the provider need not.
        settings = OpenAIResponsesModelSettings(openai_store=False)
        return OpenAIResponsesModel(endpoint.model, provider=provider, settings=settings)
    # By default, a stream that just stops would pass for a whole answer.
    profile = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    return OpenAIChatModel(endpoint.model, provider=provider, profile=profile)
