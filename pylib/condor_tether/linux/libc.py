"""The system calls that some builds of Python do not wrap."""

from __future__ import annotations

import ctypes
import os
from typing import Callable

_libc = ctypes.CDLL(None, use_errno=True)
_PIDFD_OPEN = 434  # on every architecture that HTCondor runs on
_M_ARENA_MAX = -8
CLONE_NEWNET = 0x40000000


def call(function: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def use_one_heap() -> None:
    """glibc would give each short-lived thread an arena of its own, and keep what is freed in them."""
    _libc.mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    _libc.malloc_trim(0)


# conda-forge's Python 3.9, which stands in for EL9's in the tests, is built without the pidfd calls.
pidfd_open: Callable[[int], int] = getattr(os, "pidfd_open", lambda pid: call("syscall", _PIDFD_OPEN, pid, 0))
