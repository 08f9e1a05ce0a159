"""The source's side of a login: a connection's socket, and the process that holds it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ...client.channel import MARKER
from ...condor import starters
from ...linux import holdings, namespaces, peeking, processes, sockets
from ...linux.sockets import Connection
from ...ownership.actions import FindOwner, FindSocket
from ...ownership.facts import Socket, SocketOwner
from ...tasks import offload
from ..host import Host
from .runs import RunFinder
from .sweep import sighting_of


class ConnectionFinder:
    def __init__(self, host: Host, runs: RunFinder) -> None:
        self._host, self._runs = host, runs

    async def find_socket(self, asked: FindSocket) -> Socket | None:
        """A user's own namespace can hold any address, so the host's is searched first."""
        connection = Connection.parse(asked.connection)
        socket = sockets.client_end(connection)
        return socket if socket or asked.within == [] else await offload(_in_other_namespaces, connection, asked)

    async def find_owner(self, asked: FindOwner) -> SocketOwner | None:
        return await offload(self._owner, asked)

    def _owner(self, asked: FindOwner) -> SocketOwner | None:
        socket = asked.socket
        # An ssh client is nearly always one of the newest processes.
        newest_first = sorted(processes.numbers(), reverse=True) if socket.inode else []
        owners = (n for n in newest_first if processes.real_uid(n) == socket.uid and sockets.held_by(socket, n))
        if not (process := processes.look(next(owners, 0))):
            return None
        above = starters.starter_above(process, self._host.master)
        holder = holdings.first_to_hold(asked.holdings, process, self._host.cgroup_path(process.pid.number))
        seen = sighting_of(self._host, process)
        if not (above or holder or seen.login) and seen.uid in asked.marked_uids:
            seen = replace(seen, marker=peeking.variable(MARKER, [process.pid.number]).get(process.pid.number, ""))
        owner = SocketOwner(seen, holder, self._runs.describe(above) if above else None)
        # What was read of a process that has exited meanwhile says nothing.
        return owner if processes.alive(process.pid) else None


def _in_other_namespaces(connection: Connection, asked: FindSocket) -> Socket | None:
    numbers = processes.numbers() if asked.within is None else [n for it in asked.within for n in holdings.numbers(it)]
    for members in namespaces.foreign(numbers).values():
        if socket := namespaces.inside(members[0], partial(sockets.client_end, connection)):
            return replace(socket, foreign=True)
    return None
