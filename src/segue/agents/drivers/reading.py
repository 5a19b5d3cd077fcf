"""What happens when an agent's frame is not of the shape that its protocol promises."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple

from segue.agents.errors import AgentError
from segue.core.errors import SegueError
from segue.core.usage import Usage

_MOST_USAGE = 10**12


@contextmanager
def reading(title: str) -> Iterator[None]:
    """The drivers take fields on trust. This turns one that is missing, or of another type, into an `AgentError`."""
    try:
        yield
    except SegueError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
        raise AgentError(
            f"{title} sent a message that Segue cannot read ({type(error).__name__}: {error!s:.200}). "
            "Check that it is up to date, and resume. `--raw` journals an agent's messages."
        ) from error


def string(value: object) -> str:
    """For a field that is only passed on, and so would fail far from here."""
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.80} is not text")
    return value


def optional_string(value: object) -> str | None:
    return None if value is None else string(value)


def plausible(usage: Usage) -> Usage:
    """A count below zero would give budget back, and one that is not a number would turn every limit off."""
    *counts, usd = astuple(usage)
    if not all(type(each) is int and 0 <= each < _MOST_USAGE for each in counts) or not 0 <= (usd or 0) < _MOST_USAGE:
        raise ValueError(f"{usage!r} is no count of tokens")
    return usage
