"""Hear from the kernel, by fanotify, when certain programs are started. It holds nobody up."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterable

from . import libc

_CLOEXEC_NONBLOCK, _MARK_ADD, _OPEN_EXEC, _AT_FDCWD = 0x3, 0x1, 0x1000, -100
_EVENT = struct.Struct("=I B x H Q i i")


class ExecWatch:
    def __init__(self) -> None:
        """Raises OSError."""
        self.descriptor = libc.call("fanotify_init", _CLOEXEC_NONBLOCK, os.O_RDONLY | os.O_CLOEXEC)
        self._inodes: dict[str, int] = {}

    def cover(self, paths: Iterable[str]) -> bool:
        """Returns whether one of the files was not watched until now, as after an upgrade."""
        before = dict(self._inodes)
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                if (inode := os.stat(path).st_ino) != self._inodes.get(path):
                    libc.call("fanotify_mark", self.descriptor, _MARK_ADD, _OPEN_EXEC, _AT_FDCWD, os.fsencode(path))
                    self._inodes[path] = inode
        return self._inodes != before

    def starts(self) -> list[tuple[int, str]]:
        """Each process's number and program, since the last call. Raises OSError if some were lost."""
        found, lost = [], False
        with contextlib.suppress(BlockingIOError):
            while events := os.read(self.descriptor, 32 * _EVENT.size):
                for *_, file, number in _EVENT.iter_unpack(events):
                    lost = lost or file < 0
                    if file >= 0:
                        # One in a pid namespace that is not below ours has no number here, and is another host's.
                        found += [(number, os.path.basename(os.readlink(f"/proc/self/fd/{file}")))] if number else []
                        os.close(file)
        if lost:
            raise OSError("the kernel's queue of program starts has overflowed")
        return found
