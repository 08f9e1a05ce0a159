"""Answer the peers' requests, and tell an attempt's watchers when it changes."""

from __future__ import annotations

import contextlib

from ...linux.sockets import Connection
from ...ownership import events
from ...ownership.facts import Finding, State
from ...peers.messages import AwaitClean, AwaitCompany, AwaitExit, Done, Found, Message, Unknown, Watch, Whose, WhoSent
from ...peers.wire import Wire
from ..driver import Driver
from ..telemetry.sampler import UsageSampler


class PeerRequests:
    def __init__(self, driver: Driver, sampler: UsageSampler) -> None:
        self._driver, self._sampler = driver, sampler
        self._watchers: dict[str, dict[str, Wire]] = {}  # by attempt and node

    async def answer(self, wire: Wire, request: Message) -> None:
        call = self._driver.call
        if isinstance(request, Watch):
            self._watchers.setdefault(request.attempt, {})[wire.peer.node] = wire
            wire.send(
                await call(lambda ticket: events.Watched(ticket, request.attempt, wire.peer.node, request.report))
            )
            if attempt := self._driver.node.attempts.get(request.attempt):
                self._sampler.attend(attempt)
        elif isinstance(request, Whose):
            wire.send(Found(request.id, await self._whose(request)))
        elif isinstance(request, WhoSent):
            finding = await call(lambda it: events.WhoseMarker(it, request.marker, request.uid, request.lost))
            wire.send(Found(request.id, finding))
        elif isinstance(request, AwaitCompany):
            finding = await call(lambda it: events.AwaitingCompany(it, request.door, request.seconds, request.relayed))
            wire.send(Found(request.id, finding))
        elif isinstance(request, AwaitExit):
            over = await call(lambda ticket: events.AwaitingRuns(ticket, request.attempt))
            wire.send(Done(request.id) if over else Unknown(request.id))
        elif isinstance(request, AwaitClean):
            await call(lambda ticket: events.AwaitingClean(ticket, request.job_key, request.started))
            wire.send(Done(request.id))
        else:
            wire.send(Unknown(getattr(request, "id", 0)))

    def tell(self, state: State) -> None:
        for wire in self._watchers.get(state.attempt, {}).values():
            wire.send(state)

    def tidy(self) -> None:
        """A node that still watches an attempt says so again at its next heartbeat."""
        known = self._driver.node.attempts
        self._watchers = {attempt: wires for attempt, wires in self._watchers.items() if attempt in known}

    async def _whose(self, request: Whose) -> Finding:
        with contextlib.suppress(ValueError):
            connection = str(Connection.parse(request.connection))
            finding: Finding = await self._driver.call(lambda ticket: events.WhoseConnection(ticket, connection))
            return finding
        return Finding(f"{self._driver.node.name} did not understand the question", certain=False)
