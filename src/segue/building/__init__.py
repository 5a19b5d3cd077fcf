"""`build`: from a goal to a verified branch. It is an ordinary flow on the public API. Start reading at `flow.py`."""
