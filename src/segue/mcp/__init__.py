"""`segue mcp`: lets the user's own coding agent drive Segue. It needs the extra `mcp`."""
