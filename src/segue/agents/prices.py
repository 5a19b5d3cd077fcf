"""Dollars for agents that report only tokens."""

from __future__ import annotations

from dataclasses import replace

from segue.core.usage import Usage


def priced(total: Usage, before: Usage, model: str | None) -> Usage:
    """A running total with its `usd` filled in, if the model's price is known."""
    if total.usd is not None:
        return total
    if not model or before.usd is None:
        return total
    from genai_prices import Usage as Tokens
    from genai_prices import calc_price

    # Only the increase is priced: some rates depend on the size of a single request.
    read, written = (
        max(0, total.cache_read - before.cache_read),
        max(0, total.cache_write - before.cache_write),
    )
    increase = Tokens(
        input_tokens=max(0, total.input - before.input) + read + written,  # Its count includes cached tokens.
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=max(0, total.output - before.output),
    )
    try:
        return replace(total, usd=round(before.usd + float(calc_price(increase, model).total_price), 10))
    except (LookupError, ValueError):
        return total
