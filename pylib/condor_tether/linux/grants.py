"""Read what HTCondor has given a slot: its cgroup, that cgroup's limits, its CPUs and its OOM score."""

from __future__ import annotations

import contextlib
import os
import posixpath

from ..handles import Cgroup, Pid
from ..ownership.model.resources import Controls, Grant
from . import cgroups, devices, processes


def of(first: Pid, cgroup: Cgroup | None) -> Grant | None:
    """None if that process, or its cgroup, is gone."""
    # Where a slot is a scope inside a slice, either may have a limit.
    own = [cgroup] if cgroup and not cgroup.ours else []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if own and cgroups.slot_above(own[0].path) != own[0].path:
            own.insert(0, cgroups.at(posixpath.dirname(own[0].path)))
        filtered = bool(devices.gpus()) and any(map(devices.has_filter, own))
        affinity, oom_score = os.sched_getaffinity(first.number), processes.oom_score(first.number)
        grant = Grant(_controls(own), filtered, tuple(sorted(affinity)), oom_score)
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
