"""Measure what an attempt uses on this node."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from ..linux.holding import Holding
from ..ownership import usage
from ..ownership.records import Annex, Attempt, Report, Run, Usage
from ..ownership.usage import Progress
from ..tasks import offload
from . import pace
from .node import Node


@dataclass
class _Census:
    """Counting processes and memory costs more than reading CPU time, and is needless while that stands still."""

    cpu_seconds: float = -1
    not_before: float = 0
    first: float = field(default_factory=time.monotonic)


class Meter:
    def __init__(self, node: Node) -> None:
        self._node, self._ledger = node, node.ledger
        self._censuses: dict[str, _Census] = {}
        self.progress: dict[str, Progress] = {}  # by attempt; the health check keeps it

    async def sample(self, attempt: Attempt) -> None:
        for run in self._ledger.runs_of(attempt):
            if not run.ended:
                await self._sample(run)
        for annex in self._ledger.annexes_of(attempt):
            if not annex.fate:
                await self.sample_annex(annex, attempt)

    async def sample_annex(self, annex: Annex, attempt: Attempt) -> None:
        await self._sample(annex)
        cgroup = annex.holding.cgroup
        kills = cgroup.figures("memory.events").get("oom_kill", 0) if cgroup and annex.limited else 0
        if kills > annex.usage.oom_kills:
            limit = annex.limits.memory_mb if annex.limits else 0
            annex.usage.oom_kills = kills
            annex.usage.notice = f"a process was killed on {self._node.name} for exceeding the job's {limit} MB there"
            self._node.store.save(annex)
            self._node.journal.note("oom", attempt, count=kills, limit_mb=limit)

    def report(self, attempt: Attempt) -> Report:
        parts = [part.usage for part in self._ledger.parts_of(attempt)]
        progress = self.progress.get(attempt.id)
        quiet = progress.quiet_seconds if progress else 0
        return Report(usage.total(parts), quiet, clean=attempt.settled, heard=time.monotonic())

    def total(self, attempt: Attempt) -> Usage:
        """At the lead: over all nodes."""
        return usage.total(report.usage for report in [self.report(attempt), *attempt.reports.values()])

    def read_cpu(self, part: Run | Annex) -> None:
        part.usage.cpu_seconds = max(part.usage.cpu_seconds, part.holding.cpu_seconds())

    def is_counted(self, part: Run | Annex) -> bool:
        """Whether it has used no CPU time since its processes and memory were counted."""
        census = self._censuses.get(part.id)
        return bool(census and census.cpu_seconds == part.usage.cpu_seconds and not part.holding.by_lineage)

    def forget(self, record_id: str) -> None:
        self._censuses.pop(record_id, None)
        self.progress.pop(record_id, None)

    async def _sample(self, part: Run | Annex) -> None:
        self.read_cpu(part)
        figures, census, now = part.usage, self._censuses.setdefault(part.id, _Census()), time.monotonic()
        if now < census.not_before or self.is_counted(part):
            return
        census.cpu_seconds = figures.cpu_seconds
        processes, memory, cost = await offload(_count_and_cost, part.holding)
        figures.processes = 0 if isinstance(part, Run) and part.ended else processes
        figures.peak_processes = max(figures.peak_processes, processes)
        figures.peak_memory = max(figures.peak_memory, memory)
        census.not_before = now + pace.after_census(now - census.first, cost, self._parts(), part.holding.by_lineage)
        self._node.store.save(part)

    def _parts(self) -> int:
        runs, annexes = self._ledger.runs.values(), self._ledger.annexes.values()
        return sum(not run.ended for run in runs) + sum(not annex.fate for annex in annexes)


def _count_and_cost(holding: Holding) -> tuple[int, int, float]:
    """The cost is in CPU time: on a busy node, the time that passes says little."""
    began = time.thread_time()
    return *_count(holding), time.thread_time() - began


def _count(holding: Holding) -> tuple[int, int]:
    """Without the page cache, which a job that only reads files would be charged for."""
    charged = holding.cgroup.figures("memory.stat") if holding.cgroup and not holding.by_lineage else {}
    if charged:
        return len(holding.numbers()), charged["anon"] + charged["shmem"]
    members = holding.members()
    return len(members), sum(process.memory for process in members)
