"""`python -m condor_tether.linux.refusal PID START TEXT` shows the text to a login's user, and ends the login.

sshd drops PAM's messages when it runs a command, unless the session fails, which an optional module cannot cause. So
the login is traced until it executes the user's shell. The text goes to that process's standard error before its first
instruction. It prints a line once it is attached. However it exits, the kernel kills all that it traces.
"""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import sys

from ..handles import Pid
from . import libc, processes

_CONT, _SEIZE = 7, 0x4206
_FORK, _VFORK, _CLONE, _EXEC, _EXITKILL = 0x2, 0x4, 0x8, 0x10, 0x100000
_EVENT_EXEC, _WALL = 4, 0x40000000
# A login that only forwards ports never executes anything.
SECONDS = 3


def refuse(root: Pid, text: str) -> None:
    if processes.alive(root):
        libc.call("ptrace", _SEIZE, root.number, 0, _FORK | _VFORK | _CLONE | _EXEC | _EXITKILL)
        signal.alarm(SECONDS)
        print(flush=True)
        with contextlib.suppress(ChildProcessError):
            _trace(text)


def _trace(text: str) -> None:
    while True:
        number, status = os.waitpid(-1, _WALL)
        if not os.WIFSTOPPED(status):
            continue
        event = status >> 16
        if event == _EVENT_EXEC and processes.real_uid(number):
            _tell(number, text)
            os.kill(number, signal.SIGKILL)  # a tracee's number cannot be reused until we reap it
        else:
            with contextlib.suppress(ProcessLookupError):
                libc.call("ptrace", _CONT, number, 0, 0 if event else os.WSTOPSIG(status))


def _tell(number: int, text: str) -> None:
    path = f"/proc/{number}/fd/2"
    with contextlib.suppress(OSError):
        if stat.S_ISFIFO(os.stat(path).st_mode) or os.readlink(path).startswith("/dev/pts/"):
            descriptor = os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
            os.write(descriptor, f"{text}\n".encode())
            os.close(descriptor)


if __name__ == "__main__":
    refuse(Pid(int(sys.argv[1]), int(sys.argv[2])), sys.argv[3])
