"""Gemini CLI starts MCP servers only in a folder that it trusts, and does not say when it leaves them out."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from segue.agents.drivers.acp import gemini_dotenv
from segue.agents.drivers.pipe import Json
from segue.agents.errors import Unsupported

_TRUST = "GEMINI_CLI_TRUST_WORKSPACE"
_NEEDS = "Gemini CLI takes functions and MCP servers only in a folder that it trusts"
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def home_of(env: Mapping[str, str]) -> Path:
    return Path(env.get("GEMINI_CLI_HOME") or env.get("HOME") or Path.home())


def trust_for_tools(cwd: Path, env: Mapping[str, str]) -> dict[str, str]:
    """What to add to `env`. Raises `Unsupported` if trust that the user never gave would turn on settings too."""
    for name, value in ((_TRUST, "false"), ("GEMINI_RESTRICTED_MODE", "true")):
        if env.get(name) == value:
            raise Unsupported(f"{_NEEDS}, and {name}={value} forbids that. Unset it, or drop tools=.")
    if env.get(_TRUST) == "true" or _users_choice(cwd, env):
        return {}
    # The variable holds for every folder, and Gemini also reads the one that its process starts in.
    for folder in (cwd, Path.cwd()):
        choice, found = _users_choice(folder, env), _turned_on(folder, home_of(env))
        if choice is False and folder == cwd:
            problem = f"you have told it not to trust {folder}"
        elif found and not choice:
            problem = f"trust would also turn on {found}"
        else:
            continue
        raise Unsupported(
            f"{_NEEDS}, and {problem}. Trust the folder yourself (run `gemini` in {cwd}), or drop tools=."
        )
    return {_TRUST: "true"}


def _users_choice(folder: Path, env: Mapping[str, str]) -> bool | None:
    """As Gemini reads it: of the rules that cover the folder, the one with the longest path holds."""
    own = home_of(env) / ".gemini"
    match _read(own / "settings.json"):
        case {"security": {"folderTrust": {"enabled": False}}}:
            return True
    rules = _read(Path(env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or own / "trustedFolders.json"))
    for path in sorted(rules, key=len, reverse=True):
        covered = Path(path).parent if rules[path] == "TRUST_PARENT" else Path(path)
        if folder.resolve().is_relative_to(os.path.realpath(covered)):
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return None


def _turned_on(folder: Path, home: Path) -> Path | None:
    """The folder's own settings, or the nearest .env. Without trust, Gemini takes only its login from the latter."""
    folder, own = folder.resolve(), home.resolve() / ".gemini"
    if (settings := folder / ".gemini") != own and os.path.exists(settings):
        return settings
    nearest = gemini_dotenv.nearest(folder, own.parent)
    return None if nearest == own / ".env" else nearest


def _read(file: Path) -> Json:
    """JSON that may hold comments. A file that cannot be read gives no trust."""
    try:
        content = json.loads(_STRING_OR_COMMENT.sub(lambda found: found[1] or " ", file.read_text("utf-8")))
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
