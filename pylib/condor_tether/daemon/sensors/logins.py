"""The target's side of a login: look its user up, and ask the connection's source whose it is."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from dataclasses import replace
from functools import partial
from typing import Callable

from ...client.channel import RUN_DIR
from ...condor import collector, docker
from ...handles import Account
from ...linux import accounts, processes, sockets, sshd
from ...linux.sockets import Connection
from ...ownership.model.actions import AskSource, IsSubmitHost, LookUpAccount, WhichHost
from ...ownership.model.events import WhoseConnection
from ...ownership.model.facts import Finding, NoWorker, Origin, Question, Unknown
from ...peers.links import Link, Links
from ...peers.messages import Found, Message, Ping, Whose
from ...tasks import Lookups, Supervisor, offload
from ..alarms import Alarms
from ..driver import Driver
from ..host import Host
from .workers import Workers

ACCOUNT_SECONDS, ACCOUNT_LIFETIME = 2, 30
# What a short login detaches cannot be traced later. So for a worker that should have a daemon, the first login to
# find it silent waits out a restart of its daemon or a hiccup of the network.
PATIENCE = 8
# A client that says nothing for this long, as `ssh -N` does, is asked about all the same.
SPEAKS_WITHIN = 1
SESSION_BY = 0.1
UNREACHABLE_FOR = 600
LONGEST_ID, LARGEST_LIMIT = 64, 2**40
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
        with contextlib.suppress(OSError):
            os.chmod(ANSWERED, 0o600)  # release 0.2.0 let anyone read it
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

    def is_silent_at(self, address: str, name: str) -> bool:
        """Whether that address has failed lately, and is the worker's of that name."""
        return self._was_silent(address) and any(it.name == name for it in self._workers.directory.known(address))

    async def ask_source(self, asked: AskSource) -> Finding | NoWorker | Unknown:
        connection = Connection.parse(asked.connection)
        self.prepare_for_a_move(connection.client)
        finding = await self._trace(connection, asked)
        return finding if isinstance(finding, NoWorker) or finding.certain else Unknown(finding.evidence)

    def prepare_for_a_move(self, source: str) -> None:
        """So that the kernel's wait and the source's answer come side by side."""
        if self._host.tree and self._may_be_a_worker(source) and (not self._warming or self._warming.done()):
            self._warming = offload(self._host.tree.warm_up)

    def _may_be_a_worker(self, address: str) -> bool:
        """By what is known without asking."""
        known = address in self._answered or self._workers.directory.known(address)
        return bool(known) or self._host.network.is_local(address)

    async def _trace(self, connection: Connection, asked: AskSource) -> Finding | NoWorker:
        source, network = connection.client, await self._host.refresh_network()
        if network.is_local(source):
            return await self._ask_ourselves(await _question(asked), connection, None)
        finding: Finding | NoWorker = NoWorker(source)
        # A job in a routed namespace has an address of its own, behind its worker's.
        for sender in filter(None, [network.gateway_to(source), source]):
            address = await self._workers.to_ask_about(sender, connection.server, sender in self._answered)
            if address is None:
                finding = Finding(f"it cannot be told whether {sender} is a worker", certain=False)
            elif address and (told := await self._ask_worker(address, connection, asked)).certain:
                return told
            elif address and sender == source:
                finding = told
        may_be_a_container = network.is_on_link(source) and docker.is_installed()
        here = await self._ask_ourselves(asked.question, connection, asked.uid, may_be_a_container)
        # Only the client of a job's own is worth the wait for its first bytes.
        return await self._ask_ourselves(await _question(asked), connection, asked.uid) if here.origin else finding

    async def _ask_ourselves(
        self, question: Question, connection: Connection, uid: int | None, may_be_a_container: bool = False
    ) -> Finding:
        asked = str(connection), question, uid, may_be_a_container
        finding: Finding = await self._driver.call(lambda ticket: WhoseConnection(ticket, *asked))
        return finding

    async def _ask_worker(self, address: str, connection: Connection, asked: AskSource) -> Finding:
        give_up = time.monotonic() + PATIENCE
        while True:
            try:
                link, question = await self._links.to(address), await _question(asked)
                finding = await ask_over(link, partial(Whose, connection=str(connection), question=question))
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
            with contextlib.suppress(OSError), open(ANSWERED, "a", opener=partial(os.open, mode=0o600)) as file:
                file.write(f"\n{address}")
        self._answered.add(address)
        self._failed.pop(address, None)
        self._alarms.set("peer-unreachable", address, "")


async def ask_over(link: Link, question: Callable[[int], Message]) -> Finding:
    if isinstance(answer := await link.request(question), Found):
        return checked(answer.finding, link.wire.peer.node, link.wire.address)
    return Finding(f"{link.wire.peer.node} did not understand the question", certain=False)


async def _question(asked: AskSource) -> Question:
    """An ssh opens its control socket after it has heard that it is let in, and before it asks for anything.

    So it is past that point once its next bytes wait for sshd, or once its login runs something.
    """
    if not asked.root:
        return asked.question
    connection, began = Connection.parse(asked.connection), time.monotonic()
    first = socket = sockets.server_end(connection)
    while first and socket and not socket.unread and socket.read == first.read:
        waited = time.monotonic() - began
        if waited > SESSION_BY and await offload(sshd.has_session, asked.root):
            break
        if waited > SPEAKS_WITHIN:
            return replace(asked.question, past_login=False)
        await asyncio.sleep(min(0.0005 + waited / 4, 0.1))
        socket = sockets.server_end(connection)
    return replace(asked.question, past_login=bool(socket))


def _makes_sense(origin: Origin) -> bool:
    """Its id goes into the names of files and cgroups, and its limits are multiplied and saved."""
    is_a_name = origin.attempt.isascii() and origin.attempt.isalnum() and len(origin.attempt) <= LONGEST_ID
    is_a_size = all(0 <= figure < LARGEST_LIMIT for figure in (origin.limits.memory_mb, origin.limits.cpus))
    is_a_job = bool(origin.job.slots) and origin.job.lease > 0 and not origin.job.is_person
    return is_a_name and is_a_size and is_a_job


def checked(finding: Finding, source: str, address: str) -> Finding:
    """What that node has said, with its address filled in."""

    def addressed(origin: Origin | None) -> Origin | None:
        if not origin:
            return None
        return replace(origin, run="", lead_address=address if origin.lead == source else origin.lead_address)

    for origin in filter(None, [finding.origin, *(sender.origin for sender in finding.senders)]):
        if not _makes_sense(origin):
            return Finding(f"{address} gave an answer that makes no sense", certain=False, source=source)
    senders = [replace(sender, origin=addressed(sender.origin)) for sender in finding.senders]
    return replace(finding, origin=addressed(finding.origin), senders=senders, source=source)
