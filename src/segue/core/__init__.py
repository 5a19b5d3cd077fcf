"""The journal, replay, runs, branches, questions and events. Knows no agent and no git."""
