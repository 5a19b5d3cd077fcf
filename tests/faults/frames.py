"""Records what a real agent says, and plays it back to its driver with one field spoilt."""

import copy
import json
import os
import queue
import threading
from contextlib import contextmanager, suppress
from unittest import mock

from segue.agents.drivers import pipe

MISSING = object()
DEEP, TOO_DEEP = "<deep>", "<too deep>"
# No string stands in for another: an unknown word is a newer protocol's, and another text is another answer.
SPOILT = [MISSING, None, True, -1, 1e308, float("nan"), 10**400, [], [None], {}, {"type": 7}, DEEP, TOO_DEEP]
NOT_FOR_STRINGS = ["", "x" * 300_000]


@contextmanager
def recording():
    """Yields the frames of both directions, each with whether the agent sent it."""
    frames, send, start = [], pipe.Pipe.send, pipe.Pipe.start

    def sending(self, frame):
        if self.pid != Playback.pid:  # One from an earlier test may still be winding down.
            frames.append((False, copy.deepcopy(frame)))
        send(self, frame)

    def starting(self, on_frame, on_end):
        start(self, lambda frame: (frames.append((True, copy.deepcopy(frame))), on_frame(frame)), on_end)

    with mock.patch.object(pipe.Pipe, "send", sending), mock.patch.object(pipe.Pipe, "start", starting):
        yield frames


def fields(value, path=()):
    """Each field as a path and a value."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key), inner
        if (len(path) < 5 and not isinstance(key, int)) or key == 0:
            yield from fields(inner, (*path, key))


def spoil(frames, dice):
    """A copy with one field changed, and which."""
    at = dice.choice([at for at, (incoming, _) in enumerate(frames) if incoming])
    frame = parent = copy.deepcopy(frames[at][1])
    path, old = dice.choice(list(fields(frame)))
    new = dice.choice(SPOILT + NOT_FOR_STRINGS * (not isinstance(old, str)))
    for key in path[:-1]:
        parent = parent[key]
    if new is MISSING:
        del parent[path[-1]]
    else:
        parent[path[-1]] = new
    return [*frames[:at], (True, frame), *frames[at + 1 :]], f"{path} = {new!r:.30} in {frames[at][1]!r:.300}"


class Playback:
    """Stands in for the process. It waits `patience` seconds for each frame that the driver sent in the recording."""

    pid = 0

    def __init__(self, frames, patience):
        (ours, self._out), (errors, unused) = os.pipe(), os.pipe()
        os.close(unused)
        self.stdin, self.stdout, self.stderr = self, os.fdopen(ours, "rb"), os.fdopen(errors, "rb")
        self._heard, self._ended = queue.SimpleQueue(), threading.Event()
        threading.Thread(target=self._play, args=(frames, patience), daemon=True).start()

    def _play(self, frames, patience):
        ids = {}  # The driver makes new ones each time.
        with suppress(OSError), os.fdopen(self._out, "wb", 0) as out:
            for incoming, frame in frames:
                if incoming:
                    line = json.dumps(frame)
                    for old, new in ids.items():
                        line = line.replace(old, new)
                    for mark, depth in ((DEEP, 900), (TOO_DEEP, 100_000)):
                        line = line.replace(f'"{mark}"', "[" * depth + "]" * depth)
                    out.write(line.encode() + b"\n")
                    continue
                try:
                    sent = json.loads(self._heard.get(timeout=patience))
                except (queue.Empty, RecursionError):
                    patience = 0
                else:
                    ids |= {frame[key]: sent[key] for key in ("request_id", "uuid") if key in frame and key in sent}
            self._ended.wait(patience)
        self._ended.set()

    def write(self, line):
        self._heard.put(line)

    def flush(self):
        pass

    def wait(self, seconds):
        return 0 if self._ended.wait(seconds) else None

    def end(self):
        self._ended.set()

    def close(self):
        self.stdout.close()
        self.stderr.close()
