"""A few helpers for a web shop. Three of them have a bug, for `segue demo` to repair."""
