"""Runs worktrees' turns and commands on Temporal workers. The flow, its journal and replay stay where they are.

`fleet.py` is the run's side and `worker.py` the other. Only modules that need temporalio import it.
"""
