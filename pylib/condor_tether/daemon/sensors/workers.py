"""Which addresses are workers. None means that it cannot be told, because some name does not resolve."""

from __future__ import annotations

import asyncio
import ipaddress
import socket
from collections.abc import Iterable
from fnmatch import fnmatchcase

from ...linux import network
from ...ownership.node import Node
from ...tasks import Lookups
from ..alarms import Alarms
from ..host import Host

DNS_SECONDS = 2
AT_ONCE = 32
HOST_NOT_FOUND = 1


class Workers:
    def __init__(self, host: Host, node: Node, alarms: Alarms) -> None:
        self._host, self._node, self._alarms = host, node, alarms
        self._names = Lookups(network.resolve, lifetime=60)
        self._reverse = Lookups(network.names_of, lifetime=60)

    async def addresses(self, name: str) -> list[str] | None:
        """While a name does not resolve, its last addresses stand."""
        try:
            found = await self._names.get(name, seconds=DNS_SECONDS)
        except OSError as error:
            if name in self._host.settings.peers:
                self._alarms.set("name-unresolved", name, f"{name} in TETHER_PEERS does not resolve ({error})")
            return None
        self._alarms.set("name-unresolved", name, "")
        return found

    async def which(self, address: str, names: Iterable[str]) -> str | None:
        """The one of the names that has this address, or ""."""
        names, all_resolved = list(dict.fromkeys(names)), True
        for first in range(0, len(names), AT_ONCE):
            batch = names[first : first + AT_ONCE]
            for name, addresses in zip(batch, await asyncio.gather(*map(self.addresses, batch))):
                if address in (addresses or ()):
                    return name
                all_resolved = all_resolved and addresses is not None
        return "" if all_resolved else None

    async def includes(self, address: str) -> bool | None:
        return (await self._host.refresh_network()).is_local(address) or await self.lists(address)

    async def lists(self, address: str) -> bool | None:
        """Whether another worker with our settings would take that address for a worker's."""
        subnets, names = self._configured()
        if any(ipaddress.ip_address(address) in subnet for subnet in subnets):
            return True
        name = await self.which(address, (name for name in names if "*" not in name))
        matched = "" if name else await self._by_pattern(address)
        return True if name or matched else None if None in (name, matched) else False

    async def _by_pattern(self, address: str) -> str | None:
        """The name of this address that a pattern in TETHER_PEERS matches, or ""."""
        if not (patterns := [peer.lower() for peer in self._host.settings.peers if "*" in peer]):
            return ""
        names, certain = list(self._hosts_of_jobs()), True
        try:
            names = await self._reverse.get(address, seconds=DNS_SECONDS) + names
        except OSError as error:
            certain = isinstance(error, socket.herror) and error.errno == HOST_NOT_FOUND
        name = await self.which(address, (n for n in names if any(fnmatchcase(n.lower(), p) for p in patterns)))
        return name if name or certain else None

    def _hosts_of_jobs(self) -> Iterable[str]:
        jobs = [attempt.job for attempt in self._node.attempts.values() if attempt.job.parallel]
        return (host for job in jobs for host in job.hosts)

    def _configured(self) -> tuple[Iterable[network.Subnet], Iterable[str]]:
        if not self._host.settings.peers:
            return self._host.network.subnets, self._hosts_of_jobs()
        subnets, names = [], []
        for peer in self._host.settings.peers:
            try:
                subnets.append(ipaddress.ip_network(peer, strict=False))
            except ValueError:
                names.append(peer)
        return subnets, names
