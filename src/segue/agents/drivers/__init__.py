"""One module for each agent protocol."""
