"""The source's side of a login: a connection's socket, and the processes that stand behind it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable
from dataclasses import replace

from ...client.channel import MARKER
from ...condor import starters
from ...handles import Holding, Pid
from ...linux import (
    cgroups,
    descriptors,
    holdings,
    mounts,
    namespaces,
    peeking,
    processes,
    sockets,
    ssh_clients,
    sshd,
    terminal_servers,
)
from ...linux.processes import Process
from ...linux.sockets import Connection
from ...ownership.model.actions import FindJoinable, FindOpener, FindSocket
from ...ownership.model.facts import About, Joinable, Party, Program, Socket
from ...tasks import offload
from ..host import Host
from .runs import RunFinder
from .sweep import sighting_of

# ssh forks as it becomes a daemon, and clients come and go, so a look may have to be repeated.
LOOKS = 4
LONGEST_CHAIN = 32


class ConnectionFinder:
    def __init__(self, host: Host, runs: RunFinder) -> None:
        self._host, self._runs = host, runs

    async def find_socket(self, asked: FindSocket) -> Socket | None:
        """A user's own namespace can hold any address, so the host's is searched first."""
        # Conntrack comes first: a container may have been given the very port that a socket of the host's has.
        connection = sockets.before_nat(Connection.parse(asked.connection))
        socket = sockets.client_end(connection)
        return socket if socket or asked.within == [] else await offload(_in_other_namespaces, connection, asked)

    def find_opener(self, asked: FindOpener) -> Party | None:
        opener = None
        for _ in range(LOOKS if asked.socket.inode else 0):
            with contextlib.suppress(ssh_clients.Changed):
                opener = _Look(self._host, self._runs, asked).opener()
                if opener and Party() not in opener.everyone():
                    break
        return opener

    def find_joinable(self, asked: FindJoinable) -> Joinable:
        found = terminal_servers.joinable(holdings.trace(asked.holding))
        return Joinable(found, bool(found) and _is_elsewhere(asked.uid, asked.all_held))


class _Look:
    def __init__(self, host: Host, runs: RunFinder, asked: FindOpener) -> None:
        self._host, self._asked, self._snapshot = host, asked, ssh_clients.Snapshot(asked.socket.uid)
        self._describe_starter = functools.cache(lambda pid: (it := processes.find(pid)) and runs.describe(it))
        self._joinable = functools.cache(lambda name: terminal_servers.joinable(holdings.trace(asked.holdings[name])))
        self._met: set[Pid] = set()
        self._markers: dict[int, str] = {}

    def opener(self) -> Party | None:
        if not (process := self._snapshot.holder_of(self._asked.socket.inode)):
            return None
        party = self._party(process)
        if party.program is Program.SSH:
            ends = self._snapshot.ends(process.pid.number)
            others = (ends.other_sockets | ends.other_inputs) - {self._asked.socket.inode}
            # A master holds its clients' input and output.
            for client in self._snapshot.clients_at({*ends.accepted.values()}).values() if others else ():
                others -= self._snapshot.descriptors(client.pid.number).stdio
            party = replace(party, has_other_connections=bool(others) or self._snapshot.talks_on_stdio(process))
        # What was read of a process that has exited meanwhile says nothing.
        return party if processes.alive(process.pid) else None

    def _party(self, process: Process, depth: int = 0, is_client: bool = False) -> Party:
        if depth > LONGEST_CHAIN:
            raise OSError("its chain of proxies and masters is too long")
        self._met.add(process.pid)
        number, party = process.pid.number, self._whose(process)
        if (served := self._snapshot.served_by(process)) and served.pid not in self._met:
            party = replace(party, serves=self._party(served, depth + 1))
            if not processes.alive(served.pid):
                raise ssh_clients.Changed
        if is_client or party.program is Program.SSHD:
            return party
        ends = self._snapshot.ends(number)
        party = replace(party, forwards_ports=ends.forwards_ports and party.program is Program.SSH)
        if not ends.control_paths:
            return party
        is_reachable = not all(mounts.is_private(number, path) for path in ends.control_paths)
        party = replace(party, is_master=True, is_reachable=is_reachable)
        if is_reachable and self._asked.question.about is About.OPENER:
            return party
        return replace(party, has_command=ssh_clients.has_command(number), clients=self._clients(process, ends, depth))

    def _clients(self, master: Process, ends: ssh_clients.Ends, depth: int) -> list[Party]:
        found = self._snapshot.clients_at({*ends.accepted.values()} - {0})
        self._markers.update(peeking.variable(MARKER, [client.pid.number for client in found.values()]))
        parties = {end: self._party(client, depth + 1, is_client=True) for end, client in found.items()}
        parties = {end: party for end, party in parties.items() if processes.alive(found[end].pid)}
        # By the time that it sleeps, the master has closed the connections of those that have left, and told sshd.
        processes.await_sleep(master.pid)
        still_open = {*descriptors.of(master.pid.number).sockets.values()}
        unknown = [Party() for end, far_end in ends.accepted.items() if far_end not in parties and end in still_open]
        return [*parties.values(), *unknown]

    def _whose(self, process: Process) -> Party:
        asked, number = self._asked, process.pid.number
        holder = holdings.first_to_hold(asked.holdings, process, self._host.cgroup_path(number))
        party, above = Party(ssh_clients.program_of(number), holder), list(processes.ancestors(process))
        starter = starters.starter_above(process, self._host.master) if holder not in asked.current else None
        root = sshd.root_above(process)
        if asked.question.about is not About.OPENER or not (holder or starter or root):
            marker = self._markers if number in self._markers else peeking.variable(MARKER, [number])
            party = replace(party, marker=marker.get(number))
        if holder not in asked.current:
            seen = replace(sighting_of(self._host, process), marker=party.marker or "")
            party = replace(party, seen=seen, starter=self._describe_starter(starter.pid) if starter else None)
        if root and (asked.question.relayed or party.program is not Program.SSH):
            party = replace(party, inbound=str(sshd.connection_of(root) or ""))
        is_orphan = not (root or any(each.name == "condor_starter" for each in above))
        if holder and (is_orphan or any(terminal_servers.may_be_one(each.name) for each in above)):
            since = self._joinable(holder).get(process.pid)
            elsewhere = since is not None and _is_elsewhere(asked.socket.uid, asked.holdings.values())
            party = replace(party, server_since=since, user_is_elsewhere=elsewhere)
        return party


def _is_elsewhere(uid: int, all_held: Iterable[Holding]) -> bool:
    """Whether the user has a process outside the holdings, other than HTCondor's and her systemd's own."""
    inside = {number for holding in all_held for number in holdings.numbers(holdings.trace(holding))}
    outside = (n for n in processes.numbers() if n not in inside and processes.real_uid(n) == uid)
    for process in processes.look_at(outside):
        units = cgroups.name_of(process.pid.number).split("/")
        is_service = f"user@{uid}.service" in units and (units[-1] == "init.scope" or units[-1].endswith(".service"))
        if not (process.dead or is_service or any(map(starters.is_daemon, processes.ancestors(process)))):
            return True
    return False


def _in_other_namespaces(connection: Connection, asked: FindSocket) -> Socket | None:
    numbers = processes.numbers() if asked.within is None else [n for it in asked.within for n in holdings.numbers(it)]
    look = functools.partial(sockets.client_end, connection)
    found = [it for members in namespaces.foreign(numbers).values() if (it := namespaces.inside(members[0], look))]
    return replace(found[0], foreign=True) if len(found) == 1 else None  # of two, either may be the real one
