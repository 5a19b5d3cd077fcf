"""The driver for Codex."""

from segue.agents.drivers.codex.driver import Codex

__all__ = ["Codex"]
