"""`gate`: a check that Segue runs itself, so that no agent's word decides."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from segue import Completed, SegueError, StartFailed, TimedOut, UsageError, sh
from segue.extend import call, give_up, left_behind, protected_changes, span
from segue.patterns.common import whole_number

StrPath = str | os.PathLike[str]
Command = str | Sequence[StrPath]
Fix = Callable[[str], object] | Command | None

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


@dataclass(frozen=True)
class Checked:
    """How a gate stands. It is truthy when green."""

    name: str
    result: Completed
    tampering: str
    """A diff of the protected files that have changed."""
    fixes: int = 0

    def __bool__(self) -> bool:
        return self.result.ok and not self.tampering

    @property
    def mistyped(self) -> bool:
        """The shell knows no such program, and no edit to the project would change that."""
        program = self.name.split()[0]
        unknown = re.search(rf"(^|: ){re.escape(program)}: (command )?not found", self.result.stderr, re.MULTILINE)
        return self.result.code == 127 and bool(unknown) and "/" not in program

    @property
    def request(self) -> str:
        """What to tell whoever is to mend it."""
        if self.tampering:
            return _RESTORE.format(patch=self.tampering)
        return _REPAIR.format(check=self.name, code=self.result.code, output=self.result.tail(20_000))

    @property
    def problem(self) -> str:
        """What to tell a person."""
        after = f" after {self.fixes} {'fix' if self.fixes == 1 else 'fixes'}" if self.fixes else ""
        if self.tampering:
            return f"Protected files still differ{after}: {self.tampering.splitlines()[0]}"
        return f"`{self.name}` exits with code {self.result.code}{after}\n{self.result.tail()}".strip()


@dataclass(frozen=True)
class Gate:
    """A check with the options of `gate`, for a `loop`."""

    command: Command
    _: KW_ONLY
    fix: Fix = None
    attempts: int = 1
    protect: Sequence[StrPath] = ()
    cwd: StrPath | None = None
    env: Mapping[str, StrPath] | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        whole_number("attempts", self.attempts, least=0)
        if not isinstance(self.command, str | list | tuple) or not self.name.strip():
            raise UsageError(f'A gate\'s check is a command, such as ["pytest", "-q"], and not {self.command!r}.')

    @property
    def name(self) -> str:
        return self.command if isinstance(self.command, str) else shlex.join(map(str, self.command))

    def check(self, fixes: int = 0) -> Checked:
        try:
            result = self._run(self.command, readonly=True)
        except TimedOut as error:  # A hang is a fault like any other.
            result = Completed(124, stderr=str(error))
        except StartFailed as error:
            if not os.path.dirname(self.command[0]):  # A program at a path may be what the work is to make.
                raise
            result = Completed(127, stderr=str(error))
        return Checked(self.name, result, protected_changes(self.protect), fixes)

    def mend(self) -> Checked:
        """Check, and while it is red let `fix` have a try."""
        checked = self.check()
        while not (checked or self.fix is None or checked.fixes == self.attempts or checked.mistyped):
            if callable(self.fix):
                call(self.fix, checked.request)
            else:
                self._run(self.fix, readonly=False)
            checked = self.check(checked.fixes + 1)
        return checked

    def _run(self, command: Command, readonly: bool) -> Completed:
        return sh(command, readonly=readonly, check=False, cwd=self.cwd, env=self.env, timeout=self.timeout)


def gate(
    command: Command,
    *,
    fix: Fix = None,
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
    spec = Gate(command, fix=fix, attempts=attempts, protect=protect, cwd=cwd, env=env, timeout=timeout)
    with span("gate", spec.name):
        while not (checked := spec.mend()):
            give_up(GateFailed(checked.problem + ("" if checked.tampering else left_behind())))
        return checked.result
