"""Conversations with coding agents: turns, typed answers and policy, above the drivers."""
