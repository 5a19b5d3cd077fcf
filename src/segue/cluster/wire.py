"""What a run and a worker say to each other, and what they keep to themselves."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import segue
from segue.agents.config_keys import looks_like_key
from segue.agents.driver import Attachment, Function, McpServer, Request, Settings, ToolCall
from segue.cluster.shuttle import Unreachable
from segue.core.errors import SegueError, UsageError, WorkerFailed
from segue.core.secrets import SHORTEST, UNMISTAKABLE, keys_in

Json = dict[str, Any]
VERSION = f"{version('segue')}+1"
"""Segue's, and that of these messages. It is in the queues' names, so a worker of another version takes nothing."""
SHARED_QUEUE = f"segue-{VERSION}"
WORKFLOW = ACTIVITY = "segue-step"
REPORT, REPLY = "report", "reply"
"""The signals that a worker and a run send."""

_WORKTREE = "<segue:worktree>"
_KEY = re.compile(r"<segue:key:(\w+)(:\w+)?>")
_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:[^/\s@]+@")


def own_queue(worker: str) -> str:
    return f"{SHARED_QUEUE}-{worker}"


def name_of(worker: str) -> str:
    """A worker goes by its name and a number for its process, so two of one name never share a worktree."""
    return worker.partition("#")[0]


def run_name(id: str, prefix: str, salt: str) -> str:
    """Runs of one id on two machines, or a run and its fork, must not meet in one workflow."""
    return f"{id}-{_tag(prefix, salt)}"


def long_keys() -> dict[str, str]:
    """Those of this machine that cannot turn up by chance. A password such as `postgres` can."""
    return {name: value for name, value in keys_in(os.environ).items() if len(value) >= UNMISTAKABLE}


class Translator:
    """Paths and keys belong to one machine. In a message they are names, to which each side gives its meaning.

    A key comes back only where the other side has the very same.
    """

    def __init__(self, worktree: Path, salt: str) -> None:
        keys = sorted(long_keys().items(), key=lambda pair: -len(pair[1]))
        self._names = {_escaped(value): f"<segue:key:{name}:{_tag(value, salt)}>" for name, value in keys}
        self._names[_escaped(str(worktree))] = _WORKTREE

    def encode(self, message: Any) -> str:
        text = json.dumps(message)
        for meaning, name in self._names.items():
            text = text.replace(meaning, name)
        return text

    def decode(self, text: str) -> Any:
        for meaning, name in self._names.items():
            text = text.replace(name, meaning)
        return json.loads(text)


def by_name(variables: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """What looks like a secret is asked for by its name, from the worker's own environment."""
    sources = {value: name for name, value in keys_in(os.environ).items() if len(value) >= SHORTEST}

    def sent(name: str, value: str) -> str:
        if any(key in value for key in long_keys().values()):  # The translator names those.
            return value
        named = keys_in({name: value}) or name.lower() in ("authorization", "cookie", "x-api-key")
        if named or looks_like_key(value) or _PASSWORD_IN_URL.search(value):
            return f"<segue:key:{sources.get(value) or re.sub(r'[^A-Za-z0-9]', '_', name).upper()}>"
        return value

    return [(name, sent(name, value)) for name, value in variables]


def with_own_keys(text: str) -> str:
    def own(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise WorkerFailed(
                f"Keys never travel, and this step needs {found[1]}. Set it in the worker's environment."
            )
        return os.environ[found[1]]

    return _KEY.sub(own, text)


def has_password(url: str) -> bool:
    return bool(_PASSWORD_IN_URL.search(url) or re.match(r"https?://[^/]*@", url))


def of_settings(settings: Settings) -> Json:
    servers = [asdict(each) | {"env": by_name(each.env), "headers": by_name(each.headers)} for each in settings.servers]
    return asdict(settings) | {"cwd": str(settings.cwd), "env": by_name(settings.env), "servers": servers}


def to_settings(data: Json) -> Settings:
    def server(each: Json) -> McpServer:
        url = each["url"] and with_own_keys(each["url"])
        return McpServer(each["name"], _argv(each["command"]), to_pairs(each["env"]), url, to_pairs(each["headers"]))

    rebuilt: Json = {
        "cwd": Path(data["cwd"]),
        "command": _argv(data["command"]),
        "env": to_pairs(data["env"]),
        "functions": tuple(Function(**each) for each in data["functions"]),
        "servers": tuple(map(server, data["servers"])),
    }
    return Settings(**data | rebuilt)


def to_pairs(pairs: Iterable[Any]) -> tuple[tuple[str, str], ...]:
    return tuple((name, with_own_keys(value)) for name, value in pairs)


def of_request(request: Request) -> Json:
    files = [[each.name, each.media_type, base64.b64encode(each.data).decode()] for each in request.files]
    return vars(request) | {"files": files}


def to_request(data: Json) -> Request:
    files = tuple(Attachment(name, media, base64.b64decode(content)) for name, media, content in data["files"])
    return replace(Request(**data), files=files)


def of_call(call: ToolCall) -> Json:
    return vars(call) | {"paths": list(map(str, call.paths))}


def to_call(data: Json) -> ToolCall:
    return replace(ToolCall(**data), paths=tuple(map(Path, data["paths"])))


def of_error(error: Exception) -> Json:
    if isinstance(error, Unreachable):
        return {"type": "Unreachable", "message": str(error)}
    kind = next((each for each in type(error).__mro__ if each.__name__ in dir(segue)), None)
    if kind in (None, SegueError, WorkerFailed):
        return {"type": "", "message": str(error) if kind else f"{type(error).__name__}: {error}"}
    assert kind
    return {"type": kind.__name__, "message": str(error), "resets_at": getattr(error, "resets_at", None)}


def to_error(data: Mapping[str, Any], worker: str) -> SegueError:
    """Only as one of Segue's own types: a worker cannot have the run build whatever it likes."""
    if data["type"] == "Unreachable":
        return Unreachable(f"On the worker {worker}: {data['message']}")
    kind = getattr(segue, data["type"]) if data["type"] in dir(segue) else None
    if not (isinstance(kind, type) and issubclass(kind, SegueError)):
        return WorkerFailed(f"On the worker {worker}: {data['message']}")
    about_the_machine = issubclass(kind, segue.AgentMissing | segue.NotLoggedIn | segue.StartFailed | segue.GitError)
    error = kind(f"On the worker {worker}: {data['message']}" if about_the_machine else data["message"])
    if isinstance(error, segue.LimitReached):
        error.resets_at = data["resets_at"]
    return error


def missing_extra() -> UsageError:
    from segue.core.extras import how_to_install

    return UsageError(f"Workers need the extra `temporal`. {how_to_install('temporal')}")


def _argv(words: list[str] | None) -> tuple[str, ...] | None:
    return tuple(map(with_own_keys, words)) if words else None


def _escaped(text: str) -> str:
    return json.dumps(text)[1:-1]


def _tag(text: str, salt: str) -> str:
    return hashlib.blake2b(ascii((text, salt)).encode(), digest_size=5).hexdigest()
