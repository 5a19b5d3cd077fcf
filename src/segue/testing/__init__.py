"""For tests of flows: a scripted agent, and a scripted model for the real agent programs."""

from segue.testing.model_server import ModelServer, script, serve
from segue.testing.programs import isolated
from segue.testing.scripted import Edit, ScriptedAgent

__all__ = ["Edit", "ModelServer", "ScriptedAgent", "isolated", "script", "serve"]
