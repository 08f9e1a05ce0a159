"""Put each attempt's figures into its job ad, through node 0's starter.

The starter keeps the latest values and sends them with its next update, which may be its last. That needs no hook, and
works whatever the update interval is.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from dataclasses import dataclass, field, replace

from ...condor import attributes, chirp, summary
from ...linux.sockets import plain
from ...ownership.model.node import Node
from ...ownership.model.records import Attempt, Run
from ...tasks import Notifier, Supervisor, within
from ...text import ad_literal
from ..host import Host
from . import pace

SECONDS = 10
KEEP_OPEN = 3
HAND_OVER_SECONDS = 3
# The starter passes each value on once. In an update that lacks our CPU times, its own take their place.
REPEAT_STOCK_USAGE = 0.25
LEAST_AGE = 3  # so that the slot's next job has a later JobStart


def figures_of(node: Node, attempt: Attempt, with_names: bool = False) -> attributes.Attributes:
    """None at all, rather than false ones, for a job whose processes have not been found."""
    if any(run.leads and not run.uid for run in node.runs_of(attempt)):
        return {}
    by_node = {name: it if with_names else replace(it, programs=()) for name, it in node.usage_by_node(attempt).items()}
    return attributes.of_attempt(attempt, by_node)


def cpus_usage_ads(node: Node) -> str:
    """For the startd, whose CpusUsage the starter copies over any other. Each ad lapses with its job."""
    ads = []
    for run in node.latest.values():
        attempt = node.attempts.get(run.attempt) if run.leads and run.slot_name and not run.ended else None
        age = time.time() - run.since
        if attempt and age >= LEAST_AGE and node.usage_everywhere(attempt).ssh_seconds:
            this_job = f"Name == {ad_literal(run.slot_name)} && JobStart <= {math.ceil(run.since)}"
            cores = attributes.cpus_usage(attempt.job, node.usage_by_node(attempt), age)
            ads.append(
                f"SlotMergeConstraint = {this_job}\nCpusUsage = {cores}\n- {run.slot_name.partition('@')[0]}_cpus\n"
            )
    return "".join(ads)


@dataclass
class _Outbox:
    """For one run's starter."""

    wanted: dict[str, str] = field(default_factory=dict)
    sent: dict[str, str] = field(default_factory=dict)
    stock: dict[str, str] = field(default_factory=dict)  # for HTCondor's own attributes
    stock_sent: dict[str, str] = field(default_factory=dict)
    sending: bool = False
    changed: Notifier = field(default_factory=Notifier)

    @property
    def unsent(self) -> dict[str, str]:
        return {name: value for name, value in self.wanted.items() if self.sent.get(name) != value}

    @property
    def has_news(self) -> bool:
        return bool(self.unsent) or self.stock != self.stock_sent


