"""A tool call, pieced together from the updates that an agent sends about it."""

from __future__ import annotations

import json
import shlex
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from segue.agents.driver import ToolCall
from segue.agents.drivers.pipe import Json


@dataclass
class Tool:
    id: str
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Unlike `id`, never used twice."""
    kind: str = "other"
    status: str = "pending"
    name: str = ""
    """Its first title. Later ones tend to describe the result."""
    title: str = ""
    input: Json = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)
    text: str = ""
    meta: Json = field(default_factory=dict)
    verdicts: dict[ToolCall, str | None] = field(default_factory=dict)
    """An agent may ask twice about one call. A person should be asked once."""

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "failed")

    def update(self, fields: Json) -> None:
        """An update holds only what has changed."""
        if fields.get("kind") not in (None, "other"):
            self.kind = fields["kind"]
        if fields.get("status") not in (None, "pending"):
            self.status = fields["status"]
        self.title = fields.get("title") or self.title
        self.name = self.name or self.title
        self.meta |= fields.get("_meta") or {}
        if isinstance(fields.get("rawInput"), dict):
            self.input |= fields["rawInput"]
        content = fields.get("content") or []
        self.paths += [place["path"] for place in (*(fields.get("locations") or ()), *content) if place.get("path")]
        texts = [text for part in content if (text := (part.get("content") or {}).get("text"))]
        if texts or (self.finished and "content" in fields):
            self.text = "\n".join(texts)

    def call(self, cwd: Path) -> ToolCall:
        match self.kind:
            case "execute":
                line = self.input.get("command") or self.title
                folder = cwd / str(self.input.get("workdir") or self.input.get("cwd") or "")
                return ToolCall("command", "shell", shlex.join(line) if isinstance(line, list) else line, (folder,))
            case "edit" | "delete" | "move":
                paths = tuple(dict.fromkeys(cwd / path for path in self.paths))
                return ToolCall("edit", self.kind, ", ".join(map(str, paths)), paths)
            case "read" | "search" | "think" | "fetch":
                return ToolCall("read", self.kind, self._arguments() or self.title)
        return ToolCall("other", self.name or "tool", self._arguments())

    def _arguments(self) -> str:
        return json.dumps(self.input, ensure_ascii=False) if self.input else ""


def mcp_name(server: str, tool: str) -> str:
    return f"mcp__{server}__{tool}"
