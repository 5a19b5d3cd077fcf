"""The driver for Claude Code."""

from segue.agents.drivers.claude.driver import ClaudeCode

__all__ = ["ClaudeCode"]
