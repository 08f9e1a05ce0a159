"""The target's side of a login: look its user up, and ask the connection's source whose it is."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from dataclasses import replace

from ...client.channel import RUN_DIR
from ...condor import collector
from ...errors import TetherError
from ...handles import Account
from ...linux import accounts, processes, sockets
from ...linux.sockets import Connection
from ...ownership.actions import AskSource, IsSubmitHost, LookUpAccount, WhichHost
from ...ownership.events import WhoseConnection
from ...ownership.facts import Finding, Unknown
from ...peers.links import Link, Links
from ...peers.messages import Found, Ping, Whose
from ...tasks import Lookups, Supervisor, offload
from ..alarms import Alarms
from ..driver import Driver
from ..host import Host
from .workers import Workers

ACCOUNT_SECONDS, ACCOUNT_LIFETIME = 2, 30
# What a short login detaches cannot be traced later. So for a worker that has answered before, the first login to
# find it silent waits out a restart of its daemon or a hiccup of the network.
PATIENCE = 8
SENT_WITHIN = 0.5
UNREACHABLE_FOR = 600
MOST_UNVERIFIED = 1000
# Their addresses outlast our own restart: daemons often restart together, as in an upgrade.
ANSWERED = f"{RUN_DIR}/workers"


class LoginTracer:
    def __init__(
        self, host: Host, driver: Driver, workers: Workers, links: Links, alarms: Alarms, supervisor: Supervisor
    ) -> None:
        self._host, self._driver, self._workers = host, driver, workers
        self._links, self._alarms, self._supervisor = links, alarms, supervisor
        self._accounts = Lookups(accounts.look_up, lifetime=ACCOUNT_LIFETIME)
        self._submit_hosts = Lookups(collector.submit_only_addresses, lifetime=60)
        self._tethered = Lookups(collector.tethered_addresses, lifetime=60)
        self._siblings = Lookups(collector.addresses_by_address, lifetime=60)
        self._answered = dict.fromkeys(os.fsdecode(processes.read(ANSWERED)).split(), "")  # with the name it gave
        self._failed: dict[str, float] = {}
        self._probed: set[str] = set()
        self._warming: asyncio.Future[None] | None = None
        # What sources have said that are not yet known to be workers. The connection may be gone by the time they are.
        self._unverified: dict[str, tuple[str, Finding]] = {}

    async def look_up(self, asked: LookUpAccount) -> Account:
        """While the directory service is slow or failing, its last answer stands."""
        return await self._accounts.get(asked.user, asked.groups, seconds=ACCOUNT_SECONDS)

    async def is_submit_host(self, asked: IsSubmitHost) -> bool:
        return asked.address not in self._answered and asked.address in await self._submit_hosts.get(seconds=2)

    async def which_host(self, asked: WhichHost) -> str | Unknown:
        if (name := self._answered.get(asked.address)) and name in asked.hosts:
            return name
        name = await self._workers.which(asked.address, asked.hosts)
        return Unknown("the name of some host does not resolve") if name is None else name

    def failed_lately(self, address: str) -> bool:
        return address in self._failed and time.monotonic() - self._failed[address] < UNREACHABLE_FOR

    async def ask_source(self, asked: AskSource) -> Finding | Unknown:
        if kept := self._unverified.get(asked.connection):
            if (is_worker := await self._workers.includes(kept[0])) is None:
                return _in_doubt(kept[0])
            self._unverified.pop(asked.connection, None)
            return kept[1] if is_worker else Finding(f"its source {kept[0]} is not a worker")
        if asked.closed:
            return Finding("its connection closed before it could be traced", certain=False)
        connection = Connection.parse(asked.connection)
        self._prepare_for_a_move(connection.client)
        finding = await self._trace(connection, asked.uid)
        return finding if finding.certain else Unknown(finding.evidence)

    def _prepare_for_a_move(self, source: str) -> None:
        """So that the kernel's wait and the source's answer come side by side."""
        may_be_a_jobs = source in self._answered or self._host.network.is_local(source)
        if self._host.tree and may_be_a_jobs and (not self._warming or self._warming.done()):
            self._warming = offload(self._host.tree.warm_up)

    async def _trace(self, connection: Connection, uid: int) -> Finding:
        source, network = connection.client, await self._host.refresh_network()
        if network.is_local(source):
            await _until_sent(connection)
            return await self._ask_ourselves(connection, None)
        finding = Finding(f"its source {source} is not a worker")
        # A job in a routed namespace has an address of its own, behind its worker's.
        for address in filter(None, [network.gateway_to(source), source]):
            is_worker = await self._workers.includes(address)
            if is_worker is None:
                finding = await self._ask_unverified(address, connection)
            elif is_worker and (told := await self._ask_worker(address, connection)).certain:
                return told
            elif is_worker and address == source:
                finding = told
        if finding.certain and (by_another := await self._ask_by_another_address(connection)):
            return by_another
        here = await self._ask_ourselves(connection, uid)
        return here if here.origin else finding

    async def _ask_by_another_address(self, connection: Connection) -> Finding | None:
        """Over a network that TETHER_PEERS leaves out. The collector only says which listed worker to ask."""
        on_link = self._host.network.is_on_link(connection.client)
        if not (self._host.settings.peers and on_link) or await self._workers.lists(connection.server) is not False:
            return None
        try:
            known = await self._siblings.get(seconds=2)
        except (OSError, TetherError):
            return Finding(f"the collector cannot say whether {connection.client} is a worker", certain=False)
        for address in known.get(connection.client, ()):
            if await self._workers.lists(address):
                return await self._ask_worker(address, connection)
        return None

    async def _ask_ourselves(self, connection: Connection, uid: int | None) -> Finding:
        finding: Finding = await self._driver.call(lambda ticket: WhoseConnection(ticket, str(connection), uid))
        return finding

    async def _ask_unverified(self, address: str, connection: Connection) -> Finding:
        try:
            if (finding := await self._request(address, connection)).origin:
                self._unverified[str(connection)] = address, finding
                if len(self._unverified) > MOST_UNVERIFIED:
                    del self._unverified[next(iter(self._unverified))]
        except OSError:
            self._mark_failed(address)
        return Finding(_in_doubt(address).why, certain=False)

    async def _ask_worker(self, address: str, connection: Connection) -> Finding:
        give_up = time.monotonic() + PATIENCE
        while True:
            try:
                finding = await self._request(address, connection)
            except OSError as error:
                refused, first = isinstance(error, ConnectionRefusedError), not self.failed_lately(address)
                has_daemon = address in self._answered or await self._should_have_daemon(address, refused and first)
                if not (first and has_daemon and (refused or address in self._answered)) or time.monotonic() > give_up:
                    return self._unanswered(address, error.strerror or str(error), has_daemon)
                await asyncio.sleep(0.1)
            else:
                self._recovered(address, finding.source)
                return finding

    async def _request(self, address: str, connection: Connection) -> Finding:
        link = await self._link_to(address, connection)
        await _until_sent(connection)
        answer, source = await link.request(lambda number: Whose(number, str(connection))), link.wire.peer.node
        if not isinstance(answer, Found):
            return Finding(f"{address} did not understand the question", certain=False, source=source)
        return checked(answer.finding, source, address)

    async def _link_to(self, address: str, connection: Connection) -> Link:
        """Release 0.1.0 tells of a connection only to the very address that it leads to, so that is tried first."""
        if (":" in address) == (":" in connection.server) and address.startswith(
            "fe80:"
        ) == connection.server.startswith("fe80:"):
            try:
                return await self._links.to(address, connection.server)
            except ConnectionRefusedError:
                raise
            except ConnectionError:  # it does not know that address for a worker's
                pass
        return await self._links.to(address)

    async def _should_have_daemon(self, address: str, ask_collector: bool) -> bool:
        """Only the collector can tell a guest's worker, whose daemon is restarting, from a host that has none."""
        jobs = [attempt.job for attempt in self._driver.node.attempts.values() if not attempt.ended]
        if await self._workers.which(address, [host for job in jobs for host in job.hosts]):
            return True
        with contextlib.suppress(OSError, TetherError):
            return ask_collector and address in await self._tethered.get(seconds=1)
        return False

    def _mark_failed(self, address: str) -> None:
        self._failed = {other: when for other, when in self._failed.items() if self.failed_lately(other)}
        self._failed[address] = time.monotonic()

    def _unanswered(self, address: str, why: str, has_daemon: bool) -> Finding:
        text = f"the daemon at {address} does not answer on port {self._host.settings.peer_port} ({why})"
        self._mark_failed(address)
        if has_daemon:
            self._alarms.set("peer-unreachable", address, text)
            if address not in self._probed:
                self._probed.add(address)
                self._supervisor.start(self._probe(address))
        return Finding(text, certain=False)

    async def _probe(self, address: str) -> None:
        """Notice that the worker is back before its next login has to."""
        try:
            while self.failed_lately(address):
                await asyncio.sleep(0.5 + (time.monotonic() - self._failed[address]) / 20)
                with contextlib.suppress(OSError):
                    await (link := await self._links.to(address)).request(Ping)
                    self._recovered(address, link.wire.peer.node)
        finally:
            self._probed.remove(address)

    def _recovered(self, address: str, name: str) -> None:
        if address not in self._answered:
            with contextlib.suppress(OSError), open(ANSWERED, "a") as file:
                file.write(f"\n{address}")
        self._answered[address] = name
        self._failed.pop(address, None)
        self._alarms.set("peer-unreachable", address, "")


async def _until_sent(connection: Connection) -> None:
    """A client becomes a master only when it hears that it is let in. After a banner, TCP holds that news back."""
    give_up = time.monotonic() + SENT_WITHIN
    while (socket := sockets.server_end(connection)) and socket.unsent and time.monotonic() < give_up:
        await asyncio.sleep(0.002)


def checked(finding: Finding, source: str, address: str) -> Finding:
    """What that node has said, with its address filled in."""
    if origin := finding.origin:
        if not (origin.attempt.isascii() and origin.attempt.isalnum() and origin.job.slots and origin.job.lease > 0):
            return Finding(f"{address} gave an answer that makes no sense", certain=False, source=source)
        origin = replace(origin, run="", lead_address=address if origin.lead == source else origin.lead_address)
    if (door := finding.door) and door.node == source:
        door = replace(door, address=address)
    return replace(finding, origin=origin, source=source, door=door)


def _in_doubt(address: str) -> Unknown:
    return Unknown(f"a worker's name does not resolve, so it is not known whether {address} is one")
