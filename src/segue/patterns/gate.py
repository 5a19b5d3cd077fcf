"""`gate`: a check that Segue runs itself, so that no agent's word decides."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping, Sequence

from segue import Completed, SegueError, UsageError, sh
from segue.extend import call, give_up, span

StrPath = str | os.PathLike[str]
Command = str | Sequence[StrPath]

_REPAIR = """\
Make this check pass: {check}
It exited with code {code}. Find the cause and fix it. Do not weaken, skip or delete the check.

<output>
{output}
</output>"""


class GateFailed(SegueError):
    """A gate's check still failed after its fixes."""

    code = "gate_failed"


def gate(
    command: Command,
    *,
    fix: Callable[[str], object] | Command | None = None,
    attempts: int = 3,
    cwd: StrPath | None = None,
    env: Mapping[str, StrPath] | None = None,
    timeout: float | None = None,
) -> Completed:
    """Return once `command` succeeds, or raise `GateFailed`.

    While it fails, `fix` has a try, `attempts` times at most. That is a command, or an agent or function, which is
    given a prompt with the check's output. If `GateFailed` ends the run, a resume gets as many attempts again.
    """
    if not isinstance(attempts, int) or attempts < 0:
        raise UsageError(f"`attempts` is a whole number, 0 or more, not {attempts!r}.")
    name = command if isinstance(command, str) else shlex.join(map(str, command))
    tries = 0 if fix is None else attempts

    def check() -> Completed:
        return sh(command, readonly=True, check=False, cwd=cwd, env=env, timeout=timeout)

    def repair(result: Completed) -> None:
        if callable(fix):
            call(fix, _REPAIR.format(check=name, code=result.code, output=result.tail(20_000)))
        elif fix:
            sh(fix, check=False, cwd=cwd, env=env, timeout=timeout)

    with span("gate", name):
        while True:
            result = check()
            for _ in range(tries):
                if result:
                    break
                repair(result)
                result = check()
            if result:
                return result
            after = f" after {tries} {'fix' if tries == 1 else 'fixes'}" if tries else ""
            give_up(GateFailed(f"`{name}` exits with code {result.code}{after}\n{result.tail()}".strip()))
