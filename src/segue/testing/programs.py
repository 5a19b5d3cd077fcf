"""The real agent programs, set apart from the user's login and settings and pointed at a scripted model."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from segue.agents.errors import AgentMissing
from segue.core.errors import UsageError
from segue.testing.model_server import ModelServer

# For each program: the wheel that carries it, that wheel's package, and the folder inside.
_WHEELS = {
    "claude": ("claude-agent-sdk", "claude_agent_sdk", "_bundled"),
    "codex": ("openai-codex-cli-bin", "codex_cli_bin", "bin"),
}

# These come from npm, into the folder `node` of the Python environment.
_NPM_PACKAGES = {"opencode": "opencode-ai", "gemini": "@google/gemini-cli"}

_CODEX_CONFIG = """\
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.unbounded_connection_retries = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "SCRIPTED_API_KEY"
request_max_retries = 0
stream_max_retries = 0
"""


@dataclass(frozen=True)
class Isolated:
    """An agent program that can reach no account, and so can cost nothing."""

    name: str
    program: Path | None
    """None for the `api` agent, which runs in this process."""
    home: Path
    environ: dict[str, str]
    """A whole environment. Use it in place of `os.environ`, never on top of it."""
    model: str | None = None
    """The model to ask for, where the agent has no default."""


def isolated(name: str, server: ModelServer, home: Path) -> Isolated:
    """Set up an agent in the scratch folder `home`. Where it can be told so, it retries no failed model call."""
    providers = {"claude": _claude, "codex": _codex, "opencode": _opencode, "gemini": _gemini, "api": _api}
    if name not in providers:
        raise UsageError(f"There is no test program for {name!r}. Choose one of: {', '.join(providers)}.")
    home = home.resolve()
    for folder in ("bin", "tmp"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    environ = _bare_environ(home) | providers[name](server, home)
    if name == "api":
        return Isolated(name, None, home, environ, "anthropic:claude-haiku-4-5")
    if name in _NPM_PACKAGES and (node := shutil.which("node")):
        _link(Path(node).resolve(), home / "bin")
    return Isolated(name, _link(_bundled(name) if name in _WHEELS else _from_npm(name), home / "bin"), home, environ)


def _from_npm(name: str) -> Path:
    prefix = Path(sys.prefix, "node")
    if found := shutil.which(name, path=prefix / "node_modules/.bin"):
        return Path(found)
    install = f"npm install --prefix {prefix} {_NPM_PACKAGES[name]}"
    raise AgentMissing(f"Testing with the real {name} needs Node and its package. Run: {install}")


def _bundled(name: str) -> Path:
    wheel, package, folder = _WHEELS[name]
    spec = importlib.util.find_spec(package)
    found = spec and spec.origin and shutil.which(name, path=Path(spec.origin).parent / folder)
    if not found:
        raise AgentMissing(f"Testing with the real {name} needs its wheel. Run: pip install {wheel}")
    return Path(found)


def _link(program: Path, folder: Path) -> Path:
    if os.name == "nt":  # Symbolic links need a privilege there.
        link = folder / f"{program.stem}.cmd"
        link.write_text(f'@"{program}" %*\n', encoding="utf-8")
    else:
        link = folder / program.name
        link.unlink(missing_ok=True)
        link.symlink_to(program)
    return link


def _bare_environ(home: Path) -> dict[str, str]:
    path = [str(home / "bin"), os.path.dirname(sys.executable)]
    if git := shutil.which("git"):
        path.append(os.path.dirname(git))
    environ = {"HOME": str(home), "TMPDIR": str(home / "tmp")}
    if os.name == "nt":
        environ |= {key: os.environ[key] for key in ("SYSTEMROOT", "COMSPEC", "PATHEXT")}
        environ |= dict.fromkeys(("USERPROFILE", "APPDATA", "LOCALAPPDATA"), str(home))
        environ |= dict.fromkeys(("TEMP", "TMP"), str(home / "tmp"))
        path.append(os.path.join(environ["SYSTEMROOT"], "System32"))
    else:
        path += ["/usr/bin", "/bin"]
    return environ | {"PATH": os.pathsep.join(dict.fromkeys(path))}


def _api(server: ModelServer, home: Path) -> dict[str, str]:
    return {
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_API_KEY": "dummy-key-for-tests",
        "OPENAI_BASE_URL": f"{server.url}/v1",
        "OPENAI_API_KEY": "dummy-key-for-tests",
    }


def _claude(server: ModelServer, home: Path) -> dict[str, str]:
    return {
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_API_KEY": "dummy-key-for-tests",
        "CLAUDE_CONFIG_DIR": str(home / ".claude"),
        "CLAUDE_CODE_TMPDIR": str(home / "tmp"),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }


def _codex(server: ModelServer, home: Path) -> dict[str, str]:
    folder = home / ".codex"
    folder.mkdir(exist_ok=True)
    (folder / "config.toml").write_text(_CODEX_CONFIG.format(url=server.url), encoding="utf-8")
    return {"CODEX_HOME": str(folder), "SCRIPTED_API_KEY": "dummy-key-for-tests"}


def _opencode(server: ModelServer, home: Path) -> dict[str, str]:
    model = {
        "limit": {"context": 1_000_000, "output": 8000},
        "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{server.url}/v1", "apiKey": "dummy-key-for-tests"},
        "models": {"model": model | {"cost": {"input": 1, "output": 5, "cache_read": 0.1}}, "other-model": model},
    }
    config = {"model": "scripted/model", "enabled_providers": ["scripted"], "provider": {"scripted": provider}}
    switches = ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    return {
        **{f"OPENCODE_DISABLE_{switch}": "1" for switch in switches},
        **{f"XDG_{kind}_HOME": str(home / kind.lower()) for kind in ("CONFIG", "DATA", "CACHE", "STATE")},
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "OPENCODE_PURE": "1",
        "npm_config_offline": "true",  # It would fetch its kit for plugins.
    }


def _gemini(server: ModelServer, home: Path) -> dict[str, str]:
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 1},
    }
    (home / ".gemini").mkdir(exist_ok=True)
    (home / ".gemini/settings.json").write_text(json.dumps(settings), encoding="utf-8")
    return {
        "GEMINI_CLI_HOME": str(home),
        "GEMINI_CLI_NO_RELAUNCH": "1",
        "GEMINI_API_KEY": "dummy-key-for-tests",
        "GEMINI_MODEL": "gemini-2.5-pro",
        "GOOGLE_GEMINI_BASE_URL": server.url,
    }
