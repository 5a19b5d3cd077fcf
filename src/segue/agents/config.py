"""The settings: a project's file laid over the user's, key by key."""

from __future__ import annotations

import os
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from segue.agents.config_keys import LIMITS, REFERENCE, Key, checked, dotted
from segue.core.errors import UsageError
from segue.core.home import project_root

PROJECT_FILE = "segue.toml"
BORROWED_FILE = "pyproject.toml"
MAX_FILE_BYTES = 2_000_000
_MENTION = re.compile(
    rb"""(?:^|\r)[\x80-\xff]*+[ \t]*+\[*[ \t]*tool[ \t]*\.[ \t]*["']?segue["']?[ \t]*[].=]""", re.MULTILINE
)


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


@dataclass(frozen=True)
class Focus:
    repeats: int = 3
    idle_tokens: int = 2_000_000
    out_of_scope: int = 3


@dataclass(frozen=True)
class Config:
    agent: str | None = None
    model: str | None = None
    limits: dict[str, float] = field(default_factory=dict)
    """Those that are set, of max_usd, max_tokens, max_seconds and max_turns."""
    profiles: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    """As written. Use `profile` to get one ready for use."""
    prices: dict[str, Price] = field(default_factory=dict)
    focus: Focus = Focus()
    notify: tuple[str, ...] = ()
    build: dict[str, Any] = field(default_factory=dict)

    def profile(self, name: str) -> dict[str, Any]:
        """A profile's options, always with `agent`, and with each ${NAME} in `env` filled from the environment."""

        def fill(reference: re.Match[str]) -> str:
            if (value := os.environ.get(reference[1])) is None:
                raise UsageError(
                    f"The profile {name!r} needs the environment variable {reference[1]}, which is not set. "
                    "Set it, or change the profile; `segue config` shows its file."
                )
            return value

        options = {"agent": name, **self.profiles.get(name, {})}
        if "env" in options:
            options["env"] = {variable: REFERENCE.sub(fill, value) for variable, value in options["env"].items()}
        return options


def load(folder: Path) -> Config:
    """The settings in force in a folder. Raises `UsageError`."""
    found = in_force(folder)
    tree: dict[str, Any] = {}
    for key, (value, _) in found.items():
        table = tree
        for part in key[:-1]:
            table = table.setdefault(part, {})
        table[key[-1]] = {} if isinstance(value, dict) else value
    for model, price in tree.get("prices", {}).items():
        if missing := [each for each in ("input", "output") if each not in price]:
            key = ("prices", model)
            raise UsageError(f"{found[key][1]}: [{dotted(key)}] needs {missing[0]}, in dollars per million tokens.")
    return Config(
        agent=tree.get("agent"),
        model=tree.get("model"),
        limits={name: tree[name] for name in LIMITS if name in tree},
        profiles=tree.get("agents", {}),
        prices={model: Price(**price) for model, price in tree.get("prices", {}).items()},
        focus=Focus(**tree.get("focus", {})),
        notify=tuple(tree.get("notify", ())),
        build=tree.get("build", {}),
    )


def in_force(folder: Path) -> dict[Key, tuple[Any, Path]]:
    """Each value with the file that set it. A table comes before its keys."""
    users, projects = (
        {key: (value, file) for key, value in checked(read(file) or {}, file, shared=shared)} if file else {}
        for file, shared in ((user_file(), False), (project_file(folder), True))
    )
    agents = {layer[("agent",)][0] for layer in (users, projects) if ("agent",) in layer}
    if len(agents) > 1:  # A model suits one agent only.
        users.pop(("model",), None)
    return users | projects


def user_file() -> Path:
    if moved := os.environ.get("SEGUE_HOME"):
        return Path(moved).expanduser().absolute() / "config.toml"
    import platformdirs

    return platformdirs.user_config_path("segue", appauthor=False) / "config.toml"


def project_file(folder: Path) -> Path | None:
    """The nearest file with settings, from `folder` up to its project's root."""
    folder = folder.absolute()
    root = project_root(folder)
    for each in (folder, *folder.parents):
        files = [file for file in (each / PROJECT_FILE, each / BORROWED_FILE) if read(file) is not None]
        if len(files) > 1:
            raise UsageError(f"Both {files[0]} and [tool.segue] in {files[1]} hold settings. Keep one of them.")
        if files:
            return files[0]
        if each == root:
            break
    return None


def read(file: Path) -> dict[str, Any] | None:
    """A file's settings, unchecked, or None if it has no place for them."""
    try:
        with file.open("rb") as stream:
            return parse(file, stream.read(MAX_FILE_BYTES + 1))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if file.name == BORROWED_FILE:
            return None
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from None


def parse(file: Path, data: bytes) -> dict[str, Any] | None:
    borrowed = file.name == BORROWED_FILE
    if borrowed and b"segue" not in data.replace(b"\0", b""):  # In UTF-16 too, so that such a file is not passed over.
        return None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{file} is over {MAX_FILE_BYTES // 10**6} MB. Move long instructions to the flow.")
    import tomllib

    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        if borrowed and not _MENTION.search(data.replace(b"\0", b"")):
            return None  # Its faults are another tool's business.
        if isinstance(error, UnicodeError) or b"\0" in data:
            raise UsageError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
        problem = "its values nest too deeply" if isinstance(error, RecursionError) else _syntax(error, data)
        raise UsageError(f"{file} is not valid TOML: {problem}.") from None
    if not borrowed:
        return document
    table = tools.get("segue") if isinstance(tools := document.get("tool"), dict) else None
    if table is not None and not isinstance(table, dict):
        raise UsageError(f"{file}: tool.segue must be a table. Start it with the line [tool.segue].")
    return table


def _syntax(error: ValueError, data: bytes) -> str:
    """Names a character that looks like another, as pasted spaces and quotes do. The line itself may hold a key."""
    if place := re.search(r"at line (\d+), column (\d+)", str(error)):
        line = data.decode("utf-8-sig").split("\n")[int(place[1]) - 1]
        if not (character := line[int(place[2]) - 1 :][:1]).isascii():
            return f"{error}. Type a plain character in place of the {unicodedata.name(character, 'one')} there"
    return str(error)
