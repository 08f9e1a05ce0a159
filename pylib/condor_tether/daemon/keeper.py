"""One task for each attempt, from when it is first seen until this node has done with it."""

from __future__ import annotations

import asyncio
import time

from .. import codec
from ..linux.holding import Holding
from ..ownership.records import Attempt
from ..tasks import Bell, spawn
from . import pace
from .annexes import Annexes
from .ending import Endings
from .fence import KILL_SECONDS, Fence
from .leading import Leading
from .leftovers import clear_namespaces
from .meter import Meter
from .node import Node
from .publishing import Publishing
from .sweep import Sweep
from .watching import Watching

UNTIL_WOKEN = 1e9


class Keeper:
    def __init__(
        self,
        node: Node,
        annexes: Annexes,
        meter: Meter,
        watching: Watching,
        leading: Leading,
        publishing: Publishing,
        endings: Endings,
        fence: Fence,
        sweep: Sweep,
    ) -> None:
        self._node, self._ledger, self._annexes, self._meter = node, node.ledger, annexes, meter
        self._watching, self._leading, self._publishing = watching, leading, publishing
        self._endings, self._fence, self._sweep = endings, fence, sweep
        self._bells: dict[str, Bell] = {}
        self._news: set[str] = set()
        # Attempts that sleep in their own slots, each with those slots and the CPU time that they had then.
        self._resting: dict[str, tuple[list[Holding], float]] = {}
        node.on_news.append(self._attend)
        node.on_end.append(self._ended)

    @property
    def _slowest_alone(self) -> float:
        return min(pace.SLOWEST_ALONE, 2 * self._node.settings.sweep_interval)

    def resume(self) -> None:
        for attempt in self._ledger.attempts.values():
            # The lead has had no chance to be heard while we were down.
            attempt.heard = time.monotonic()
            if attempt.ended and not attempt.settled:
                self._ended(attempt)
            self._attend(attempt)
        spawn(self._keep_watch_on_the_resting())

    async def reconsider(self) -> None:
        """The mode or the switch may have changed, and annexes may have been released behind our back."""
        for annex in list(self._ledger.annexes.values()):
            attempt = self._ledger.attempts[annex.attempt]
            if attempt.ended:
                self._endings.begin(annex)
            else:
                await self._annexes.regulate(annex, attempt, afresh=True)

    def _attend(self, attempt: Attempt) -> None:
        if attempt.id in self._bells:
            self._news.add(attempt.id)
            self._bells[attempt.id].ring()
        elif not attempt.ended:
            self._bells[attempt.id] = Bell()
            spawn(self._keep(attempt))

    async def _keep(self, attempt: Attempt) -> None:
        pause = cpu_seconds = 0.0
        while not attempt.ended:
            self._news.discard(attempt.id)
            # A task of its own, so that a failure costs one round and not the watch.
            round_ = spawn(self._tend(attempt))
            await asyncio.wait([round_])
            previous, cpu_seconds = cpu_seconds, self._meter.report(attempt).usage.cpu_seconds
            idle = cpu_seconds == previous
            pause = self._pause(attempt, pause, idle)
            self._node.samples += 1
            await asyncio.sleep(pace.FASTEST / 2)
            longest = 1 if round_.exception() else round_.result()
            may_rest = idle and min(pause, longest) >= self._slowest_alone
            wait = UNTIL_WOKEN if may_rest and self._put_to_rest(attempt) else min(pause, longest)
            await self._bells[attempt.id].until(lambda: attempt.id in self._news, wait - pace.FASTEST / 2)
            self._resting.pop(attempt.id, None)
        del self._bells[attempt.id]
        self._news.discard(attempt.id)

    def _put_to_rest(self, attempt: Attempt) -> bool:
        """Only a cgroup's CPU time shows, without a round, that nothing has happened."""
        runs = [run for run in self._ledger.runs_of(attempt) if not run.ended]
        holdings = [run.holding for run in runs]
        if attempt.reports or self._ledger.annexes_of(attempt) or attempt.suspended:
            return False
        if not holdings or any(holding.by_lineage or not holding.cgroup for holding in holdings):
            return False
        if not all(map(self._meter.is_counted, runs)):
            return False
        self._resting[attempt.id] = holdings, sum(run.usage.cpu_seconds for run in runs)
        return True

    async def _keep_watch_on_the_resting(self) -> None:
        """One timer for them all: waking up costs more than the look."""
        while True:
            await self._node.reconfigured.wait(self._slowest_alone)
            for attempt_id, (holdings, cpu_seconds) in self._resting.items():
                if sum(holding.cpu_seconds() for holding in holdings) != cpu_seconds:
                    self._attend(self._ledger.attempts[attempt_id])

    async def _tend(self, attempt: Attempt) -> float:
        await self._meter.sample(attempt)
        longest = pace.SLOWEST_ALONE
        if self._ledger.leads(attempt):
            await self._leading.tend(attempt)
            self._publishing.update(attempt)
        elif not attempt.ended:
            longest = await self._watching.tend(attempt)
        for annex in self._ledger.annexes_of(attempt):
            await self._annexes.regulate(annex, attempt)
        return longest

    def _pause(self, attempt: Attempt, last: float, idle: bool) -> float:
        age = time.time() - attempt.since
        if attempt.reports or self._ledger.annexes_of(attempt):
            return pace.after_sample(age, len(attempt.job.hosts))
        pause = pace.after_sample_alone(age, len(self._bells) - len(self._resting))
        return min(max(pause, 2 * last if idle else 0), self._slowest_alone)

    def _ended(self, attempt: Attempt) -> None:
        for annex in self._ledger.annexes_of(attempt):
            self._endings.begin(annex)
        self._attend(attempt)
        spawn(self._settle(attempt))

    async def _settle(self, attempt: Attempt) -> None:
        node, ledger = self._node, self._ledger
        await self._endings.rush_over(attempt)
        await self._sweep.after(attempt)
        await node.changed.until(lambda: all(a.fate not in ("", "ending") for a in ledger.annexes_of(attempt)))
        await clear_namespaces(node, attempt)
        attempt.settled = True
        node.store.save(attempt)
        node.changed.ring()
        if not ledger.leads(attempt):
            await self._watching.sign_off(attempt)
            return
        complete = await self._fence.everywhere([attempt], node.grace(attempt.job) + KILL_SECONDS)
        figures = codec.encode(self._meter.total(attempt))
        node.journal.note("usage", attempt, nodes=1 + len(attempt.reports), complete=complete, **figures)
        node.store.save(attempt)
