"""Put the daemon's parts together."""

from __future__ import annotations

import asyncio
from typing import Any

from ..client.channel import switched_off
from ..condor.config import Config
from ..errors import TetherError
from ..linux import network, processes
from ..peers.keys import read_keys
from ..peers.links import Links
from ..peers.messages import Ping
from ..peers.server import PeerServer
from ..tasks import log, offload, spawn
from . import settings
from .annexes import Annexes
from .answers import Answers
from .commands import Commands
from .ending import Endings
from .exports import Exports
from .fence import Fence
from .health import Health
from .hooks import Hooks
from .keeper import Keeper
from .leading import Leading
from .lobby import Lobby
from .local import LocalServer, Request
from .logins import Logins
from .meter import Meter
from .node import Node
from .origins import Origins
from .placing import Placing
from .publishing import Publishing
from .runs import Runs
from .sources import Sources
from .status import Status
from .suspects import Suspects
from .sweep import Sweep
from .watching import Watching
from .workers import Workers


class Daemon:
    def __init__(self, config: Config) -> None:
        node = self._node = Node(config)
        self._peers = config.settings.peers
        master = processes.look(node.master)
        self.master = master.pid if master and master.name == "condor_master" else None
        runs = self._runs = Runs(node)
        workers = self._workers = Workers(node)
        links = self._links = Links(node.identity, lambda: node.settings.peer_port)
        origins, annexes, meter = Origins(node, runs), Annexes(node, runs), Meter(node)
        suspects, fence = Suspects(node, workers, links), Fence(node, workers, links)
        logins = Logins(node, runs, Sources(node, origins, workers, links), suspects, Placing(node, annexes, fence))
        watching = Watching(node, workers, links, meter)
        leading = Leading(node, runs, meter, watching)
        publishing, endings = Publishing(node, meter), Endings(node, annexes, meter)
        self._sweep = Sweep(node, runs, origins, logins, suspects, annexes, endings)
        self._sweep.on_forget += [meter.forget, leading.forget, publishing.forget]
        self._keeper = Keeper(node, annexes, meter, watching, leading, publishing, endings, fence, self._sweep)
        self._health = Health(node, runs, meter)
        self._server = PeerServer(node.identity, workers.includes, Answers(node, runs, origins, leading, fence).answer)
        status = self._status = Status(node, runs, suspects, meter, self._health, self._server)
        self._exports = Exports(node, status)
        self._lobby = Lobby(logins.announced)
        self._local = LocalServer(
            {
                **Hooks(node, runs, logins, fence, publishing, status).handlers,
                **Commands(node, runs, origins, logins, suspects, meter).handlers,
                "slot-ads": status.slot_ads,
                "status": self._summary,
                "ping": self._ping,
                "switched": self._switched,
            }
        )

    async def start(self) -> None:
        node = self._node
        node.store.load(node.ledger)
        node.network = await offload(network.survey)
        spawn(node.journal.keep_writing())
        self._keeper.resume()
        self._runs.resume()
        await self._apply_config()
        self._local.listen()
        self._lobby.open()
        for chore in (self._sweep.keep_sweeping(), self._health.keep_checking(), self._exports.keep_exporting()):
            spawn(chore)
        spawn(self._keep_listening())

    async def reconfigure(self) -> None:
        self._node.config = await offload(settings.load, self._node.config)
        await self._apply_config()
        self._node.reconfigured.ring()

    async def stop(self) -> None:
        self._lobby.close()
        await self._node.journal.flushed()

    async def _apply_config(self) -> None:
        node, keys = self._node, None
        try:
            keys = await offload(read_keys, node.settings.key_file) if node.settings.key_file else ()
        except TetherError as error:
            node.config.errors.append(str(error))
        for complaint in node.config.errors:
            log.error("%s The last good settings stay in force.", complaint)
        # A key file that has gone bad leaves the old keys in force, and never opens the port to everyone.
        keys = node.identity.keys or None if keys is None else keys
        # A connection is vetted only when it opens.
        if (keys, node.settings.peers) != (node.identity.keys, self._peers):
            node.identity.keys, self._peers = keys, node.settings.peers
            self._links.close_all()
            self._server.close_all()
        await self._listen()
        await self._keeper.reconsider()
        log.info("the mode is %s", node.settings.mode)

    async def _listen(self) -> None:
        try:
            if self._server.port != self._node.settings.peer_port:
                await self._server.listen(self._node.settings.peer_port)
        except OSError as error:
            log.error("cannot listen on port %d: %s", self._node.settings.peer_port, error.strerror)

    async def _keep_listening(self) -> None:
        while True:
            await asyncio.sleep(30)
            await self._listen()

    async def _summary(self, request: Request) -> dict[str, Any]:
        return self._status.summary()

    async def _switched(self, request: Request) -> dict[str, Any]:
        if request.uid == 0:
            self._node.journal.note("switched", off=switched_off())
            await self._keeper.reconsider()
        return {}

    async def _ping(self, request: Request) -> dict[str, Any]:
        if request.uid != 0:
            raise TetherError("only root can test a peer.")
        detail = "its name does not resolve"
        for address in await self._workers.addresses(request["host"]):
            if not await self._workers.includes(address):
                detail = f"{address} is not among TETHER_PEERS"
                continue
            try:
                link = await self._links.to(address)
                await link.request(Ping)
                return {"reachable": True, "detail": f"{link.wire.peer.node} answers at {address}"}
            except OSError as error:
                detail = f"{address}: {error.strerror or error}"
        return {"reachable": False, "detail": detail}
