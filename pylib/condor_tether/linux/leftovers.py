"""Find what outlives a job's processes: SysV IPC objects, /dev/shm files and named network namespaces."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Collection, Iterator

from ..handles import Holding, IpcObject
from . import holdings, libc, namespaces, peeking, processes

Held = tuple[list[IpcObject], list[str]]  # with the names of network namespaces
PEEK_SECONDS = 0.1
SHM = "/dev/shm"
_GETPID = 11
# A file's name comes last in its row, and may have any byte but a newline.
_MAPPED = re.compile(rb"^(?:[^ \n]+ ){4}([0-9]+) +/dev/shm/", re.MULTILINE)


def held_by(holding: Holding, uid: int, older: list[IpcObject]) -> Held:
    """Only the living can show what they hold. What the user had before the annex was made is not the job's."""
    before = set(older)
    new = [found for found in ipc_of(uid) if found not in before]
    objects = used_by(holdings.numbers(holding), new, PEEK_SECONDS) if new else []
    used = namespaces.foreign(holdings.numbers(holding)) if (named := namespaces.named()) else {}
    return objects, [named[namespace] for namespace in used if namespace in named]


def still_there(objects: list[IpcObject], uid: int) -> dict[IpcObject, bool]:
    """Each with whether some process may still use it."""
    left = set(ipc_of(uid))
    return {found: in_use(found, uid) for found in objects if found in left}


def ipc_of(uid: int) -> list[IpcObject]:
    owned = [found for found, row in _sysv() if row["cuid"] == uid]
    with contextlib.suppress(FileNotFoundError):
        for entry in os.scandir(SHM):
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                if status.st_uid == uid and stat.S_ISREG(status.st_mode):
                    owned.append(IpcObject("file", entry.path, status.st_ino))
    return owned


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
