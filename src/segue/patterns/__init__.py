"""Shapes of agent work, built on public names only."""
