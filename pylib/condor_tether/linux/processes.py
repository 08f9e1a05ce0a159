"""Processes as /proc shows them. Nothing here touches a process's memory, so nothing here hangs on it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..pids import Pid
from . import libc

TICKS = os.sysconf("SC_CLK_TCK")
PAGE = os.sysconf("SC_PAGE_SIZE")
NO_SESSION = 2**32 - 1


class Process(NamedTuple):
    pid: Pid
    parent: int
    name: str
    state: str
    cpu: float
    reaped_cpu: float
    memory: int
    threads: int

    @property
    def dead(self) -> bool:
        """A process whose first thread has exited shows as a zombie while its other threads run."""
        return self.state in "ZX" and self.threads <= 1


def read(path: str) -> bytes:
    """The content of a kernel file, or nothing if what it described is gone."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        content = b""
        while chunk := os.read(descriptor, 1 << 16):
            content += chunk
        return content
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def look(number: int) -> Process | None:
    head, _, tail = read(f"/proc/{number}/stat").rpartition(b") ")
    if not tail:
        return None
    field = tail.split(None, 22)
    return Process(
        pid=Pid(number, int(field[19])),
        parent=int(field[1]),
        name=os.fsdecode(head.partition(b"(")[2]),
        state=field[0].decode(),
        cpu=(int(field[11]) + int(field[12])) / TICKS,
        reaped_cpu=(int(field[13]) + int(field[14])) / TICKS,
        memory=int(field[21]) * PAGE,
        threads=int(field[17]),
    )


def find(pid: Pid) -> Process | None:
    process = look(pid.number)
    return process if process and process.pid == pid else None


def alive(pid: Pid) -> bool:
    process = find(pid)
    return bool(process and not process.dead)


def numbers() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def look_at(numbers: Iterable[int]) -> list[Process]:
    return [process for process in map(look, numbers) if process]


def everyone() -> list[Process]:
    return look_at(numbers())


def ancestors(process: Process) -> Iterator[Process]:
    """From the parent upwards. A parent that is younger than its child is a reused number, and ends the chain."""
    while (parent := look(process.parent)) and parent.pid.start <= process.pid.start:
        yield parent
        process = parent


def descendants(roots: Iterable[Pid], table: list[Process]) -> list[Process]:
    """The roots that are in the table, and all below them."""
    wanted = set(roots)
    children: dict[int, list[Process]] = {}
    for process in table:
        if process.pid not in wanted:
            children.setdefault(process.parent, []).append(process)
    found = [process for process in table if process.pid in wanted]
    for parent in found:
        found += [child for child in children.pop(parent.pid.number, []) if child.pid.start >= parent.pid.start]
    return found


def name_of(number: int) -> str:
    return os.fsdecode(read(f"/proc/{number}/comm")[:-1])


def real_uid(number: int) -> int | None:
    fields = read(f"/proc/{number}/status").partition(b"\nUid:")[2].split(None, 1)
    return int(fields[0]) if fields else None


def audit_session(number: int) -> int:
    """pam_loginuid gives each login one. It is inherited, and no user can shed it."""
    return int(read(f"/proc/{number}/sessionid") or NO_SESSION)


def io_bytes(number: int) -> int:
    """Read and written, on files, pipes and sockets."""
    return sum(map(int, read(f"/proc/{number}/io").split()[1:4:2]))


def link(number: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{number}/{name}")
    except OSError:
        return ""


def open_files(number: int) -> Iterator[str]:
    """From the highest descriptor down, so a search for a socket ends early."""
    with contextlib.suppress(OSError):
        for name in reversed(os.listdir(f"/proc/{number}/fd")):
            yield link(number, f"fd/{name}")


def open_pidfd(pid: Pid) -> int | None:
    try:
        pidfd = libc.pidfd_open(pid.number)
    except ProcessLookupError:
        return None
    except OSError:
        if find(pid):
            raise
        return None  # the number is now a thread's
    # Only now is it certain which process the descriptor names.
    if find(pid):
        return pidfd
    os.close(pidfd)
    return None


def send(pid: Pid, *signals: int) -> None:
    pidfd = open_pidfd(pid)
    if pidfd is not None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            for signal in signals:
                libc.pidfd_send_signal(pidfd, signal)
        os.close(pidfd)


def incarnation() -> str:
    """Changes when this node, or the container that stands for it, is booted."""
    init = look(1)
    return f"{read('/proc/sys/kernel/random/boot_id').decode().strip()}/{init.pid.start if init else 0}"
