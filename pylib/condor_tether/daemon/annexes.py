"""Make annexes, put processes into them, and keep their limits and their freezer as they should be."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator
from typing import Callable

from ..linux import ipc
from ..linux.cgroups import Cgroup
from ..ownership.logins import Origin
from ..ownership.records import Annex, Attempt, Limits, host_of
from ..tasks import log, offload
from .node import Node
from .runs import Runs


class Annexes:
    def __init__(self, node: Node, runs: Runs) -> None:
        self._node, self._ledger, self._runs = node, node.ledger, runs
        self._turn = asyncio.Lock()
        # An annex is not closed while something is on its way in.
        self.arriving: Counter[str] = Counter()
        self.on_late_arrival: Callable[[Annex], None] = lambda annex: None

    def attempt_for(self, origin: Origin) -> Attempt:
        news = Attempt(origin.attempt, origin.job, origin.lead, origin.lead_address, since=time.time())
        news.lead_incarnation = origin.lead_incarnation
        is_new, now = news.id not in self._ledger.attempts, time.monotonic()
        ended = self._ledger.learn(news, now)
        attempt = self._ledger.attempts[news.id]
        attempt.lead_address = attempt.lead_address or origin.lead_address
        if is_new:
            self._node.store.save(attempt)
            self._node.attend_to(attempt)
        self._node.announce(ended)
        return attempt

    @contextlib.asynccontextmanager
    async def receiving(self, attempt: Attempt, uid: int, route: list[str]) -> AsyncIterator[Annex]:
        """The attempt's annex for that user, open until the block has put something into it."""
        annex = Annex(attempt.id, uid, route=route)
        annex = self._ledger.annexes.setdefault(annex.id, annex)
        self.arriving[annex.id] += 1
        try:
            async with self._turn:
                if not (annex.holding.cgroup and annex.holding.cgroup.exists()) and not annex.holding.by_lineage:
                    await offload(self._open, annex)
                    self._node.store.save(annex)
            yield annex
        finally:
            self.arriving -= Counter([annex.id])
            self._node.store.save(annex)
            self._node.attend_to(attempt)
            if attempt.ended:
                self.on_late_arrival(annex)

    async def close(self, annex: Annex) -> bool:
        """False while it holds anything."""
        async with self._turn:
            if annex.id in self.arriving:
                return False
            cgroup, cpu = annex.holding.cgroup, annex.holding.cpu_seconds()
            if await offload(annex.holding.populated) or (cgroup and not await offload(cgroup.remove)):
                return False
            annex.holding.cgroup, annex.holding.past_cpu = None, cpu
            annex.usage.cpu_seconds, annex.usage.processes = max(annex.usage.cpu_seconds, cpu), 0
            annex.limited = annex.frozen = False
            annex.fate, annex.logins, annex.older_ipc = "closed", [], []
        self._node.store.save(annex)
        self._node.changed.ring()
        return True

    async def find_limits(self, annex: Annex, attempt: Attempt, of_source: Limits) -> None:
        """Those of the job's slots on this node together. A guest has the limits of where it came from."""
        names = [slot for slot in attempt.job.slots if host_of(slot) == self._node.name]
        known = {run.slot_name: (run.slot_id, run.limits) for run in self._ledger.runs_of(attempt)}
        annex.limits = Limits()
        if not known.keys() >= set(names):
            slots = await self._runs.slots()
            known = {slot.name: (slot.id, slot.limits) for slot in slots if not slot.partitionable}
        annex.slot_ids = sorted({known[name][0] for name in names if name in known})
        if not names:
            annex.limits = of_source
        elif known.keys() >= set(names):
            each = [known[name][1] for name in names]
            annex.limits = Limits(sum(slot.memory_mb for slot in each), sum(slot.cpus for slot in each))
        await self.regulate(annex, attempt)
        self._node.store.save(annex)

    async def regulate(self, annex: Annex, attempt: Attempt, afresh: bool = False) -> None:
        config, enforcing = self._node.config, self._node.enforcing(attempt.job)
        limited = enforcing and bool(config.base_cgroup) and annex.limits not in (None, Limits())
        frozen = enforcing and attempt.suspended
        if (limited, frozen) == (annex.limited, annex.frozen) and not afresh:
            return
        was_frozen, annex.limited, annex.frozen = annex.frozen, limited, frozen
        self._node.store.save(annex)
        limits = (annex.limits if limited else None) or Limits()
        try:
            if annex.holding.cgroup:
                memory = limits.memory_mb if config.limits_memory else 0
                await offload(annex.holding.cgroup.limit, memory, limits.cpus, not config.limits_swap)
            if frozen or was_frozen:
                await offload(annex.holding.freeze, frozen)
        except OSError as error:
            log.warning("cannot set the limits of annex %s: %s", annex.id, error)

    def _open(self, annex: Annex) -> None:
        annex.older_ipc = ipc.owned_by(annex.uid)
        if self._node.tree:
            try:
                annex.holding.cgroup = Cgroup.make(self._node.jobs_cgroup, annex.id)
            except OSError as error:
                log.warning("annex %s has no cgroup and goes by lineage: %s", annex.id, error)
