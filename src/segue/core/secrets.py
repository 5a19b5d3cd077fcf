"""Keeps keys out of the journal.

A secret is stored as a placeholder. Replay puts the value back from what the flow and the environment
supply again, so a result that holds one still equals the live result.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping

SHORTEST = 6
"""Shorter values, such as "1" or "true", turn up everywhere by chance and hide nothing."""

UNMISTAKABLE = 16
"""A key this long never turns up by chance, so when it is rotated the new one can take its place."""

_KEY_NAME = re.compile(r"(^|_)(API)?(KEY|TOKEN|PAT|AUTH|CREDENTIALS?)$|SECRET|PASSW(OR)?D", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\[secret:(\w*):(key|[0-9a-f]{8})\]", re.ASCII)
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')


class SecretGone(LookupError):
    def __str__(self) -> str:
        return f"its result held the value of {self.args[0]}, which is now unset or different"


def keys_in(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if _KEY_NAME.search(name)}


class Secrets:
    """An immutable set of values to hide."""

    def __init__(self, salt: str, placeholders: Mapping[str, str] | None = None) -> None:
        self._salt = salt
        # Longest first, so that a secret that contains another is hidden whole.
        self._placeholders = dict(sorted((placeholders or {}).items(), key=lambda pair: -len(pair[0])))
        self._escaped = [json.dumps(value)[1:-1] for value in self._placeholders]

    @classmethod
    def of(cls, salt: str, environ: Mapping[str, str]) -> Secrets:
        keys = keys_in(environ)
        long = {value: _placeholder(name, "key") for name, value in sorted(keys.items()) if len(value) >= UNMISTAKABLE}
        return cls(salt, long).adding(keys)

    @property
    def keys(self) -> dict[str, str]:
        """The unmistakable ones, with their placeholders."""
        return {value: mask for value, mask in self._placeholders.items() if mask.endswith(":key]")}

    def adding(self, variables: Mapping[str, str]) -> Secrets:
        new = {
            value: _placeholder(name, self._tag(value))
            for name, value in variables.items()
            if len(value) >= SHORTEST and value not in self._placeholders
        }
        return Secrets(self._salt, self._placeholders | new) if new else self

    def joining(self, others: list[Secrets]) -> Secrets:
        new = {value: mask for other in others if other is not self for value, mask in other._placeholders.items()}
        return Secrets(self._salt, new | self._placeholders) if new else self

    def fingerprint(self, variables: Mapping[str, str]) -> dict[str, str]:
        """What stands for an `env` among a step's inputs."""
        return {name: self._tag(value, 12) for name, value in sorted(variables.items())}

    def hide(self, text: str) -> str:
        for value in self._placeholders:
            if value in text:  # In one pass, as a placeholder may itself hold another secret, such as "secret".
                return re.sub("|".join(map(re.escape, self._placeholders)), lambda at: self._placeholders[at[0]], text)
        return text

    def safe_cut(self, text: str) -> int:
        """How much of a stream's text can be hidden now: all but what may be the start of a secret."""
        cut = len(text)
        for value in self._placeholders:
            starts = range(max(0, len(text) - len(value) + 1), cut)
            cut = next((start for start in starts if value.startswith(text[start:])), cut)
        for value in self._placeholders:  # Nor may the cut fall inside a whole one.
            if 0 <= (start := text.find(value, max(0, cut - len(value) + 1))) < cut:
                cut = start
        return cut

    def hide_in_json(self, document: str) -> str:
        """The same object when it holds no secret."""
        for escaped in self._escaped:
            if escaped in document:
                return _JSON_STRING.sub(lambda string: json.dumps(self.hide(json.loads(string[0]))), document)
        return document

    def restore_in_json(self, document: str) -> str:
        """Raises `SecretGone`."""
        values = dict(zip(self._placeholders.values(), self._escaped, strict=True))
        values |= {mask[-9:-1]: value for mask, value in values.items()}  # The variable may have been renamed.

        def value_of(found: re.Match[str]) -> str:
            if (value := values.get(found[0], values.get(found[2]))) is None:
                raise SecretGone(found[1])
            return value

        return _PLACEHOLDER.sub(value_of, document)

    def _tag(self, value: str, size: int = 4) -> str:
        return hashlib.blake2b(ascii((self._salt, value)).encode(), digest_size=size).hexdigest()


def _placeholder(name: str, tag: str) -> str:
    return f"[secret:{re.sub(r'[^A-Za-z0-9]', '_', name)}:{tag}]"
