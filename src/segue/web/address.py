"""Where a project's dashboard is, and what lets a page in.

While the dashboard is down, any local user can take its port, and see the token that an open page sends. So a token
lasts only as long as its process. Pages also get a key, which they keep in memory and never send. From it and the next
process's salt, they work out the next token.
"""

from __future__ import annotations

import contextlib
import hmac
import json
import os
import secrets
import socket
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from segue.core.errors import SegueError
from segue.core.journal import Journal
from segue.core.lock import RunLock

HOST = "127.0.0.1"
_FILE = "dashboard.json"
_PORTS = range(7300, 7800)


class Address(NamedTuple):
    port: int
    pid: int
    key: str
    salt: str

    @property
    def token(self) -> str:
        """As api.js has it. With the port in it, an impostor gains nothing by passing on another port's salt."""
        return hmac.new(self.key.encode(), f"{self.port} {self.salt}".encode(), "sha256").hexdigest()[:32]

    def url(self, run_id: str | None = None) -> str:
        return f"http://{HOST}:{self.port}/?token={self.token}" + (f"#/runs/{run_id}" if run_id else "")


def serving(journal: Journal) -> Address | None:
    """The address of the project's dashboard, if it is up."""
    project = _folder(journal)
    return _saved(project) if _lock(project, "serving").is_held() else None


@contextlib.contextmanager
def claim(journal: Journal, port: int | None, new_token: bool) -> Iterator[tuple[Address, socket.socket | None]]:
    """Become the project's dashboard, with a listening socket. If there is one already, its address and None."""
    project = _folder(journal)
    with contextlib.ExitStack() as stack:
        with _lock(project, "starting").taken():
            address, listener = serving(journal), None
            if not address:
                saved = _saved(project)
                usual = saved.port if saved else _PORTS[zlib.crc32(project.name.encode()) % len(_PORTS)]
                listener = stack.enter_context(_listen(port, usual))
                # asyncio does this only for sockets of its own. Without it, each response waits 40 ms.
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                key = saved.key if saved and not new_token else secrets.token_hex()
                address = Address(listener.getsockname()[1], os.getpid(), key, secrets.token_hex(16))
                _save(project, address)
                stack.enter_context(_lock(project, "serving").taken())
        yield address, listener


def _listen(asked: int | None, usual: int) -> socket.socket:
    if asked is None:
        with contextlib.suppress(OSError):
            return socket.create_server((HOST, usual))
    try:
        return socket.create_server((HOST, asked or 0))
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise SegueError(
            f"The dashboard cannot listen on port {asked or 0} ({why}). Choose another with --port."
        ) from None


def _folder(journal: Journal) -> Path:
    assert journal.folder
    return journal.folder


def _lock(project: Path, name: str) -> RunLock:
    return RunLock(project / "locks" / f"dashboard-{name}")


def _saved(project: Path) -> Address | None:
    try:
        return Address(**json.loads((project / _FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _save(project: Path, address: Address) -> None:
    (project / _FILE).touch(0o600)
    (project / _FILE).write_text(json.dumps(address._asdict()))
