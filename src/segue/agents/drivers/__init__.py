"""A package for each kind of agent, and beside them what they share."""
