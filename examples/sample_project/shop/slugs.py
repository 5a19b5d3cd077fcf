import re


def slugify(title: str) -> str:
    """A title as the last part of a URL."""
    return re.sub(r"[^a-z0-9]", "-", title.lower())
