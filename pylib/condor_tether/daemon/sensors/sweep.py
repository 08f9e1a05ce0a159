"""Look through the node's processes for starters, logins and outsiders that bear some sign of a job."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...client.channel import MARKER
from ...condor import starters
from ...handles import Holding, Pid
from ...linux import cgroups, holdings, namespaces, peeking, processes, sshd
from ...linux.processes import Process
from ...ownership.model.actions import Sweep
from ...ownership.model.facts import NewLogin, Sighting, Survey
from ...tasks import offload
from ..host import Host

PAM_FILE = "/etc/pam.d/sshd"


class _Listing(NamedTuple):
    numbers: list[int]
    cpu_seconds: float = -1
    settled: bool = False


@dataclass
class _Outsider:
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
    A slot in which nothing has run has gained and lost no process, and is not listed again.
    """

    def __init__(self, host: Host) -> None:
        self._host, self._not_before = host, 0.0
        self._members: dict[int, tuple[int, str]] = {}  # each one's start time, and what held it
        # A namespace's number is reused, so each stays a job's only while a witness of that job is still in it.
        self._namespaces: dict[str, tuple[str, Pid]] = {}
        self._first_sweep = 0.0  # in seconds since boot. By then the daemon takes PAM's requests
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._inodes: dict[int, int] = {}
        self._newest: set[int] = set()
        self._outsiders: dict[int, _Outsider] = {}
        self._listings: dict[str, _Listing] = {}
        self._inside: dict[int, str] = {}

    async def sweep(self, asked: Sweep) -> Survey:
        await asyncio.sleep(self._not_before - time.monotonic())
        began = time.monotonic()
        self._first_sweep = self._first_sweep or time.clock_gettime(time.CLOCK_BOOTTIME)
        try:
            return await offload(self._look, asked)
        except OSError:
            self._start_afresh()  # or what this sweep failed to see would count as seen
            raise
        finally:
            # However many jobs end, sweeping takes a twentieth of the time at most.
            self._not_before = time.monotonic() + min(20 * (time.monotonic() - began), 1)

    def _look(self, asked: Sweep) -> Survey:
        known, self._inodes = self._inodes, processes.inodes()
        young, self._newest = self._newest, {number for number, it in self._inodes.items() if known.get(number) != it}
        young |= self._newest
        followed = {name: it for name, it in {**asked.holdings, **asked.suspects}.items() if it.by_lineage}
        table = processes.everyone() if followed else None
        traced = {name: (before, holdings.trace(before, table)) for name, before in followed.items()}
        changed = self._list({name: traced.get(name, (it, it))[1] for name, it in asked.holdings.items()}, asked)
        left = {number: self._members[number] for number in changed if number not in self._inside}
        newcomers = [number for number in changed | young if number in self._inside]
        for process in filter(None, map(processes.look, newcomers)):
            self._members[process.pid.number] = process.pid.start, self._inside[process.pid.number]
            self._outsiders.pop(process.pid.number, None)
        self._outsiders.update((number, _Outsider()) for number in {*young, *left} if number not in self._inside)
        used = self._review_namespaces(newcomers)
        survey = self._examine(self._due(asked), {Pid(n, start): name for n, (start, name) in left.items()}, asked)
        for number in left:
            del self._members[number]
        return replace(survey, namespaces=used, traced=traced)

    def _list(self, held: dict[str, Holding], asked: Sweep) -> set[int]:
        """Returns the numbers that have come in or gone out."""
        last = {} if asked.urgent_uids else self._listings
        listings = {name: _listing(it, name in asked.slots, last.get(name)) for name, it in held.items()}
        same = [(name, it.numbers) for name, it in listings.items()] == [(n, it.numbers) for n, it in last.items()]
        self._listings = listings
        if same and last:
            return set()
        self._inside = {number: name for name in reversed(listings) for number in listings[name].numbers}
        return self._members.keys() ^ self._inside.keys()

    def _due(self, asked: Sweep) -> list[Process]:
        due = []
        for number, seen in list(self._outsiders.items()):
            seen.sweeps += 1
            if seen.uid in asked.urgent_uids or not seen.sweeps & (seen.sweeps - 1):
                if process := processes.look(number):
                    seen.uid = processes.real_uid(number) or 0
                    due += [] if process.dead else [process]
                else:
                    del self._outsiders[number]
        return due

    def _review_namespaces(self, newcomers: list[int]) -> list[tuple[str, str]]:
        self._namespaces = {
            namespace: (holder, witness)
            for namespace, (holder, witness) in self._namespaces.items()
            if processes.alive(witness) and namespaces.of(witness.number) == namespace
        }
        used = []
        if new := namespaces.foreign(newcomers).keys() - self._namespaces.keys():
            for namespace, numbers in namespaces.foreign(processes.numbers()).items():
                # The oldest process in it made it, or was there when it was made.
                oldest = min(processes.look_at(numbers), key=lambda p: (p.pid.start, p.pid.number), default=None)
                if oldest and namespace in new and (holder := self._inside.get(oldest.pid.number)):
                    if name := namespaces.named().get(namespace):
                        used.append((holder, name))
                    else:
                        self._namespaces[namespace] = holder, oldest.pid
        return used

    def _examine(self, outsiders: list[Process], formerly: dict[Pid, str], asked: Sweep) -> Survey:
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
            former, parents = formerly.get(process.pid, ""), self._parent_in(process)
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
        known = process.parent in self._members and process.parent in self._inside
        parent = next(processes.ancestors(process), None) if known else None
        if parent and parent.pid.start == self._members[process.parent][0]:
            return self._inside[process.parent]
        return ""


def _listing(holding: Holding, is_slot: bool, last: _Listing | None) -> _Listing:
    if not (is_slot and holding.cgroup) or holding.by_lineage:
        return _Listing(holdings.numbers(holding))
    cpu_seconds = holdings.cpu_seconds(holding)
    if not last or last.cpu_seconds != cpu_seconds:
        return _Listing(holdings.numbers(holding), cpu_seconds)
    # Once more, because a process may have asked to be moved, and then slept until it was.
    return last if last.settled else _Listing(holdings.numbers(holding), cpu_seconds, settled=True)
