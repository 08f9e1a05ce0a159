"""Which hosts are workers, and which name goes with which address. None means that it cannot be told.

A worker is a host that the collector knows as one. Where TETHER_PEERS is set, it is a host that is listed there, and
only listed addresses are spoken with.
"""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
import socket
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from ... import codec
from ...client.channel import RUN_DIR
from ...condor import collector
from ...condor.collector import Worker
from ...errors import TetherError
from ...linux import network
from ...linux.sockets import plain
from ...tasks import Lookups, Notifier, Supervisor, offload
from ..alarms import Alarms
from ..host import Host

SAVED = Path(RUN_DIR, "workers.json")
# How long an answer stands: of a worker that runs our daemon, and any other answer.
REFRESH, RECHECK = 600, 5
LONGEST_WAIT = 5
MOST_IN_ONE_QUERY, MOST_WANTED = 500, 5000
DNS_SECONDS = 2
AT_ONCE = 32
HOST_NOT_FOUND = 1


class Workers:
    def __init__(self, host: Host, alarms: Alarms, supervisor: Supervisor) -> None:
        self._host, self._alarms = host, alarms
        self.directory = Directory(alarms, supervisor)
        self._names = Lookups(network.resolve, lifetime=60)
        self._reverse = Lookups(network.names_of, lifetime=60)

    async def includes(self, address: str) -> bool | None:
        if (await self._host.refresh_network()).is_local(address):
            return True
        if self._host.settings.peers:
            return await self._lists(address)
        return None if (found := await self.directory.find(address)) is None else bool(found)

    async def is_called(self, address: str, name: str) -> bool:
        """Whether the worker at this address may give that name. Every connection with a peer has passed this."""
        if self._host.network.is_local(address) or name == self._host.name:
            return self._host.network.is_local(address) and name == self._host.name
        if any(worker.name == name for worker in self.directory.known(address)):
            return True
        return address in (await self.addresses(name) or ()) or any(
            worker.name == name for worker in await self.directory.find(address, latest=True) or ()
        )

    async def to_ask_about(self, source: str, target: str, was_a_worker: bool = False) -> str | None:
        """Where to ask about a connection from `source` to our address `target`, or "" if the source is no worker's."""
        if was_a_worker:  # the collector forgets one that restarts, and it can have a job a moment after it is back
            self.directory.forget_absence(source)
        is_worker = await self.includes(source)
        # A link-local address means nothing without its interface.
        if is_worker and not ipaddress.ip_address(source).is_link_local:
            return source
        on_link = self._host.settings.peers and self._host.network.is_on_link(source)
        # TETHER_PEERS may leave out the network over which it came.
        if is_worker or (on_link and await self._lists(target) is False):
            found = await self.directory.find(source)
            for worker in found or ():
                async for address in self.ways_to(worker.name):
                    return address
            is_worker = None if found is None else is_worker
        return "" if is_worker is False else None

    async def ways_to(self, name: str, hint: str = "") -> AsyncIterator[str]:
        """Workers' addresses at which that one may be found. Each is looked up only if those before it will not do."""
        try:
            hint = plain(hint)
        except ValueError:  # it is a peer's word, or there is none
            hint = ""
        if hint and await self.includes(hint):
            yield hint
        seen = {hint}
        for look_up in (self.addresses, self._advertised):
            for address in await look_up(name) or ():
                if address not in seen and await self.includes(address):
                    yield address
                seen.add(address)

    async def addresses(self, name: str) -> list[str] | None:
        """By the name service. While a name does not resolve, its last addresses stand."""
        try:
            found = await self._names.get(name, seconds=DNS_SECONDS)
        except OSError as error:
            if name in self._host.settings.peers:
                self._alarms.set("name-unresolved", name, f"{name} in TETHER_PEERS does not resolve ({error})")
            return None
        self._alarms.set("name-unresolved", name, "")
        return found

    async def which(self, address: str, names: Iterable[str]) -> str | None:
        """The one of the names that has this address, or "". The collector speaks for those that do not resolve."""
        names, unresolved = list(dict.fromkeys(names)), {}
        for first in range(0, len(names), AT_ONCE):
            batch = names[first : first + AT_ONCE]
            for name, addresses in zip(batch, await asyncio.gather(*map(self.addresses, batch))):
                if address in (addresses or ()):
                    return name
                if addresses is None:
                    unresolved[name.lower()] = name
        if not unresolved:
            return ""
        advertised = [worker.name for worker in await self.directory.find(address) or ()]
        advertised += [name.partition(".")[0] for name in advertised]
        return next((unresolved[name] for name in advertised if name in unresolved), None)

    async def _advertised(self, name: str) -> list[str]:
        """Its other addresses may be private to it, and lead to some other host from here."""
        found = await self.directory.find(name) or ()
        return [address for worker in found for address in worker.addresses[: None if self._host.settings.peers else 1]]

    async def _lists(self, address: str) -> bool | None:
        names = []
        for peer in self._host.settings.peers:
            try:
                if ipaddress.ip_address(address) in ipaddress.ip_network(peer, strict=False):
                    return True
            except ValueError:
                names.append(peer)
        name = await self.which(address, (name for name in names if "*" not in name))
        matched = "" if name else await self._by_pattern(address, [name.lower() for name in names if "*" in name])
        return True if name or matched else None if None in (name, matched) else False

    async def _by_pattern(self, address: str, patterns: list[str]) -> str | None:
        """The name of this address that one of the patterns matches, or ""."""
        if not patterns:
            return ""
        try:
            names, certain = await self._reverse.get(address, seconds=DNS_SECONDS), True
        except OSError as error:
            names = [worker.name for worker in await self.directory.find(address) or ()]
            certain = isinstance(error, socket.herror) and error.errno == HOST_NOT_FOUND
        name = await self.which(address, (n for n in names if any(fnmatchcase(n.lower(), p) for p in patterns)))
        return name if name or certain else None


