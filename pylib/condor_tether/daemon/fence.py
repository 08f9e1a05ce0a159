"""Hold a new run or login back until what came before it is gone."""

from __future__ import annotations

import asyncio
import contextlib

from ..ownership.records import Attempt, Job, Run, host_of
from ..peers.links import Links
from ..peers.messages import AwaitClean
from ..tasks import within
from .node import Node
from .workers import Workers

# From the end of the grace period until the last process is gone, or known to be unkillable.
KILL_SECONDS = 6


class Fence:
    def __init__(self, node: Node, workers: Workers, links: Links) -> None:
        self._node, self._ledger, self._workers, self._links = node, node.ledger, workers, links

    async def before(self, run: Run) -> None:
        node, attempt = self._node, self._ledger.attempts.get(run.attempt)
        if not node.enforcing(attempt.job if attempt else None):
            return
        # Only those that are ending now, or a busy node's new runs would never stop waiting.
        ending = [annex for annex in self._ledger.annexes.values() if annex.fate == "ending"]
        waits = [node.changed.until(lambda: all(a.fate != "ending" for a in ending), node.settings.fence_timeout)]
        if attempt:
            waits += [self.older_attempts_here(attempt), self._previous_lead(attempt.job)]
        await asyncio.gather(*waits)

    async def older_attempts_here(self, attempt: Attempt) -> bool:
        same_job = self.older(attempt.job.key, attempt.job.started)
        older = [other for other in same_job if other.ended and other is not attempt]
        seconds = self._node.grace(attempt.job) + KILL_SECONDS if self._node.enforcing(attempt.job) else 0
        return await self._node.changed.until(lambda: all(other.settled for other in older), seconds)

    def older(self, job_key: str, started: int) -> list[Attempt]:
        same_job = [attempt for attempt in self._ledger.attempts.values() if attempt.job.key == job_key]
        return [attempt for attempt in same_job if attempt.ended or 0 < attempt.job.started < started]

    async def everywhere(self, attempts: list[Attempt], seconds: float) -> bool:
        """At their lead: wait until every node that they reached has said that it is clean."""

        def clean(attempt: Attempt) -> bool:
            return attempt.settled and all(report.clean for report in attempt.reports.values())

        return await self._node.changed.until(lambda: all(map(clean, attempts)), seconds)

    async def _previous_lead(self, job: Job) -> bool:
        """One that cannot be reached does not hold the job up: its nodes learn of the restart from the schedd."""
        host, seconds = host_of(job.previous_slot), self._node.grace(job) + KILL_SECONDS
        if host == self._node.name:
            return await self.everywhere(self.older(job.key, job.started), seconds)
        for address in (await self._workers.addresses(host) if host else [])[:2]:
            with contextlib.suppress(OSError):
                if await self._workers.includes(address):
                    link = await self._links.to(address)
                    await within(seconds, link.request(lambda number: AwaitClean(number, job.key, job.started)))
                    return True
        return False
