"""Measure what each live attempt uses on this node, and pass the figures on: to its lead, or there to its job ad."""

from __future__ import annotations

import asyncio
import contextlib
import time
from dataclasses import dataclass, field, replace

from ...handles import Holding
from ...linux import cgroups, holdings, processes
from ...ownership.ending import confinement
from ...ownership.lifetime.leases import HEARTBEAT
from ...ownership.model.events import Measured, Observed
from ...ownership.model.records import (
    EVICTIONS,
    MOST_SEEN_PROGRAMS,
    Annex,
    AnnexState,
    Attempt,
    Holder,
    Record,
    Report,
    Run,
    Suspect,
    Usage,
)
from ...reports import endings
from ...reports.journal import Event
from ...tasks import Notifier, Supervisor, offload
from ..driver import Driver
from ..host import Host
from ..journal import Journal
from ..sensors.leads import LeadWatch
from . import pace
from .job_ads import JobAds
from .progress import Progress, is_stalled

UNTIL_WOKEN = 1e9


@dataclass
class _Census:
    """Counting processes and memory costs more than reading CPU time, and is needless while that stands still."""

    cpu_seconds: float = -1
    not_before: float = 0
    first: float = field(default_factory=time.monotonic)


class UsageSampler:
    def __init__(
        self, host: Host, driver: Driver, journal: Journal, leads: LeadWatch, job_ads: JobAds, supervisor: Supervisor
    ) -> None:
        self._host, self._driver, self._node, self._journal = host, driver, driver.node, journal
        self._leads, self._job_ads, self._supervisor = leads, job_ads, supervisor
        self._censuses: dict[str, _Census] = {}
        self._wakers: dict[str, Notifier] = {}
        self._news: set[str] = set()
        self._finished: set[str] = set()  # runs whose last CPU time has been read
        # Attempts that sleep in their own slots, each with those slots and the CPU time that they had then.
        self._resting: dict[Attempt, tuple[list[Holding], float]] = {}
        self._measuring = False
        self.progress: dict[str, Progress] = {}  # by attempt; the health check keeps it
        self.samples = 0  # while it stands still, so do all attempts' figures
        self._in_totals: dict[str, Usage] = {}  # by run or annex
        journal.readers.append(self._count_ended)
        journal.number_programs = self.number_programs

    @property
    def _slowest_alone(self) -> float:
        return min(pace.SLOWEST_ALONE, 2 * self._host.settings.sweep_interval)

    def changed(self, record: Record) -> None:
        if self._measuring or isinstance(record, Suspect):
            return
        if isinstance(record, (Run, Annex)):
            self._add_to_totals(record, record.usage)
        with contextlib.suppress(OSError):
            if isinstance(record, Run) and record.ended and record.id not in self._finished:
                self._finished.add(record.id)
                self._read_last_cpu(record)
            elif isinstance(record, Annex) and record.ending:
                self._count_oom_kills(record)
        if attempt := record if isinstance(record, Attempt) else self._node.attempts.get(record.attempt):
            self.attend(attempt)

    def dropped(self, record: Record) -> None:
        self._censuses.pop(record.id, None)
        self.progress.pop(record.id, None)
        self._finished.discard(record.id)
        self._in_totals.pop(record.id, None)
        self._job_ads.forget(record.id)
        if isinstance(record, Attempt):
            self._leads.forget(record)

    def attend(self, attempt: Attempt) -> None:
        if attempt.id in self._wakers:
            self._news.add(attempt.id)
            self._wakers[attempt.id].notify()
        elif not attempt.ended:
            self._wakers[attempt.id] = Notifier()
            self._supervisor.keep(lambda: self._keep_sampling(attempt), "the sampling of a job")

    def _feed(self, event: Measured) -> None:
        """What is saved because of it is no news to us."""
        self._measuring = True
        self._driver.feed(event)
        self._measuring = False

    def read_cpu(self, part: Holder, at_least: float = 0) -> None:
        before = part.usage
        if (cpu_seconds := max(_cpu_seconds(part.holding), at_least)) <= before.cpu_seconds:
            return
        system_seconds = round(max(before.system_seconds, cpu_seconds * _system_share(part)), 6)
        figures = {"cpu_seconds": cpu_seconds, "system_seconds": system_seconds}
        self._in_totals.setdefault(part.id, before)
        self._feed(Measured(part.id, {**figures, "ssh_seconds": cpu_seconds} if isinstance(part, Annex) else figures))
        # In the middle of another event, the record gets these figures only afterwards.
        self._add_to_totals(part, replace(before, cpu_seconds=cpu_seconds, system_seconds=system_seconds))

    def _add_to_totals(self, part: Holder, now: Usage) -> None:
        """A counter must never fall, and what an earlier daemon measured is not this one's to count."""
        before = self._in_totals.get(part.id, now)
        grown = now.cpu_seconds - before.cpu_seconds
        system = min(now.system_seconds - before.system_seconds, grown)
        figures = {"user": grown - system, "system": system} if isinstance(part, Annex) else {"slot": grown}
        if grown >= 0 and (attempt := self._node.attempts.get(part.attempt)):
            for name, seconds in figures.items():
                self._journal.totals[name, attempt.job.owner] += seconds
            self._in_totals[part.id] = now

    def number_programs(self, attempt: Attempt, names: list[str]) -> dict[str, int]:
        """New ones join the attempt's list on this node while it has room. That list goes to the job's ad."""
        seen = known = self._node.usage_here(attempt).seen_programs
        if parts := self._node.parts.get(attempt.id):
            seen = tuple(dict.fromkeys([*known, *names]))[:MOST_SEEN_PROGRAMS]
            if seen != known:
                self._feed(Measured(parts[0].id, {"seen_programs": seen}, save=True))
                self.attend(attempt)
        return {name: number for number, name in enumerate(seen)}

    def _count_ended(self, event: Event) -> None:
        attempt = self._node.attempts.get(event.get("attempt", ""))
        annexes = self._node.annexes_of(attempt) if attempt and event["event"] != "suspect-ended" else []
        if attempt and annexes and (number := endings.newly_ended(event)):
            usage = Usage.total([annexes[0].usage, Usage(ended=number, programs=tuple(event.get("programs", ())))])
            evicted = usage.evicted or next((key for key, why in EVICTIONS.items() if why == event.get("evidence")), "")
            figures = {"ended": usage.ended, "programs": usage.programs, "evicted": evicted}
            self._feed(Measured(annexes[0].id, figures, save=True))
            # The lead's starter may not wait for as long as the grace period lasts.
            self._leads.report(attempt)
            self.attend(attempt)

    async def keep_watch_on_the_resting(self) -> None:
        """One timer for them all: waking up costs more than the look."""
        while True:
            await self._host.reconfigured.wait(self._slowest_alone)
            for attempt, (held, cpu_seconds) in self._resting.items():
                with contextlib.suppress(OSError):
                    if sum(map(_cpu_seconds, held)) != cpu_seconds:
                        self.attend(attempt)

    async def _keep_sampling(self, attempt: Attempt) -> None:
        pause = cpu_seconds = 0.0
        while not attempt.ended:
            self._news.discard(attempt.id)
            with contextlib.suppress(OSError):  # the figures stay as they were until the next round
                await self._sample(attempt)
            previous, cpu_seconds = cpu_seconds, self._node.usage_here(attempt).cpu_seconds
            idle = cpu_seconds == previous
            pause = self._pause(attempt, pause, idle)
            if self._node.leads(attempt):
                in_step = self._is_spread(attempt) or pace.keeps_up(pause, time.time() - attempt.since, cpu_seconds)
                self._job_ads.update(attempt, in_step)
            self.samples += 1
            await asyncio.sleep(pace.FASTEST / 2)
            wait = UNTIL_WOKEN if idle and pause >= self._slowest_alone and self._put_to_rest(attempt) else pause
            await self._wakers[attempt.id].until(lambda: attempt.id in self._news, wait - pace.FASTEST / 2)
            self._resting.pop(attempt, None)
        del self._wakers[attempt.id]
        self._news.discard(attempt.id)

    async def _sample(self, attempt: Attempt) -> None:
        for part in list(self._node.parts.get(attempt.id, ())):
            if _is_live(part):
                self.read_cpu(part)
                await self._count(part)
                if isinstance(part, Annex):
                    self._count_oom_kills(part)
        now = time.monotonic()
        progress = self.progress.get(attempt.id) or Progress(now, now)
        own = Report(quiet_seconds=progress.quiet_seconds, heard=now, ssh_balance=progress.ssh_balance)
        if not self._node.leads(attempt):
            self._leads.idleness[attempt.id] = replace(own, heard=0)
            self._leads.report(attempt)
            return
        reports = [own, *attempt.reports.values()]
        stalled = is_stalled(reports, self._host.settings.stall_after, 3 * HEARTBEAT, now) and not attempt.suspended
        stopped = any(run.leads and _is_stopped(run) for run in self._node.runs_of(attempt))
        if (stopped, stalled) != (attempt.suspended, attempt.stalled):
            self._driver.feed(Observed(attempt.id, stopped, stalled))

    def _is_spread(self, attempt: Attempt) -> bool:
        """Over more than one run, so that HTCondor's own figures do not tell."""
        if attempt.reports or self._node.annexes_of(attempt) or not self._node.leads(attempt):
            return True
        return len(attempt.job.slots) > 1 or any(run.earlier_runs for run in self._node.runs_of(attempt))

    def _pause(self, attempt: Attempt, last: float, idle: bool) -> float:
        age = time.time() - attempt.since
        if self._is_spread(attempt):
            return pace.after_sample(age, len(attempt.job.hosts))
        pause = min(max(pace.after_sample_alone(age), 2 * last if idle else 0), self._slowest_alone)
        return max(pause, pace.in_a_crowd(len(self._wakers) - len(self._resting)))

    def _put_to_rest(self, attempt: Attempt) -> bool:
        """Only a cgroup's CPU time shows, without a round, that nothing has happened."""
        runs = [run for run in self._node.runs_of(attempt) if not run.ended]
        if self._is_spread(attempt) or attempt.suspended:
            return False
        if not runs or not all(run.holding.cgroup and self._is_counted(run) for run in runs):
            return False
        self._resting[attempt] = [run.holding for run in runs], sum(run.usage.cpu_seconds for run in runs)
        return True

    def _is_counted(self, part: Holder) -> bool:
        """Whether it has used no CPU time since its processes and memory were counted."""
        census = self._censuses.get(part.id)
        return bool(census and census.cpu_seconds == part.usage.cpu_seconds and not part.holding.by_lineage)

    async def _count(self, part: Holder) -> None:
        census, now, before = self._censuses.setdefault(part.id, _Census()), time.monotonic(), part.holding
        if now < census.not_before or self._is_counted(part):
            return
        cpu_seconds = part.usage.cpu_seconds
        after, count, memory, cost = await offload(_count_and_cost, before)
        peaks = {
            "peak_processes": max(part.usage.peak_processes, count),
            "peak_memory": max(part.usage.peak_memory, memory),
        }
        self._feed(Measured(part.id, {"processes": count if _is_live(part) else 0, **peaks}, True, (before, after)))
        parts = sum(map(_is_live, self._node.holders()))
        census.cpu_seconds = cpu_seconds
        census.not_before = now + pace.after_census(now - census.first, cost, parts, after.by_lineage)

    def _count_oom_kills(self, annex: Annex) -> None:
        cgroup = annex.holding.cgroup
        counted = cgroups.figures(cgroup, "memory.events") if cgroup and annex.bounds.limited else {}
        # Without an "oom" of its own, it was the user's limit or the node that ran out.
        kills = annex.past_oom_kills + (counted["oom_kill"] if counted.get("oom") else 0)
        if kills > annex.usage.oom_kills:
            limit = (confinement.of_annex(self._node.policy, annex).controls.memory_max or 0) >> 20
            notice = f"a process was killed on {self._host.name} for exceeding the job's {limit} MB there"
            self._feed(Measured(annex.id, {"oom_kills": kills, "notice": notice}, save=True))
            self._journal.note("oom", self._node.attempts[annex.attempt], count=kills, limit_mb=limit)

    def _read_last_cpu(self, run: Run) -> None:
        """The starter is about to reap the job, remove the cgroup and exit. Each look here follows one step behind."""
        self.read_cpu(run)
        if not run.mains or (run.holding.cgroup and cgroups.exists(run.holding.cgroup)):
            return
        if main := processes.find(run.mains[0]):
            self.read_cpu(run, at_least=main.cpu + main.reaped_cpu)
        elif starter := processes.find(run.starter):
            earlier = run.before_checkpoints.get(self._node.name, Usage())
            self.read_cpu(run, at_least=starter.reaped_cpu - (earlier.cpu_seconds - earlier.ssh_seconds))
        else:
            self._feed(Measured(run.id, {"cut_short": 1}))