@dataclass
class _Saved:
    workers: list[Worker] = field(default_factory=list)


def _query(keys: list[str]) -> tuple[list[Worker], bool]:
    """With whether a key that it does not know is no worker's."""
    found = collector.workers(keys)
    missing = set(keys).difference(*((worker.name, *worker.addresses) for worker in found))
    return found, not missing or collector.knows_every_worker()


class Directory:
    """What the collector has said of the workers that this node has met. It is asked about no others.

    A key is a worker's name or one of its addresses. One query is out at a time, for all keys that are wanted.
    """

    def __init__(self, alarms: Alarms, supervisor: Supervisor) -> None:
        self._alarms, self._supervisor = alarms, supervisor
        self._workers: list[Worker] = []
        with contextlib.suppress(OSError, codec.Malformed):
            self._workers = codec.decode(_Saved, codec.loads(SAVED.read_bytes())).workers
        self._answers: dict[str, tuple[float, bool]] = {}  # when, and whether the collector knew all workers then
        self._wanted: dict[str, None] = {}
        self._asking: asyncio.Task[None] | None = None
        self._news = Notifier()
        self.failing = False

    def known(self, key: str) -> list[Worker]:
        """Several can have one address, such as that of a container engine's bridge."""
        return [worker for worker in self._workers if key == worker.name or key in worker.addresses]

    def forget_absence(self, key: str) -> None:
        if not self.known(key):
            self._answers.pop(key, None)

    async def find(self, key: str, latest: bool = False) -> list[Worker] | None:
        """None if it cannot be told. Only with `latest` does anybody wait for news of a worker that is known."""
        found = self.known(key)
        lifetime = REFRESH if any(worker.tethered for worker in found) else RECHECK
        if key in self._answers and time.monotonic() - self._answers[key][0] < lifetime:
            return found or ([] if self._answers[key][1] else None)
        self._answers.pop(key, None)
        if len(self._wanted) < MOST_WANTED:
            self._wanted[key] = None
        if not self._asking or self._asking.done():
            self._asking = self._supervisor.start(self._ask())
        if latest or not found:
            await self._news.until(lambda: self.failing or key not in self._wanted, LONGEST_WAIT)
        return self.known(key) or ([] if self._answers.get(key, (0, False))[1] else None)

    async def _ask(self) -> None:
        while keys := list(islice(self._wanted, MOST_IN_ONE_QUERY)):
            try:
                self._learn(keys, *await offload(_query, keys))
                trouble = ""
            except (OSError, TetherError) as error:
                trouble = f"the collector cannot say which hosts are workers: {error}"
            self.failing = bool(trouble)
            self._alarms.set("cannot-tell", "workers", "" if all(map(self.known, keys)) else trouble)
            self._news.notify()
            await asyncio.sleep(RECHECK if trouble else 0)

    def _learn(self, keys: list[str], found: list[Worker], complete: bool) -> None:
        now, outdated = time.monotonic(), {worker.name for worker in found}.union(keys if complete else ())
        kept = [worker for worker in self._workers if outdated.isdisjoint([worker.name, *worker.addresses])]
        self._answers = {key: answer for key, answer in self._answers.items() if now - answer[0] < REFRESH}
        for key in [*keys, *(key for worker in found for key in (worker.name, *worker.addresses))]:
            self._answers[key] = now, complete
            self._wanted.pop(key, None)
        if set(workers := kept + found) != set(self._workers):
            self._workers = workers
            with contextlib.suppress(OSError):
                SAVED.touch(0o600)
                SAVED.write_text(codec.dumps(_Saved(workers)))
