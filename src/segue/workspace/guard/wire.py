"""What Segue and a keeper say to each other."""

from __future__ import annotations

import marshal
import os
import resource
import select
import socket
import struct
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

assert sys.platform != "win32"

# On a keeper's line, Segue sends the LENGTH of a request and the request; later, an ORDER to end, which holds
# the grace. The keeper REPORTs STARTED (a pid) and EXITED (a code), or else a failure (an errno).
LENGTH = struct.Struct("q")
ORDER = struct.Struct("d")
REPORT = struct.Struct("ii")
STARTED, EXITED, BAD_DIRECTORY, BAD_PROGRAM = range(4)


def send(line: socket.socket, data: bytes) -> None:
    """Say nothing if the other end is gone: the next read finds that out."""
    with suppress(OSError):
        line.sendall(data, getattr(socket, "MSG_NOSIGNAL", 0))


def receive(line: socket.socket, size: int) -> bytes:
    """Exactly `size` bytes, or none if the other end is gone."""
    data = bytearray()
    with suppress(OSError):
        while len(data) < size and (chunk := line.recv(size - len(data))):
            data += chunk
    return bytes(data) if len(data) == size else b""


def readable(fds: Iterable[int], timeout: float | None) -> list[int]:
    poll = select.poll()  # `select.select` fails on descriptors above 1023.
    for fd in fds:
        poll.register(fd, select.POLLIN)
    milliseconds = None if timeout is None else min(max(timeout, 0) * 1000, 2**31 - 1)
    return [fd for fd, _ in poll.poll(milliseconds)]


def request(program: str, argv: Sequence[str], cwd: str, env: Mapping[str, str], after_death: bool) -> bytes:
    # Bytes, because the guard's idea of the file system's encoding may differ from Segue's.
    encode = os.fsencode
    variables = {encode(name): encode(value) for name, value in env.items()}
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    body = marshal.dumps((encode(program), list(map(encode, argv)), encode(cwd), variables, open_files, after_death))
    return LENGTH.pack(len(body)) + body


def hand_over(line: socket.socket, fds: Sequence[int]) -> bool:
    """Ask the guard for a keeper that holds `fds`. False if the guard is gone."""
    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))
    try:
        line.sendmsg([b"?"], [rights], getattr(socket, "MSG_NOSIGNAL", 0))
    except ConnectionError:
        return False
    return bool(receive(line, 1))


def close_all(fds: Iterable[int]) -> None:
    for fd in fds:
        with suppress(OSError):
            os.close(fd)
