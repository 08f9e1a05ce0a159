"""A set of processes that keeps its members' offspring: by cgroup where it can, by lineage where it must."""

from __future__ import annotations

import contextlib
import resource
import signal
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Callable, Optional

from ..pids import Pid
from . import processes
from .cgroups import Cgroup, in_container, within
from .processes import Process

_family_lock = threading.Lock()


@dataclass
class Holding:
    cgroup: Optional[Cgroup] = None
    # Members outside the cgroup, and the audit sessions whose processes all are members.
    family: list[Pid] = field(default_factory=list)
    sessions: list[int] = field(default_factory=list)
    # CPU seconds that the cgroup does not count: of each of the family, and of those that have left it.
    family_cpu: list[float] = field(default_factory=list)
    past_cpu: float = 0

    @property
    def by_lineage(self) -> bool:
        return bool(self.family or self.sessions)

    def members(self) -> list[Process]:
        """The live ones."""
        inside = set(self.cgroup.numbers() if self.cgroup else [])
        found = processes.look_at(inside)
        if self.cgroup and found:
            # A number that is listed before and after the look names the process that was seen.
            still = set(self.cgroup.numbers())
            found = [process for process in found if process.pid.number in still]
        outside = [process for process in self.trace() if process.pid.number not in inside]
        return [process for process in found + outside if not process.dead]

    def numbers(self) -> list[int]:
        """Cheap, and as fresh as the last `trace`."""
        inside = self.cgroup.numbers() if self.cgroup else []
        return inside + [pid.number for pid in self.family if processes.alive(pid)]

    def populated(self) -> bool:
        return bool(self.cgroup and self.cgroup.populated()) or bool(self.trace())

    def holds(self, process: Process, cgroup_path: str) -> bool:
        if self.cgroup and within(cgroup_path, self.cgroup.path) and self.cgroup.exists():
            return True
        if not self.by_lineage:
            return False
        if processes.audit_session(process.pid.number) in self.sessions:
            return True
        return not set(self.family).isdisjoint(p.pid for p in (process, *processes.ancestors(process)))

    def take(self, roots: Iterable[Pid], session: int | None = None) -> float:
        """Add these, what descends from them, and the audit session. Returns the CPU seconds that they came with."""
        newcomers = Holding(family=list(roots), sessions=[] if session is None else [session])
        moved: dict[Pid, float] = {}
        # Each round can miss what was forked during it.
        while self.cgroup:
            traced = newcomers.trace()
            inside = set(self.cgroup.numbers())
            fresh = [p for p in traced if p.pid.number not in inside and p.pid not in moved]
            if not fresh:
                return sum(moved.values())
            if not all([self.move(process.pid) for process in fresh]):
                break
            moved.update((process.pid, process.cpu + process.reaped_cpu) for process in fresh)
        self.follow([process.pid for process in newcomers.trace()], session)
        return 0

    def move(self, pid: Pid) -> bool:
        """Put one process into the cgroup. False if it lives on outside."""
        if self.cgroup and processes.alive(pid):
            with contextlib.suppress(OSError):
                self.cgroup.add(pid.number)
                return True
        return not processes.alive(pid)

    def follow(self, roots: Iterable[Pid], session: int | None = None) -> None:
        with _family_lock:
            fresh = [pid for pid in roots if pid not in self.family]
            self.family, self.family_cpu = self.family + fresh, self.family_cpu + [0.0] * len(fresh)
            if session is not None and session not in self.sessions:
                self.sessions = [*self.sessions, session]

    def trace(self, table: list[Process] | None = None) -> list[Process]:
        """Bring the family up to date, and return it."""
        if not self.by_lineage:
            return []
        with _family_lock:
            # One that joined after the table was made is not in it.
            table = table or processes.everyone()
            listed = {process.pid for process in table}
            table = table + [p for p in map(processes.find, set(self.family) - listed) if p]
            sessions = {p.pid: processes.audit_session(p.pid.number) for p in table} if self.sessions else {}
            roots = self.family + [pid for pid, session in sessions.items() if session in self.sessions]
            known = set(self.family)
            found = [
                process
                for process in processes.descendants(roots, table)
                if not process.dead and (process.pid in known or not in_container(process.pid.number))
            ]
            living = {process.pid for process in found}
            self.past_cpu += sum(cpu for pid, cpu in zip(self.family, self.family_cpu) if pid not in living)
            self.family, self.family_cpu = [p.pid for p in found], [p.cpu for p in found]
            if not found:
                self.sessions = []
            return found

    def cpu_seconds(self) -> float:
        counted = self.cgroup.cpu_seconds() if self.cgroup else 0
        return counted + self.past_cpu + sum(self.family_cpu)

    def send(self, members: list[Process], *signals: int) -> None:
        for process in members:
            processes.send(process.pid, *signals)

    def send_to_all(self, signals: Sequence[int], spare: Callable[[int], bool]) -> int:
        """Signal every member but those whose number is to be spared, and return how many that were."""
        inside = self.cgroup.numbers() if self.cgroup else []
        listed = set(inside)
        outside = [p for p in self.trace() if p.pid.number not in listed and not spare(p.pid.number)]
        self.send(outside, *signals)
        # One listing of the cgroup vouches for a whole batch of pidfds, in place of a look at each process.
        size = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8
        batches = (inside[first : first + size] for first in range(0, len(inside), size))
        return len(outside) + sum(
            len(self.cgroup.send(batch, *signals, spare=spare)) for batch in batches if self.cgroup
        )

    def freeze(self, frozen: bool) -> None:
        if self.cgroup:
            self.cgroup.freeze(frozen)
        self.send(self.trace(), signal.SIGSTOP if frozen else signal.SIGCONT)

    def kill(self) -> None:
        if self.cgroup:
            self.cgroup.kill()
        # One by one as well: for the family, and for kernels before 5.14. Stopped first, so that none forks away.
        doomed = self.members()
        for last_word in (signal.SIGSTOP, signal.SIGKILL):
            self.send(doomed, last_word)
            doomed = self.members() if doomed else []
