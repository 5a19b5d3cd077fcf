"""From a model's name and the environment to an address and a key."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from segue.agents.errors import NotLoggedIn, Unsupported


@dataclass(frozen=True)
class Provider:
    prefix: str
    """Of its variables."""
    default_url: str
    searches: bool = False
    keyless: bool = False
    """Whether its protocol is also spoken by servers that want no key."""

    @property
    def key(self) -> str:
        return f"{self.prefix}_API_KEY"

    @property
    def url(self) -> str:
        return f"{self.prefix}_BASE_URL"

    def set_up_by(self, environ: Mapping[str, str]) -> str | None:
        """The variable that makes it usable."""
        return next((name for name in (self.key, self.url)[: 1 + self.keyless] if environ.get(name)), None)


PROVIDERS = {
    "anthropic": Provider("ANTHROPIC", "https://api.anthropic.com", searches=True),
    "openai": Provider("OPENAI", "https://api.openai.com/v1", searches=True),
    "openai-chat": Provider("OPENAI", "https://api.openai.com/v1", keyless=True),
    "deepseek": Provider("DEEPSEEK", "https://api.deepseek.com"),
    "ollama": Provider("OLLAMA", "http://localhost:11434/v1", keyless=True),
}


@dataclass(frozen=True)
class Endpoint:
    provider: str
    model: str
    url: str
    key: str = field(repr=False)

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.model}"


def endpoint_for(name: str | None, environ: Mapping[str, str], *, web_search: bool) -> Endpoint:
    prefix, _, model = (name or "").partition(":")
    if not model or prefix not in PROVIDERS:
        problem = f"cannot use the model {name!r}" if name else "has no default model"
        raise Unsupported(
            f'The api agent {problem}. Name one with its provider, as in agent("api", model="anthropic:'
            f'claude-sonnet-4-5") or with --model, which a resume needs to change it. '
            f"The providers are: {', '.join(PROVIDERS)}."
        )
    provider = PROVIDERS[prefix]
    if web_search and not provider.searches:
        able = " and ".join(f"{each}:" for each in PROVIDERS if PROVIDERS[each].searches)
        raise Unsupported(f"{name} has no web search. Only {able} models do.")
    url = environ.get(provider.url) or provider.default_url
    if not url.startswith(("http://", "https://")):
        raise Unsupported(f"{provider.url} must begin with http:// or https://, as in {provider.default_url}")
    if not provider.set_up_by(environ) and prefix != "ollama":  # Its default address is this machine.
        raise NotLoggedIn(f"The api agent has no login of its own, and {name} needs a key. Set {provider.key}.")
    # Given no key at all, a client would look for one by itself.
    return Endpoint(prefix, model, url, environ.get(provider.key, "").strip() or "none")
