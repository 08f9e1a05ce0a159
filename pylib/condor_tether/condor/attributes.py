"""The attributes that we put into ads."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Union

from ..ownership.model.records import EVICTIONS, Attempt, Job, Usage, host_of
from ..text import ad_literal, count

Attributes = Mapping[str, Union[str, float, bool]]

LONGEST_TEXT = 200
CPU = ("TetherCpuSeconds", "TetherUserCpuSeconds", "TetherSysCpuSeconds")
ENDED = ("TetherEnded", "TetherEndedNotice")
# Our cumulative times replace those that the job came with in the startd's ad too. So those go along.
EARLIER = "ChirpTetherEarlierCpu"


def of_attempt(attempt: Attempt, by_node: Mapping[str, Usage]) -> Attributes:
    usage = Usage.total(by_node.values())
    found: dict[str, str | float | bool] = {
        "TetherAttempt": attempt.id,
        "TetherStarted": attempt.job.started,
        "TetherNodes": len(by_node),
        **{name: round(float(seconds), 2) for name, seconds in zip(CPU, (usage.cpu_seconds, *_split(usage)))},
        "TetherPeakMemoryMB": math.ceil(usage.peak_memory / 2**20),
        "TetherProcesses": usage.processes,
        "TetherPeakProcesses": usage.peak_processes,
        "TetherZombies": usage.zombies,
        "TetherOomKills": usage.oom_kills,
        "TetherStalled": attempt.stalled,
        "TetherNotice": usage.notice[:LONGEST_TEXT],
    }
    if usage.ssh_seconds:
        found["TetherSlotMemoryMB"] = _slot_memory(attempt.job, by_node)
    if usage.ended or attempt.ended:
        found.update(zip(ENDED, (usage.ended, _ended_notice(usage, by_node))))
    return found


def _split(usage: Usage) -> tuple[float, float]:
    return max(usage.cpu_seconds - usage.system_seconds, 0), usage.system_seconds


def cpus_usage(job: Job, by_node: Mapping[str, Usage], seconds: float) -> float:
    """Cores that were busy on average. Like memory it is for one slot, as policies compare it with the request."""
    return round(_per_slot(job, {node: usage.cpu_seconds for node, usage in by_node.items()}) / seconds, 3)


def _slot_memory(job: Job, by_node: Mapping[str, Usage]) -> int:
    return math.ceil(_per_slot(job, {node: usage.peak_memory for node, usage in by_node.items()}) / 2**20)


def _per_slot(job: Job, by_node: Mapping[str, float]) -> float:
    """The fullest node's, for each of the job's slots there. A guest is limited as one slot."""
    slots = Counter(map(host_of, job.slots))
    return max(figure / max(slots[node], 1) for node, figure in by_node.items())


def _ended_notice(total: Usage, by_node: Mapping[str, Usage]) -> str:
    places = [
        f"{usage.ended} on {node.partition('.')[0]}" + (f" ({', '.join(usage.programs)})" if usage.programs else "")
        for node, usage in sorted(by_node.items())
        if usage.ended
    ]
    deeds = [f"left {count(total.suspects, 'suspect')} running that may be the job's"] if total.suspects else []
    if total.ended:
        why = EVICTIONS.get(total.evicted)
        which = f"of the job, beginning when {why}" if why else "that the job had left running"
        deeds.append(f"ended {count(total.ended, 'process')} {which}: {', '.join(places)}")
    text = f"condor-tether {', and '.join(deeds)}" if deeds else ""
    return text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 3]}..."


def stock_usage(job: Job, by_node: Mapping[str, Usage], earlier: Sequence[float]) -> dict[str, str]:
    """HTCondor's own CPU times, and what its MemoryUsage follows. `earlier`: its cumulative times at the start."""
    user, system = _split(Usage.total(by_node.values()))
    # Under WAIT_FOR_ALL, an older shadow would add the later nodes' times to ours.
    figures = {} if job.wait_for_all else {"RemoteUserCpu": user, "RemoteSysCpu": system}
    if earlier:
        figures.update(CumulativeRemoteUserCpu=earlier[0] + user, CumulativeRemoteSysCpu=earlier[1] + system)
    values = {name: ad_literal(round(float(seconds), 2)) for name, seconds in figures.items()}
    values["ChirpTetherMemoryMB"] = ad_literal(_slot_memory(job, by_node))
    return {**values, EARLIER: ad_literal(",".join(map(str, (job.started, *earlier))))}


def for_job_ad(attributes: Attributes, withdrawn: tuple[str, ...] = ()) -> dict[str, str]:
    """A starter takes updates only to names that start with "Chirp". It cannot delete one."""
    values = {**dict.fromkeys(withdrawn, "undefined"), **{name: ad_literal(it) for name, it in attributes.items()}}
    return {f"Chirp{name}": value for name, value in values.items()}


def lines(attributes: Attributes) -> str:
    return "".join(f"{name} = {ad_literal(value)}\n" for name, value in attributes.items())
