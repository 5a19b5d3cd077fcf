"""The drivers for agents that speak the Agent Client Protocol."""

from segue.agents.drivers.acp.driver import Acp, Gemini, Opencode

__all__ = ["Acp", "Gemini", "Opencode"]
