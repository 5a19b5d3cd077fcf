"""Flows that write and repair flows, and the guide that their agents are given."""

from pathlib import Path


def guide() -> str:
    """How to write a flow, as Markdown."""
    return Path(__file__).with_name("guide.md").read_text("utf-8")
