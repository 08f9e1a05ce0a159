"""The watch that a node keeps on the lead of each attempt that it holds part of, and the lease behind it."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass, field, replace

from ..condor import schedd
from ..ownership.ledger import SUSPICION, Queue
from ..ownership.records import Attempt, Report
from ..peers.links import Link, Links
from ..peers.messages import State, Watch
from ..tasks import offload, spawn
from .meter import Meter
from .node import Node
from .workers import Workers

HEARTBEAT = 15
LONGEST_PAUSE = 300


@dataclass
class _Watch:
    link: Link | None = None
    sent: Report = field(default_factory=Report)
    answers: int = 0
    unknown: bool = False
    trouble: str = ""
    # When the schedd may next be asked about a silent lead.
    next_query: float = 0
    pause: float = 2
    query: asyncio.Task[None] | None = None


class Watching:
    def __init__(self, node: Node, workers: Workers, links: Links, meter: Meter) -> None:
        self._node, self._ledger, self._workers, self._links, self._meter = node, node.ledger, workers, links, meter
        self._watches: dict[str, _Watch] = {}
        links.on_state, links.on_close = self._heard, self._lost

    async def tend(self, attempt: Attempt) -> float:
        """Returns how soon to be called again."""
        watch, heartbeat = self._watches.setdefault(attempt.id, _Watch()), min(HEARTBEAT, attempt.job.lease / 4)
        report = self._meter.report(attempt)
        if not watch.link or _differs(report, watch.sent) or report.heard - watch.sent.heard >= heartbeat * 0.9:
            await self._send(attempt, watch, report)
        now = time.monotonic()
        doubtful = watch.unknown or now - attempt.heard > heartbeat + SUSPICION
        due = self._ledger.lease_expired(attempt, now) or (doubtful and now >= watch.next_query)
        if due and not (watch.query and not watch.query.done()):
            watch.query = spawn(self._ask_schedd(attempt, watch))
        return heartbeat if watch.link and not watch.unknown else min(heartbeat, 0.25 + (now - attempt.heard) / 30)

    async def sign_off(self, attempt: Attempt) -> None:
        """Tell the lead the final figures, and that this node is clean."""
        watch = self._watches.setdefault(attempt.id, _Watch())
        for pause in (1, 2, 4):
            answers = watch.answers
            await self._send(attempt, watch, self._meter.report(attempt))
            if await self._node.changed.until(lambda: watch.answers > answers, pause):  # noqa: B023
                break
        self._node.alarms.clear("lead-silent", attempt.id)
        del self._watches[attempt.id]

    async def link_to(self, host: str, hint: str = "") -> Link:
        """Raises OSError."""
        if link := self._links.to_node(host):
            return link
        trouble = "its name leads to no worker's address"
        for address in dict.fromkeys(filter(None, [hint, *await self._workers.addresses(host)])):
            try:
                if await self._workers.includes(address):
                    link = await self._links.to(address)
                    if link.wire.peer.node == host:
                        return link
                    trouble = f"{address} is {link.wire.peer.node}"
            except OSError as error:
                trouble = error.strerror or str(error)
        raise ConnectionError(trouble)

    async def _send(self, attempt: Attempt, watch: _Watch, report: Report) -> None:
        try:
            watch.link = watch.link or await self.link_to(attempt.lead, attempt.lead_address)
            watch.link.send(Watch(attempt.id, replace(report, heard=0)))
            watch.sent = report
        except OSError as error:
            watch.trouble = str(error)

    def _heard(self, link: Link, state: State) -> None:
        attempt, watch = self._ledger.attempts.get(state.attempt), self._watches.get(state.attempt)
        if not (attempt and watch and watch.link is link):
            return
        now, incarnation = time.monotonic(), link.wire.peer.incarnation
        watch.answers += 1
        news = watch.unknown == state.known
        watch.unknown = not state.known
        if not state.known:
            watch.trouble = "it knows no such attempt"
            ended = self._ledger.lead_knows_nothing(attempt, incarnation, now)
        else:
            self._node.alarms.clear("lead-silent", attempt.id)
            watch.next_query, watch.pause = 0, _Watch.pause
            before = (attempt.suspended, attempt.stalled, attempt.job.started, attempt.lead_incarnation)
            if not attempt.ended:
                attempt.suspended, attempt.stalled = state.suspended, state.stalled
            attempt.job.started = attempt.job.started or state.started
            ended = self._ledger.lead_said(attempt, state.ended, incarnation, now)
            news = before != (attempt.suspended, attempt.stalled, attempt.job.started, incarnation)
        if news:
            self._node.store.save(attempt)
            self._node.attend_to(attempt)
        if attempt.ended:
            self._node.announce(ended)

    def _lost(self, link: Link) -> None:
        for attempt_id, watch in self._watches.items():
            if watch.link is link:
                watch.link, watch.trouble = None, "the connection was lost"
                if watch.answers and attempt_id in self._ledger.attempts:
                    # Not at once: a peer that hangs up on every message would have us spin.
                    attempt = self._ledger.attempts[attempt_id]
                    asyncio.get_running_loop().call_later(0.2, self._node.attend_to, attempt)

    async def _ask_schedd(self, attempt: Attempt, watch: _Watch) -> None:
        queue, now = await offload(schedd.ask, attempt.job), time.monotonic()
        watch.next_query, watch.pause = now + watch.pause, min(2 * watch.pause, LONGEST_PAUSE)
        if queue is Queue.RUNNING and self._ledger.lease_expired(attempt, now):
            text = f"job {attempt.job.id} runs, but its lead {attempt.lead} has been silent for its whole lease"
            self._node.alarms.set("lead-silent", attempt.id, f"{text} ({watch.trouble})")
            self._node.journal.note("lease-renewed", attempt, lead=attempt.lead)
        self._node.announce(self._ledger.schedd_said(attempt, queue, now, lead_absent=watch.unknown))


def _differs(report: Report, sent: Report) -> bool:
    """CPU time is sent when it has grown by a thousandth."""
    same_cpu = replace(report.usage, cpu_seconds=sent.usage.cpu_seconds)
    grown = report.usage.cpu_seconds > sent.usage.cpu_seconds * 1.001
    return grown or same_cpu != sent.usage or report.quiet_seconds != sent.quiet_seconds
