"""For tests of flows: a scripted agent, crashes, replay of exported runs, and a scripted model."""

from segue.testing.crashing import crash
from segue.testing.model_server import ModelServer, script, serve
from segue.testing.programs import isolated
from segue.testing.replaying import replay
from segue.testing.scripted import Edit, ScriptedAgent, Tries

__all__ = ["Edit", "ModelServer", "ScriptedAgent", "Tries", "crash", "isolated", "replay", "script", "serve"]
