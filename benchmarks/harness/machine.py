"""What the figures were taken on."""

import os
import platform
import sqlite3
import subprocess
from importlib.metadata import distributions, version
from pathlib import Path

import psutil

_PACKAGES = ("segue", "langgraph", "langgraph-checkpoint-sqlite", "dbos", "openai-codex", "claude-agent-sdk")


def describe(disk: str) -> str:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    processor = models[0].partition(": ")[2] if models else platform.machine()
    [(synchronous,)] = sqlite3.connect(":memory:").execute("PRAGMA synchronous")
    git = subprocess.check_output(["git", "version"], text=True).split()[2]
    installed = (f"{name} {version(name)}" for name in _PACKAGES if any(distributions(name=name)))
    return (
        f"{processor}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB, {disk}, "
        f"Linux {platform.release()}, load {os.getloadavg()[0]:.1f} at the start.\n"
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version} "
        f"(`synchronous` defaults to {('OFF', 'NORMAL', 'FULL', 'EXTRA')[synchronous]}), git {git}, "
        f"{', '.join(installed)}."
    )


def file_system(folder: str) -> str:
    mounts = [
        each for each in psutil.disk_partitions(all=True) if Path(folder).resolve().is_relative_to(each.mountpoint)
    ]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype
