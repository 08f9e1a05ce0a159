"""What HTCondor itself has recorded of a job, on the submit host."""

from __future__ import annotations

import contextlib
import os
import time
from functools import partial
from typing import Any, NamedTuple

from ..ownership.model.records import host_of
from . import queries, roles
from .job_lookup import MARGIN, PARALLEL, SCHEDULER, connect, find, literal
from .queries import Ad

RUNNING, COMPLETED = 2, 4
LIVE = (RUNNING, 6, 7)
# A worker that has not told of an end after so long is not about to.
RECENT = 900
MOST_RECENT = 20
_NODES = ("RemoteHost", "LastRemoteHost", "AllRemoteHosts")
_RESTARTS = ("NumVacatesByReason", "NumHoldsByReason", "LastHoldReason", "RequeueReason")
_WANTED = (
    *("TotalSubmitProcs", "Owner", "GlobalJobId", "JobStatus", "EnteredCurrentStatus", "TerminationPending", *_NODES),
    *("ExitCode", "ExitSignal", "RemoveReason", "HoldReason", "UserLog", "DAGManNodesLog", "Iwd", "DAGNodeName"),
    *("NumShadowStarts", "LastVacateTime", *_RESTARTS),
)
_STATES = {1: "idle", 2: "running", 3: "removed", 4: "completed", 5: "held", 6: "transferring output", 7: "suspended"}
STARTED = "started"
_EVENTS = {
    "ExecuteEvent": STARTED,
    "JobEvictedEvent": "evicted",
    "JobAbortedEvent": "removed",
    "JobHeldEvent": "held",
    "JobReleaseEvent": "released",
    "ShadowExceptionEvent": "the shadow failed",
    "JobDisconnectedEvent": "the shadow lost the starter",
    "JobReconnectedEvent": "the shadow found the starter again",
    "JobReconnectFailedEvent": "the shadow gave up on the starter",
}


class End(NamedTuple):
    """Something that the workers must have told of."""

    job: str
    key: str  # as in TetherUnfinished
    time: float
    nodes: list[str]


def job_ads(selection: str) -> dict[str, Ad]:
    """From this host's schedd, by id: the job or all of the cluster, and then the nodes if it runs a DAG.

    Raises TetherError if the host has a schedd and that does not answer.
    """
    ads = queries.ask(partial(_ask, selection)) if _has_schedd() else {}
    return dict(sorted(ads.items(), key=lambda it: (it[1]["ClusterId"], it[1]["ProcId"])))


def just_stopped(owner: str | None) -> dict[str, Ad]:
    """The last few jobs of this host's schedd to have left their slots. Raises TetherError."""
    since = int(time.time()) - 120
    left = f"{literal('EnteredCurrentStatus')} >= {since} && JobStatus != {RUNNING} && {literal('NumShadowStarts')} > 0"
    constraint = f'(unparse(TerminationPending) == "true" && JobStatus == {RUNNING} || {left})'
    constraint += f" && Owner == {queries.quote(owner)}" if owner else ""
    return queries.ask(lambda: _last_few(constraint, since)) if _has_schedd() else {}


def _last_few(constraint: str, since: float) -> dict[str, Ad]:
    found = find(connect(), constraint, _WANTED, MOST_RECENT, since - RECENT)
    return {job: ad for job, ad in found.items() if ad.get("JobUniverse") != SCHEDULER}


def _has_schedd() -> bool:
    from .bindings import param

    return roles.of_this_host().submit_host or bool(param("SCHEDD_HOST"))


def _ask(selection: str) -> dict[str, Ad]:
    schedd, (cluster, _, proc) = connect(), selection.partition(".")
    whole = f"ClusterId == {cluster}"
    found = find(schedd, whole + (proc and f" && (ProcId == {proc} || JobUniverse == {PARALLEL})"), _WANTED, 1)
    for first in list(found.values())[:1]:
        if first.get("JobUniverse") != PARALLEL and not proc:
            found = find(schedd, whole, _WANTED, first.get("TotalSubmitProcs", 0))
        elif first.get("JobUniverse") == PARALLEL and first["ProcId"]:
            found = find(schedd, f"{whole} && ProcId == 0", _WANTED, 1, first.get("QDate", 0) - MARGIN) or found
    level = found
    while dags := ", ".join(f'"{ad["ClusterId"]}"' for ad in level.values() if ad.get("JobUniverse") == SCHEDULER):
        since = min(ad.get("QDate", 0) for ad in level.values())
        nodes = f"member(unparse(DAGManJobId), {{{dags}}}) && ClusterId > {literal('DAGManJobId')}"
        level = find(schedd, f"{nodes} && {literal('QDate')} >= {since}", _WANTED)
        found = {**found, **level}
    return found


