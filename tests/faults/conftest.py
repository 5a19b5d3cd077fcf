"""Adds up what the tests counted with `record_property`, and prints it."""

from collections import Counter

import pytest
from faults.scale import LONG, SEED


def pytest_collection_modifyitems(items):
    for item in items if LONG else ():
        item.add_marker(pytest.mark.timeout(3600), append=False)


def pytest_terminal_summary(terminalreporter):
    counts = Counter()
    for report in (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")):
        for name, count in report.user_properties:
            counts[name] += count
    if counts:
        terminalreporter.section(f"faults, with seed {SEED}")
    for name, count in counts.items():
        terminalreporter.line(f"{count:>9,}  {name}")
