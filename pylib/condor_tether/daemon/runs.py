"""The runs in this node's slots: how each begins, whose it is, and when it ends."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import time
from functools import partial
from typing import Callable

from ..condor import startd, starters
from ..errors import TetherError
from ..linux import processes
from ..linux.cgroups import Cgroup, within
from ..linux.holding import Holding
from ..linux.processes import Process
from ..ownership.records import Annex, Attempt, Job, Run
from ..pids import Pid
from ..tasks import Bell, Shared, log, offload, spawn
from .exits import on_exit
from .node import Node

# Most short jobs are gone by then, and have cost the startd no query.
IDENTIFY_AFTER = 1.0


class Runs:
    def __init__(self, node: Node) -> None:
        self._node, self._ledger = node, node.ledger
        self._latest: dict[Pid, Run] = {}  # of each live starter
        self._unidentified = Bell()
        self.on_starter_gone: Callable[[Run], None] = lambda run: None
        self.slots = Shared(self._ask_startd)
        self.discover_all = Shared(self._discover_all)

    def resume(self) -> None:
        for run in sorted(self._ledger.runs.values(), key=lambda run: run.since):
            if not any(map(processes.alive, run.mains or [run.starter])):
                self._end(run, "unobserved")
            if not run.starter_gone:
                self._watch(run)
        spawn(self._identify_in_time())

    def of_starter(self, starter: Pid) -> Run | None:
        return self._latest.get(starter)

    def latest(self) -> list[Run]:
        return list(self._latest.values())

    def live(self) -> list[Run]:
        return [run for run in self._latest.values() if not run.ended]

    async def start(self, wrapper: Process, starter: Process, uid: int, chirp: str) -> Run:
        """The wrapper is also put in front of the sshd of condor_ssh_to_job, which joins the run that is there."""
        run = self._latest.get(starter.pid)
        if run and run.mains and not any(map(processes.alive, run.mains)):
            self._end(run, "exited")  # a checkpointing job is back before we have heard that it left
        if run and run.mains and not run.ended:
            joining = [wrapper.pid]
        else:
            # If the job started without us, this is not its main process, and must not end the run by exiting.
            cgroup = self._job_cgroup(wrapper, starter.pid)
            alone = cgroup and cgroup.numbers() == [wrapper.pid.number]
            joining = [wrapper.pid] if alone else await offload(_children, starter, uid)
            run = await self.discover(starter)
            run.uid, run.chirp = uid, chirp
            run.holding = Holding(cgroup or (await self._own_cgroup(run) if joining == [wrapper.pid] else None))
        run.mains += joining
        for pid in joining:
            on_exit(pid, partial(self._main_exited, run, pid))
        if not run.holding.cgroup:
            run.holding.follow(joining)
        elif run.holding.cgroup.ours:
            await offload(run.holding.move, wrapper.pid)
        self._node.store.save(run)
        return run

    async def discover(self, starter: Process) -> Run:
        """The starter's live run, which is made if there is none."""
        known = self._latest.get(starter.pid)
        slot = known.slot if known else await offload(starters.slot_of, starter)
        run = self._latest.get(starter.pid)
        if not run or run.ended:
            run = Run(secrets.token_hex(12), starter.pid, slot, uid=0, since=time.time())
            self._ledger.runs[run.id] = run
            self._watch(run)
            self._unidentified.ring()
        return run

    def adopt_children(self, run: Run, children: list[Process]) -> None:
        """Fill in a run that the wrapper did not announce, from its starter's children."""
        for child in children:
            uid = processes.real_uid(child.pid.number)
            if uid and not child.dead and not child.name.startswith("condor_starter"):
                run.uid = uid
                run.holding.cgroup = self._job_cgroup(child, run.starter) or run.holding.cgroup
                if not run.holding.cgroup:
                    run.holding.follow([child.pid])
        self._node.store.save(run)

    async def attempt_of(self, holder: Run | Annex) -> Attempt | None:
        if isinstance(holder, Run) and not holder.attempt and not holder.starter_gone:
            await self.slots()
        return self._ledger.attempts.get(holder.attempt)

    async def attempt_to_claim_for(self, holder: Run | Annex) -> Attempt | None:
        """A run that was over before the startd had been asked about it gets an attempt with no job's name."""
        attempt = await self.attempt_of(holder)
        if attempt or isinstance(holder, Annex) or holder.attempt or holder.id not in self._ledger.runs:
            return attempt
        return self._name_anonymously(holder) if holder.starter_gone and not holder.parallel else None

    def _name_anonymously(self, run: Run) -> Attempt:
        job = Job("?", run.id, user="", owner="", slots=[f"{run.slot}@{self._node.name}"])
        job.enforced = not self._node.settings.enforce_if
        run.leads = True
        return self._identify(run, job, "")

    async def _own_cgroup(self, run: Run) -> Cgroup | None:
        with contextlib.suppress(OSError):
            return await offload(Cgroup.make, self._node.jobs_cgroup, f"run_{run.id}") if self._node.tree else None
        return None

    def _job_cgroup(self, child: Process, starter: Pid) -> Cgroup | None:
        """The one that HTCondor made, above any that the job has nested in it."""
        tree, base = self._node.tree, self._node.jobs_cgroup
        path = tree.path_of(child.pid.number) if tree else ""
        if not (tree and within(path, base)) or within(tree.path_of(starter.number), path):
            return None
        parts = path[len(base) + 1 :].split("/")
        with contextlib.suppress(OSError):
            return Cgroup.at("/".join([base, *parts[: 2 if parts[0].endswith(".slice") else 1]])) if parts[0] else None
        return None

    def _watch(self, run: Run) -> None:
        self._latest[run.starter] = run
        on_exit(run.starter, partial(self._starter_exited, run))
        for pid in run.mains:
            on_exit(pid, partial(self._main_exited, run, pid))

    def _main_exited(self, run: Run, pid: Pid) -> None:
        if not any(processes.alive(other) for other in run.mains if other != pid):
            self._end(run, "exited")

    def _starter_exited(self, run: Run) -> None:
        run.starter_gone = True
        if self._latest.get(run.starter) is run:
            del self._latest[run.starter]
        self._end(run, "starter-died" if run.mains else "starter-exited")
        self._node.store.save(run)
        self._node.changed.ring()
        self.on_starter_gone(run)

    def _end(self, run: Run, reason: str) -> None:
        if run.ended:
            return
        # The starter is about to remove the cgroup. If it has, it has also reaped the job and counted its time.
        starter = processes.find(run.starter) if run.mains and not run.holding.cpu_seconds() else None
        run.usage.cpu_seconds = max(
            run.usage.cpu_seconds, run.holding.cpu_seconds(), starter.reaped_cpu if starter else 0
        )
        run.usage.processes = 0
        ended = self._ledger.end_run(run, reason, time.monotonic())
        attempt = self._ledger.attempts.get(run.attempt)
        self._node.store.save(*filter(None, [attempt, run]))
        self._node.announce(ended)
        if attempt:
            self._node.attend_to(attempt)

    async def _discover_all(self) -> None:
        table = [process for process in await offload(processes.everyone) if not process.dead]
        for starter in await offload(lambda: [p for p in table if starters.is_starter(p, self._node.master)]):
            run = self._latest.get(starter.pid)
            if not run or run.ended == "unobserved":
                run = await self.discover(starter)
            if not run.mains and not run.ended:
                self.adopt_children(run, [process for process in table if process.parent == starter.pid.number])
        if self._waiting():
            await self.slots()

    def _waiting(self) -> list[Run]:
        return [run for run in self._latest.values() if not run.attempt]

    async def _identify_in_time(self) -> None:
        pause = IDENTIFY_AFTER
        while await self._unidentified.until(self._waiting):
            await asyncio.sleep(pause)
            if any(time.time() - run.since >= IDENTIFY_AFTER for run in self._waiting()):
                before = self._waiting()
                await self.slots()
                pause = IDENTIFY_AFTER if any(run.attempt for run in before) else min(2 * pause, 30)

    async def _ask_startd(self) -> list[startd.Slot]:
        """Empty if the startd does not answer. Each answer also identifies the runs that wait for it."""
        waiting, config = self._waiting(), self._node.config
        try:
            slots = await offload(startd.slots, config.startd_address_file, config.settings.enforce_if)
        except TetherError as error:
            log.warning("cannot ask the startd: %s", error)
            return []
        for run in waiting:
            slot = next((s for s in slots if s.name.partition("@")[0] == run.slot or len(slots) == 1), None)
            # A starter that has lived from before the question until after the answer is the one that was described.
            if slot and slot.job and not run.attempt and processes.alive(run.starter):
                run.slot_name, run.slot_id, run.limits, run.leads = slot.name, slot.id, slot.limits, slot.leads
                self._identify(run, slot.job, slot.shadow)
        return slots

    def _identify(self, run: Run, job: Job, shadow: str) -> Attempt:
        ended = self._ledger.identify(run, job, shadow, time.monotonic())
        attempt = self._ledger.attempts[run.attempt]
        attempt.since = min(attempt.since or run.since, run.since)
        self._node.store.save(attempt, run)
        if run.leads:
            restart = bool(job.previous_slot)
            self._node.journal.note(
                "attempt-started",
                attempt,
                time=round(run.since, 3),
                slot=job.slots[0],
                slots=len(job.slots),
                restart=restart,
            )
        self._node.announce(ended)
        self._node.attend_to(attempt)
        return attempt


def _children(starter: Process, uid: int) -> list[Pid]:
    return [
        process.pid
        for process in processes.everyone()
        if process.parent == starter.pid.number and not process.dead and processes.real_uid(process.pid.number) == uid
    ]
