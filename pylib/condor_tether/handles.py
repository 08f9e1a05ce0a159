"""Values that name things in the kernel. The core passes them around, and `linux/` looks them up."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Optional

CGROUP_PREFIX = "tether_"


@dataclass(frozen=True)
class Pid:
    """Names one process for good: its number can be reused, but not with the same start time."""

    number: int
    start: int  # clock ticks since boot


@dataclass(frozen=True)
class Cgroup:
    """One cgroup, not whichever has its name: HTCondor reuses names."""

    path: str
    inode: int

    @property
    def ours(self) -> bool:
        return self.path.rpartition("/")[2].startswith(CGROUP_PREFIX)


@dataclass(frozen=True)
class Holding:
    """A set of processes that keeps its members' offspring: by cgroup where it can, by lineage where it must."""

    cgroup: Optional[Cgroup] = None
    # Members outside the cgroup, and the audit sessions whose processes all are members.
    family: tuple[Pid, ...] = ()
    sessions: tuple[int, ...] = ()
    # CPU seconds that the cgroup does not count: of each of the family, and of those that have left it.
    family_cpu: tuple[float, ...] = ()
    past_cpu: float = 0

    @property
    def by_lineage(self) -> bool:
        return bool(self.family or self.sessions)

    @property
    def cpu_by_member(self) -> dict[Pid, float]:
        return {**dict.fromkeys(self.family, 0.0), **dict(zip(self.family, self.family_cpu))}

    def with_family(self, cpu_by_member: dict[Pid, float]) -> Holding:
        return replace(self, family=tuple(cpu_by_member), family_cpu=tuple(cpu_by_member.values()))

    def following(self, roots: Iterable[Pid], session: int | None = None) -> Holding:
        sessions = self.sessions if session is None or session in self.sessions else (*self.sessions, session)
        return replace(self.with_family({**dict.fromkeys(roots, 0.0), **self.cpu_by_member}), sessions=sessions)

    def updated(self, before: Holding, after: Holding) -> Holding:
        """Take over what a look at `before` found. Others may have joined, or been seen to leave, meanwhile."""
        if before == after:
            return self
        known, gone = self.cpu_by_member, set(before.family) - set(after.family)
        left = gone | (set(before.family) - known.keys())
        family = {pid: cpu for pid, cpu in {**known, **after.cpu_by_member}.items() if pid not in left}
        sessions = [session for session in self.sessions if session in after.sessions or session not in before.sessions]
        sessions += [session for session in after.sessions if session not in before.sessions]
        past_cpu = self.past_cpu + after.past_cpu - before.past_cpu + sum(known.get(pid, 0) for pid in gone)
        return replace(self.with_family(family), sessions=tuple(dict.fromkeys(sessions)), past_cpu=past_cpu)


@dataclass(frozen=True)
class IpcObject:
    kind: str  # shm, sem, msg or file
    name: str  # the id, or the path
    inode: int = 0


@dataclass(frozen=True)
class Account:
    name: str  # empty until it has been looked up
    uid: int
    groups: tuple[str, ...] = ()  # those of `groups_asked` that it is in
    groups_asked: tuple[str, ...] = ()
