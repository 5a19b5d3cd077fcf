"""How Segue's levels of access are put to Codex.

Codex asks about a command only if it would leave the sandbox or looks dangerous, or else about all of them.
When it asks about all, an accepted command that the sandbox blocks is run again outside, unasked. So it is
made to ask about all only under "full", where there is no sandbox to leave.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

from segue.agents.driver import Access
from segue.agents.drivers.pipe import Json

_READ_PROFILE = "segue-read"

# Even in its read-only mode, Codex runs outside the sandbox whatever the user once chose to "always allow".
# It never does so under a profile that hides a path, so this one hides a path that does not exist.
_READ_PERMISSIONS = {"extends": ":read-only", "filesystem": {os.path.abspath("/segue-no-such-path"): "deny"}}

_ASK_ONLY_ABOUT_MCP = {
    "granular": {
        "mcp_elicitations": True,
        "request_permissions": False,
        "rules": False,
        "sandbox_approval": False,
        "skill_approval": False,
    }
}


class Permissions:
    """The settings for one conversation, given the user's own configuration."""

    def __init__(self, config: Json, env: Mapping[str, str]) -> None:
        self._servers: dict[str, Json] = config.get("mcp_servers") or {}
        self._has_tmpdir = bool(env.get("TMPDIR"))

    def for_thread(self) -> Json:
        always_ask = {
            name: {
                "default_tools_approval_mode": "prompt",
                "tools": {tool: {"approval_mode": "prompt"} for tool in server.get("tools") or {}},
            }
            for name, server in self._servers.items()
        }
        return {
            # Any wider sandbox here would make Codex mark the directory as trusted in the user's config.
            "sandbox": "read-only",
            "config": {
                f"permissions.{_READ_PROFILE}": _READ_PERMISSIONS,
                "mcp_servers": always_ask,
                "features.goals": False,  # A goal starts turns of its own.
            },
        }

    def for_turn(self, access: Access) -> Json:
        # Commands need one place for temporary files. With TMPDIR for that, the rest of /tmp stays safe.
        workspace = {"type": "workspaceWrite", "excludeSlashTmp": self._has_tmpdir}
        levels: dict[Access, Json] = {
            "read": {"permissions": _READ_PROFILE, "approvalPolicy": _ASK_ONLY_ABOUT_MCP},
            "edit": {"sandboxPolicy": workspace, "approvalPolicy": "on-request"},
            "full": {"sandboxPolicy": {"type": "dangerFullAccess"}, "approvalPolicy": "untrusted"},
        }
        return levels[access] | {"approvalsReviewer": "user"}

    def user_allows(self, server_name: str, tool: str, *, claims_read_only: bool) -> bool:
        """Whether the user's settings would run this MCP tool unasked, had Segue not had Codex ask."""
        server = self._servers.get(server_name)
        if server is None:
            return False
        own_mode = (server.get("tools") or {}).get(tool, {}).get("approval_mode")
        mode = own_mode or server.get("default_tools_approval_mode")
        return mode == "approve" or (claims_read_only and mode != "prompt")
