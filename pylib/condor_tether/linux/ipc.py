"""SysV IPC objects and /dev/shm files, which outlive the processes that made them."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Collection, Iterator

from ..handles import IpcObject
from . import libc, peeking, processes

SHM = "/dev/shm"
_GETPID = 11
# A file's name comes last in its row, and may have any byte but a newline.
_MAPPED = re.compile(rb"^(?:[^ \n]+ ){4}([0-9]+) +/dev/shm/", re.MULTILINE)


def files_of(uid: int) -> list[IpcObject]:
    found = []
    with contextlib.suppress(FileNotFoundError):
        for entry in os.scandir(SHM):
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                if status.st_uid == uid and stat.S_ISREG(status.st_mode):
                    found.append(IpcObject("file", entry.path, status.st_ino))
    return found


def owned_by(uid: int) -> list[IpcObject]:
    return [found for found, row in _sysv() if row["cuid"] == uid] + files_of(uid)


def used_by(numbers: Collection[int], candidates: list[IpcObject], seconds: float) -> list[IpcObject]:
    """Those that one of the processes made, used last, or has open or mapped."""
    wanted, users = set(candidates), set(numbers)
    used = [found for found, row in _sysv() if found in wanted and _users(found, row) & users]
    files = [found for found in candidates if found.kind == "file"]
    return used + (_open_files(numbers, files, seconds)[0] if files else [])


def in_use(found: IpcObject, uid: int) -> bool:
    """Whether any process may still use it. In doubt, it does."""
    if found.kind == "file":
        used, all_seen = _open_files(processes.numbers(), [found], 10)
        return bool(used) or not all_seen
    if found.kind == "shm":
        return any(row["nattch"] for other, row in _sysv() if other == found)
    # The kernel does not know who else has a semaphore's or a queue's id.
    shared = any(row["perms"] % 100 for other, row in _sysv() if other == found)
    return shared or any(processes.real_uid(number) == uid for number in processes.numbers())


def _sysv() -> Iterator[tuple[IpcObject, dict[str, int]]]:
    for kind in ("shm", "sem", "msg"):
        lines = processes.read(f"/proc/sysvipc/{kind}").decode().splitlines()
        for line in lines[1:]:
            values = line.split()
            yield IpcObject(kind, values[1]), dict(zip(lines[0].split(), map(int, values)))


def _users(found: IpcObject, row: dict[str, int]) -> set[int]:
    if found.kind != "sem":
        return {row[column] for column in ("cpid", "lspid", "lrpid") if column in row}
    try:
        return {libc.call("semctl", int(found.name), 0, _GETPID)}
    except OSError:
        return set()


def _open_files(numbers: Collection[int], files: list[IpcObject], seconds: float) -> tuple[list[IpcObject], bool]:
    """By inode for mappings, since sem_open renames its file. Also whether every process could be looked into."""
    maps = peeking.peek("maps", numbers, seconds, keep=lambda content: b" ".join(set(_MAPPED.findall(content))))
    mapped = {int(inode) for inodes in maps.values() for inode in inodes.split()}
    opened = {path for number in numbers for path in processes.open_files(number) if path.startswith(SHM)}
    return [file for file in files if file.inode in mapped or file.name in opened], len(maps) == len(set(numbers))
