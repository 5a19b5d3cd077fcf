"""Which keys a settings file may have, and what each may hold."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from segue.core.errors import UsageError
from segue.core.secrets import keys_in

Key = tuple[str, ...]
REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_API_KEY = re.compile(
    r"(?<![\w-])(?:sk-|sk_live_|gsk_|xai-|hf_|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AIza)(?=[\w-]*[\dA-Z])[\w-]{20,}"
    r"|\bAKIA[0-9A-Z]{16}\b"
)
_ANY = "*"


class Kind(NamedTuple):
    wanted: str
    fits: Callable[[Any], bool]


def _number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


def _texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) and each for each in value)


_TABLE = Kind("a table", lambda value: isinstance(value, dict))
_TEXT = Kind("text in quotes", lambda value: isinstance(value, str))
_NAME = Kind("a name in quotes", lambda value: isinstance(value, str) and bool(value.strip()))
_TEXTS = Kind('a list of strings, such as ["a", "b"]', _texts)
_COMMAND = Kind('a list such as ["program", "--flag"]', lambda value: _texts(value) and bool(value))
_AMOUNT = Kind("a number above 0", lambda value: _number(value) and value > 0)
_COUNT = Kind("a whole number above 0", lambda value: type(value) is int and value > 0)

LIMITS = {"max_usd": _AMOUNT, "max_tokens": _COUNT, "max_seconds": _AMOUNT, "max_turns": _COUNT}
_PROFILE = {
    "agent": _NAME,
    "model": _NAME,
    "command": _COMMAND,
    "env": {_ANY: _TEXT},
    "access": Kind('"read", "edit" or "full"', lambda value: value in ("read", "edit", "full")),
    "allow": _TEXTS,
    "scope": _TEXTS,
    "instructions": _TEXT,
    "timeout": _AMOUNT,
    "retries": Kind("a whole number, 0 or more", lambda value: type(value) is int and value >= 0),
    "fallback": _TEXTS,
    "max_tool_calls": _COUNT,
    "focus": Kind("true or false", lambda value: isinstance(value, bool)),
    "concurrency": _COUNT,
}
_PRICE = dict.fromkeys(("input", "output", "cache_read", "cache_write"), Kind("a number, 0 or more", _number))
_FOCUS = dict.fromkeys(("repeats", "idle_tokens", "out_of_scope"), _COUNT)
_BUILD = {
    **dict.fromkeys(("lint", "types", "test", "setup"), _TEXT),
    **dict.fromkeys(("planner", "worker", "reviewer"), _NAME),
    **dict.fromkeys(("copy", "protect", "allow"), _TEXTS),
    **dict.fromkeys(("limit", "question_threshold"), _COUNT),
    **dict.fromkeys(("attempts", "repairs"), _PROFILE["retries"]),
    "research": _PROFILE["focus"],
    "reserve": Kind("a fraction from 0 to 0.9", lambda value: _number(value) and value <= 0.9),
}
_TOP = {
    "agent": _NAME,
    "model": _NAME,
    "notify": _COMMAND,
    **LIMITS,
    "agents": {_ANY: _PROFILE},
    "prices": {_ANY: _PRICE},
    "focus": _FOCUS,
    "build": _BUILD,
}
_HOMES: dict[str, Container[str]] = {
    "at the top, before any table": _TOP,
    "in [agents.NAME]": _PROFILE,
    "in [focus]": _FOCUS,
    "in [build]": _BUILD,
}


def checked(
    table: dict[str, Any], file: Path, *, shared: bool, above: Key = (), known: dict[str, Any] = _TOP
) -> Iterator[tuple[Key, Any]]:
    """Every table and value, with its full key. A `shared` file may hold no secret."""
    for name, value in table.items():
        key = (*above, name)
        kind = known.get(name, known.get(_ANY))
        if kind is None:
            raise UsageError(f"{file}: there is no setting called {dotted(key)}. {_suggestion(key, value, known)}")
        wanted, fits = kind if isinstance(kind, Kind) else _TABLE
        if not fits(value):
            raise UsageError(f"{file}: {dotted(key)} must be {wanted}, not {shown(key, value):.60}.")
        if shared and key == ("notify",):
            raise UsageError(
                f"{file}: notify runs a program on the machine of whoever has this file, so a project cannot set it. "
                "Move it to your own settings; `segue config` shows their file."
            )
        if shared and isinstance(kind, Kind) and is_secret(key, value):
            raise UsageError(
                f"{file}: {dotted(key)} seems to hold a key, and project files get shared. "
                'Put the key in an environment variable, and refer to it in `env` as "${NAME}".'
            )
        yield key, value
        if isinstance(kind, dict):
            yield from checked(value, file, shared=shared, above=key, known=kind)


def is_secret(key: Key, value: Any) -> bool:
    text = str(value)
    if key[2:3] == ("env",) and text and not REFERENCE.search(text) and keys_in({key[-1]: text}):
        return True
    return looks_like_key(text)


def looks_like_key(text: str) -> bool:
    return bool(_API_KEY.search(text))


def shown(key: Key, value: Any) -> str:
    """A value as TOML writes it, unless it may be a secret."""
    if isinstance(value, dict):
        return "a table"
    literal_variable = key[2:3] == ("env",) and value and not REFERENCE.search(str(value))
    return (
        "(hidden)" if literal_variable or is_secret(key, value) else json.dumps(value, ensure_ascii=False, default=str)
    )


def dotted(key: Key) -> str:
    return ".".join(part if re.fullmatch(r"[\w-]+", part, re.ASCII) else json.dumps(part) for part in key)


def _suggestion(key: Key, value: Any, known: dict[str, Any]) -> str:
    from difflib import get_close_matches

    name = key[-1].lower().replace("-", "_")
    if key[0] == "prices" and isinstance(value, dict):
        return f'A model\'s name needs quotes: [prices."{".".join(key[1:])}"].'
    if keys_in({name: ""}) and name != "max_token":
        return "Keys are read from environment variables, never from settings."
    if name not in known and (home := next((place for place, keys in _HOMES.items() if name in keys), None)):
        return f"Put {name} {home}."
    if close := get_close_matches(name, known, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(known)}."
