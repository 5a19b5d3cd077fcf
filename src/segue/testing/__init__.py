"""For tests of flows: a scripted agent, and a scripted model for the real agent programs."""
