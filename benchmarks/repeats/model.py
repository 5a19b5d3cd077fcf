"""Stands in for a paid call. Each is noted in the file `asked`, and in `answered` if it gets that far."""

import hashlib
import os
import re
import signal
import time


def call(message: str) -> str:
    """It answers the last task in the message, as Segue adds words of its own when it continues a turn."""
    answer = hashlib.sha256(re.findall("<task>.*?</task>", message)[-1].encode()).hexdigest()[:16]
    number = _note("asked", answer)
    if fatal := os.environ.get("KILL_IN_TURN"):
        half = 0.025 + 0.05 * int(answer[:2], 16) / 255
        time.sleep(half)
        if number == int(fatal):
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(half)
    _note("answered", answer)
    return answer


def _note(name: str, answer: str) -> int:
    """Returns the line's number."""
    with open(name, "ab", buffering=0) as file:
        length = file.write(f"{answer}\n".encode())
        return file.tell() // length
