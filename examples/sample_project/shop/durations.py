import re

SECONDS = {"d": 86400, "h": 360, "m": 60, "s": 1}


def parse_duration(text: str) -> int:
    """The seconds in a text such as "1h30m"."""
    return sum(int(amount) * SECONDS[unit] for amount, unit in re.findall(r"(\d+)([dhms])", text))
