"""Processes as /proc shows them. Nothing here touches a process's memory, so nothing here hangs on it.

"Gone" is only ever the kernel's own word. Any other failure, such as a lack of descriptors, is an OSError.

These are read for each process of each job. psutil 7.2 takes 306 µs where `look` takes 26, and four or five times as
long as `real_uid` and `io_bytes`. Its `name()` reads a process's memory.
"""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..handles import Pid
from . import libc

TICKS = os.sysconf("SC_CLK_TCK")
PAGE = os.sysconf("SC_PAGE_SIZE")
NO_SESSION = 2**32 - 1
_GONE = (errno.ENOENT, errno.ESRCH, errno.ENODEV)
# A job can cause these, with a threaded cgroup or a path without end. They must not fail a look at everybody's jobs.
NOTHING_TO_READ = (*_GONE, errno.EOPNOTSUPP, errno.ENAMETOOLONG)


class Process(NamedTuple):
    pid: Pid
    parent: int
    name: str
    state: str
    cpu: float
    reaped_cpu: float
    memory: int
    threads: int
    terminal: bool

    @property
    def dead(self) -> bool:
        return self.state in "ZX" and self.threads <= 1


def read(path: str, most: int = sys.maxsize) -> bytes:
    """The content of a kernel file up to `most` bytes, or nothing if what it described is gone."""
    descriptor = None
    try:
        descriptor, content = os.open(path, os.O_RDONLY), bytearray()
        while chunk := os.read(descriptor, min(1 << 16, most - len(content))):
            content += chunk
        return bytes(content)  # a chunk is a large buffer cut down, and fragments the heap if it is kept
    except OSError as error:
        if error.errno not in NOTHING_TO_READ:
            raise
        return b""
    finally:
        if descriptor is not None:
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
        state=_state_of_threads(number) if field[0] == b"Z" and int(field[17]) > 1 else field[0].decode(),
        cpu=(int(field[11]) + int(field[12])) / TICKS,
        reaped_cpu=(int(field[13]) + int(field[14])) / TICKS,
        memory=int(field[21]) * PAGE,
        threads=int(field[17]),
        terminal=field[4] != b"0",
    )


def _state_of_threads(number: int) -> str:
    """A process whose first thread has exited shows as a zombie, whatever its other threads do."""
    stats = [read(f"/proc/{number}/task/{thread}/stat") for thread in _listing(f"/proc/{number}/task")]
    states = {stat.rpartition(b") ")[2][:1].decode() for stat in stats}
    return next((state for state in "DRSTt" if state in states), "Z")


def _listing(path: str) -> list[str]:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        return os.listdir(path)
    return []


def find(pid: Pid) -> Process | None:
    process = look(pid.number)
    return process if process and process.pid == pid else None


def alive(pid: Pid) -> bool:
    process = find(pid)
    return bool(process and not process.dead)


def numbers() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def inodes() -> dict[int, int]:
    """Of each process's folder. A number that is reused gets a new one."""
    with os.scandir("/proc") as entries:
        return {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}


def look_at(numbers: Iterable[int]) -> list[Process]:
    return [process for process in map(look, numbers) if process]


def everyone() -> list[Process]:
    return look_at(numbers())


def one_by_one() -> Iterator[Process]:
    """Python keeps much of the memory that a table of a full node has once taken."""
    return filter(None, map(look, numbers()))


def ancestors(process: Process) -> Iterator[Process]:
    """From the parent upwards. A parent that is younger than its child is a reused number, and ends the chain."""
    while (parent := look(process.parent)) and parent.pid.start <= process.pid.start:
        yield parent
        process = parent


def children(number: int) -> list[int] | None:
    """None unless the kernel lists some, and the same ones twice. psutil's looks at every process."""

    def listed() -> list[bytes]:
        return b"".join(read(f"/proc/{number}/task/{thread}/children") for thread in threads(number)).split()

    # A list in whose middle one child is reaped can skip another. The next list then lacks the one that was reaped.
    return list(map(int, first)) if (first := listed()) and first == listed() else None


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


def oom_score(number: int) -> int:
    return int(read(f"/proc/{number}/oom_score_adj") or 0)


def threads(number: int) -> list[int]:
    return [int(name) for name in _listing(f"/proc/{number}/task")]


def io_bytes(number: int) -> int:
    """Read and written, on files, pipes and sockets."""
    with contextlib.suppress(PermissionError):  # it is exiting
        return sum(map(int, read(f"/proc/{number}/io").split()[1:4:2]))
    return 0


def link(number: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{number}/{name}")
    except OSError as error:
        if error.errno not in (*NOTHING_TO_READ, errno.EACCES):
            raise
        return ""


def open_files(number: int) -> Iterator[str]:
    """From the highest descriptor down, so a search for a socket ends early."""
    for name in reversed(_listing(f"/proc/{number}/fd")):
        yield link(number, f"fd/{name}")


def executable_name(number: int) -> str:
    return link(number, "exe").removesuffix(" (deleted)").rpartition("/")[2]


def started_at(process: Process) -> float:
    """On the monotonic clock, and up to a tick early."""
    return process.pid.start / TICKS - time.clock_gettime(time.CLOCK_BOOTTIME) + time.monotonic()


def await_sleep(pid: Pid, seconds: float = 5) -> None:
    """Until it has dealt with its input, or is gone. Raises TimeoutError."""
    deadline = time.monotonic() + seconds
    while (process := find(pid)) and process.state in "RD":
        if time.monotonic() > deadline:
            raise TimeoutError(f"process {pid.number} does not come to rest")
        time.sleep(0.0005)


def pidfd_by_number(number: int) -> int | None:
    """None if no process has that number. A thread may."""
    try:
        return libc.pidfd_open(number)
    except OSError as error:
        if error.errno not in (*_GONE, errno.EINVAL):
            raise
        return None


def open_pidfd(pid: Pid) -> int | None:
    """None if it is gone."""
    with contextlib.ExitStack() as unless_returned:
        if (pidfd := pidfd_by_number(pid.number)) is not None:
            unless_returned.callback(os.close, pidfd)
            if find(pid):  # only now is it certain which process the descriptor names
                unless_returned.pop_all()
                return pidfd
    return None


def incarnation() -> str:
    """Changes when this node, or the container that stands for it, is booted."""
    init = look(1)
    return f"{read('/proc/sys/kernel/random/boot_id').decode().strip()}/{init.pid.start if init else 0}"
