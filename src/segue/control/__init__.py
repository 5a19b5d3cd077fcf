"""What the command line, the dashboard and the MCP server all do to runs. The journal is its only state."""
