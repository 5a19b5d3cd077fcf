"""Durable workflows over coding agents, written as plain Python."""
