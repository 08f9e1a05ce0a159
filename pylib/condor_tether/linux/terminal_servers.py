"""tmux and screen servers that others can reach, and what may have been started through them."""

from __future__ import annotations

import re

from ..handles import Holding, Pid
from . import descriptors, holdings, mounts, processes, sockets, sshd
from .processes import Process

_EXECUTABLE = re.compile(r"tmux|screen(-[0-9.]+)?")


def may_be_one(name: str) -> bool:
    """By the name of a process, which is cheap to read."""
    return name.lower().startswith(("tmux", "screen"))


def joinable(holding: Holding) -> dict[Pid, float]:
    """Each such server and all below it, with the time when it began.

    What was detached from one of its windows is known only by the server's audit session and by being younger.
    """
    named = (number for number in holdings.numbers(holding) if may_be_one(processes.name_of(number)))
    if not (servers := processes.look_at(filter(_is_reachable_server, named))):
        return {}
    members = holdings.members(holding)
    inside, found = {process.pid for process in members}, {}
    for process in members:
        if through := [server for server in servers if _may_come_through(server, process, inside)]:
            found[process.pid] = min(map(processes.started_at, through))
    return found


def _is_reachable_server(number: int) -> bool:
    if not _EXECUTABLE.fullmatch(processes.executable_name(number)):
        return False
    table = sockets.unix_table(number)
    own = [table[inode] for inode in descriptors.of(number).sockets.values() if inode in table]
    return any(socket.listens and not mounts.is_private(number, socket.path) for socket in own)


def _may_come_through(server: Process, process: Process, inside: set[Pid]) -> bool:
    line = [process, *processes.ancestors(process)]
    if any(each.pid == server.pid for each in line):
        return True
    if sshd.root_above(process) or sshd.is_privileged(process):
        return False
    beside = processes.audit_session(process.pid.number) == processes.audit_session(server.pid.number)
    return beside and not any(each.pid in inside and each.pid.start < server.pid.start for each in line)
