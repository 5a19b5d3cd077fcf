"""Text made fit to send to a model."""

from __future__ import annotations


def sendable(text: str) -> str:
    """Lone surrogates, as from a file name in another encoding, cannot be sent or stored."""
    return text.encode(errors="replace").decode()


def clip(text: str, most: int) -> str:
    """Keeps both ends: a command's first error and its verdict."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most:,} characters left out]\n{text[-(most // 2) :]}"
