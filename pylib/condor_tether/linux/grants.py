"""Read what HTCondor has given a slot: its cgroup, that cgroup's limits, its CPUs, its OOM score and its variables."""

from __future__ import annotations

import contextlib
import os
import re

from ..handles import Cgroup, Pid
from ..ownership.model.resources import Controls, Grant, Resource
from . import cgroups, devices, peeking, processes


def of(first: Pid, cgroup: Cgroup | None, resources: tuple[Resource, ...]) -> Grant | None:
    """None if that process, or its cgroup, is gone."""
    # Where a slot is a scope inside a slice, either may have a limit.
    own = [cgroups.with_siblings(cgroup), cgroup] if cgroup and not cgroup.ours else []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        filtered = bool(devices.gpus()) and any(map(devices.has_filter, own))
        affinity, oom_score = os.sched_getaffinity(first.number), processes.oom_score(first.number)
        grant = Grant(_controls(own), filtered, tuple(sorted(affinity)), oom_score, *_variables(first, resources))
        return grant if processes.alive(first) else None
    return None


def _controls(top_down: list[Cgroup]) -> Controls:
    def numbers(name: str) -> list[int]:
        return [int(text) for cgroup in top_down if (text := cgroups.content(cgroup, name).strip()).isdigit()]

    return Controls(
        memory_max=min(numbers("memory.max"), default=None),
        memory_low=max(numbers("memory.low"), default=0),
        swap_max=min(numbers("memory.swap.max"), default=None),
        cpu_weight=next(iter(numbers("cpu.weight")), 0),
    )


def _variables(first: Pid, resources: tuple[Resource, ...]) -> tuple[dict[str, str], dict[str, str]]:
    """Those of the resources that the slot has, and those of the others."""
    environment = b"\0" + peeking.peek("environ", [first.number]).get(first.number, b"")
    found: tuple[dict[str, str], dict[str, str]] = {}, {}
    for resource in resources:
        # Without this one, the starter has set none of them, and any that are there are the job's own.
        if ids := re.search(f"\0(_CONDOR_Assigned(?i:{resource.name}))=".encode(), environment):
            names = [ids[1].decode(), *(name for name in resource.variables if f"\0{name}=".encode() in environment)]
            values = {name: peeking.value_in(environment, name) for name in names}
            found[values[names[0]] == resource.unassigned].update(values)
    return found
