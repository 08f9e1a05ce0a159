"""What a job used of what it requested, from its ad, and what stands out in that."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from ..condor import history, job_lookup, job_usage
from ..condor.job_stream import RUNNING, number
from ..condor.job_usage import Share
from ..condor.queries import Ad
from ..ownership.model.records import host_of
from ..text import count
from .narration import size
from .survey import some

_CPU = [(f"{kind}RemoteUserCpu", f"{kind}RemoteSysCpu") for kind in ("", "Cumulative")] + [("ChirpTetherCpuSeconds",)]
_BY_NODE = f"Chirp{job_usage.ATTRIBUTE}"
_TIME_LIMITS = ("AllowedExecuteDuration", "AllowedJobDuration")
WANTED = (
    *("Owner", "JobBatchName", "Cmd", "ExitCode", "ExitSignal", "RemoveReason", "HoldReason", "NumShadowStarts"),
    *("RequestCpus", "CpusProvisioned", "RequestMemory", "MemoryProvisioned", "AllRemoteHosts", *_TIME_LIMITS),
    *("RemoteWallClockTime", "LastRemoteWallClockTime", "LastRemoteHost", "ResidentSetSize", "ParallelShutdownPolicy"),
    *("ChirpTetherAttempt", "ChirpTetherPeakMemoryMB", _BY_NODE, *(name for it in _CPU for name in it)),
)
# In percent of the request.
IDLE, FEW_CORES, TOO_MANY_CORES, LITTLE_MEMORY, NEAR_LIMIT = 5, 50, 120, 25, 90
WORTH_SAVING_MB = 500

Figures = dict[str, Any]


def percent(part: float | None, whole: float | None) -> float | None:
    return round(100 * part / whole, 1) if whole and part is not None else None


def of_job(ad: Ad) -> Figures:
    seconds, last = number(ad, "RemoteWallClockTime"), number(ad, "LastRemoteWallClockTime")
    if ad["JobStatus"] in RUNNING:  # up to the starter's last update, which brought the other figures
        last = max(number(ad, "ServerTime") - number(ad, "JobCurrentStartDate", "ServerTime"), 0)
        last = min(last, number(ad, "StatsLifetimeStarter") or last)
        seconds += last
    is_parallel = ad.get("JobUniverse") == job_lookup.PARALLEL
    hosts = str(ad.get("AllRemoteHosts" if is_parallel else "RemoteHost") or ad.get("LastRemoteHost", "")).split(",")
    slots = max(len(hosts), number(ad, "MaxHosts"))
    counted = Share(
        node="" if is_parallel else job_usage.name_of(hosts[0], hosts[0]),
        nodes=len(set(map(host_of, hosts))),
        cores=slots * number(ad, "RequestCpus", "CpusProvisioned"),
        memory_mb=slots * number(ad, "RequestMemory", "MemoryProvisioned"),
        seconds=seconds,
        cpu_seconds=max(sum(number(ad, name) for name in names) for names in _CPU),
        peak_mb=max(number(ad, "ResidentSetSize") / 1024, number(ad, "ChirpTetherPeakMemoryMB")),
    )
    shares = job_usage.so_far(str(ad.get(_BY_NODE, "")), counted)
    # Where the submitter has requested no memory, 23.9 goes by the size of the executable.
    total, *nodes = (it._replace(memory_mb=0) if "ImageSize" in str(ad.get("RequestMemory")) else it for it in shares)
    limit = min(filter(None, (number(ad, name) for name in _TIME_LIMITS)), default=None)
    job = {
        "job": f"{ad['ClusterId']}.{ad['ProcId']}",
        "owner": str(ad.get("Owner")),
        "name": str(ad.get("JobBatchName") or os.path.basename(str(ad.get("Cmd")))),
        "state": history.outcome(ad).partition(":")[0].partition(",")[0],
        "attempts": int(number(ad, "NumShadowStarts")),
        "nodes": int(total.nodes),
        **_figures(total),
        "last_seconds": last,
        "time_limit": limit,
        "time_percent": percent(last, limit),
        "by_node": [{"node": it.node, **_figures(it)} for it in sorted(nodes)],
    }
    if not (is_ours := "ChirpTetherAttempt" in ad):
        job.update(ssh_seconds=None, ssh_percent=None)
    waits = str(ad.get("ParallelShutdownPolicy")).upper() == "WAIT_FOR_ALL"
    if not seconds:
        remarks = ["It has run for less than a second." if job["attempts"] else "It has not run."]
    elif not is_ours:
        remarks = ["No worker has reported on it, so these are HTCondor's own figures, without any work over ssh."]
    elif waits:
        remarks = ["Under WAIT_FOR_ALL, the figures lack some of what was done after node 0's exit. `explain` has all."]
    else:
        remarks = [*_too_large(job)]
    return {**job, "remarks": [*remarks, *_too_small(job)]}


def _figures(share: Share) -> Figures:
    return {
        "seconds": share.seconds,
        "cores": round(share.cores),
        "cores_used": round(share.cpu_seconds / share.seconds, 3) if share.seconds else None,
        "cpu_seconds": round(share.cpu_seconds, 2),
        "cpu_percent": percent(share.cpu_seconds, share.cores * share.seconds),
        "ssh_seconds": round(share.ssh_seconds, 2),
        "ssh_percent": percent(share.ssh_seconds, share.cpu_seconds),
        "memory_mb": round(share.memory_mb),
        "peak_memory_mb": round(share.peak_mb),
        "memory_percent": percent(share.peak_mb, share.memory_mb) if share.seconds else None,
    }


def _too_large(job: Figures) -> Iterator[str]:
    nodes = job["by_node"]
    busy = {it["node"]: 100 * (it["cores_used"] or 0) / max(it["cores"], 1) for it in nodes}
    limit = min(IDLE, busiest / 10) if (busiest := max(busy.values(), default=0)) >= 1 else 0
    if idle := [it["node"] for it in nodes if it["cores"] and busy[it["node"]] < limit]:
        yield f"{some(idle)} {'were' if idle[1:] else 'was'} idle while other nodes worked."
    elif (job["cpu_percent"] or 0) < (FEW_CORES if job["cores"] > 1 else IDLE):
        yield f"It kept only {job['cores_used']:.2f} of its {count(job['cores'], 'core')} busy."
    fullest = max(it["memory_percent"] or 0 for it in (job, *nodes))
    if 0 < fullest < LITTLE_MEMORY and job["memory_mb"] - job["peak_memory_mb"] >= WORTH_SAVING_MB:
        yield f"Its request for memory is far too large: no node needed more than {max(fullest, 1):.0f}% of its own."


def _too_small(job: Figures) -> Iterator[str]:
    if (job["cpu_percent"] or 0) > TOO_MANY_CORES:
        yield f"It kept {job['cores_used']:.1f} cores busy, and requested only {job['cores']}."
    if guests := [it["node"] for it in job["by_node"] if not it["cores"]]:
        yield f"It ran on {some(guests)} without a slot there."
    fullest = max(job["by_node"] or [job], key=lambda it: it["memory_percent"] or 0)
    if (fullest["memory_percent"] or 0) >= NEAR_LIMIT:
        where = f" on {fullest['node']}" if "node" in fullest else ""
        used, requested = (size(fullest[name] * 2**20) for name in ("peak_memory_mb", "memory_mb"))
        yield f"Memory{where} was at or near its limit: {used} of {requested}."
    if (job["time_percent"] or 0) >= NEAR_LIMIT:
        yield f"It used {job['time_percent']:.0f}% of the time that it is allowed."