def _cpu_seconds(holding: Holding) -> float:
    return holdings.cpu_seconds(holdings.as_counted(holding))


def _system_share(part: Holder) -> float:
    """Only a cgroup tells. Its share stands for what is counted beside it, and the last one known for a lost one's."""
    cgroup = holdings.as_counted(part.holding).cgroup
    used = cgroups.figures(cgroup, "cpu.stat") if cgroup else {}
    if used.get("usage_usec"):
        return used["system_usec"] / used["usage_usec"]
    return part.usage.system_seconds / part.usage.cpu_seconds if part.usage.cpu_seconds else 0


def _is_live(part: Holder) -> bool:
    return not part.ended if isinstance(part, Run) else part.state is AnnexState.OPEN


def _is_stopped(run: Run) -> bool:
    if run.ended:
        return False
    if run.holding.cgroup and not run.holding.cgroup.ours:
        return bool(cgroups.figures(run.holding.cgroup, "cgroup.events").get("frozen"))
    return any(process and process.state == "T" for process in map(processes.find, run.mains))


def _count_and_cost(holding: Holding) -> tuple[Holding, int, int, float]:
    """Memory is without the page cache. The cost is in CPU time: on a busy node, the time that passes says little."""
    began, traced = time.thread_time(), holdings.trace(holding)
    holding = holdings.as_counted(traced)
    memory = cgroups.memory_used(holding.cgroup) if holding.cgroup and not holding.by_lineage else None
    if memory is not None:
        count = len(holdings.numbers(holding))
    else:
        members = holdings.members(holding)
        count, memory = len(members), sum(process.memory for process in members)
    return traced, count, memory, time.thread_time() - began
