"""The sockets and pipes that a process holds."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import NamedTuple

from . import processes

STDIO = (0, 1, 2)


class Descriptors(NamedTuple):
    """Each is an inode, by the descriptor's number."""

    sockets: dict[int, int]
    reads: dict[int, int]  # pipes
    writes: dict[int, int]

    @property
    def stdio(self) -> set[int]:
        return {kind[number] for kind in self for number in STDIO if number in kind}


def of(number: int) -> Descriptors:
    found, folder = Descriptors({}, {}, {}), f"/proc/{number}/fd"
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        for name in os.listdir(folder):
            kind, _, inode = processes.link(number, f"fd/{name}").partition(":[")
            if kind == "socket":
                found.sockets[int(name)] = int(inode[:-1])
            elif kind == "pipe":
                with contextlib.suppress(FileNotFoundError):
                    is_input = os.lstat(f"{folder}/{name}").st_mode & stat.S_IRUSR
                    (found.reads if is_input else found.writes)[int(name)] = int(inode[:-1])
    return found
