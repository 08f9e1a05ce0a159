"""Look at the processes of a holding."""

from __future__ import annotations

import time
from dataclasses import replace
from itertools import islice
from typing import Callable

from ..handles import Holding
from . import cgroups, processes, sshd
from .processes import Process


def trace(holding: Holding, table: list[Process] | None = None) -> Holding:
    """The same holding, with its family brought up to date."""
    if not holding.by_lineage:
        return holding
    table, known = table or processes.everyone(), set(holding.family)
    # One that joined after the table was made is not in it.
    table = table + [p for p in map(processes.find, known - {process.pid for process in table}) if p]
    in_sessions = [
        p.pid for p in table if holding.sessions and processes.audit_session(p.pid.number) in holding.sessions
    ]
    found = {
        process.pid: process.cpu
        for process in processes.descendants([*holding.family, *in_sessions], table)
        if not process.dead and (process.pid in known or not cgroups.in_container(process.pid.number))
    }
    return replace(holding.with_family(found), sessions=holding.sessions if found else ())


def as_counted(holding: Holding) -> Holding:
    """For measuring only."""
    return replace(holding, cgroup=cgroups.with_siblings(holding.cgroup)) if holding.cgroup else holding


def numbers(holding: Holding) -> list[int]:
    """Cheap, and as fresh as the last `trace`."""
    inside = cgroups.numbers(holding.cgroup) if holding.cgroup else []
    return list(dict.fromkeys(inside + [pid.number for pid in holding.family if processes.alive(pid)]))


def members(holding: Holding) -> list[Process]:
    """The live ones, as of the last `trace`."""
    found = processes.look_at(numbers(holding))
    # A number that is listed before and after the look names the process that was seen.
    still = set(numbers(holding)) if found else set()
    return [process for process in found if process.pid.number in still and not process.dead]


def users(holding: Holding, most: int | None = None) -> list[Process]:
    """Without sshd's own. For telling and waiting, not for signalling. To stop early matters when there are many."""
    seen = filter(None, map(processes.look, numbers(holding)))
    return list(islice((process for process in seen if not (process.dead or sshd.is_its_own(process))), most))


def populated(holding: Holding) -> bool:
    return bool(holding.cgroup and cgroups.populated(holding.cgroup)) or any(map(processes.alive, holding.family))


def holds(holding: Holding, process: Process, cgroup_path: str) -> bool:
    if holding.cgroup and cgroups.within(cgroup_path, holding.cgroup.path) and cgroups.exists(holding.cgroup):
        return True
    if not holding.by_lineage:
        return False
    if processes.audit_session(process.pid.number) in holding.sessions:
        return True
    return not set(holding.family).isdisjoint(p.pid for p in (process, *processes.ancestors(process)))


def first_to_hold(holdings: dict[str, Holding], process: Process, cgroup_path: str) -> str:
    return next((name for name, holding in holdings.items() if holds(holding, process, cgroup_path)), "")


def any_in_slots(holding: Holding, mount: str) -> bool:
    """Whether one of the family is in a cgroup that HTCondor has made."""
    return any(cgroups.slot_above(mount + cgroups.name_of(pid.number)) for pid in holding.family if mount)


def cpu_seconds(holding: Holding) -> float:
    return (cgroups.cpu_seconds(holding.cgroup) if holding.cgroup else 0) + holding.past_cpu + sum(holding.family_cpu)


def wait_until(holding: Holding, condition: Callable[[Holding], object], seconds: float) -> tuple[Holding, bool]:
    """The holding as last traced, and whether the condition came true."""
    pause, deadline = 0.002, time.monotonic() + seconds
    while True:
        began, holding = time.monotonic(), trace(holding)
        if condition(holding):
            return holding, True
        if (now := time.monotonic()) >= deadline:
            return holding, False
        # A look at a crowd is slow, and takes a core from its exit.
        pause = min(max(1.5 * pause, 4 * (now - began)), 0.2)
        time.sleep(min(pause, deadline - now))
