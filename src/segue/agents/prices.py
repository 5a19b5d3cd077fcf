"""Dollars for agents that report only tokens."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from segue.agents.config import Price
from segue.core.usage import Usage


class Prices:
    """The user's own, or else those of genai-prices."""

    def __init__(self, own: Mapping[str, Price]) -> None:
        self._own = own

    def knows(self, model: str) -> bool:
        return self._cost(Usage(input=1), model) is not None

    def of(self, total: Usage, before: Usage, model: str | None) -> Usage:
        """A running total with its `usd` filled in, if the model's price is known."""
        if not model or (total.usd is not None and not self._own_price(model)) or before.usd is None:
            return total
        # Only the increase is priced: some rates depend on the size of a single request.
        counts = ("input", "output", "cache_read", "cache_write")
        changes = [getattr(total, each) - getattr(before, each) for each in counts]
        cost = self._cost(Usage(*(max(0, change) for change in changes)), model)
        if cost is not None and min(changes) < 0:  # Gemini says only later which kind of token it had counted.
            cost -= self._cost(Usage(*(max(0, -change) for change in changes)), model) or 0
        return total if cost is None else replace(total, usd=round(before.usd + cost, 10))

    def _own_price(self, model: str) -> Price | None:
        """A price with no provider in its name is for any provider. One with a provider is for that one alone."""
        names = model, model.partition(":")[2], model.partition("/")[2]
        return next((self._own[name] for name in names if name in self._own), None)

    def _cost(self, usage: Usage, model: str) -> float | None:
        if price := self._own_price(model):
            read, write = (price.input if each is None else each for each in (price.cache_read, price.cache_write))
            rates = usage.input * price.input + usage.output * price.output
            return (rates + usage.cache_read * read + usage.cache_write * write) / 1e6
        from genai_prices import Usage as Tokens
        from genai_prices import calc_price

        tokens = Tokens(
            input_tokens=usage.input + usage.cache_read + usage.cache_write,  # Its count includes cached tokens.
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            output_tokens=usage.output,
        )
        provider, _, name = model.partition(":")
        try:
            return float(calc_price(tokens, name or model, provider_id=provider if name else None).total_price)
        except (LookupError, ValueError):
            return None
