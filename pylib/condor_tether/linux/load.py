"""How many cores a process keeps busy: since an earlier look at it, or else over its life."""

from __future__ import annotations

import time

from .processes import TICKS, Process

# Over less than this many seconds, the kernel's ticks are too coarse.
SHORTEST = 1.0

# The last two looks, the later one first: when, and each process's CPU time by its key.
_looks: list[tuple[float, dict[int, float]]] = []


def key_of(process: Process) -> int:
    """As good as its Pid, in a sixth of the memory. A process's number has 22 bits at most."""
    return process.pid.start << 22 | process.pid.number


def remember(cpu_by_key: dict[int, float]) -> None:
    _looks[:] = [(_now(), cpu_by_key), *_looks[:1]]


def cores(process: Process) -> float:
    now, key = _now(), key_of(process)
    earlier = ((when, seen[key]) for when, seen in _looks[:] if key in seen and now - when >= SHORTEST)
    when, cpu = next(earlier, (process.pid.start / TICKS, 0))
    return round(max(process.cpu - cpu, 0) / max(now - when, SHORTEST), 2)


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
