"""Starters, the startd's slots, and the exits of processes."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
from collections.abc import Collection
from dataclasses import replace

from ...condor import schedd, startd, starters
from ...condor.docker import Containers
from ...errors import TetherError
from ...handles import Cgroup, Holding, Pid
from ...linux import cgroups, grants, holdings, processes
from ...linux.processes import Process
from ...ownership.model.actions import FindStarters, ListSlots, LookInSlot, MeasureMemory
from ...ownership.model.facts import NoStartd, Slot, SlotContents, Snapshot, Starter
from ...tasks import offload
from ..host import Host


async def exit_of(pid: Pid) -> bool:
    """False if it was gone already. Exits are told in the order in which they happened."""
    loop = asyncio.get_running_loop()
    if (pidfd := processes.open_pidfd(pid)) is None:
        return False
    exited = loop.create_future()
    try:
        loop.add_reader(pidfd, lambda: None if exited.done() else exited.set_result(None))
        await exited
    finally:
        loop.remove_reader(pidfd)
        os.close(pidfd)
    return True


class RunFinder:
    def __init__(self, host: Host) -> None:
        self._host, self._containers = host, Containers()

    def list_slots(self, asked: ListSlots) -> Snapshot | NoStartd:
        try:
            slots = startd.slots(self._host.config.startd_address_file, asked.enforce_if)
        except TetherError:
            if self.startd():
                raise
            return NoStartd("the startd is not running")
        local = self._local_slots(asked)
        return Snapshot(slots, [starter for starter in asked.starters if processes.alive(starter)], local)

    def _local_slots(self, asked: ListSlots) -> dict[Pid, Slot | None]:
        jobs = {starter: job for starter in asked.starters if (job := starters.local_job(starter))}
        name, found = f"{starters.LOCAL}@{self._host.name}", {}
        for address in {address for address, _ in jobs.values()}:
            with contextlib.suppress(TetherError):  # the startd's jobs do not depend on it
                ads = schedd.ads([job for at, job in jobs.values() if at == address], address, self._host.name)
                slots = startd.local_slots(name, [*ads.values()], asked.enforce_if)
                found.update({(address, job): slot for job, slot in zip(ads, slots)})
        return {starter: found.get(job) for starter, job in jobs.items()}

    def find_starters(self, asked: FindStarters) -> list[Starter]:
        parents, named = {}, []
        for process in processes.one_by_one():
            parents[process.pid.number] = process.parent
            named += [process] if process.name == starters.NAME else []
        numbers = {process.pid.number for process in named}
        table = named + processes.look_at(n for n in parents.keys() - numbers if parents[n] in numbers)
        return [starter for process in named if (starter := self.describe(process, table))]

    async def look_in_slot(self, asked: LookInSlot) -> SlotContents:
        def look() -> SlotContents:
            if not (members := holdings.members(holdings.trace(asked.holding))):
                return SlotContents({})
            table = processes.one_by_one()
            others = [p for p in table if starters.is_starter(p, self._host.master) and p.pid != asked.starter]
            shared = any(starters.slot_of(other) in ("", asked.slot) for other in others if not other.dead)
            return SlotContents({p.pid: processes.real_uid(p.pid.number) or 0 for p in members}, shared)

        cgroup = asked.holding.cgroup
        if not (asked.holding.by_lineage or (cgroup and cgroups.populated(cgroup))):
            return SlotContents({})  # as after nearly every job, which is not worth a thread
        return await offload(look)

    def describe(
        self, process: Process, table: list[Process] | None = None, first: Collection[int] = (), covered: bool = True
    ) -> Starter | None:
        """If it is a starter that serves a job, and by default one that we cover. Call it off the event loop.

        `first` are the children that are known to be no hooks, which can be older than the job.
        """
        is_one = starters.is_starter if covered else starters.daemon_above
        if process.dead or not is_one(process, self._host.master) or (slot := starters.slot_of(process)) is None:
            return None
        if covered and not starters.has_schedd(process.pid):
            return None
        # To look at every process would cost each job's start dearly on a full node.
        table = table or processes.look_at(processes.children(process.pid.number) or ())
        below = [p for p in table or processes.one_by_one() if p.parent == process.pid.number and not p.dead]
        children = [p.pid for p in below if not starters.is_helper(p, process)]
        children.sort(key=lambda pid: (pid.number not in first, pid.start, pid.number))
        uid = next(filter(None, (processes.real_uid(child.number) for child in children)), 0)
        found = Starter(process.pid, slot, secrets.token_hex(12), children, uid)
        if not children:
            return found
        path, starters_own = self._host.cgroup_path(children[0].number), self._host.cgroup_path(process.pid.number)
        cgroup = self._job_cgroup(path, starters_own)
        if not cgroup and (contained := self._as_container(found)):
            return contained
        elsewhere = not cgroup and path != starters_own
        grant = grants.of(children[0], cgroup, self._host.config.starter.resources)
        return replace(found, cgroup=cgroup, grant=grant, elsewhere=elsewhere)

    def _as_container(self, starter: Starter) -> Starter | None:
        """The engine's client runs as HTCondor's own user, as no job does, or as root through sudo."""
        uids = {processes.real_uid(child.number) for child in starter.children}
        is_client = False
        with contextlib.suppress(FileNotFoundError):
            is_client = os.stat(self._host.config.startd_address_file).st_uid in uids
        if (is_client or 0 in uids) and (found := self._containers.of(starter.pid)):
            container, first = found
            uid, path = processes.real_uid(first.number), self._host.cgroup_path(first.number)
            with contextlib.suppress(FileNotFoundError):
                # With cgroup v1, the engine leaves the container in a v2 cgroup that is not its own.
                cgroup = cgroups.at(path) if container in path else None
                if uid and cgroup and processes.alive(first):
                    return replace(starter, uid=uid, cgroup=cgroup, contained=True)
            is_client = True
        return replace(starter, uid=0, contained=True) if is_client else None

    def _job_cgroup(self, path: str, starters_own: str) -> Cgroup | None:
        """The one that HTCondor or we have made, above any that the job has nested in it."""
        base, top = self._host.jobs_cgroup(), cgroups.slot_above(path)
        if not top and cgroups.within(path, base) and path != base:
            top = f"{base}/{path[len(base) + 1 :].partition('/')[0]}"
        if not top or cgroups.within(starters_own, top):
            return None
        with contextlib.suppress(FileNotFoundError):
            return cgroups.at("/".join([top, *path[len(top) :].split("/")[1:2]]) if top.endswith(".slice") else top)
        return None

    def startd(self) -> Pid | None:
        """Call it off the event loop."""
        table = processes.one_by_one()
        own = (process for process in table if not process.dead and starters.is_startd(process, self._host.master))
        return next((process.pid for process in own), None)

    async def measure_memory(self, asked: MeasureMemory) -> tuple[int, int]:
        def used(holding: Holding) -> int:
            return (cgroups.memory_used(holding.cgroup) if holding.cgroup else 0) or 0

        # The annex's lesser figure counts: memory that has moved between the two meanwhile must not count twice.
        annex, slots = used(asked.annex), sum(used(holdings.as_counted(slot)) for slot in asked.slots)
        return slots, min(annex, used(asked.annex))
