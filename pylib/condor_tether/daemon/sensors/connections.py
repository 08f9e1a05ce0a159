"""The source's side of a login: a connection's socket, and the process that holds it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...client.channel import MARKER
from ...condor import starters
from ...linux import doors, holdings, namespaces, peeking, processes, sockets, sshd
from ...linux.processes import Process
from ...linux.sockets import Connection
from ...ownership.actions import FindOwner, FindSocket
from ...ownership.facts import Access, Socket, SocketOwner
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
        if not (process := next(_holders_of(asked.socket), None)):
            return None
        process, access = _access(process, asked.socket)
        above = starters.starter_above(process, self._host.master)
        holder = holdings.first_to_hold(asked.holdings, process, self._host.cgroup_path(process.pid.number))
        seen = sighting_of(self._host, process)
        if not (above or holder or seen.login) and seen.uid in asked.marked_uids:
            seen = replace(seen, marker=peeking.variable(MARKER, [process.pid.number]).get(process.pid.number, ""))
        servers = [doors.started_at(each) for each in processes.ancestors(process) if doors.is_server(each)]
        starter = self._runs.describe(above) if above and asked.with_starter else None
        owner = SocketOwner(seen, holder, starter, access, doors.started_at(process), min(servers, default=None))
        # What was read of a process that has exited meanwhile says nothing.
        return owner if processes.alive(process.pid) else None


def _holders_of(socket: Socket) -> Iterator[Process]:
    # An ssh client is nearly always one of the newest processes.
    newest_first = sorted(processes.numbers(), reverse=True) if socket.inode else []
    owners = (n for n in newest_first if processes.real_uid(n) == socket.uid and sockets.held_by(socket, n))
    return filter(None, map(processes.look, owners))


def _access(process: Process, socket: Socket) -> tuple[Process, Access]:
    """A master that persists forks twice, and its first process keeps the socket as a client of the last."""
    settled = doors.settles(process)
    if doors.is_master(process.pid.number):
        return process, Access.MASTER
    if process.name != doors.CLIENT:
        return process, Access.FORWARD if sshd.login_above(process) else Access.OTHER
    if doors.count_sockets(process.pid.number) == 1:
        return process, Access.CLIENT if settled else Access.MASTER
    settled = all([settled, *map(doors.settles, _holders_of(socket))])
    holders = list(_holders_of(socket))
    if master := next((each for each in holders if doors.is_master(each.pid.number)), None):
        return master, Access.MASTER
    return next(iter(holders), process), Access.CLIENT if settled else Access.MASTER


def _in_other_namespaces(connection: Connection, asked: FindSocket) -> Socket | None:
    numbers = processes.numbers() if asked.within is None else [n for it in asked.within for n in holdings.numbers(it)]
    for members in namespaces.foreign(numbers).values():
        if socket := namespaces.inside(members[0], partial(sockets.client_end, connection)):
            return replace(socket, foreign=True)
    return None
