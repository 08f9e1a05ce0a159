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

from ...condor import attributes, chirp, job_usage, summary
from ...handles import Pid
from ...linux.sockets import plain
from ...ownership.lifetime import attempts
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


def figures_of(node: Node, run: Run, with_names: bool = False) -> attributes.Attributes:
    """None at all, rather than false ones, for a job whose processes have not been found."""
    if not (run.leads and run.uid):
        return {}
    by_node = {
        name: it if with_names else replace(it, programs=()) for name, it in node.usage_under_starter(run).items()
    }
    return attributes.of_attempt(node.attempts[run.attempt], by_node)


def _amends_htcondors_figures(node: Node, run: Run) -> bool:
    """Where those lack something. Never for a job that is only audited, since the site's policies read them."""
    attempt = node.attempts[run.attempt]
    has_checkpointed = attempt.job.checkpoints and run.earlier_runs
    is_lacking = len(attempt.job.slots) > 1 or has_checkpointed or node.usage_everywhere(attempt).ssh_seconds
    return bool(is_lacking) and node.policy.settings.stock_usage and attempts.is_enforced(node, attempt)


def cpus_usage_ads(node: Node) -> str:
    """For the startd, whose CpusUsage the starter copies over any other. Each ad lapses with its job."""
    ads = []
    for run in node.latest.values():
        attempt = node.attempts.get(run.attempt) if run.leads and run.slot_name and not run.ended else None
        age = time.time() - run.since
        if attempt and age >= LEAST_AGE and _amends_htcondors_figures(node, run):
            this_job = f"Name == {ad_literal(run.slot_name)} && JobStart <= {math.ceil(run.since)}"
            cores = attributes.cpus_usage(attempt.job, node.usage_by_node(attempt), age)
            ads.append(
                f"SlotMergeConstraint = {this_job}\nCpusUsage = {cores}\n- {run.slot_name.partition('@')[0]}_cpus\n"
            )
    return "".join(ads)


@dataclass
class _Outbox:
    """For one starter, which a checkpointing job's runs share."""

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
        self._outboxes: dict[Pid, _Outbox] = {}  # by starter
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
        self._outboxes = {starter: it for starter, it in self._outboxes.items() if starter in self._node.latest}
        self._in_step.pop(record_id, None)

    def own_attributes(self, run: Run, last: bool = False) -> dict[str, str]:
        """`last`: the starter can wait no longer, so what is known to have been ended by now has to do."""
        if not (figures := dict(figures_of(self._node, run, with_names=True))):
            return {}
        attempt, under_starter = self._node.attempts[run.attempt], self._node.usage_under_starter(run)
        if by_node := summary.pack(attempt.id, self._node.usage_by_node(attempt)):
            figures[summary.ATTRIBUTE] = by_node
        job, cpu_seconds = attempt.job, self._node.usage_here(attempt).cpu_seconds
        figures[job_usage.ATTRIBUTE] = job_usage.with_attempt(run.earlier_usage, job, under_starter)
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
        if not _amends_htcondors_figures(self._node, run):
            return {}
        return attributes.stock_usage(attempt.job, self._node.usage_under_starter(run), run.earlier_cpu)

    def _post(self, attempt: Attempt) -> list[_Outbox]:
        runs = [run for run in self._node.runs_of(attempt) if run.leads and run.chirp]
        runs = [run for run in runs if self._node.latest.get(run.starter) is run]
        for run in runs:
            outbox = self._outboxes.setdefault(run.starter, _Outbox())
            outbox.wanted, outbox.stock = self.own_attributes(run, last=True), self._stock_usage(attempt, run)
            outbox.changed.notify()
            if outbox.has_news and not outbox.sending:
                outbox.sending = True
                self._supervisor.start(self._send(run, outbox))
        return [self._outboxes[run.starter] for run in runs]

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

    async def _converse(self, run: Run, outbox: _Outbox, starter: _Starter, cookie: str) -> None:
        await starter.say([f"cookie {cookie}"])
        all_sent = 0.0
        while run.starter in self._node.latest:
            # One of the starter's updates can be lost.
            if outbox.unsent and time.monotonic() - all_sent > 1:
                outbox.sent, all_sent = {}, time.monotonic()
            unsent, stock = outbox.unsent, outbox.stock
            await starter.say(chirp.requests({**unsent, **stock}))
            outbox.sent, outbox.stock_sent = {**outbox.sent, **unsent}, stock
            outbox.changed.notify()
            news = await outbox.changed.until(lambda: outbox.has_news, REPEAT_STOCK_USAGE if stock else KEEP_OPEN)
            if not (news or stock):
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
