"""The ways by which others can start processes through a job's own: an ssh master, and a tmux or screen server."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable

from ..handles import Holding, Pid
from ..ownership.actions import Strangers
from . import holdings, processes, sshd
from .processes import Process

CLIENT = "ssh"
SETTLE_SECONDS = 0.5
# A master binds to its ControlPath plus a random ending, and the kernel goes on showing that name.
_CONTROL_SOCKET = re.compile(r".+\.[0-9A-Za-z]{16}")
_SCRATCH = re.compile(r"/dir_([0-9]+)/")
_ANNEXS_OWN = re.compile(r"/condor-tether-[^/]+/inside/")
_UNIX_LISTENS, _TCP_LISTENS = b"00010000", b"0A"


def started_at(process: Process) -> float:
    """On the monotonic clock, and up to a tick early."""
    return process.pid.start / processes.TICKS - time.clock_gettime(time.CLOCK_BOOTTIME) + time.monotonic()


def settles(process: Process) -> bool:
    """Wait until it has dealt with its input. ssh opens its control socket when it reads that the login is accepted."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while (now := processes.find(process.pid)) and now.state in "RD":
        if time.monotonic() > deadline:
            return False
        time.sleep(0.0005)
    return True


def is_master(number: int) -> bool:
    """Whether it has a control socket within the reach of the user's other processes."""
    sockets = _sockets_of(number)
    paths = _listening_paths(number, sockets) if len(sockets) > 1 else []
    return any(_CONTROL_SOCKET.fullmatch(path) and not _is_private(number, path) for path in paths)


def count_sockets(number: int) -> int:
    return len(_sockets_of(number))


def any_master_in(holding: Holding) -> bool:
    """Or a client that forwards a port, over which others can reach an sshd just as well."""

    def clients() -> list[Process]:
        return processes.look_at(n for n in holdings.numbers(holdings.trace(holding)) if processes.name_of(n) == CLIENT)

    if not all(map(settles, clients())):
        return True
    # Listed again, because a master that persists forks and leaves.
    return any(is_master(client.pid.number) or _listens_on_tcp(client.pid.number) for client in clients())


def is_server(process: Process) -> bool:
    """Of tmux or screen, and within the reach of the user's other processes."""
    if not _is_named_like_a_server(process.name):
        return False
    paths = _listening_paths(process.pid.number, _sockets_of(process.pid.number))
    return not (paths and all(_is_private(process.pid.number, path) for path in paths))


class StrangerFinder:
    """Finds a holding's processes that others may have started. It remembers the servers that have been moved out."""

    def __init__(self, wanted: Strangers) -> None:
        self._wanted = wanted
        self._servers: set[Pid] = set()
        self._since_by_session: dict[int, float] = {}  # of the servers

    def find(self, holding: Holding) -> list[Pid]:
        wanted, numbers = self._wanted, holdings.numbers(holding)
        for process in processes.look_at(n for n in numbers if _is_named_like_a_server(processes.name_of(n))):
            if started_at(process) <= wanted.until and is_server(process):
                self._servers.add(process.pid)
                session, since = processes.audit_session(process.pid.number), max(started_at(process), wanted.since)
                self._since_by_session[session] = min(since, self._since_by_session.get(session, since))
        members = holdings.members(holding) if wanted.root or self._servers else []
        inside = {process.pid for process in members}
        return [process.pid for process in members if self._is_stranger(process, inside)]

    def sessions(self) -> set[int | None]:
        """The audit sessions that are no longer the job's alone."""
        return {self._wanted.session, *self._since_by_session}

    def _is_stranger(self, process: Process, inside: set[Pid]) -> bool:
        wanted, line = self._wanted, [process, *processes.ancestors(process)]
        if any(each.pid in self._servers for each in line):
            return True
        session, login = processes.audit_session(process.pid.number), sshd.root_above(process)
        login = process if sshd.is_privileged(process) else login
        if wanted.root and (login.pid == wanted.root if login else wanted.session in (None, session)):
            since = wanted.since
        elif not login and session in self._since_by_session:  # it may have been detached from one of the windows
            since = self._since_by_session[session]
        else:
            return False
        own = (each for each in line if each.pid in inside and not _is_sshds(each))
        return not any(started_at(each) + 1 / processes.TICKS < since for each in own)


def _is_sshds(process: Process) -> bool:
    return process.name in sshd.NAMES


def _is_named_like_a_server(name: str) -> bool:
    return name in ("tmux", "tmux: server") or name.lower().partition("-")[0] == "screen"


def _sockets_of(number: int) -> set[bytes]:
    return {name[8:-1].encode() for name in processes.open_files(number) if name.startswith("socket:[")}


def _rows(number: int, table: str, columns: int) -> Iterable[list[bytes]]:
    rows = (row.split(None, columns - 1) for row in processes.read(f"/proc/{number}/net/{table}").split(b"\n")[1:])
    return (row for row in rows if len(row) == columns)


def _listening_paths(number: int, sockets: set[bytes]) -> list[str]:
    return [os.fsdecode(row[7]) for row in _rows(number, "unix", 8) if row[3] == _UNIX_LISTENS and row[6] in sockets]


def _listens_on_tcp(number: int) -> bool:
    sockets = _sockets_of(number)
    rows = (row for table in ("tcp", "tcp6") for row in _rows(number, table, 11)) if len(sockets) > 1 else ()
    return any(row[3] == _TCP_LISTENS and row[9] in sockets for row in rows)


def _is_private(number: int, path: str) -> bool:
    """In a job's scratch folder, or in a /tmp that only the job sees."""
    path = os.path.join(processes.link(number, "cwd"), path)
    mounts = [line.split()[3:5] for line in os.fsdecode(processes.read(f"/proc/{number}/mountinfo")).splitlines()]
    above = [(source, point) for source, point in reversed(mounts) if path.startswith(point.rstrip("/") + "/")]
    source, point = max(above, key=lambda mount: len(mount[1]), default=("/", "/"))
    names = f"{path}\n{source}/{path[len(point) :]}"
    in_scratch = any(processes.name_of(int(starter)) == "condor_starter" for starter in _SCRATCH.findall(names))
    if not (in_scratch or _ANNEXS_OWN.search(names)) or ".." in (parts := path.split("/")):
        return False
    return not any(os.path.islink(f"/proc/{number}/root{'/'.join(parts[:n])}") for n in range(2, len(parts)))
