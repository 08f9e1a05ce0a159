"""Answer the peers' requests, and tell an attempt's watchers when it changes."""

from __future__ import annotations

import contextlib

from ...linux.sockets import Connection
from ...ownership.model import events
from ...ownership.model.facts import AttemptState, Finding
from ...ownership.model.records import Report
from ...peers import messages
from ...peers.links import Links
from ...peers.messages import CannotAnswer, Disowned, Done, Found, Message
from ...peers.wire import Wire
from ..driver import Driver
from ..sensors.leads import LeadWatch
from ..telemetry.sampler import UsageSampler


class PeerRequests:
    def __init__(self, driver: Driver, sampler: UsageSampler, links: Links, leads: LeadWatch) -> None:
        self._driver, self._sampler, self._links, self._leads = driver, sampler, links, leads
        self._watchers: dict[str, dict[Wire, Report]] = {}  # by attempt, each with its latest report

    async def answer(self, wire: Wire, request: Message) -> None:
        call = self._driver.call
        if isinstance(request, messages.Watch):
            await self._watch(wire, request)
        elif isinstance(request, messages.Confirm):
            wire.send(Done(request.id) if self._links.has_opened(request.nonce) else Disowned(request.id))
        elif isinstance(request, messages.Whose):
            wire.send(Found(request.id, await self._whose(request)))
        elif isinstance(request, messages.WhichJob):
            wire.send(Found(request.id, await call(lambda ticket: events.WhoseMarker(ticket, request.marker))))
        elif isinstance(request, messages.AwaitExit):
            over = await call(lambda ticket: events.AwaitingRuns(ticket, request.attempt))
            wire.send(Done(request.id) if over else CannotAnswer(request.id))
        elif isinstance(request, messages.AwaitClean):
            await call(lambda ticket: events.AwaitingClean(ticket, request.job_key, request.started))
            wire.send(Done(request.id))
        else:
            wire.send(CannotAnswer(getattr(request, "id", 0)))

    def tell(self, state: AttemptState) -> None:
        for wire in self._watchers.get(state.attempt, ()):
            wire.send(state)

    def tidy(self) -> None:
        """A node that still watches an attempt says so again at its next heartbeat."""
        known = self._driver.node.attempts
        self._watchers = {attempt: wires for attempt, wires in self._watchers.items() if attempt in known}
        for wires in self._watchers.values():
            for wire in [wire for wire in wires if wire.closed]:
                del wires[wire]

    async def _watch(self, wire: Wire, request: messages.Watch) -> None:
        """Its figures count only once that worker's daemon has owned to the connection. The answer does not wait."""

        async def answer(report: Report | None) -> None:
            wire.send(await self._driver.call(lambda it: events.Watched(it, request.attempt, wire.peer.node, report)))

        latest = self._watchers.setdefault(request.attempt, {})
        latest[wire] = request.report
        if not wire.confirmed:
            await answer(None)
            await self._leads.confirm(wire)
        if wire.confirmed:
            await answer(latest.get(wire))
        if attempt := self._driver.node.attempts.get(request.attempt):
            self._sampler.attend(attempt)

    async def _whose(self, request: messages.Whose) -> Finding:
        with contextlib.suppress(ValueError):
            connection = str(Connection.parse(request.connection))
            finding: Finding = await self._driver.call(
                lambda it: events.WhoseConnection(it, connection, request.question)
            )
            return finding
        return Finding(f"{self._driver.node.name} did not understand the question", certain=False)