class JobAds:
    def __init__(self, host: Host, node: Node, supervisor: Supervisor) -> None:
        self._host, self._node, self._supervisor = host, node, supervisor
        self._outboxes: dict[str, _Outbox] = {}  # by run
        self._in_step: dict[str, bool] = {}  # by attempt

    def update(self, attempt: Attempt, in_step: bool) -> None:
        """`in_step`: its CPU time is sampled so often that it would be right if the job exited at any moment."""
        self._in_step[attempt.id] = in_step
        if not attempt.ended:  # what comes after the end counts only when it is whole
            self._post(attempt)

    async def hand_over(self, attempt: Attempt) -> None:
        """For a starter that is being held back from its last update."""
        for outbox in self._post(attempt):
            await outbox.changed.until(lambda it=outbox: not (it.sending and it.has_news), HAND_OVER_SECONDS)  # type: ignore[misc]

    def forget(self, record_id: str) -> None:
        self._outboxes.pop(record_id, None)
        self._in_step.pop(record_id, None)

    def own_attributes(self, attempt: Attempt, last: bool = False) -> dict[str, str]:
        """`last`: the starter can wait no longer, so what is known to have been ended by now has to do."""
        if not (figures := dict(figures_of(self._node, attempt, with_names=True))):
            return {}
        if by_node := summary.pack(attempt.id, self._node.usage_by_node(attempt)):
            figures[summary.ATTRIBUTE] = by_node
        job, cpu_seconds = attempt.job, self._node.usage_here(attempt).cpu_seconds
        if not (attempt.ended or self._in_step.get(attempt.id)):
            figures = {name: value for name, value in figures.items() if name not in attributes.CPU}
        if attempt.ended and not (attempt.is_clean_everywhere or (last and figures["TetherEnded"])):
            figures = {name: value for name, value in figures.items() if name not in attributes.ENDED}
        # The ad may have figures of an earlier attempt, or of a time when this one's were in step.
        outdated = (*attributes.CPU, *attributes.ENDED) if job.previous_slot or job.checkpoints else ()
        return attributes.for_job_ad(
            figures, outdated or (attributes.CPU if cpu_seconds >= pace.LEAST_CPU_ALONE else ())
        )

    def _stock_usage(self, attempt: Attempt, run: Run) -> dict[str, str]:
        """None where HTCondor's own figures are whole, and under WAIT_FOR_ALL, where later nodes would add to ours."""
        if not self._host.settings.stock_usage or attempt.job.wait_for_all:
            return {}
        usage = self._node.usage_under_starter(run)
        return attributes.stock_usage(usage, attempt.job.started, run.earlier_cpu) if usage.ssh_seconds else {}

    def _post(self, attempt: Attempt) -> list[_Outbox]:
        runs = [run for run in self._node.runs_of(attempt) if run.leads and run.chirp and not run.starter_gone]
        for run in runs:
            outbox = self._outboxes.setdefault(run.id, _Outbox())
            outbox.wanted, outbox.stock = self.own_attributes(attempt, last=True), self._stock_usage(attempt, run)
            outbox.changed.notify()
            if outbox.has_news and not outbox.sending:
                outbox.sending = True
                self._supervisor.start(self._send(run, outbox))
        return [self._outboxes[run.id] for run in runs]

    async def _send(self, run: Run, outbox: _Outbox) -> None:
        try:
            with contextlib.suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
                named, number, cookie = run.chirp.split()
                # The job can name any port. Root must not be made to call a privileged one, or another host's.
                address, port = plain(named), int(number)
                if self._host.network.is_local(address) and 1024 <= port < 65536 and cookie.isalnum():
                    reader, writer = await within(SECONDS, asyncio.open_connection(address, port, limit=256))
                    with contextlib.closing(writer):
                        await self._converse(run, outbox, _Starter(reader, writer), cookie)
        finally:
            outbox.sending, outbox.stock_sent = False, {}
            outbox.changed.notify()
            if run.ended:
                self.forget(run.id)

    async def _converse(self, run: Run, outbox: _Outbox, starter: _Starter, cookie: str) -> None:
        await starter.say([f"cookie {cookie}"])
        all_sent = 0.0
        while not run.starter_gone:
            # One of the starter's updates can be lost.
            if outbox.unsent and time.monotonic() - all_sent > 1:
                outbox.sent, all_sent = {}, time.monotonic()
            unsent, stock = outbox.unsent, outbox.stock
            await starter.say(chirp.requests({**unsent, **stock}))
            outbox.sent, outbox.stock_sent = {**outbox.sent, **unsent}, stock
            outbox.changed.notify()
            # A checkpointing job's next run speaks for the same starter.
            repeating = bool(stock) and self._node.latest.get(run.starter) is run
            news = await outbox.changed.until(lambda: outbox.has_news, REPEAT_STOCK_USAGE if repeating else KEEP_OPEN)
            if not (news or repeating):
                return


@dataclass
class _Starter:
    """Its Chirp port."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def say(self, requests: list[str]) -> None:
        self.writer.write("".join(f"{request}\n" for request in requests).encode())
        agreed = b"0\n" * len(requests)
        if await within(SECONDS, self.reader.readexactly(len(agreed))) != agreed:
            raise ConnectionError("the starter refused")
