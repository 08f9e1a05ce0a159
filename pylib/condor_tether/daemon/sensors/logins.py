"""The target's side of a login: look its user up, and ask the connection's source whose it is."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from dataclasses import replace

from ...client.channel import RUN_DIR
from ...condor import collector
from ...handles import Account
from ...linux import accounts, processes, sockets
from ...linux.sockets import Connection
from ...ownership.actions import AskSource, IsSubmitHost, LookUpAccount, WhichHost
from ...ownership.events import WhoseConnection
from ...ownership.facts import Finding, Unknown
from ...peers.links import Links
from ...peers.messages import Found, Ping, Whose
from ...tasks import Lookups, Supervisor, offload
from ..alarms import Alarms
from ..driver import Driver
from ..host import Host
from .workers import Workers

ACCOUNT_SECONDS, ACCOUNT_LIFETIME = 2, 30
# What a short login detaches cannot be traced later. So for a worker that should have a daemon, the first login to
# find it silent waits out a restart of its daemon or a hiccup of the network.
PATIENCE = 8
SENT_WITHIN = 0.5
UNREACHABLE_FOR = 600
# Their addresses outlast our own restart: daemons often restart together, as in an upgrade.
ANSWERED = f"{RUN_DIR}/workers"


class LoginTracer:
    def __init__(
        self, host: Host, driver: Driver, workers: Workers, links: Links, alarms: Alarms, supervisor: Supervisor
    ) -> None:
        self._host, self._driver, self._workers = host, driver, workers
        self._links, self._alarms, self._supervisor = links, alarms, supervisor
        self._accounts = Lookups(accounts.look_up, lifetime=ACCOUNT_LIFETIME)
        self._submit_hosts = Lookups(collector.is_submit_host, lifetime=60)
        self._answered = set(os.fsdecode(processes.read(ANSWERED)).split())
        self._failed: dict[str, float] = {}
        self._probed: set[str] = set()
        self._warming: asyncio.Future[None] | None = None

    async def look_up(self, asked: LookUpAccount) -> Account:
        """While the directory service is slow or failing, its last answer stands."""
        return await self._accounts.get(asked.user, asked.groups, seconds=ACCOUNT_SECONDS)

    async def is_submit_host(self, asked: IsSubmitHost) -> bool:
        return asked.address not in self._answered and await self._submit_hosts.get(asked.address, seconds=2)

    async def which_host(self, asked: WhichHost) -> str | Unknown:
        known = [it.name for it in self._workers.directory.known(asked.address) if it.name in asked.hosts]
        name = known[0] if known else await self._workers.which(asked.address, asked.hosts)
        return Unknown("the name of some host does not resolve") if name is None else name

    def failed_lately(self, address: str) -> bool:
        directory = self._workers.directory
        unknowable = directory.failing and not (self._host.settings.peers or self._may_be_a_worker(address))
        return unknowable or self._was_silent(address)

    async def ask_source(self, asked: AskSource) -> Finding | Unknown:
        if asked.closed:
            return Finding("its connection closed before it could be traced", certain=False)
        connection = Connection.parse(asked.connection)
        self._prepare_for_a_move(connection.client)
        finding = await self._trace(connection, asked.uid)
        return finding if finding.certain else Unknown(finding.evidence)

    def _prepare_for_a_move(self, source: str) -> None:
        """So that the kernel's wait and the source's answer come side by side."""
        if self._host.tree and self._may_be_a_worker(source) and (not self._warming or self._warming.done()):
            self._warming = offload(self._host.tree.warm_up)

    def _may_be_a_worker(self, address: str) -> bool:
        """By what is known without asking."""
        known = address in self._answered or self._workers.directory.known(address)
        return bool(known) or self._host.network.is_local(address)

    async def _trace(self, connection: Connection, uid: int) -> Finding:
        source, network = connection.client, await self._host.refresh_network()
        if network.is_local(source):
            await _until_sent(connection)
            return await self._ask_ourselves(connection, None)
        finding = Finding(f"its source {source} is not a worker")
        # A job in a routed namespace has an address of its own, behind its worker's.
        for sender in filter(None, [network.gateway_to(source), source]):
            address = await self._workers.to_ask_about(sender, connection.server)
            if address is None:
                finding = Finding(f"it cannot be told whether {sender} is a worker", certain=False)
            elif address and (told := await self._ask_worker(address, connection)).certain:
                return told
            elif address and sender == source:
                finding = told
        here = await self._ask_ourselves(connection, uid)
        return here if here.origin else finding

    async def _ask_ourselves(self, connection: Connection, uid: int | None) -> Finding:
        finding: Finding = await self._driver.call(lambda ticket: WhoseConnection(ticket, str(connection), uid))
        return finding

    async def _ask_worker(self, address: str, connection: Connection) -> Finding:
        give_up = time.monotonic() + PATIENCE
        while True:
            try:
                finding = await self._request(address, connection)
            except OSError as error:
                has_daemon = address in self._answered or any(
                    worker.tethered for worker in await self._workers.directory.find(address, latest=True) or ()
                )
                if not has_daemon or self._was_silent(address) or time.monotonic() > give_up:
                    return self._unanswered(address, error.strerror or str(error), has_daemon)
                await asyncio.sleep(0.1)
            else:
                self._recovered(address)
                return finding

    async def _request(self, address: str, connection: Connection) -> Finding:
        link = await self._links.to(address)
        await _until_sent(connection)
        answer, source = await link.request(lambda number: Whose(number, str(connection))), link.wire.peer.node
        if not isinstance(answer, Found):
            return Finding(f"{address} did not understand the question", certain=False, source=source)
        return checked(answer.finding, source, address)

    def _was_silent(self, address: str) -> bool:
        return address in self._failed and time.monotonic() - self._failed[address] < UNREACHABLE_FOR

    def _unanswered(self, address: str, why: str, has_daemon: bool) -> Finding:
        text = f"the daemon at {address} does not answer on port {self._host.settings.peer_port} ({why})"
        self._failed = {other: when for other, when in self._failed.items() if self._was_silent(other)}
        self._failed[address] = time.monotonic()
        if has_daemon:
            self._alarms.set("peer-unreachable", address, text)
            if address not in self._probed:
                self._probed.add(address)
                self._supervisor.start(self._probe(address))
        return Finding(text, certain=False)

    async def _probe(self, address: str) -> None:
        """Notice that the worker is back before its next login has to."""
        try:
            while self._was_silent(address):
                await asyncio.sleep(0.5 + (time.monotonic() - self._failed[address]) / 20)
                with contextlib.suppress(OSError):
                    await (await self._links.to(address)).request(Ping)
                    self._recovered(address)
        finally:
            self._probed.remove(address)

    def _recovered(self, address: str) -> None:
        if address not in self._answered:
            with contextlib.suppress(OSError), open(ANSWERED, "a") as file:
                file.write(f"\n{address}")
        self._answered.add(address)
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
