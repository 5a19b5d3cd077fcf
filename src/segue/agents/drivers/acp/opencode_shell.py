"""The shell that opencode is given. It runs only the lines that Segue has allowed.

opencode asks about the commands in a line, `cd` excepted. So it would run `> file` or `cd . > file` unasked.
A plugin cannot be relied on to stop that: `OPENCODE_PURE` turns plugins off.
"""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

HELD_BACK = "This line did not run, as it has no command to ask permission for. Send it again with 'true; ' before it."

# It is called as `shell -c line`. The dot keeps a line's last newlines, and only one caller can remove a ticket.
_SCRIPT = """\
#!/bin/sh
for segue_ticket in {tickets}/*; do
    if [ "$(command -p cat "$segue_ticket" && echo .)" = "$2." ] && command -p rm "$segue_ticket"; then
        segue_allowed=$$
        break
    fi
done 2>/dev/null
[ "$segue_allowed" = $$ ] && exec {shell} "$@"
echo {held_back}
exit 126
"""


class GatedShell:
    def __init__(self, scratch: Path, wanted: str | None, env: Mapping[str, str]) -> None:
        shell = _real_shell(wanted or env.get("SHELL") or "bash", env.get("PATH"))
        self._tickets = scratch / "allowed"
        self._tickets.mkdir()
        self.path = scratch / os.path.basename(shell)  # opencode tells the model which shell it has by this name.
        words = {"tickets": str(self._tickets), "shell": shell, "held_back": HELD_BACK}
        self.path.write_bytes(os.fsencode(_SCRIPT.format_map({key: shlex.quote(word) for key, word in words.items()})))
        self.path.chmod(0o700)

    def allow(self, key: str, line: str) -> None:
        """Let the line run once, however often the call `key` is asked about."""
        (self._tickets / key).write_bytes(line.encode(errors="replace"))


def _real_shell(wanted: str, path: str | None) -> str:
    """The one that opencode would choose."""
    found = None if os.path.basename(wanted) in ("fish", "nu") else shutil.which(wanted, path=path)
    return os.path.abspath(found or shutil.which("bash", path=path) or "/bin/sh")
