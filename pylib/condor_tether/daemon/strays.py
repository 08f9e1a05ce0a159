"""Look through the node's processes for what has escaped us. It only looks; the sweep acts."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..client.wrapper import MARKER
from ..condor import starters
from ..linux import cgroups, namespaces, peeking, processes, sshd
from ..linux.births import Births
from ..linux.processes import Process
from ..ownership.records import Run
from ..pids import Pid
from .node import Node
from .origins import Holder
from .rolls import Rolls


@dataclass
class Sighting:
    starters: bool = False
    logins: list[tuple[Process, int]] = field(default_factory=list)  # each one's root, and its uid
    strays: list[tuple[Holder, Process, str]] = field(default_factory=list)  # with the evidence
    namespaces: list[tuple[Holder, str]] = field(default_factory=list)


@dataclass
class _Outsider:
    sweeps: int = 0
    uid: int = 0


class Lookout:
    """A full and quiet node must cost little.

    So a job's process is looked at only in its 1st and 2nd sweep, and any other in its 1st, 2nd, 4th, 8th and so on.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._births, self._rolls = Births(), Rolls()
        self._members: dict[int, tuple[int, Holder]] = {}  # each one's start time, and what held it
        self._outsiders: dict[int, _Outsider] = {}
        self._inside: dict[int, Holder] = {}
        # A namespace's number is reused, so each stays a job's only while a witness of that job is still in it.
        self._namespaces: dict[str, tuple[Holder, Pid]] = {}

    def look(self, holders: list[Holder], runs: dict[str, Run], known_starters: set[Pid], uids: set[int]) -> Sighting:
        """Call it off the event loop. The processes of `uids` are all looked at, whatever their age."""
        young = self._births.recent(thorough=bool(uids))
        inside = self._rolls.call(holders, afresh=bool(uids))
        changed = self._members.keys() ^ inside.keys() if inside is not self._inside else set()
        self._inside = inside
        left = {number: self._members.pop(number) for number in changed if number not in inside}
        newcomers = [number for number in changed | young if number in inside]
        for process in processes.look_at(newcomers):
            self._members[process.pid.number] = process.pid.start, inside[process.pid.number]
            self._outsiders.pop(process.pid.number, None)
        self._outsiders.update((number, _Outsider()) for number in {*young, *left} if number not in inside)
        formerly = {Pid(number, start): holder for number, (start, holder) in left.items()}
        sighting = Sighting()
        self._review_namespaces(newcomers, inside, sighting)
        self._examine(self._due(uids), formerly, inside, runs, known_starters, sighting)
        return sighting

    def _due(self, uids: set[int]) -> list[Process]:
        due = []
        for number, seen in list(self._outsiders.items()):
            seen.sweeps += 1
            if seen.uid in uids or not seen.sweeps & (seen.sweeps - 1):
                if process := processes.look(number):
                    due.append(process)
                else:
                    del self._outsiders[number]
        return due

    def _review_namespaces(self, newcomers: list[int], inside: dict[int, Holder], sighting: Sighting) -> None:
        self._namespaces = {
            namespace: (holder, witness)
            for namespace, (holder, witness) in self._namespaces.items()
            if processes.alive(witness) and namespaces.of(witness.number) == namespace
        }
        if new := namespaces.foreign(newcomers).keys() - self._namespaces.keys():
            for namespace, numbers in namespaces.foreign(processes.numbers()).items():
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
        formerly: dict[Pid, Holder],
        inside: dict[int, Holder],
        runs: dict[str, Run],
        known_starters: set[Pid],
        sighting: Sighting,
    ) -> None:
        candidates, run_uids = [], {run.uid for run in runs.values()} - {0}
        for process in outsiders:
            seen = self._outsiders[process.pid.number]
            seen.uid = processes.real_uid(process.pid.number) or 0
            if process.dead:
                continue
            if process.name == "condor_starter" and process.pid not in known_starters:
                sighting.starters = sighting.starters or starters.is_starter(process, self._node.master)
            elif root := sshd.login_above(process):
                sighting.logins.append((root, seen.uid))
            elif claim := self._claim(process, formerly.get(process.pid), inside):
                self._add(sighting, process, *claim)
            elif seen.uid in run_uids:
                candidates.append(process)
        markers = peeking.variable(MARKER, [process.pid.number for process in candidates])
        for process in candidates:
            run = runs.get(markers.get(process.pid.number, ""))
            if run and run.uid == self._outsiders[process.pid.number].uid:
                self._add(sighting, process, run, "it carries the run's marker")

    def _claim(self, process: Process, former: Holder | None, inside: dict[int, Holder]) -> tuple[Holder, str] | None:
        if former:
            return former, "it was one of the job's processes at the last sweep"
        parent = next(processes.ancestors(process), None) if process.parent in self._members else None
        # The PAM helper is sshd's child, and is meant to stay outside.
        if parent and parent.pid.start == self._members[process.parent][0] and not sshd.is_privileged(parent):
            return inside[process.parent], f"its parent {process.parent} is the job's"
        owner = self._namespaces.get(namespaces.of(process.pid.number)) if self._namespaces else None
        if owner and owner[0].uid == self._outsiders[process.pid.number].uid:
            return owner[0], "it is in a network namespace that only the job has used"
        return None

    def _add(self, sighting: Sighting, process: Process, holder: Holder, evidence: str) -> None:
        """Whatever the evidence, never from another job or a container."""
        node, number = self._node, process.pid.number
        own_starter = holder.starter if isinstance(holder, Run) and not holder.ended else None
        above = next((p.pid for p in processes.ancestors(process) if starters.is_daemon(p)), own_starter)
        in_a_job = node.in_a_jobs_cgroup(number)
        if above == own_starter and not in_a_job and not cgroups.in_container(number) and processes.alive(process.pid):
            sighting.strays.append((holder, process, evidence))
