"""The target's side of a login: ask the connection's source whose it is."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time

from ..client.channel import RUN_DIR
from ..condor import collector
from ..linux import processes
from ..linux.sockets import Connection
from ..ownership.logins import Finding
from ..peers.links import Links
from ..peers.messages import Found, Ping, Whose
from ..tasks import Lookups, offload, spawn
from .node import Node
from .origins import Origins
from .workers import Workers

# What a short login detaches cannot be traced later. So for a worker that has answered before, the first login to
# find it silent waits out a restart of its daemon or a hiccup of the network.
PATIENCE = 8
UNREACHABLE_FOR = 600
# Their addresses outlast our own restart: daemons often restart together, as in an upgrade.
ANSWERED = f"{RUN_DIR}/workers"


class Sources:
    def __init__(self, node: Node, origins: Origins, workers: Workers, links: Links) -> None:
        self._node, self._origins, self._workers, self._links = node, origins, workers, links
        self._failed: dict[str, float] = {}
        self._probed: set[str] = set()
        self._tethered = Lookups(collector.tethered_addresses, lifetime=60)
        self._answered = set(os.fsdecode(processes.read(ANSWERED)).split())

    def has_answered(self, address: str) -> bool:
        return address in self._answered or address in self._links.names

    def failed_lately(self, address: str) -> bool:
        return address in self._failed and time.monotonic() - self._failed[address] < UNREACHABLE_FOR

    async def ask(self, connection: Connection, uid: int) -> Finding:
        source, network = connection.client, self._node.network
        if network.is_local(source):
            return await self._origins.whose(connection)
        # A job in a routed namespace has an address of its own, behind its worker's.
        candidates = filter(None, [network.gateway_to(source), source])
        workers = [address for address in candidates if await self._workers.includes(address)]
        finding = Finding(f"its source {source} is not a worker")
        for address in workers:
            finding = await self._ask_peer(address, connection)
            if finding.certain:
                return finding
        if workers and source not in workers:
            finding = Finding(f"its source {source} is not a worker")
        return await self._in_namespaces_here(connection, uid) or finding

    async def _in_namespaces_here(self, connection: Connection, uid: int) -> Finding | None:
        holdings = [holder.holding for holder in self._origins.holders() if holder.uid == uid]
        numbers = await offload(lambda: [n for holding in holdings for n in holding.numbers()]) if holdings else []
        finding = await self._origins.whose(connection, numbers) if numbers else None
        return finding if finding and finding.origin else None

    async def _ask_peer(self, address: str, connection: Connection) -> Finding:
        give_up = time.monotonic() + PATIENCE
        while True:
            try:
                return await self._request(address, connection)
            except OSError as error:
                refused = isinstance(error, ConnectionRefusedError)
                is_worker = self.has_answered(address) or await self._is_host_of_a_job(address)
                is_worker = is_worker or (
                    refused and not self.failed_lately(address) and await self._is_tethered(address)
                )
                hopeful = self.has_answered(address) or (is_worker and refused)
                if not hopeful or self.failed_lately(address) or time.monotonic() > give_up:
                    return self._unanswered(address, error.strerror or str(error), is_worker)
            await asyncio.sleep(0.1)

    async def _request(self, address: str, connection: Connection) -> Finding:
        link = await self._links.to(address, connection.server)
        answer = await link.request(lambda number: Whose(number, str(connection)))
        self._recovered(address)
        if not isinstance(answer, Found):
            return Finding(f"{address} did not understand the question", certain=False)
        if origin := answer.finding.origin:
            if not (origin.attempt.isascii() and origin.attempt.isalnum() and origin.job.slots):
                return Finding(f"{address} gave an answer that makes no sense", certain=False)
            if origin.lead == link.wire.peer.node:
                origin.lead_address = address
            origin.run = ""
        return answer.finding

    async def _is_host_of_a_job(self, address: str) -> bool:
        jobs = [attempt.job for attempt in self._node.ledger.attempts.values() if not attempt.ended]
        return await self._workers.among(address, {host for job in jobs for host in job.hosts})

    async def _is_tethered(self, address: str) -> bool:
        """Only the collector can tell a guest's worker, whose daemon is restarting, from a host that has none."""
        with contextlib.suppress(TimeoutError):
            return address in await self._tethered.get(seconds=1)
        return False

    def _unanswered(self, address: str, why: str, is_worker: bool) -> Finding:
        text = f"the daemon at {address} does not answer on port {self._node.settings.peer_port} ({why})"
        self._failed = {other: when for other, when in self._failed.items() if self.failed_lately(other)}
        self._failed[address] = time.monotonic()
        if is_worker:
            self._node.alarms.set("peer-unreachable", address, text)
            if address not in self._probed:
                self._probed.add(address)
                spawn(self._probe(address)).add_done_callback(lambda _: self._probed.remove(address))
        return Finding(text, certain=False)

    async def _probe(self, address: str) -> None:
        """Notice that the worker is back before its next login has to."""
        while self.failed_lately(address):
            await asyncio.sleep(0.5 + (time.monotonic() - self._failed[address]) / 20)
            with contextlib.suppress(OSError):
                await (await self._links.to(address)).request(Ping)
                self._recovered(address)

    def _recovered(self, address: str) -> None:
        if address not in self._answered:
            self._answered.add(address)
            with contextlib.suppress(OSError), open(ANSWERED, "a") as file:
                file.write(f"\n{address}")
        self._failed.pop(address, None)
        self._node.alarms.clear("peer-unreachable", address)
