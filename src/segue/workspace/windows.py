"""A program and its descendants in a Job object, which Windows ends when Segue's handle to it closes."""

from __future__ import annotations

import ctypes
import errno
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from ctypes import c_int64, c_size_t, c_uint64
from ctypes.wintypes import DWORD, HANDLE
from typing import BinaryIO, cast

assert sys.platform == "win32"

LINGER = 0.25
PATIENCE = 2.0

CREATE_SUSPENDED = 0x4
KILL_ON_JOB_CLOSE = 0x2000
BASIC_ACCOUNTING_INFORMATION = 1
EXTENDED_LIMIT_INFORMATION = 9

kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
kernel32.CreateJobObjectW.restype = HANDLE
ntdll = ctypes.WinDLL("ntdll")


class BasicLimits(ctypes.Structure):
    _fields_ = (
        ("time_limits", c_int64 * 2),
        ("flags", DWORD),
        ("working_set_sizes", c_size_t * 2),
        ("active_process_limit", DWORD),
        ("affinity", c_size_t),
        ("classes", DWORD * 2),
    )


class ExtendedLimits(ctypes.Structure):
    _fields_ = (("basic", BasicLimits), ("io_counters", c_uint64 * 6), ("memory", c_size_t * 4))


class Accounting(ctypes.Structure):
    _fields_ = (
        ("times", c_int64 * 4),
        ("page_faults", DWORD),
        ("total_processes", DWORD),
        ("active_processes", DWORD),
        ("terminated_processes", DWORD),
    )


class Job:
    def __init__(self, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
        command = [_find(argv, cwd, env), *argv[1:]]
        self._lock = threading.Lock()
        self._job = HANDLE(_check(kernel32.CreateJobObjectW(None, None)))
        try:
            self._program = self._start(command, cwd, env)
        except BaseException:
            kernel32.CloseHandle(self._job)
            raise
        self.pid = self._program.pid
        pipes = self._program.stdin, self._program.stdout, self._program.stderr
        self.pipes = cast("tuple[BinaryIO, BinaryIO, BinaryIO]", pipes)
        threading.Thread(target=self._end_leftovers, name="segue-job", daemon=True).start()

    def wait(self, timeout: float | None) -> int | None:
        try:
            return self._program.wait(None if timeout is None else min(max(timeout, 0), 4e6))
        except subprocess.TimeoutExpired:
            return None

    def end(self, grace: float) -> None:
        """Windows has no SIGTERM, so there is no grace."""
        with self._lock:
            if not self._job:
                return
            _check(kernel32.TerminateJobObject(self._job, 1))
            # Bounded, because a dead process may be counted for as long as somebody has a handle to it.
            deadline = time.monotonic() + PATIENCE
            while self._is_active() and time.monotonic() < deadline:
                time.sleep(0.005)
            kernel32.CloseHandle(self._job)
            self._job = HANDLE()
        self._program.wait()

    def _start(self, command: list[str], cwd: str, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        limits = ExtendedLimits(BasicLimits(flags=KILL_ON_JOB_CLOSE))
        where = ctypes.byref(limits), ctypes.sizeof(limits)
        _check(kernel32.SetInformationJobObject(self._job, EXTENDED_LIMIT_INFORMATION, *where))
        # Suspended, so that it starts nothing before it is in the job. No console, so no Ctrl-C.
        flags = CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW
        pipe = subprocess.PIPE
        # cmd.exe reads its own line, and does not know the backslashes that quoting would put in it.
        line = f'"{command[0]}" /d /s /c "{command[4]}"' if command[1:-1] == ["/d", "/s", "/c"] else command
        program = subprocess.Popen(line, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, creationflags=flags)
        try:
            handle = HANDLE(int(vars(program)["_handle"]))
            _check(kernel32.AssignProcessToJobObject(self._job, handle))
            # Popen has closed the thread's handle, which ResumeThread would need.
            if status := ntdll.NtResumeProcess(handle):
                raise ctypes.WinError(ntdll.RtlNtStatusToDosError(status))
        except BaseException:
            with program:
                program.kill()
            raise
        return program

    def _is_active(self) -> bool:
        counts = Accounting()
        where = ctypes.byref(counts), ctypes.sizeof(counts)
        _check(kernel32.QueryInformationJobObject(self._job, BASIC_ACCOUNTING_INFORMATION, *where, None))
        return bool(counts.active_processes)

    def _end_leftovers(self) -> None:
        self._program.wait()
        time.sleep(LINGER)
        self.end(0)


def _find(argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> str:
    """CreateProcess alone would search Segue's PATH, and miss the `.cmd` shims that npm installs."""
    variables = {name.upper(): value for name, value in env.items()}
    extensions = variables.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").upper().split(";")
    name = argv[0]
    names = [name] if os.path.splitext(name)[1].upper() in extensions else [name + end for end in extensions]
    folders = [""] if os.path.dirname(name) else os.get_exec_path(variables)
    # Full paths, because `which` looks for a bare name in Segue's own directory first.
    paths = (os.path.join(cwd, folder, file) for folder in folders for file in names)
    program = next(filter(None, map(shutil.which, paths)), None)
    if program is None:
        raise OSError(errno.ENOENT, "Not found", os.path.join(cwd, name) if os.path.dirname(name) else name)
    if program.lower().endswith((".cmd", ".bat")) and set("".join(argv[1:])) & set("\r\n%&|<>^"):
        raise ValueError(f"cmd.exe runs {program}, and would act on a line break or %&|<>^ in its arguments")
    return program


def _check(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
