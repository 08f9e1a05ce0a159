"""Look through the node's processes for starters, logins and outsiders that bear some sign of a job."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from dataclasses import dataclass, replace

from ...client.channel import MARKER
from ...condor import starters
from ...handles import Pid
from ...linux import cgroups, holdings, namespaces, peeking, processes, sshd
from ...linux.processes import Process
from ...ownership.model.actions import Sweep
from ...ownership.model.facts import NewLogin, Sighting, Survey
from ...tasks import offload
from ..host import Host

PAM_FILE = "/etc/pam.d/sshd"


@dataclass
class _Outsider:
    inode: int  # of its folder in /proc
    sweeps: int = 0
    uid: int = 0


def sighting_of(host: Host, process: Process) -> Sighting:
    number, above = process.pid.number, list(processes.ancestors(process))
    session, uid, login = processes.audit_session(number), processes.real_uid(number) or 0, sshd.root_above(process)
    return Sighting(
        process.pid,
        uid,
        condor_above=next((p.pid for p in above if starters.is_daemon(p)), None),
        in_jobs_cgroup=host.in_a_jobs_cgroup(number),
        in_container=cgroups.in_container(number),
        login=login.pid if login else None,
        terminal=process.terminal,
        session=None if session == processes.audit_session(os.getpid()) else session,
        parent=process.parent,
        others_above=tuple(p.name for p in above if processes.real_uid(p.pid.number) != uid),
        cgroup=cgroups.name_of(number),
    )


def login_of(host: Host, root: Process, user: str | int, connection: object) -> NewLogin:
    return NewLogin(root.pid, user, str(connection), sshd.own_session(root), host.logind_scope(root.pid.number))


class Sweeper:
    """A full and quiet node must cost little.

    So a job's process is looked at only in its 1st and 2nd sweep, and any other in its 1st, 2nd, 4th, 8th and so on.
    """

    def __init__(self, host: Host) -> None:
        self._host, self._not_before = host, 0.0
        self._members: dict[int, tuple[int, str]] = {}  # each one's start time, and what held it
        # A namespace's number is reused, so each stays a job's only while a witness of that job is still in it.
        self._namespaces: dict[str, tuple[str, Pid]] = {}
        self._first_sweep = 0.0  # in seconds since boot. By then the daemon takes PAM's requests
        self._newcomers: set[int] = set()  # members that are owed another look
        self._outsiders: dict[int, _Outsider] = {}

    async def sweep(self, asked: Sweep) -> Survey:
        await asyncio.sleep(self._not_before - time.monotonic())
        began = time.monotonic()
        self._first_sweep = self._first_sweep or time.clock_gettime(time.CLOCK_BOOTTIME)
        try:
            return await offload(self._look, asked)
        except OSError:
            self._outsiders = {}  # or what this sweep failed to see would count as seen
            raise
        finally:
            # However many jobs end, sweeping takes a twentieth of the time at most.
            self._not_before = time.monotonic() + min(20 * (time.monotonic() - began), 1)

    def _look(self, asked: Sweep) -> Survey:
        inodes = processes.inodes()
        followed = {name: it for name, it in {**asked.holdings, **asked.suspects}.items() if it.by_lineage}
        table = processes.everyone() if followed else None
        traced = {name: (before, holdings.trace(before, table)) for name, before in followed.items()}
        held = {name: traced.get(name, (it, it))[1] for name, it in asked.holdings.items()}
        inside = {number: name for name in reversed(held) for number in holdings.numbers(held[name])}
        left = {Pid(number, start): name for number, (start, name) in self._members.items() if number not in inside}
        new = {number for number, name in inside.items() if self._members.get(number, (0, ""))[1] != name}
        self._newcomers = (self._newcomers & inside.keys()) | new
        for process in filter(None, map(processes.look, self._newcomers)):
            self._members[process.pid.number] = process.pid.start, inside[process.pid.number]
        # A reused number has a new inode. So has one whose folder the kernel dropped, which costs only a look.
        known = {(number, it.inode): it for number, it in self._outsiders.items()}
        self._outsiders = {n: known.get((n, it)) or _Outsider(it) for n, it in inodes.items() if n not in inside}
        used = self._review_namespaces(inside)
        survey = self._examine(self._due(asked), left, inside, asked)
        for pid in left:
            del self._members[pid.number]
        self._newcomers = new
        return replace(survey, namespaces=used, traced=traced)

    def _due(self, asked: Sweep) -> list[Process]:
        due = []
        for number, seen in self._outsiders.items():
            seen.sweeps += 1
            is_due = seen.uid in asked.urgent_uids or not seen.sweeps & (seen.sweeps - 1)
            if is_due and (process := processes.look(number)) and not process.dead:
                seen.uid = processes.real_uid(number) or 0
                due.append(process)
        return due

    def _review_namespaces(self, inside: dict[int, str]) -> list[tuple[str, str]]:
        self._namespaces = {
            namespace: (holder, witness)
            for namespace, (holder, witness) in self._namespaces.items()
            if processes.alive(witness) and namespaces.of(witness.number) == namespace
        }
        used = []
        if new := namespaces.foreign(self._newcomers).keys() - self._namespaces.keys():
            for namespace, numbers in namespaces.foreign(processes.numbers()).items():
                # The oldest process in it made it, or was there when it was made.
                oldest = min(processes.look_at(numbers), key=lambda p: (p.pid.start, p.pid.number), default=None)
                if oldest and namespace in new and (holder := inside.get(oldest.pid.number)):
                    if name := namespaces.named().get(namespace):
                        used.append((holder, name))
                    else:
                        self._namespaces[namespace] = holder, oldest.pid
        return used

    def _examine(self, outsiders: list[Process], left: dict[Pid, str], inside: dict[int, str], asked: Sweep) -> Survey:
        new_starters, logins, candidates = False, [], []
        for process in outsiders:
            if process.name == "condor_starter":
                new_starters = new_starters or process.pid not in asked.starters
            elif root := sshd.login_above(process):
                uid = processes.real_uid(process.pid.number)  # it may still have been root's at the first look
                if uid and not asked.knows_login(root.pid, uid) and (connection := sshd.connection_of(root)):
                    login = login_of(self._host, root, uid, connection)
                    logins.append(replace(login, predates_us=self._predates_us(root)))
            else:
                candidates.append(process)
        marked = [p.pid.number for p in candidates if self._outsiders[p.pid.number].uid in asked.marked_uids]
        markers, sightings = peeking.variable(MARKER, marked), []
        for process in candidates:
            in_namespace = self._namespaces.get(namespaces.of(process.pid.number)) if self._namespaces else None
            former, parents = left.get(process.pid, ""), self._parent_in(process) if process.parent in inside else ""
            marker = markers.get(process.pid.number, "")
            if former or parents or in_namespace or marker:
                seen = replace(sighting_of(self._host, process), formerly_in=former, parent_in=parents, marker=marker)
                # What was read of a process that has exited meanwhile says nothing.
                if processes.alive(process.pid):
                    sightings.append(replace(seen, namespace_of=in_namespace[0] if in_namespace else ""))
        return Survey(new_starters, logins, sightings)

    def _predates_us(self, root: Process) -> bool:
        since = self._first_sweep
        with contextlib.suppress(OSError):
            since = max(since, time.clock_gettime(time.CLOCK_BOOTTIME) - (time.time() - os.stat(PAM_FILE).st_ctime))
        return root.pid.start / processes.TICKS < since

    def _parent_in(self, process: Process) -> str:
        start, holder = self._members.get(process.parent, (0, ""))
        parent = next(processes.ancestors(process), None)
        return holder if parent and parent.pid.start == start else ""
