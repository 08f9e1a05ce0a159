"""Look through the node's processes for what has escaped us. It only looks; the sweep acts."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from ..client.wrapper import MARKER
from ..condor import starters
from ..linux import cgroups, namespaces, peeking, processes, sshd
from ..linux.processes import Process
from ..ownership.records import Annex, Run
from ..pids import Pid
from .node import Node
from .origins import Holder


@dataclass
class Sighting:
    starters: bool = False
    logins: list[tuple[Process, int]] = field(default_factory=list)  # each one's root, and its uid
    strays: list[tuple[Holder, Process, str]] = field(default_factory=list)  # with the evidence
    namespaces: list[tuple[Holder, str]] = field(default_factory=list)


class _Seen:
    __slots__ = ("holder", "inode", "pid", "sweeps", "uid")

    def __init__(self, inode: int) -> None:
        self.inode, self.sweeps, self.uid = inode, 0, 0
        self.pid: Pid | None = None
        self.holder: Holder | None = None


class Lookout:
    """A process is looked at in its 1st, 2nd, 4th, 8th... sweep, so that a full and quiet node costs little."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._seen: dict[int, _Seen] = {}
        # A namespace's number is reused, so each stays a job's only while a witness of that job is still in it.
        self._namespaces: dict[str, tuple[Holder, Pid]] = {}

    def look(self, holders: list[Holder], runs: dict[str, Run], known_starters: set[Pid], uids: set[int]) -> Sighting:
        """Call it off the event loop. The processes of `uids` are all looked at, whatever their age."""
        with os.scandir("/proc") as entries:
            listed = {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}
        inside = _members(holders)
        self._seen = {number: self._seen.get(number) or _Seen(inode) for number, inode in listed.items()}
        sighting, newcomers, outsiders = Sighting(), [], []
        for number, seen in self._seen.items():
            if seen.inode != listed[number]:  # /proc gives a reused number a new inode
                seen.inode, seen.sweeps = listed[number], 0
            seen.sweeps += 1
            if number in inside:
                if seen.sweeps <= 2 or not seen.holder:
                    newcomers.append(number)
            elif seen.holder or seen.uid in uids or not seen.sweeps & (seen.sweeps - 1):
                outsiders.append(number)
        for process in processes.look_at(newcomers):
            seen = self._seen[process.pid.number]
            seen.pid, seen.holder = process.pid, inside[process.pid.number]
        self._review_namespaces(newcomers, inside, sighting)
        self._examine(processes.look_at(outsiders), inside, runs, known_starters, sighting)
        return sighting

    def _review_namespaces(self, newcomers: list[int], inside: dict[int, Holder], sighting: Sighting) -> None:
        self._namespaces = {
            namespace: (holder, witness)
            for namespace, (holder, witness) in self._namespaces.items()
            if processes.alive(witness) and namespaces.of(witness.number) == namespace
        }
        if new := namespaces.foreign(newcomers).keys() - self._namespaces.keys():
            for namespace, numbers in namespaces.foreign(self._seen).items():
                # The oldest process in it made it, or was there when it was made.
                oldest = min(processes.look_at(numbers), key=lambda p: (p.pid.start, p.pid.number), default=None)
                holder = inside.get(oldest.pid.number) if oldest and namespace in new else None
                if oldest and holder:
                    sighting.namespaces.append((holder, namespace))
                    if not any(pin.namespace == namespace for pin in namespaces.pins()):
                        self._namespaces[namespace] = holder, oldest.pid

    def _examine(
        self,
        outsiders: list[Process],
        inside: dict[int, Holder],
        runs: dict[str, Run],
        known_starters: set[Pid],
        sighting: Sighting,
    ) -> None:
        candidates, run_uids = [], {run.uid for run in runs.values()} - {0}
        for process in outsiders:
            seen = self._seen[process.pid.number]
            former, seen.holder = seen.holder if seen.pid == process.pid else None, None
            seen.uid = processes.real_uid(process.pid.number) or 0
            if process.dead:
                continue
            if process.name == "condor_starter" and process.pid not in known_starters:
                sighting.starters = sighting.starters or starters.is_starter(process, self._node.master)
            elif root := sshd.login_above(process):
                sighting.logins.append((root, seen.uid))
            elif claim := self._claim(process, former, inside):
                self._add(sighting, process, *claim)
            elif seen.uid in run_uids:
                candidates.append(process)
        markers = peeking.variable(MARKER, [process.pid.number for process in candidates])
        for process in candidates:
            run = runs.get(markers.get(process.pid.number, ""))
            if run and run.uid == self._seen[process.pid.number].uid:
                self._add(sighting, process, run, "it carries the run's marker")

    def _claim(self, process: Process, former: Holder | None, inside: dict[int, Holder]) -> tuple[Holder, str] | None:
        if former:
            return former, "it was one of the job's processes at the last sweep"
        parent = next(processes.ancestors(process), None) if process.parent in inside else None
        # The PAM helper is sshd's child, and is meant to stay outside.
        if parent and parent.pid == self._seen.get(process.parent, _Seen(0)).pid and not sshd.is_privileged(parent):
            return inside[process.parent], f"its parent {process.parent} is the job's"
        owner = self._namespaces.get(namespaces.of(process.pid.number)) if self._namespaces else None
        if owner and owner[0].uid == self._seen[process.pid.number].uid:
            return owner[0], "it is in a network namespace that only the job has used"
        return None

    def _add(self, sighting: Sighting, process: Process, holder: Holder, evidence: str) -> None:
        """Whatever the evidence, never from another job or a container."""
        node, number = self._node, process.pid.number
        own_starter = holder.starter if isinstance(holder, Run) and not holder.ended else None
        above = next((p.pid for p in processes.ancestors(process) if starters.is_daemon(p)), own_starter)
        in_a_job = node.tree and cgroups.within(node.tree.path_of(number), node.jobs_cgroup)
        if above == own_starter and not in_a_job and not cgroups.in_container(number) and processes.alive(process.pid):
            sighting.strays.append((holder, process, evidence))


def _members(holders: list[Holder]) -> dict[int, Holder]:
    # What is in an ended run's cgroup may be the slot's next job.
    current = [holder for holder in holders if isinstance(holder, Annex) or not holder.starter_gone]
    table = processes.everyone() if any(holder.holding.by_lineage for holder in current) else None
    for holder in current:
        holder.holding.trace(table)
    return {number: holder for holder in reversed(current) for number in holder.holding.numbers()}
