"""For `setup --sessions`: the ssh clients that carry a marker, on this node or on another."""

from __future__ import annotations

import asyncio
import os
import time
from dataclasses import replace

from ...client.channel import MARKER
from ...linux import doors, holdings, peeking, processes, ssh_clients, sshd
from ...ownership.actions import AskMarker, FindClients, IsConnected
from ...ownership.events import WhoseMarker
from ...ownership.facts import Client, Finding, Unknown
from ...ownership.sessions import LONGEST_WAIT
from ...peers.messages import Found, WhoSent
from ...tasks import Patience, offload
from ..driver import Driver
from ..host import Host
from .company import Company
from .leads import LeadWatch
from .logins import checked
from .workers import Workers


class SessionTracer:
    def __init__(self, host: Host, driver: Driver, workers: Workers, leads: LeadWatch, company: Company) -> None:
        self._host, self._driver, self._workers, self._leads = host, driver, workers, leads
        self._company = company
        self._turns: dict[int, asyncio.Lock] = {}
        self._restarts = Patience(LONGEST_WAIT, lambda error: isinstance(error, OSError))

    async def ask_marker(self, asked: AskMarker) -> Finding:
        """Of the clients that it names, only those that are bound for this node are kept."""
        finding: Finding
        since = time.monotonic()
        if asked.node == self._host.name:
            finding = await self._driver.call(lambda ticket: WhoseMarker(ticket, asked.marker, asked.uid, asked.lost))
        else:
            finding = await self._restarts.wait_out(asked.node, lambda: self._ask_worker(asked, since))
        names = {name for client in finding.clients for name in client.hosts}
        ours = {name for name in names if any(map(self._is_ours, await self._workers.addresses(name) or ()))}
        return replace(finding, clients=[client for client in finding.clients if ours.intersection(client.hosts)])

    async def find_clients(self, asked: FindClients) -> list[Client] | Unknown:
        """One search at a time for each user, who can ask for any number of them."""
        async with self._turns.setdefault(asked.uid, asyncio.Lock()):
            live = await offload(self._clients, asked)
        if isinstance(live, Unknown):
            return live
        past = await self._company.past_clients(asked.uid, asked.marker, asked.unread_since)
        return past if isinstance(past, Unknown) else past + live

    async def is_connected(self, asked: IsConnected) -> bool:
        session = processes.find(asked.session)
        return bool(session and await offload(sshd.is_connected, session))

    async def _ask_worker(self, asked: AskMarker, since: float) -> Finding:
        link = await self._leads.link_to(asked.node, asked.address)
        lost = asked.lost and replace(asked.lost, age=asked.lost.age + time.monotonic() - since)
        answer = await link.request(lambda number: WhoSent(number, asked.marker, asked.uid, lost))
        if not isinstance(answer, Found):
            return Finding(f"{asked.node} did not understand the question", certain=False)
        return checked(answer.finding, asked.node, link.wire.address)

    def _is_ours(self, address: str) -> bool:
        return address in self._host.network.outward_addresses

    def _clients(self, asked: FindClients) -> list[Client] | Unknown:
        named = (number for number in processes.numbers() if processes.name_of(number) == doors.CLIENT)
        clients = processes.look_at(number for number in named if processes.real_uid(number) == asked.uid)
        markers = peeking.variable(MARKER, everyone := [client.pid.number for client in clients])
        if any(client.pid.number not in markers and processes.alive(client.pid) for client in clients):
            return Unknown("the environment of an ssh client cannot be read")
        clients = [client for client in clients if markers.get(client.pid.number) == asked.marker]
        lines = peeking.peek("cmdline", [client.pid.number for client in clients])
        wishes = {n: ssh_clients.wish_of(os.fsdecode(line).split("\0")[:-1]) for n, line in lines.items()}
        found, connecting = [], ssh_clients.connecting(wishes, everyone)
        for client in clients:
            wish = wishes.get(client.pid.number, ssh_clients.Wish())
            children = [wishes.get(other.pid.number) for other in clients if other.parent == client.pid.number]
            hosts = [wish.host, *(child.tunnel_to for child in children if child)] if wish.host else []
            holder = holdings.first_to_hold(asked.holdings, client, self._host.cgroup_path(client.pid.number))
            holder = "" if any(map(doors.is_server, processes.ancestors(client))) else holder
            age = time.monotonic() - doors.started_at(client)
            if processes.alive(client.pid):
                traits = wish.terminal, client.pid.number in connecting
                found.append(Client(client.pid, holder, age, list(filter(None, hosts)), *traits))
        return found
