"""`gate`: a check that Segue runs itself, so that no agent's word decides."""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Callable, Mapping, Sequence

from segue import Completed, SegueError, UsageError, sh
from segue.extend import call, give_up, left_behind, protected_changes, span

StrPath = str | os.PathLike[str]
Command = str | Sequence[StrPath]

_REPAIR = """\
Make this check pass: {check}
It exited with code {code}. Find the cause and fix it. Do not weaken, skip or delete the check.

<output>
{output}
</output>"""

_RESTORE = """\
Undo your changes to these protected files: {patch}

The check cannot pass while they differ. Put them back exactly, and solve the task elsewhere."""


class GateFailed(SegueError):
    """A gate's check still failed after its fixes."""

    code = "gate_failed"


def gate(
    command: Command,
    *,
    fix: Callable[[str], object] | Command | None = None,
    attempts: int = 3,
    protect: Sequence[StrPath] = (),
    cwd: StrPath | None = None,
    env: Mapping[str, StrPath] | None = None,
    timeout: float | None = None,
) -> Completed:
    """Return once `command` succeeds and no `protect` path has changed, or raise `GateFailed`.

    Until then `fix` has a try, `attempts` times at most. That is a command, or an agent or function, which is given
    a prompt with what is wrong. If `GateFailed` ends the run, a resume gets as many attempts again.
    """
    if not isinstance(attempts, int) or attempts < 0:
        raise UsageError(f"`attempts` is a whole number, 0 or more, not {attempts!r}.")
    if callable(command):
        raise UsageError('A gate\'s check is a command, such as ["pytest", "-q"], and not a function.')
    name = command if isinstance(command, str) else shlex.join(map(str, command))

    with span("gate", name):
        while True:
            for fixes in itertools.count():
                result = sh(command, readonly=True, check=False, cwd=cwd, env=env, timeout=timeout)
                tampering = protected_changes(protect)
                if result and not tampering:
                    return result
                mistyped = result.code == 127 and isinstance(command, str) and name.split()[0] in result.stderr
                if fix is None or fixes == attempts or (mistyped and "/" not in name.split()[0]):
                    break
                if not callable(fix):
                    sh(fix, check=False, cwd=cwd, env=env, timeout=timeout)
                elif tampering:
                    call(fix, _RESTORE.format(patch=tampering))
                else:
                    call(fix, _REPAIR.format(check=name, code=result.code, output=result.tail(20_000)))
            after = f" after {fixes} {'fix' if fixes == 1 else 'fixes'}" if fixes else ""
            if tampering:
                give_up(GateFailed(f"Protected files still differ{after}: {tampering.splitlines()[0]}"))
            else:
                give_up(
                    GateFailed(
                        f"`{name}` exits with code {result.code}{after}\n{result.tail()}".strip() + left_behind()
                    )
                )
