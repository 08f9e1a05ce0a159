"""How many cores a process keeps busy: since an earlier look at it, or else over its life."""

from __future__ import annotations

import time
from collections.abc import Iterable

from ..handles import Pid
from .processes import TICKS, Process

# Over less than this many seconds, the kernel's ticks are too coarse.
SHORTEST = 1.0

# The last two looks, the later one first: when, and each process's CPU time.
_looks: list[tuple[float, dict[Pid, float]]] = []


def remember(members: Iterable[Process]) -> None:
    _looks[:] = [(_now(), {process.pid: process.cpu for process in members}), *_looks[:1]]


def cores(process: Process) -> float:
    now = _now()
    earlier = ((when, seen[process.pid]) for when, seen in _looks[:] if process.pid in seen and now - when >= SHORTEST)
    when, cpu = next(earlier, (process.pid.start / TICKS, 0))
    return round(max(process.cpu - cpu, 0) / max(now - when, SHORTEST), 2)


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
