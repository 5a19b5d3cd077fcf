"""Processes, commands, snapshots, worktrees and the merge queue."""
