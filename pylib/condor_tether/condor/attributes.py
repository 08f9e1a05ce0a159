"""The attributes that we put into ads."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Union

from ..ownership.records import Attempt, Job, Usage, host_of
from ..text import ad_literal, count

Attributes = Mapping[str, Union[str, float, bool]]

LONGEST_TEXT = 200
CPU = ("TetherCpuSeconds", "TetherUserCpuSeconds", "TetherSysCpuSeconds")
ENDED = ("TetherEnded", "TetherEndedNotice")
# tether.conf has the startd copy the cumulative figures to these, in the starter's job ad, before the job starts.
EARLIER = ("TetherEarlierUserCpu", "TetherEarlierSysCpu")


def of_attempt(attempt: Attempt, by_node: Mapping[str, Usage]) -> Attributes:
    usage = Usage.total(by_node.values())
    found: dict[str, str | float | bool] = {
        "TetherAttempt": attempt.id,
        "TetherStarted": attempt.job.started,
        "TetherNodes": 1 + len(attempt.reports),
        **{name: round(float(seconds), 2) for name, seconds in zip(CPU, (usage.cpu_seconds, *_split(usage)))},
        "TetherPeakMemoryMB": math.ceil(usage.peak_memory / 2**20),
        "TetherProcesses": usage.processes,
        "TetherPeakProcesses": usage.peak_processes,
        "TetherZombies": usage.zombies,
        "TetherOomKills": usage.oom_kills,
        "TetherStalled": attempt.stalled,
        "TetherNotice": usage.notice[:LONGEST_TEXT],
    }
    if usage.ssh_seconds:  # MemoryUsage may follow it, and must not change for any other job
        found["TetherSlotMemoryMB"] = _slot_memory_mb(attempt.job, by_node)
    if usage.ended or attempt.ended:
        found.update(zip(ENDED, (usage.ended, _ended_notice(usage.ended, by_node))))
    return found


def _split(usage: Usage) -> tuple[float, float]:
    return max(usage.cpu_seconds - usage.system_seconds, 0), usage.system_seconds


def _slot_memory_mb(job: Job, by_node: Mapping[str, Usage]) -> int:
    """The fullest node's, for each of the job's slots there. A guest is limited as one slot."""
    slots = Counter(map(host_of, job.slots))
    return math.ceil(max(usage.peak_memory / max(slots[node], 1) for node, usage in by_node.items()) / 2**20)


def _ended_notice(total: int, by_node: Mapping[str, Usage]) -> str:
    places = [
        f"{usage.ended} on {node.partition('.')[0]}" + (f" ({', '.join(usage.programs)})" if usage.programs else "")
        for node, usage in sorted(by_node.items())
        if usage.ended
    ]
    text = f"condor-tether ended {count(total, 'process')} that the job had left running: {', '.join(places)}"
    return "" if not total else text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 3]}..."


def stock_usage(usage: Usage, earlier: tuple[float, float]) -> dict[str, str]:
    """HTCondor's own CPU times. `earlier` is what its cumulative ones were before this attempt."""
    user, system = _split(usage)
    figures = {
        "RemoteUserCpu": user,
        "RemoteSysCpu": system,
        "CumulativeRemoteUserCpu": earlier[0] + user,
        "CumulativeRemoteSysCpu": earlier[1] + system,
    }
    return {name: ad_literal(round(float(seconds), 2)) for name, seconds in figures.items()}


def for_job_ad(attributes: Attributes, withdrawn: tuple[str, ...] = ()) -> dict[str, str]:
    """A starter takes updates only to names that start with "Chirp". It cannot delete one."""
    values = {**dict.fromkeys(withdrawn, "undefined"), **{name: ad_literal(it) for name, it in attributes.items()}}
    return {f"Chirp{name}": value for name, value in values.items()}


def lines(attributes: Attributes) -> str:
    return "".join(f"{name} = {ad_literal(value)}\n" for name, value in attributes.items())
