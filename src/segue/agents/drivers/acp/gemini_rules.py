"""Whether the user has rules of their own on Gemini CLI's tools, which Segue's rules would outrank."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from segue.agents.drivers.acp.gemini_trust import home_of

_SYSTEM = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli", "C:/ProgramData/gemini-cli")
_IN_POLICY = re.compile(r"deny|ask_user|safety_checker")
# `link` is an extension that is kept in another folder.
_IN_SETTINGS = re.compile(r'"(policyPaths|exclude(Tools)?|core(Tools)?|confirmationRequired|enableConseca|link)"')


def may_restrict_tools(cwd: Path, env: Mapping[str, str]) -> bool:
    """Errs towards yes: a wrong no would let the agent read what the user has forbidden."""
    for file in _files(cwd, env):
        with suppress(OSError):
            if (_IN_POLICY if file.suffix == ".toml" else _IN_SETTINGS).search(file.read_text("utf-8", "replace")):
                return True
    return False


def _files(cwd: Path, env: Mapping[str, str]) -> Iterator[Path]:
    own = [folder / ".gemini" for folder in (home_of(env), cwd, Path.cwd())]
    for folder in (*own, *filter(Path.is_absolute, map(Path, _SYSTEM))):
        yield from (folder / "settings.json", folder / "system-defaults.json")
        for pattern in ("policies/*.toml", "extensions/*/policies/*.toml", "extensions/*/*gemini-extension*.json"):
            yield from folder.glob(pattern)
    if settings := env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH"):
        yield from (Path(settings), Path(settings).with_name("system-defaults.json"))
    if defaults := env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH"):
        yield Path(defaults)
