"""When an attempt lives and when it has ended. No I/O and no clock: facts come in, and ended attempts come out."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from enum import Enum
from typing import TypeVar

from .records import Annex, Attempt, Job, Run, host_of

# A silent lead may be restarting. After this long it is worth asking the schedd whether the job has been restarted.
SUSPICION = 15
# An ended run's marker still claims strays for this long, and an ended attempt is still known.
LINGER = 600
MOST_LINGERING = 256

Ended = TypeVar("Ended", Run, Attempt)


class Queue(Enum):
    """What the schedd says of an attempt."""

    RUNNING = "running"
    RESTARTED = "restarted"
    NOT_RUNNING = "not-running"
    UNREACHABLE = "unreachable"


def attempt_id(job: Job, shadow: str, run: Run) -> str:
    """The nodes of a parallel job share one shadow, so each derives the same id without asking the others."""
    return hashlib.sha256(f"{job.key} {shadow if job.parallel else run.id}".encode()).hexdigest()[:16]


class Ledger:
    def __init__(self, node: str) -> None:
        self.node = node
        self.runs = {}
        self.attempts: dict[str, Attempt] = {}
        self.annexes: dict[str, Annex] = {}

    @property
    def runs(self) -> dict[str, Run]:
        """A run is added with no attempt, and gets one from `identify`."""
        return self._runs

    @runs.setter
    def runs(self, runs: dict[str, Run]) -> None:
        self._runs = runs
        self._runs_of: dict[str, list[Run]] = {}
        for run in runs.values():
            if run.attempt:
                self._runs_of.setdefault(run.attempt, []).append(run)

    def leads(self, attempt: Attempt) -> bool:
        return attempt.lead == self.node

    def runs_of(self, attempt: Attempt) -> list[Run]:
        return list(self._runs_of.get(attempt.id, ()))

    def annexes_of(self, attempt: Attempt) -> list[Annex]:
        return [annex for annex in self.annexes.values() if annex.attempt == attempt.id]

    def parts_of(self, attempt: Attempt) -> list[Run | Annex]:
        return [*self.runs_of(attempt), *self.annexes_of(attempt)]

    def running_here(self, attempt: Attempt) -> bool:
        return any(not run.ended for run in self.runs_of(attempt))

    def identify(self, run: Run, job: Job, shadow: str, now: float) -> list[Attempt]:
        """The startd has said whose the run is."""
        lead = self.node if run.leads else host_of(job.slots[0])
        run.attempt = attempt_id(job, shadow, run)
        self._runs_of.setdefault(run.attempt, []).append(run)
        ended = self.learn(Attempt(run.attempt, job, lead), now)
        return ended + (self._after_run(run, now) if run.ended else [])

    def learn(self, news: Attempt, now: float) -> list[Attempt]:
        """An attempt has shown itself, by a run or a login. What was known before of the same job is out of date."""
        if news.id in self.attempts:
            known = self.attempts[news.id].job
            known.started = known.started or news.job.started
            return []
        # Only the older of the two is ever ended, in case the schedd's clock was set back.
        older = [
            known
            for known in self.attempts.values()
            if known.job.key == news.job.key and 0 < known.job.started < news.job.started
        ]
        news.heard = now
        self.attempts[news.id] = news
        return [attempt for known in older for attempt in self._end(known, "restarted", now)]

    def end_run(self, run: Run, reason: str, now: float) -> list[Attempt]:
        if run.ended:
            return []
        run.ended, run.ended_at = reason, now
        return self._after_run(run, now)

    def all_exited(self, attempt: Attempt, now: float) -> list[Attempt]:
        """Every other node has said that it has no run of the attempt left."""
        return self._end(attempt, "all-exited", now) if attempt.draining and not self.running_here(attempt) else []

    def lead_said(self, attempt: Attempt, ended: str, incarnation: str, now: float) -> list[Attempt]:
        attempt.heard, attempt.lead_incarnation = now, incarnation
        return self._end(attempt, ended, now) if ended else []

    def lead_knows_nothing(self, attempt: Attempt, incarnation: str, now: float) -> list[Attempt]:
        """Proof only after a reboot: a lead that has merely lost its state may still have the job running."""
        rebooted = attempt.lead_incarnation not in ("", incarnation)
        return self._end(attempt, "lead-rebooted", now) if rebooted else []

    def lease_expired(self, attempt: Attempt, now: float) -> bool:
        return not self.leads(attempt) and now - attempt.heard >= attempt.job.lease

    def schedd_said(self, attempt: Attempt, queue: Queue, now: float, lead_absent: bool = False) -> list[Attempt]:
        """`lead_absent`: no run of node 0 is left, so that nobody but the schedd can tell.

        Otherwise "not running" is not enough within the lease: a removed job may still be vacating.
        """
        expired = self.lease_expired(attempt, now)
        if queue is Queue.RESTARTED or (queue is Queue.NOT_RUNNING and (expired or lead_absent)):
            return self._end(attempt, queue.value, now)
        if expired and queue is Queue.UNREACHABLE:
            return self._end(attempt, "lease-expired", now)
        if expired:
            attempt.heard = now
        return []

    def forget(self, now: float) -> Iterator[Run | Attempt | Annex]:
        """Drop, and give back, the records that nothing will ask about again."""
        held = {annex.attempt for annex in self.annexes.values() if annex.fate != "closed"}
        held |= {attempt.id for attempt in self.attempts.values() if not attempt.settled}
        over = [run for run in self.runs.values() if run.starter_gone and run.attempt not in held]
        for run in _stale(over, now):
            if run.attempt:
                self._runs_of[run.attempt].remove(run)
            yield self.runs.pop(run.id)
        held |= {run.attempt for run in self.runs.values()}
        for attempt in _stale([attempt for attempt in self.attempts.values() if attempt.id not in held], now):
            for annex in self.annexes_of(attempt):
                yield self.annexes.pop(annex.id)
            self._runs_of.pop(attempt.id, None)
            yield self.attempts.pop(attempt.id)

    def _after_run(self, run: Run, now: float) -> list[Attempt]:
        attempt = self.attempts.get(run.attempt)
        if not (attempt and run.leads and self.leads(attempt)):
            return []
        if any(other.leads and not other.ended for other in self.runs_of(attempt)):
            return []
        if attempt.job.wait_for_all:
            attempt.draining = True
            return []
        return self._end(attempt, run.ended, now)

    @staticmethod
    def _end(attempt: Attempt, reason: str, now: float) -> list[Attempt]:
        if attempt.ended:
            return []
        attempt.ended, attempt.ended_at = reason, now
        attempt.suspended = attempt.stalled = False
        return [attempt]


def _stale(records: list[Ended], now: float) -> list[Ended]:
    newest_first = enumerate(sorted(records, key=lambda record: -record.ended_at))
    return [record for rank, record in newest_first if rank >= MOST_LINGERING or now - record.ended_at > LINGER]