def schedd_of(ad: Ad) -> str:
    return str(ad.get("GlobalJobId", "")).partition("#")[0]


def status_of(ad: Ad) -> Any:
    """The shadow logs a job's exit, and so lets `condor_wait` go, before the schedd changes its status."""
    return COMPLETED if ad.get("JobStatus") == RUNNING and ad.get("TerminationPending") is True else ad.get("JobStatus")


def recent_ends(ads: dict[str, Ad]) -> list[End]:
    ends, now = [], time.time()
    for job, ad in ads.items():
        # The schedd counts whole seconds.
        ended = now if ad.get("JobStatus") == RUNNING else min(ad.get("EnteredCurrentStatus", 0) + 1, now)
        if status_of(ad) not in LIVE and ended > now - RECENT:
            nodes = [host_of(slot) for name in _NODES for slot in str(ad.get(name, "")).split(",")]
            # A job can claim to have exited, and must not keep a report waiting by that.
            key = f"{schedd_of(ad)}#{job}" + " ended" * (ad.get("JobStatus") == RUNNING)
            ends.append(End(job, key, ended, nodes))
    return ends


def outcome(ad: Ad) -> str:
    state = _STATES.get(status_of(ad), "unknown")
    if state == "completed" and ad.get("ExitCode") is not None:
        return f"{state}, with exit code {ad['ExitCode']}"
    if state == "completed" and ad.get("ExitSignal") is not None:
        return f"{state}, by signal {ad['ExitSignal']}"
    reason = ad.get({"removed": "RemoveReason", "held": "HoldReason"}.get(state, ""))
    return f"{state}: {reason}" if reason else state


def restarts(ad: Ad) -> str | None:
    """The schedd's own account, which needs no event log. HTCondor 25 counts the reasons, and 23.9 keeps few."""
    if (starts := ad.get("NumShadowStarts", 0)) < 2:
        return None
    labels = ("vacated", "held", "last held", "requeued")
    reasons = {label: ad.get(name) for label, name in zip(labels, _RESTARTS)}
    reasons["vacated"] = reasons["vacated"] or ("LastVacateTime" in ad and "it keeps no reason")
    told = "; ".join(f"{label}: {reason}" for label, reason in reasons.items() if reason)
    return f"The schedd has started it {starts} times" + (f" ({told})." if told else ".")


def logged_events(ads: dict[str, Ad]) -> dict[str, list[tuple[float, str]]]:
    """By job, from those event logs that the caller can read. A log is read once, however many jobs share it."""
    jobs_by_log: dict[str, set[str]] = {}
    for job, ad in ads.items():
        path = os.path.join(str(ad.get("Iwd", "")), str(ad.get("UserLog") or ad.get("DAGManNodesLog", "")))
        jobs_by_log.setdefault(path, set()).add(job)
    found: dict[str, list[tuple[float, str]]] = {}
    for path, jobs in jobs_by_log.items():
        for job, second, text in _read_log(path):
            if job in jobs:
                found.setdefault(job, []).append((second, text))
    return found


def _read_log(path: str) -> list[tuple[str, float, str]]:
    from .bindings import htcondor

    found = []
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with contextlib.suppress(Exception):  # a damaged log gives what came before the damage
            for event in htcondor.JobEventLog(path).events(stop_after=0):
                if what := _EVENTS.get(event.get("MyType", "")):
                    reason = next(filter(None, map(event.get, ("Reason", "HoldReason", "Message"))), "")
                    text = f"{what}: {str(reason).strip()}" if reason else what
                    found.append((f"{event.cluster}.{event.proc}", float(event.timestamp), text))
    return found
