"""What HTCondor itself has recorded of a job, on the submit host."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from . import queries
from .queries import Ad

SCHEDULER, PARALLEL = 7, 11  # universes
_WANTED = (
    *("ClusterId", "ProcId", "TotalSubmitProcs", "Owner", "GlobalJobId", "JobStatus", "JobUniverse", "QDate"),
    *("ExitCode", "ExitSignal", "RemoveReason", "HoldReason", "UserLog", "DAGManNodesLog", "Iwd", "DAGNodeName"),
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


def job_ads(selection: str) -> dict[str, Ad]:
    """From this host's schedd, by id: the job or all of the cluster, and then the nodes if it runs a DAG.

    A parallel job is its proc 0. Raises TetherError if the host has a schedd and that does not answer.
    """
    from .bindings import param

    if "SCHEDD" not in param("DAEMON_LIST").upper() and not param("SCHEDD_HOST"):
        return {}
    ads = queries.ask(partial(_ask, selection))
    return {
        f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in sorted(ads, key=lambda it: (it["ClusterId"], it["ProcId"]))
    }


def _ask(selection: str) -> list[Ad]:
    from .bindings import htcondor

    queries.be_patient()  # a busy schedd is slow even to begin
    find = partial(_find, htcondor.Schedd())
    cluster, _, proc = selection.partition(".")
    found = find(f"ClusterId == {cluster}" + (proc and f" && ProcId == {proc}"), 1)
    if found and found[0].get("JobUniverse") == PARALLEL:
        return find(f"ClusterId == {cluster} && ProcId == 0", 1)
    if found and not proc:
        found = find(f"ClusterId == {cluster}", found[0].get("TotalSubmitProcs"))
    level = found
    while dags := ", ".join(f'"{ad["ClusterId"]}"' for ad in level if ad.get("JobUniverse") == SCHEDULER):
        since = min(ad.get("QDate", 0) for ad in level)
        # Any user can give her job a DAGManJobId, and `unparse` does not evaluate it.
        nodes = f"member(unparse(DAGManJobId), {{{dags}}}) && ClusterId > DAGManJobId && QDate >= {since}"
        level = find(f"{nodes} && (JobUniverse != {PARALLEL} || ProcId == 0)", None)
        found = found + level
    return found


def _find(schedd: Any, constraint: str, expected: int | None) -> list[Ad]:
    """The history is searched from its end, and only until there are as many as expected.

    The query names no attribute, for the reason that `literals` gives.
    """
    found = [queries.plain(ad, _WANTED) for ad in schedd.query(constraint)]
    if not expected or len(found) < expected:
        earlier = schedd.history(constraint, [], expected or -1)
        found = [queries.plain(ad, _WANTED) for ad in earlier] + found
    # An old job can have had the same id, before the queue was lost.
    latest: dict[tuple[int, int], Ad] = {}
    for ad in sorted(found, key=lambda it: it.get("QDate", 0)):
        latest[ad["ClusterId"], ad["ProcId"]] = ad
    return list(latest.values())


def outcome(ad: dict[str, Any]) -> str:
    state = _STATES.get(ad.get("JobStatus", 0), "unknown")
    if state == "completed" and ad.get("ExitSignal") is not None and ad.get("ExitCode") is None:
        return f"{state}, by signal {ad['ExitSignal']}"
    if state == "completed":
        return f"{state}, with exit code {ad.get('ExitCode')}"
    reason = ad.get({"removed": "RemoveReason", "held": "HoldReason"}.get(state, ""))
    return f"{state}: {reason}" if reason else state


def logged_events(ads: Iterable[Ad]) -> dict[str, list[tuple[float, str]]]:
    """By job, from those event logs that the caller can read. A log is read once, however many jobs share it."""
    jobs_by_log: dict[str, set[str]] = {}
    for ad in ads:
        path = os.path.join(ad.get("Iwd", ""), ad.get("UserLog") or ad.get("DAGManNodesLog", ""))
        jobs_by_log.setdefault(path, set()).add(f"{ad['ClusterId']}.{ad['ProcId']}")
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
