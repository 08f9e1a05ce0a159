"""Which addresses are workers."""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
from collections.abc import Iterable

from ..linux import network
from ..tasks import Lookups
from .node import Node

DNS_SECONDS = 2
AT_ONCE = 32


class Workers:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._names = Lookups(network.resolve, lifetime=60)

    async def addresses(self, host: str) -> list[str]:
        with contextlib.suppress(TimeoutError):
            return await self._names.get(host, seconds=DNS_SECONDS)
        return []

    async def among(self, address: str, hosts: Iterable[str]) -> bool:
        hosts = list(hosts)
        for first in range(0, len(hosts), AT_ONCE):
            resolved = await asyncio.gather(*map(self.addresses, hosts[first : first + AT_ONCE]))
            if any(address in addresses for addresses in resolved):
                return True
        return False

    async def includes(self, address: str) -> bool:
        if self._node.network.is_local(address):
            return True
        subnets, hosts = self._configured()
        parsed = ipaddress.ip_address(address)
        return any(parsed in subnet for subnet in subnets) or await self.among(address, hosts)

    def _configured(self) -> tuple[Iterable[network.Subnet], Iterable[str]]:
        if not self._node.settings.peers:
            jobs = [attempt.job for attempt in self._node.ledger.attempts.values() if attempt.job.parallel]
            return self._node.network.subnets, {host for job in jobs for host in job.hosts}
        subnets, hosts = [], []
        for peer in self._node.settings.peers:
            try:
                subnets.append(ipaddress.ip_network(peer, strict=False))
            except ValueError:
                hosts.append(peer)
        return subnets, hosts
